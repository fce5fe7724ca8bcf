package vet_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// run runs a command in dir, and returns its output and exit code.
func run(t *testing.T, dir, name string, args ...string) (string, int) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
		t.Fatal(err)
	}
	return string(output), cmd.ProcessState.ExitCode()
}

func TestCommand(t *testing.T) {
	t.Parallel()
	command := filepath.Join(t.TempDir(), "firestorevet.exe")
	if output, code := run(t, ".", "go", "build", "-o", command, "./cmd/firestorevet"); code != 0 {
		t.Fatal(output)
	}
	dir := newCasesModule(t)

	output, code := run(t, dir, command, "./offset", "./adopt")
	if code != 3 || strings.Count(output, "(offset)\n") != 2 || strings.Contains(output, "(adopt)") {
		t.Errorf("by default, want exit code 3 and only the two offsets; got %d:\n%s", code, output)
	}

	writeFile(t, filepath.Join(dir, "broken", "broken.go"), "package broken\n\nvar n int = missing\n")
	if output, code := run(t, dir, command, "./broken"); code != 1 || !strings.HasSuffix(output, "undefined: missing\n") {
		t.Errorf("on code that does not compile, want exit code 1 and only the compiler's error; got %d:\n%s", code, output)
	}

	if err := os.Remove(filepath.Join(dir, "adopt", "value.go")); err != nil { // Its report has no fix.
		t.Fatal(err)
	}
	if output, code := run(t, dir, command, "-adopt", "-fix", "./adopt"); code != 0 {
		t.Fatalf("-adopt -fix ended with %d:\n%s", code, output)
	}
	for _, name := range []string{"local.go", "stored.go", "second.go"} {
		if text, err := os.ReadFile(filepath.Join(dir, "adopt", name)); err != nil || !strings.Contains(string(text), "firestorex.NewClient") {
			t.Errorf("%s was not rewritten (%v):\n%s", name, err, text)
		}
	}
	// The command type-checks what it reads, so this also shows that the result compiles.
	if output, code := run(t, dir, command, "-adopt", "./adopt"); code != 0 {
		t.Errorf("after the rewrite, -adopt ended with %d:\n%s", code, output)
	}
}
