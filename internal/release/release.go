// Package release builds programs with the code of the last release, for the tests
// which show that what it stored still opens.
package release

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// variable names the release's commit. Building it is slow, so the tests run only if it is set.
const variable = "FIRESTOREX_RELEASE"

// Build compiles the main package in the folder source inside a copy of the release,
// and returns the program's path. The folder keeps its place in the module, so the program
// and the test can both import a package under it. Build skips the test unless
// FIRESTOREX_RELEASE is set.
func Build(t *testing.T, source string) string {
	t.Helper()
	commit := os.Getenv(variable)
	if commit == "" {
		t.Skipf("set %s to the last release's commit to build and run it", variable)
	}
	run := func(in, name string, args ...string) string {
		cmd := exec.CommandContext(t.Context(), name, args...)
		cmd.Dir = in
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", name, err, out)
		}
		return strings.TrimSpace(string(out))
	}
	dir := t.TempDir()
	run(run(".", "git", "rev-parse", "--show-toplevel"), "git", "archive", "--output", filepath.Join(dir, "release.tar"), commit)
	run(dir, "tar", "-xf", "release.tar")
	folder := filepath.Join(dir, run(".", "git", "rev-parse", "--show-prefix"), source)
	if err := os.CopyFS(folder, os.DirFS(source)); err != nil {
		t.Fatal(err)
	}
	program := filepath.Join(dir, "program.exe")
	run(folder, "go", "build", "-trimpath", "-buildvcs=false", "-o", program, ".")
	return program
}
