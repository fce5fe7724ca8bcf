package vet_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// codecTable lists types and what the SDK does with each. The codec's tests
// check it against the SDK itself.
const codecTable = "../codec/testdata/types/types.go"

var (
	tableRow = regexp.MustCompile(`(?m)^\s*(?:var )?([A-Z]\w*) .*// sdk: (\w+);`)

	wantedReport = map[string]string{
		"kept":    "",
		"empty":   "// want `stores it as {}|stores nothing of it|MarshalFirestore method that the SDK never calls`",
		"panics":  "// want `the SDK panics`",
		"refused": "// want `refused by the SDK|the SDK refuses`",
	}
)

// addCodecTable adds the package of cases "table" to the module in dir. It writes
// each type of the codec's table as a field, and expects a report that names the
// table's outcome, or none if the SDK keeps the type.
func addCodecTable(t *testing.T, dir string) {
	t.Helper()
	table, err := os.ReadFile(codecTable)
	if err != nil {
		t.Fatal(err)
	}
	rows := tableRow.FindAllStringSubmatch(string(table), -1)
	if marked := strings.Count(string(table), "// sdk: "); len(rows) == 0 || len(rows) != marked {
		t.Fatalf("read %d of the %d rows of %s", len(rows), marked, codecTable)
	}
	var writes strings.Builder
	for _, row := range rows {
		want, known := wantedReport[row[2]]
		if !known {
			t.Fatalf("%s has the unknown outcome %q", row[1], row[2])
		}
		fmt.Fprintf(&writes, "\tref.Set(nil, asField(types.%s)) %s\n", row[1], want)
	}
	writeFile(t, filepath.Join(dir, "table", "types", "types.go"), string(table))
	writeFile(t, filepath.Join(dir, "table", "table.go"), `package table

import (
	"cases/table/types"

	"cloud.google.com/go/firestore"
)

func asField[T any](T) (document struct{ Field T }) { return }

func write(ref *firestore.DocumentRef) {
`+writes.String()+"}\n")
}
