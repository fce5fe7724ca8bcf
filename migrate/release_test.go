package migrate_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/firestorex/firestorex/migrate"
)

// buildOnRelease builds testdata/release against the commit that
// FIRESTOREX_RELEASE names, and returns the program's path.
func buildOnRelease(t *testing.T) string {
	commit := os.Getenv("FIRESTOREX_RELEASE")
	if commit == "" {
		t.Skip("set FIRESTOREX_RELEASE to the first release's commit to build and run it")
	}
	dir := t.TempDir()
	run := func(in, name string, args ...string) {
		cmd := exec.CommandContext(t.Context(), name, args...)
		cmd.Dir = in
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", name, err, out)
		}
	}
	run("..", "git", "archive", "--output", filepath.Join(dir, "release.tar"), commit)
	run(dir, "tar", "-xf", "release.tar")
	if err := os.CopyFS(filepath.Join(dir, "leave"), os.DirFS("testdata/release")); err != nil {
		t.Fatal(err)
	}
	run(dir, "go", "build", "-buildvcs=false", "-o", "leave.exe", "./leave")
	return filepath.Join(dir, "leave.exe")
}

func TestMigrationLeftByTheFirstReleaseIsFinished(t *testing.T) {
	program := buildOnRelease(t)
	for _, phase := range []migrate.Phase{
		migrate.Surveying, migrate.Copying, migrate.Shifting, migrate.Verifying, migrate.Finished, migrate.Retired, migrate.RolledBack,
	} {
		t.Run(string(phase), func(t *testing.T) {
			w := newWorld(t)
			docs := w.seed(1200)
			docs["written"] = fields{"n": int64(1)}
			leave := exec.CommandContext(t.Context(), program, w.srv.ProjectID(), string(phase))
			leave.Env = []string{"FIRESTORE_EMULATOR_HOST=" + w.srv.Addr()}
			if out, err := leave.CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
			m := w.process(reshaping)
			if s := w.status(m); s.Phase != phase {
				t.Fatalf("the first release left %+v", s)
			}
			w.must(m.Mutate(t.Context(), "written", increment))
			docs["written"]["n"] = int64(2)
			w.must(errors.Join(m.Restart(t.Context()), m.Run(t.Context()), w.removeOld(m)))
			w.holds("new", w.reshaped(docs))
			w.holds("old", contents{})
		})
	}
}
