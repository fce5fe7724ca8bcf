package main

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode"

	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/queue"
)

// A rig runs commands against a server of its own, which they find through
// FIRESTORE_EMULATOR_HOST. No test runs the command in any other way.
type rig struct {
	*testing.T

	srv    *firestoretest.Server
	client *firestorex.Client
}

func newRig(t *testing.T) rig {
	t.Helper()
	srv := firestoretest.New(t)
	t.Setenv("FIRESTORE_EMULATOR_HOST", srv.Addr())
	t.Setenv("GOOGLE_CLOUD_PROJECT", srv.ProjectID())
	return rig{t, srv, srv.Client(t)}
}

type outcome struct {
	*testing.T

	stdout, stderr string
}

// run runs a command line whose words are separated by spaces, and checks its exit
// code, and that it printed no control character but the newline.
func (r rig) run(wantCode int, stdin, line string) outcome {
	r.Helper()
	var stdout, stderr strings.Builder
	pipe := struct{ io.Reader }{strings.NewReader(stdin)}
	code := run(r.Context(), strings.Split(line, " "), pipe, &stdout, &stderr)
	printed := stdout.String() + stderr.String()
	if code != wantCode || strings.ContainsFunc(printed, func(c rune) bool { return c != '\n' && unicode.In(c, unicode.Cc, unicode.Bidi_Control) }) {
		r.Fatalf("%q exited with %d, want %d; it printed %q", line, code, wantCode, printed)
	}
	return outcome{r.T, stdout.String(), stderr.String()}
}

// says checks that the output holds each phrase, however it is spaced.
func (o outcome) says(phrases ...string) outcome {
	o.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(o.stdout+o.stderr), " "), phrase) {
			o.Errorf("the output lacks %q:\n%s%s", phrase, o.stdout, o.stderr)
		}
	}
	return o
}

func decode[T any](o outcome) (v T) {
	o.Helper()
	if err := json.Unmarshal([]byte(o.stdout), &v); err != nil {
		o.Fatalf("%v in %q", err, o.stdout)
	}
	return v
}

func (r rig) must(_ any, err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r rig) store(text string, paths ...string) {
	r.Helper()
	for _, path := range paths {
		r.must(r.client.Doc(path).Set(r.Context(), map[string]string{"text": text}))
	}
}

func (r rig) save(text string) string {
	r.Helper()
	r.Chdir(r.TempDir())
	r.must(nil, os.WriteFile(filepath.Join(".", "file.jsonl"), []byte(text), 0o600))
	return "file.jsonl"
}

// hostile would clear the screen, set the title and reverse the line.
const hostile = "\x1b[2J\u009b2J\x1b]0;title\a\u202e\r\t\x7f"

func TestExportLoadsIntoAnotherProjectAndDatabase(t *testing.T) {
	r := newRig(t)
	r.store(hostile, "users/ada", "users/missing/notes/"+hostile, "other/x")
	exported := r.run(0, "", "--project "+r.srv.ProjectID()+" export users").says("Exported 2 documents")
	file := r.save("\ufeff" + strings.ReplaceAll(exported.stdout, "\n", "\r\n\r\n"))

	r.run(0, "", "--project q --database d import --dry-run "+file).says("2 documents")
	r.run(0, "", "--project q --database d import "+file).says("Imported 2 documents into project q, database d")
	if again := decode[importResult](r.run(0, "", "import "+file+" --json --project q --database d")); again.Written != 0 || again.Existing != 2 {
		t.Errorf("a second run gave %+v", again)
	}
	if copied := r.run(0, "", "--project q --database d --json export --all").says(`{"documents":2,`); copied.stdout != exported.stdout {
		t.Errorf("the copy holds %s", copied.stdout)
	}
	r.run(0, "", "--project q export users").says("Exported 0 documents")
	r.run(0, exported.stdout, "--project q import -").says("Imported 2 documents")
}

func TestBadFileImportsNothing(t *testing.T) {
	r := newRig(t)
	r.run(exitFailure, "", "import "+r.save(`{"name":"c/a"}`+"\n\n"+`{"name":"c/b",}`)).says("nothing was imported", "line 3")
	r.run(exitFailure, "", "import no-such-file").says("no-such-file")
	if calls := r.srv.Calls(); len(calls) > 0 {
		t.Errorf("%d calls were sent", len(calls))
	}
	r.run(exitFailure, `{"name":"c/a"}`+"\n"+`{"name":"c/b","fields":{"__x__":{"nullValue":null}}}`, "import -").says("Imported 1 document", "line 2: ")
}

func TestOverwritingAsksFirst(t *testing.T) {
	r := newRig(t)
	r.store("old", "c/a")
	backup := r.run(0, "", "export c").stdout
	file := r.save(backup)
	t.Setenv("TMPDIR", t.TempDir())
	r.store("new", "c/a")

	r.run(0, "", "import "+file).says("Skipped 1 document")
	r.run(exitFailure, "n\n", "import --overwrite "+file).says("overwrite up to 1 document in project " + r.srv.ProjectID())
	r.run(exitFailure, backup, "import --overwrite -").says("--yes")
	cutShort := strings.TrimSuffix(backup, `{"end":true}`+"\n")
	r.run(exitFailure, cutShort, "import --overwrite --yes -").says("nothing was imported")
	r.run(0, "", "export c").says(`"new"`)
	r.run(0, backup, "import --overwrite --yes -").says("overwrite up to 1 document in project", "Imported 1 document")
	if left, _ := os.ReadDir(os.TempDir()); len(left) > 0 {
		t.Errorf("the copy of the pipe is left: %v", left)
	}
	r.store("new", "c/a")
	r.run(0, "yes\n", "import --overwrite "+file)
	r.run(0, "", "export c").says(`"old"`)
}

func TestDeleteCountsAndAsksFirst(t *testing.T) {
	r := newRig(t)
	r.store("", "users/ada", "users/ada/notes/1", "users/bob", "users/missing/notes/1", "users2/ada")
	if dry := decode[dryRunResult](r.run(0, "", "delete users --dry-run --yes --json")); dry.Documents != 4 {
		t.Errorf("got %+v", dry)
	}
	for _, answer := range []string{"", "\n", "n\n", "yes please\n"} {
		r.run(exitFailure, answer, "delete users").says("delete 4 documents at and under users in project "+r.srv.ProjectID(), "nothing was changed")
	}
	for _, emptyID := range []string{"users/", "/", "users//notes", ""} {
		r.run(exitUsage, "", "--yes delete "+emptyID).says("must not be empty")
	}
	if deletes := r.srv.Usage().Deletes; deletes != 0 {
		t.Fatalf("%d documents were deleted", deletes)
	}
	r.run(0, "Y\r\n", "delete /users/ada").says("delete 2 documents", "Deleted 2 documents")
	r.run(0, "", "delete users -y --json").says("delete 2 documents", r.srv.ProjectID(), `{"deleted":2}`)
	r.run(0, "", "delete users").says("nothing at or under users")
	r.run(0, "", "export --all").says("Exported 1 document", "users2/ada")
}

func TestFailuresExitNonZero(t *testing.T) {
	r := newRig(t)
	r.store("", "c/a")
	for _, line := range []string{"export", "export c --all", "frobnicate", "queue dead discard q", "queue dead discard q id --all", "export c --at yesterday"} {
		r.run(exitUsage, "", line).says("--help")
	}
	r.run(exitFailure, "", "delete c --rate=-1").says("Start")
	r.srv.Inject(firestoretest.FailWrites(codes.PermissionDenied))
	r.run(exitFailure, "", "delete c --yes").says("Deleted 0 documents", "PermissionDenied")
	r.srv.Inject(firestoretest.Reject(codes.PermissionDenied).WithStatus(codes.PermissionDenied, hostile))
	for _, line := range []string{"export c", "import -", "delete c -y", "queue status q", "queue pause q", "queue dead list q", "migrate list", "migrate status c", "check"} {
		r.run(exitFailure, `{"name":"c/b"}`, line)
	}
}

func TestCheckStatesItsCostAndReports(t *testing.T) {
	r := newRig(t)
	// Without locks it need not wait, and only an optional line fails.
	t.Setenv("FIRESTORE_EMULATOR_HOST", firestoretest.NewWithOptions(t, &firestoretest.Options{Enterprise: true}).Addr())
	r.run(0, "", "check").says("costs at most", "held resent-commit:", "needed by: RunTransaction", "FAILED edition:", "15 held, 1 failed, 0 unknown")

	t.Setenv("FIRESTORE_EMULATOR_HOST", r.srv.Addr())
	r.srv.Inject(firestoretest.Reject(codes.PermissionDenied).On(firestoretest.RunQuery))
	if report := decode[checkReport](r.run(exitFailure, "", "check --json")); report.OK || report.Results[0].Detail != "denied: datastore.entities.list" {
		t.Errorf("got %+v", report)
	}
}

func TestExportOfAQueueKeepsItsScheduledJobs(t *testing.T) {
	r := newRig(t)
	client := r.srv.Client(t)
	jobs, err := queue.Open(client, client.Collection("jobs"), &queue.Options{Shards: 4})
	r.must(nil, err)
	for range 8 {
		r.must(jobs.Enqueue(t.Context(), map[string]any{}, queue.At(time.Now().Add(time.Hour))))
	}
	exported := r.run(0, "", "export jobs").says("that a queue keeps beside its collection")
	r.run(0, exported.stdout, "--project copy import -")
	if copied := decode[queueStatus](r.run(0, "", "--project copy --json queue status jobs")); copied.Scheduled != 8 {
		t.Errorf("the copy is %+v", copied)
	}

	r.store("text", "mail/a", "mail_queue/b")
	r.run(0, "", "export mail").says("Exported 1 document")
}
