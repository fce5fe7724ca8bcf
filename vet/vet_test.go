package vet_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/firestorex/firestorex/vet"
	"golang.org/x/tools/go/analysis"
	"golang.org/x/tools/go/analysis/analysistest"
)

// newCasesModule copies testdata into a new module, in one workspace with this
// checkout of firestorex. The cases thus use the real SDK, at firestorex's version.
func newCasesModule(t *testing.T) string {
	t.Helper()
	checkout, err := filepath.Abs("..")
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata")); err != nil {
		t.Fatal(err)
	}
	writeFile(t, filepath.Join(dir, "go.mod"), "module cases\n\ngo 1.26.0\n")
	writeFile(t, filepath.Join(dir, "go.work"), fmt.Sprintf("go 1.26.0\n\nuse .\nuse %q\n", checkout))
	return dir
}

func writeFile(t *testing.T, name, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

// TestRules runs each rule on the package of testdata that has its name. It is
// one test because each run of analysistest type-checks the SDK from source.
func TestRules(t *testing.T) {
	t.Parallel()
	dir := newCasesModule(t)
	rules := append(vet.Analyzers(), vet.Adopt)
	rulesFor := map[string][]*analysis.Analyzer{}
	for _, rule := range rules {
		if _, err := os.Stat(filepath.Join(dir, rule.Name)); err != nil {
			t.Errorf("the rule %s has no cases: %v", rule.Name, err)
		}
		rulesFor[rule.Name] = []*analysis.Analyzer{rule}
	}
	rulesFor["table"] = rulesFor["lostvalue"]
	addCodecTable(t, dir)
	rulesFor["ignore"] = slices.Concat(rulesFor["ignore"], rulesFor["offset"])

	analysistest.RunWithSuggestedFixes(t, dir, &analysis.Analyzer{
		Name:     "rulesbypackage",
		Doc:      "run the rules that a package of cases is for",
		Requires: rules[0].Requires,
		Run: func(pass *analysis.Pass) (any, error) {
			for _, rule := range rulesFor[pass.Pkg.Name()] {
				if _, err := rule.Run(pass); err != nil {
					return nil, err
				}
			}
			return nil, nil
		},
	}, "./...")
}
