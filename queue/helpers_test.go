package queue_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/queue"
)

type (
	handler = func(context.Context, *queue.Item) error
	fields  = map[string]any
)

var full = flag.Bool("full", false, "use large sizes, and run the tests that need tens of megabytes or seconds of real time")

// size returns one of two sizes, by the flag -full.
func size(usual, large int) int {
	if *full {
		return large
	}
	return usual
}

// A fixture is an empty database with a collection of jobs.
type fixture struct {
	*testing.T
	ctx    context.Context
	srv    *firestoretest.Server
	client *firestorex.Client
	jobs   *firestore.CollectionRef
}

func setup(t *testing.T) *fixture {
	t.Helper()
	t.Parallel()
	return fixtureOn(t, firestoretest.New(t))
}

// simulate runs a test on a fake clock, so that hours of waiting take no time.
func simulate(t *testing.T, test func(f *fixture)) {
	t.Helper()
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		f := fixtureOn(t, firestoretest.NewWithOptions(t, &firestoretest.Options{NoNetwork: true}))
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Hour)
		t.Cleanup(cancel)
		f.ctx = noDeadline{ctx} // so that the client's own timeout applies
		test(f)
	})
}

// simulateOrEmulate is [simulate], except that the test runs in real time on Google's
// emulator if there is one. It is for tests that wait on short timers only.
func simulateOrEmulate(t *testing.T, test func(f *fixture)) {
	t.Helper()
	if os.Getenv("FIRESTORE_EMULATOR_HOST") == "" {
		simulate(t, test)
	} else {
		test(setup(t))
	}
}

func fixtureOn(t *testing.T, srv *firestoretest.Server) *fixture {
	client := srv.Client(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return &fixture{t, ctx, srv, client, client.Collection("jobs")}
}

func (f *fixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// open opens the queue on a client of its own, as another process would.
func (f *fixture) open(opts *queue.Options) *queue.Queue {
	f.Helper()
	q, err := queue.Open(f.srv.Client(f.T), f.jobs, opts)
	f.check(err)
	f.srv.DeployIndexes(q.Indexes())
	return q
}

func jobID(i int) string { return fmt.Sprintf("job%05d", i) }

func jobIDs(n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = jobID(i)
	}
	return all
}

// seed stores n jobs, ordered by their IDs.
func (f *fixture) seed(n int) {
	f.Helper()
	f.seedWith(n, func(i int) fields { return fields{"created": i} })
}

func (f *fixture) seedWith(n int, data func(i int) fields) {
	f.Helper()
	for from := 0; from < n; from += 500 {
		f.check(f.client.RunTransaction(f.ctx, func(_ context.Context, tx *firestore.Transaction) error {
			for i := from; i < min(from+500, n); i++ {
				if err := tx.Set(f.jobs.Doc(jobID(i)), data(i)); err != nil {
					return err
				}
			}
			return nil
		}))
	}
}

func (f *fixture) put(id string, data fields) {
	f.Helper()
	_, err := f.jobs.Doc(id).Set(f.ctx, data)
	f.check(err)
}

// docs returns the documents of the collection at path.
func (f *fixture) docs(path string) []*firestore.DocumentSnapshot {
	f.Helper()
	docs, err := f.client.Collection(path).Documents(f.ctx).GetAll()
	f.check(err)
	return docs
}

func (f *fixture) wantDocs(path string, want int) {
	f.Helper()
	if got := len(f.docs(path)); got != want {
		f.Errorf("%s holds %d documents, want %d", path, got, want)
	}
}

func (f *fixture) drain(q *queue.Queue, h handler) queue.Stats {
	f.Helper()
	stats, err := q.Drain(f.ctx, h)
	f.check(err)
	return stats
}

// wantStats compares all but Sweeps, which depends on timing.
func (f *fixture) wantStats(got, want queue.Stats) {
	f.Helper()
	if got.Sweeps = 0; got != want {
		f.Errorf("stats are %+v, want %+v", got, want)
	}
}

func (f *fixture) status(q *queue.Queue) queue.Status {
	f.Helper()
	status, err := q.Status(f.ctx)
	f.check(err)
	return status
}

func (f *fixture) wantCounts(q *queue.Queue, ready, scheduled, dead int64) {
	f.Helper()
	if s := f.status(q); s.Ready != ready || s.Scheduled != scheduled || s.Dead != dead || s.Unordered != 0 {
		f.Errorf("the status is %+v, want %d ready, %d scheduled and %d dead", s, ready, scheduled, dead)
	}
}

// awaitIdle waits until so many listeners are open. An idle Run has one for each shard, and one more.
func (f *fixture) awaitIdle(listeners int) {
	f.Helper()
	f.await("the consumers are idle", func() bool { return f.listeners() == listeners })
}

// listeners counts those that are open and have had their first snapshot.
func (f *fixture) listeners() (n int) {
	for _, call := range f.srv.Calls(firestoretest.Listen) {
		if !call.Done && call.Usage.Reads > 0 {
			n++
		}
	}
	return n
}

func (f *fixture) letters(q *queue.Queue) []*queue.DeadLetter {
	f.Helper()
	var all []*queue.DeadLetter
	for letter, err := range q.DeadLetters(f.ctx) {
		f.check(err)
		all = append(all, letter)
	}
	return all
}

// count attaches a write that adds one to the total.
func count(client *firestorex.Client, item *queue.Item) error {
	return item.Set(client.Doc("totals/all"), fields{"n": firestore.Increment(1)}, firestore.MergeAll)
}

func (f *fixture) wantTotal(want int) {
	f.Helper()
	snap, err := f.client.Doc("totals/all").Get(f.ctx)
	f.check(err)
	if got := snap.Data()["n"]; got != int64(want) {
		f.Errorf("the attached increments add up to %v, want %d", got, want)
	}
}

// A background is a Drain or Run on a goroutine of its own.
type background struct {
	f      *fixture
	cancel context.CancelFunc
	done   chan struct{}
	stats  queue.Stats
	err    error
}

func (f *fixture) start(consume func(context.Context, handler) (queue.Stats, error), h handler) *background {
	ctx, cancel := context.WithCancel(f.ctx)
	b := &background{f: f, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(b.done)
		b.stats, b.err = consume(ctx, h)
	}()
	f.Cleanup(func() {
		cancel()
		<-b.done
	})
	return b
}

// wait returns the stats of a consumer that must end without an error.
func (b *background) wait() queue.Stats {
	b.f.Helper()
	<-b.done
	b.f.check(b.err)
	return b.stats
}

func (b *background) stop() queue.Stats {
	b.f.Helper()
	b.cancel()
	return b.wait()
}

func receive[T any](f *fixture, c <-chan T) (v T) {
	f.Helper()
	select {
	case v = <-c:
	case <-f.ctx.Done():
		f.Fatal("nothing was signalled")
	}
	return v
}

// await waits for a state of the server, which has no signal of its own.
func (f *fixture) await(what string, reached func() bool) {
	f.Helper()
	start := time.Now()
	for pause := 10 * time.Millisecond; !reached(); pause = min(2*pause, 300*time.Millisecond) {
		if f.ctx.Err() != nil || time.Since(start) > 5*time.Minute {
			f.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(pause)
	}
}

// A journal lists the items that handlers were given.
type journal struct {
	mu  sync.Mutex
	ids []string
}

func (j *journal) handle(_ context.Context, item *queue.Item) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.ids = append(j.ids, item.Ref.ID)
	return nil
}

func (j *journal) inOrder() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.ids)
}

func (j *journal) sorted() []string { return slices.Sorted(slices.Values(j.inOrder())) }

func succeed(context.Context, *queue.Item) error { return nil }

func noWait(int) time.Duration { return 0 }

// schedule adds n jobs that are due after a delay.
func (f *fixture) schedule(q *queue.Queue, n int, delay time.Duration) {
	f.Helper()
	f.check(f.client.RunTransaction(f.ctx, func(_ context.Context, tx *firestore.Transaction) (err error) {
		for i := 0; i < n && err == nil; i++ {
			_, err = q.EnqueueTx(tx, fields{"scheduled": true}, queue.At(time.Now().Add(delay)))
		}
		return err
	}))
}
