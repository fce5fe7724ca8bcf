package indexes_test

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"
	"golang.org/x/text/encoding/unicode"

	"github.com/firestorex/firestorex/indexes"
)

func byPopulation(order indexes.Order) indexes.Index {
	return indexes.Index{CollectionGroup: "cities", QueryScope: indexes.Collection, Fields: []indexes.Field{
		{FieldPath: "country", Order: indexes.Ascending}, {FieldPath: "population", Order: order},
	}}
}

// addition is what testdata/merged.json has beyond testdata/commented.json,
// and one index that both have.
var addition = indexes.Spec{
	Indexes: []indexes.Index{byPopulation(indexes.Descending), byPopulation(indexes.Ascending)},
	FieldOverrides: []indexes.FieldOverride{
		{CollectionGroup: "cities", FieldPath: "expires", TTL: true, Indexes: []indexes.FieldIndex{
			{QueryScope: indexes.CollectionGroup, Order: indexes.Ascending},
		}},
		{CollectionGroup: "cities", FieldPath: "history"},
	},
}

func sample(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

func TestMergeKeepsTheFileAsItWasSaved(t *testing.T) {
	t.Parallel()
	for name, save := range map[string]func(string) string{
		"plain":           func(s string) string { return s },
		"byte-order mark": func(s string) string { return "\uFEFF" + s },
		"CRLF":            func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
		"tabs":            func(s string) string { return strings.ReplaceAll(s, "  ", "\t") },
		"closing comment": func(s string) string { return s + "// no line end" },
	} {
		t.Run(name, func(t *testing.T) {
			want := save(sample(t, "merged.json"))
			for _, from := range []string{"commented.json", "merged.json"} {
				got, err := indexes.Merge([]byte(save(sample(t, from))), addition, addition)
				if err != nil {
					t.Fatal(err)
				}
				if diff := cmp.Diff(want, string(got)); diff != "" {
					t.Errorf("merging into %s (-want +got):\n%s", from, diff)
				}
			}
		})
	}
}

// Windows PowerShell writes UTF-16 when the output of the Firebase CLI is redirected.
func TestMergeTurnsUTF16IntoUTF8(t *testing.T) {
	t.Parallel()
	data, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample(t, "commented.json"))
	if err != nil {
		t.Fatal(err)
	}
	got, err := indexes.Merge([]byte(data), addition)
	if err != nil || string(got) != sample(t, "merged.json") {
		t.Errorf("Merge = %s, %v", got, err)
	}
}

func TestAnExemptionNeverRemovesAnIndex(t *testing.T) {
	t.Parallel()
	file := sample(t, "commented.json")
	exempt := indexes.Spec{FieldOverrides: []indexes.FieldOverride{{CollectionGroup: "cities", FieldPath: "expires"}}}
	if got, err := indexes.Merge([]byte(file), exempt); err != nil || string(got) != file {
		t.Errorf("Merge = %s, %v; want the file unchanged", got, err)
	}
	if got := indexes.Union(exempt, addition).FieldOverrides[0]; !cmp.Equal(got, addition.FieldOverrides[0]) {
		t.Errorf("Union gave %+v", got)
	}
}

func TestBadFilesAreRefused(t *testing.T) {
	t.Parallel()
	for file, want := range map[string]string{
		"{\n\"indexes\": [\n}": "line 3",
		" \n":                  "empty",
		`[]`:                   "not an index file",
		`{"firestore": {"indexes": "other.json"}}`: "not an index file",
		"{\"indexes\": [],\n\"indexes\": []}":      `line 2: the key "indexes" is repeated`,
		`{"indexes": {}}`:                          "indexes",
		`{"indexes": [{"collectionId": "old"}]}`:   "indexes[0] needs a collectionGroup",
		`{"fieldOverrides": [null]}`:               "fieldOverrides[0] needs",
		strings.Repeat("[", 8<<20):                 "at most",
	} {
		if _, err := indexes.Parse([]byte(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%.40q) = %v, want an error with %q", file, err, want)
		}
	}
}

func TestBadSpecsAreRefused(t *testing.T) {
	t.Parallel()
	unscoped := byPopulation(indexes.Ascending)
	unscoped.QueryScope = ""
	for want, spec := range map[string]indexes.Spec{
		"queryScope":      {Indexes: []indexes.Index{unscoped}},
		"one valid order": {Indexes: []indexes.Index{byPopulation("UP")}},
		"fieldPath":       {FieldOverrides: []indexes.FieldOverride{{CollectionGroup: "cities"}}},
		"has another":     {FieldOverrides: []indexes.FieldOverride{{CollectionGroup: "cities", FieldPath: "ends", TTL: true}}},
	} {
		if _, err := indexes.Merge([]byte(sample(t, "merged.json")), spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Merge(%+v) = %v, want an error with %q", spec, err, want)
		}
	}
}

func TestMergeFile(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	path, link := filepath.Join(dir, "firestore.indexes.json"), filepath.Join(dir, "link.json")
	if _, err := indexes.ReadFile(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("ReadFile of a missing file: %v", err)
	}
	if err := errors.Join(indexes.MergeFile(path), os.Chmod(path, 0o640), os.Symlink(path, link), indexes.MergeFile(link, addition)); err != nil {
		t.Fatal(err)
	}
	if got, err := indexes.ReadFile(path); err != nil || !cmp.Equal(got, indexes.Union(addition)) {
		t.Errorf("ReadFile = %+v, %v", got, err)
	}
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o640 {
		t.Errorf("the file lost its permissions: %v, %v", info, err)
	}

	broken := []byte{}
	if err := os.WriteFile(path, broken, 0o640); err != nil {
		t.Fatal(err)
	}
	if err := indexes.MergeFile(path, addition); err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("MergeFile of a broken file: %v", err)
	}
	if got, _ := os.ReadFile(path); !bytes.Equal(got, broken) {
		t.Errorf("the broken file became %s", got)
	}
}

// FuzzMerge checks that whatever can be read can be merged into, that it then
// holds the old and the new, and that merging again changes nothing.
func FuzzMerge(f *testing.F) {
	for _, seed := range []string{
		sample(f, "commented.json"), "", "{}", "\uFEFF{\r\n}", `{"indexes":null}`, `{"indexes":[/**/],}//`,
		`{"indexes":[],"fieldOverrides":[{"collectionGroup":"cities","fieldPath":"expires","ttl":false,"indexes":[],},]}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		before, err := indexes.Parse(file)
		if err != nil {
			return
		}
		merged, err := indexes.Merge(file, addition)
		if err != nil {
			if !strings.Contains(err.Error(), "TTL field") {
				t.Fatal(err)
			}
			return
		}
		after, err := indexes.Parse(merged)
		if err != nil {
			t.Fatalf("%v in\n%s", err, merged)
		}
		if diff := cmp.Diff(indexes.Union(after), indexes.Union(after, before, addition)); diff != "" {
			t.Errorf("the merged file lacks:\n%s", diff)
		}
		if again, err := indexes.Merge(merged, addition); err != nil || !bytes.Equal(again, merged) {
			t.Errorf("the second merge gave %s, %v", again, err)
		}
	})
}

func TestConcurrentMergesLoseNothing(t *testing.T) {
	const n = 20
	path := filepath.Join(t.TempDir(), "firestore.indexes.json")
	var merges errgroup.Group
	for i := range n {
		merges.Go(func() error {
			index := byPopulation(indexes.Ascending)
			index.CollectionGroup += strconv.Itoa(i)
			return indexes.MergeFile(path, indexes.Spec{Indexes: []indexes.Index{index}})
		})
	}
	if err := merges.Wait(); err != nil {
		t.Fatal(err)
	}
	if spec, err := indexes.ReadFile(path); err != nil || len(spec.Indexes) != n {
		t.Errorf("the file has %d indexes, want %d: %v", len(spec.Indexes), n, err)
	}
}
