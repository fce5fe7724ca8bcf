package indexes_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/indexes"
)

// These tests follow src/firestore/api.ts and src/deploy/firestore of the Firebase CLI.

func TestEverySpellingOfAnIndexMeansTheSame(t *testing.T) {
	t.Parallel()
	want := indexes.Spec{Indexes: []indexes.Index{{CollectionGroup: "c", QueryScope: indexes.Collection, Fields: []indexes.Field{
		{FieldPath: "a", Order: indexes.Descending}, {FieldPath: "t", ArrayConfig: indexes.Contains},
	}}}}
	const fields = `"fields": [{"fieldPath": "a", "order": "DESCENDING"}, {"fieldPath": "t", "arrayConfig": "CONTAINS"}]`
	for _, entry := range []string{
		`"collectionId": "c", "fields": [{"fieldPath": "a", "mode": "DESCENDING"}, {"fieldPath": "t", "mode": "ARRAY_CONTAINS"}]`,
		`"collectionGroup": "c", "collectionId": "old", "queryScope": null, "apiScope": "ANY_API", ` + fields,
		`"collectionGroup": "c", "QueryScope": "COLLECTION_GROUP", "note": 1, "note": 2, ` + fields,
		`"collectionGroup": "c", "fields": [{"fieldPath": "a", "order": "DESCENDING", "arrayConfig": "CONTAINS", "mode": "ASCENDING"},
			{"fieldPath": "t", "order": "", "arrayConfig": "CONTAINS"}]`,
		`"collectionGroup": "c", "fields": [{"fieldPath": "` + "`a`" + `", "order": "DESCENDING"}, {"fieldPath": "t", "arrayConfig": "CONTAINS"},
			{"fieldPath": "__name__", "order": "DESCENDING"}]`,
	} {
		file := `{"indexes": [{` + entry + `}]}`
		got, err := indexes.Parse([]byte(file))
		if err != nil || len(got.Indexes) != 1 || len(indexes.Union(got, want).Indexes) != 1 {
			t.Errorf("Parse(%s) = %+v, %v", file, got, err)
		}
		if merged, err := indexes.Merge([]byte(file), want); err != nil || string(merged) != file {
			t.Errorf("Merge changed %s into %s, %v", file, merged, err)
		}
	}
	for _, entry := range []string{
		`"collectionGroup": "c", "apiScope": "MONGODB_COMPATIBLE_API", ` + fields,
		`"collectionGroup": "c", "fields": [{"fieldPath": "a", "searchConfig": {}}]`,
	} {
		got, err := indexes.Parse([]byte(`{"indexes": [{` + entry + `}]}`))
		if err != nil || len(indexes.Union(got, want).Indexes) != 2 {
			t.Errorf("%s is taken for another index: %v", entry, err)
		}
	}
}

func TestWhatTheCLIWouldNotDeployIsRefused(t *testing.T) {
	t.Parallel()
	index := func(entry string) string { return `{"indexes": [{"collectionGroup": "c", ` + entry + `}]}` }
	const field = `"collectionGroup": "c", "fieldPath": "a"`
	override := func(entry string) string { return `{"indexes": [], "fieldOverrides": [{` + field + entry + `}]}` }
	for file, want := range map[string]string{
		`{"Indexes": []}`: "not an index file",
		`{"fieldOverrides": [{` + field + `, "indexes": []}]}`:                    `add "indexes": []`,
		index(`"fields": [{"fieldPath": "a", "order": "ascending"}]`):             "indexes[0] fields[0] needs exactly one valid order",
		index(`"fields": [{"fieldPath": "a", "vectorConfig": {"dimension": 3}}]`): "flat",
		index(`"unique": false`):                         "unique",
		override(``):                                     `needs "indexes"`,
		override(`, "ttl": "true", "indexes": []`):       "ttl",
		override(`, "indexes": [{"mode": "ASCENDING"}]`): "valid order",
		override(`, "indexes": []}, {` + field + `, "indexes": [{"order": "ASCENDING"}]`): "disagree",
	} {
		if _, err := indexes.Parse([]byte(file)); status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%s) = %v, want an error with %q", file, err, want)
		}
	}
}

func TestMergeWritesWhatTheCLIDeploys(t *testing.T) {
	t.Parallel()
	exempt := indexes.Spec{FieldOverrides: []indexes.FieldOverride{{CollectionGroup: "c", FieldPath: "a"}}}
	for _, file := range []string{
		`{}`, `{"indexes": null}`, `{"fieldOverrides": [{"collectionGroup": "c", "fieldPath": "b", "indexes": [],},],}`,
	} {
		merged, err := indexes.Merge([]byte(file), exempt)
		if err != nil {
			t.Fatal(err)
		}
		var strict indexes.Spec
		if err := json.Unmarshal(merged, &strict); err != nil || strict.Indexes == nil || len(strict.FieldIndexes("c", "a")) > 0 {
			t.Errorf("%s became %s, %v", file, merged, err)
		}
	}
}

func TestAFileInAnotherEncodingIsReadButNotRewritten(t *testing.T) {
	t.Parallel()
	file := []byte("{\"indexes\": [] // Gr\xf6\xdfe\n}")
	if _, err := indexes.Parse(file); err != nil {
		t.Error(err)
	}
	if _, err := indexes.Merge(file, addition); err == nil || !strings.Contains(err.Error(), "save it as UTF-8") {
		t.Errorf("Merge = %v", err)
	}
}

func TestARequiredIndexIsAddedToWhatTheFieldHas(t *testing.T) {
	t.Parallel()
	required := indexes.RequireOrder("c", "m.at", indexes.Ascending)
	inGroup := indexes.FieldIndex{QueryScope: indexes.CollectionGroup, Order: indexes.Descending}
	override := func(path string, list ...indexes.FieldIndex) []indexes.FieldOverride {
		return []indexes.FieldOverride{{CollectionGroup: "c", FieldPath: path, Indexes: list}}
	}
	for _, tc := range []struct {
		file, alongside []indexes.FieldOverride
		want            []indexes.FieldIndex
	}{
		{want: indexes.Spec{}.FieldIndexes("c", "m.at")},
		{file: override("*"), want: []indexes.FieldIndex{required.Index}},
		{file: override("`m`.at"), want: []indexes.FieldIndex{required.Index}},
		{alongside: override("m.at"), want: []indexes.FieldIndex{required.Index}},
		{file: override("m", inGroup), alongside: override("*"), want: []indexes.FieldIndex{inGroup, required.Index}},
	} {
		file, err := indexes.Merge(nil, indexes.Spec{FieldOverrides: tc.file})
		if err == nil {
			file, err = indexes.Merge(file, indexes.Spec{Required: []indexes.RequiredIndex{required}, FieldOverrides: tc.alongside})
		}
		if err != nil {
			t.Fatal(err)
		}
		if got, err := indexes.Parse(file); err != nil || !cmp.Equal(got.FieldIndexes("c", "m.at"), tc.want) {
			t.Errorf("want %v in %s, %v", tc.want, file, err)
		}
	}
}
