package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/firestorex/firestorex/indexes"
)

func TestRun(t *testing.T) {
	dir := t.TempDir()
	var out strings.Builder
	synctest.Test(t, func(t *testing.T) {
		if err := run(t.Context(), &out, dir, false); err != nil {
			t.Fatal(err)
		}
	})
	report, err := os.ReadFile(filepath.Join(dir, "report.html"))
	if err != nil {
		t.Fatal(err)
	}
	for rule := range strings.FieldsSeq("offset sequential-ids hot-document sequential-index ramp deleted-scan large-transaction field-name index-entries personal-data missing-index") {
		if !strings.Contains(out.String(), rule) || !strings.Contains(string(report), rule) {
			t.Errorf("%s is not both in the report and in the output:\n%s", rule, &out)
		}
	}
	file, err := indexes.ReadFile(filepath.Join(dir, "firestore.indexes.json"))
	if err != nil || len(file.Indexes) != 1 || len(file.FieldOverrides) == 0 {
		t.Errorf("want the index of the order list and the receipts' overrides, got %+v, %v", file, err)
	}
	for _, o := range file.FieldOverrides {
		if o.CollectionGroup != "receipts" {
			t.Errorf("an exemption was applied unasked: %+v", o)
		}
	}
}
