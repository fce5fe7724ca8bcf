package migrate_test

import (
	"errors"
	"os/exec"
	"testing"

	"github.com/firestorex/firestorex/internal/release"
	"github.com/firestorex/firestorex/migrate"
)

func TestMigrationLeftByTheFirstReleaseIsFinished(t *testing.T) {
	program := release.Build(t, "testdata/release")
	for _, phase := range []migrate.Phase{
		migrate.Surveying, migrate.Copying, migrate.Shifting, migrate.Verifying, migrate.Finished, migrate.Retired, migrate.RolledBack,
	} {
		t.Run(string(phase), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, nil)
			docs := w.seed(1200)
			docs["written"] = fields{"n": int64(1)}
			child := fields{"n": []any{w.client.Doc("old/written")}}
			w.bypass("old/child", child)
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
			docs["child"] = fields{"n": []any{w.client.Doc("new/" + w.scattered("written"))}}
			w.holds("new", w.reshaped(docs))
			w.holds("old", contents{})
		})
	}
}
