// Package releasetest builds a test's helper program against the first release,
// so that the test can check that what the release stored still opens.
package releasetest

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

const (
	// variable turns these tests on. They need git and the repository's history.
	variable = "FIRESTOREX_TEST_RELEASE"
	commit   = "b1219f3" // release 0.1.0
)

// Build compiles the program in the test's testdata/release with the code of the
// release, and returns its path. The test's package must lie directly under the
// repository's root. Build skips the test unless FIRESTOREX_TEST_RELEASE is set.
func Build(t *testing.T) string {
	t.Helper()
	if os.Getenv(variable) == "" {
		t.Skipf("set %s=1 to build and run release 0.1.0", variable)
	}
	dir := t.TempDir()
	archive, program := filepath.Join(dir, "release.tar"), filepath.Join(dir, "program.exe")
	run(t, "..", "git", "archive", "--output", archive, commit)
	run(t, dir, "tar", "-xf", archive)
	if err := os.CopyFS(filepath.Join(dir, "helper"), os.DirFS("testdata/release")); err != nil {
		t.Fatal(err)
	}
	run(t, dir, "go", "build", "-buildvcs=false", "-o", program, "./helper")
	return program
}

func run(t *testing.T, dir, name string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", name, err, out)
	}
}
