package queue_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/firestorex/firestorex/internal/release"
	"github.com/firestorex/firestorex/queue"
)

// startRelease runs the program in testdata/release. ended gives the error that its Run returned.
func (f *fixture) startRelease(program string) (stop func(), ended <-chan string) {
	cmd := exec.CommandContext(f.ctx, program, f.srv.ProjectID())
	cmd.Env = append(os.Environ(), "FIRESTORE_EMULATOR_HOST="+f.srv.Addr())
	var out strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &out
	stdin := must(cmd.StdinPipe())
	f.check(cmd.Start())
	output := make(chan string, 1)
	go func() {
		_ = cmd.Wait() // a failure shows in the output
		output <- out.String()
	}()
	return func() { _ = stdin.Close() }, output
}

func TestTheFirstRelease(t *testing.T) {
	program := release.Build(t, "testdata/release")
	t.Run("its queue is taken over whole", func(t *testing.T) { testTakeOver(setup(t), program) })
	t.Run("its consumer runs beside ours", func(t *testing.T) { testSideBySide(setup(t), program) })
}

func testTakeOver(f *fixture, program string) {
	const each = 200 // more than one commit converts
	kinds := []string{"fails", "snoozes", "is rejected"}
	f.seedWith(3*each, func(i int) fields { return fields{"created": i, "kind": kinds[i%3]} })
	must(f.client.Doc("jobs_queue/1/jobs/sharded").Set(f.ctx, fields{"created": 1, "kind": "fails"}))
	stop, ended := f.startRelease(program)
	q := f.open(&queue.Options{MaxPoll: 100 * time.Millisecond})
	f.await("the release has been through all", func() bool { s := f.status(q); return s.Scheduled == 2*each+1 && s.Dead == each })
	stop()
	if text := receive(f, ended); text != "" {
		f.Fatal(text)
	}

	for _, letter := range f.letters(q) {
		f.check(q.Requeue(f.ctx, letter.ID))
	}
	drain := f.start(q.Drain, func(_ context.Context, item *queue.Item) error { return markDone(f.client, item) })
	f.await("the requeued items are handled", func() bool { return f.status(q).Ready == 0 && len(f.docs("jobs_queue/1/jobs_waiting")) == 0 })
	f.wantCounts(q, 0, 2*each+1, 0)
	f.srv.Advance(2 * time.Hour)
	f.wantStats(drain.wait(), queue.Stats{Handled: 3*each + 1})
	got := map[string]int{}
	for _, doc := range f.docs("done") {
		done := doc.Data()
		got[fmt.Sprintf("%v: attempt %v, %v time, order %T", done["kind"], done["attempt"], done["times"], done["created"])]++
	}
	want := map[string]int{
		"fails: attempt 2, 1 time, order int64":       each + 1,
		"snoozes: attempt 1, 1 time, order int64":     each,
		"is rejected: attempt 1, 1 time, order int64": each,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		f.Errorf("handled (-want +got):\n%s", diff)
	}
}

func testSideBySide(f *fixture, program string) {
	const n = 1000
	q := f.open(&queue.Options{Shards: 2, Lease: 3 * time.Second})
	f.enqueue(q, n)
	must(q.Enqueue(f.ctx, fields{}, queue.At(time.Now().Add(time.Hour))))
	must(q.Enqueue(f.ctx, fields{}, queue.Key("k")))
	stop, ended := f.startRelease(program)
	defer stop()
	f.await("the release is at work", func() bool { return len(f.docs("done")) > 0 })

	run := f.start(q.Run, func(_ context.Context, item *queue.Item) error { return markDone(f.client, item) })
	if text := receive(f, ended); !strings.Contains(text, "was written by a newer version of this package") {
		f.Errorf("the release ended with %q", text)
	}
	f.await("all that is ready is handled", func() bool { return f.status(q).Ready == 0 })
	if stats := run.stop(); stats.Handled == 0 || stats.Handled > n {
		f.Errorf("stats are %+v", stats)
	}
	f.wantCounts(q, 0, 1, 0)
	f.wantDocs("done", n+1)
	for _, doc := range f.docs("done") {
		if doc.Data()["times"] != int64(1) {
			f.Errorf("an item ended as %v", doc.Data())
		}
	}
}
