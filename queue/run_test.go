package queue_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/firestore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/advisor"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/internal/local"
	"github.com/firestorex/firestorex/queue"
)

// relay returns a handler that passes on the IDs of its items.
func relay() (handler, <-chan string) {
	ids := make(chan string, 1000)
	return func(_ context.Context, item *queue.Item) error {
		ids <- item.Ref.ID
		return nil
	}, ids
}

// firstError returns an OnError that passes on the first error.
func firstError() (func(error), <-chan error) {
	errs := make(chan error, 1)
	var once sync.Once
	return func(err error) { once.Do(func() { errs <- err }) }, errs
}

func TestRunFindsItemsBehindItsHead(t *testing.T) {
	t.Parallel()
	const brief, never = 300 * time.Millisecond, time.Hour
	for name, tc := range map[string]struct {
		lag, sweep         time.Duration
		first, head, later any
	}{
		"a little late":      {3 * brief, never, 1, 10, 9},
		"very late":          {never, brief, 1, 10, 0},
		"after a fast clock": {brief, never, time.Now().Add(time.Hour), time.Now().Add(2 * time.Hour), firestore.ServerTimestamp},
	} {
		t.Run(name, func(t *testing.T) {
			simulateOrEmulate(t, func(f *fixture) {
				h, handled := relay()
				f.put("first", fields{"created": tc.first})
				f.start(f.open(&queue.Options{Lag: tc.lag, Sweep: tc.sweep, MaxPoll: 50 * time.Millisecond}).Run, h)
				receive(f, handled)
				f.put("head", fields{"created": tc.head})
				receive(f, handled)
				f.put("later", fields{"created": tc.later})
				if id := receive(f, handled); id != "later" {
					f.Errorf("handled %s again", id)
				}
			})
		})
	}
}

func TestRunSweepsWhenItTakesAShard(t *testing.T) {
	simulateOrEmulate(t, func(f *fixture) {
		f.seed(3)
		f.drain(f.open(nil), succeed)
		f.put("behind", fields{"created": 0})
		h, handled := relay()
		f.start(f.open(&queue.Options{Sweep: time.Hour}).Run, h)
		receive(f, handled)
	})
}

func TestRunLosesNothingToConcurrentProducers(t *testing.T) {
	simulateOrEmulate(t, func(f *fixture) {
		producers, each := 4, size(15, 40)
		q := f.open(&queue.Options{Lag: 100 * time.Millisecond, Sweep: time.Second, MaxPoll: 100 * time.Millisecond})
		run := f.start(q.Run, func(_ context.Context, item *queue.Item) error { return count(f.client, item) })
		f.srv.Inject(firestoretest.LoseReply().On(firestoretest.Commit).Chance(0.15))
		var wg sync.WaitGroup
		for p := range producers {
			wg.Go(func() {
				for range each {
					skewed := time.Now().Add(time.Duration(p-2) * time.Minute)
					if _, err := q.Enqueue(f.ctx, fields{"created": skewed}); err != nil {
						f.Error(err)
					}
				}
			})
		}
		wg.Wait()
		f.await("the queue is empty", func() bool { return len(f.docs("jobs")) == 0 })
		f.wantStats(run.stop(), queue.Stats{Handled: producers * each})
		f.wantTotal(producers * each)
	})
}

func TestATrickleDoesNotMakeTheStateHot(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.seed(100)
		run := f.start(f.open(&queue.Options{Workers: 1}).Run, func(context.Context, *queue.Item) error {
			time.Sleep(20 * time.Millisecond)
			return nil
		})
		start := time.Now()
		f.await("the queue is empty", func() bool { return f.srv.Usage().Deletes == 100 })
		if commits, most := f.srv.Usage().Writes-100, 5+int(time.Since(start).Seconds()); commits > most {
			f.Errorf("%d commits, want at most %d", commits, most)
		}
		run.stop()
	})
}

func TestRunReportsDocumentsWithoutTheOrderField(t *testing.T) {
	simulateOrEmulate(t, func(f *fixture) {
		f.put("stray", fields{})
		onError, errs := firstError()
		run := f.start(f.open(&queue.Options{OnError: onError}).Run, succeed)
		if err := receive(f, errs); !errors.Is(err, queue.ErrUnordered) {
			f.Errorf("OnError heard %v", err)
		}
		f.wantStats(run.stop(), queue.Stats{Unordered: 1})
	})
}

// noDeadline hides a deadline, which would take the place of the client's timeout.
type noDeadline struct{ context.Context }

func (noDeadline) Deadline() (time.Time, bool) { return time.Time{}, false }

func TestRunOutlastsAnOutageAndDrainReportsIt(t *testing.T) {
	simulateOrEmulate(t, func(f *fixture) {
		onError, errs := firstError()
		impatient := f.srv.ClientWithConfig(f.T, firestorex.Config{Timeout: 300 * time.Millisecond})
		q, err := queue.Open(impatient, f.jobs, &queue.Options{OnError: onError, Lease: 600 * time.Millisecond})
		f.check(err)
		f.seed(1)
		f.ctx = noDeadline{f.ctx}
		outage := f.srv.Inject(firestoretest.Reject(codes.Unavailable).On(firestoretest.RunQuery))
		if _, err := q.Drain(f.ctx, succeed); err == nil {
			f.Error("Drain reported an empty queue")
		}
		h, handled := relay()
		run := f.start(q.Run, h)
		if err := receive(f, errs); !strings.HasPrefix(err.Error(), "queue: jobs: ") {
			f.Errorf("OnError heard %v", err)
		}
		outage.Remove()
		receive(f, handled)
		run.stop()
	})
}

func TestRunEndsOnAnErrorThatWaitingCannotMend(t *testing.T) {
	simulateOrEmulate(t, func(f *fixture) {
		f.seed(1)
		denied := f.srv.Inject(firestoretest.Reject(codes.PermissionDenied).On(firestoretest.Commit).If(deletes))
		opts := &queue.Options{Lease: 100 * time.Millisecond}
		if _, err := f.open(opts).Run(f.ctx, succeed); status.Code(err) != codes.PermissionDenied {
			f.Errorf("the error is %v", err)
		}
		denied.Remove()

		client := f.srv.Client(f.T)
		q, err := queue.Open(client, f.jobs, opts)
		f.check(err)
		if _, err := q.Run(f.ctx, func(context.Context, *queue.Item) error { return client.Close() }); err == nil {
			f.Error("Run outlasted its client")
		}
		f.wantDocs("jobs", 1)
	})
}

func TestTheAdvisorFindsNothing(t *testing.T) {
	f := setup(t)
	opts := &queue.Options{Shards: 8, FetchAhead: 20}
	spec := f.open(opts).Indexes()
	f.client = f.srv.ClientWithConfig(t, firestorex.Config{Observers: []firestorex.Observer{advisor.ForTest(t, &advisor.Options{Indexes: &spec})}})
	q, err := queue.Open(f.client, f.jobs, opts)
	f.check(err)
	n := size(80, 400)
	for range n {
		_, err := q.Enqueue(f.ctx, fields{})
		f.check(err)
	}
	f.wantStats(f.drain(q, succeed), queue.Stats{Handled: n})
}

func TestBadArgumentsAreRefused(t *testing.T) {
	f := setup(t)
	open := func(coll *firestore.CollectionRef, opts *queue.Options) error {
		_, err := queue.Open(f.client, coll, opts)
		return err
	}
	_, noClient := queue.Open(nil, f.jobs, nil)
	_, noHandler := f.open(nil).Drain(f.ctx, nil)
	for want, err := range map[string]error{
		"client":      noClient,
		"handler":     noHandler,
		"collection":  open(nil, nil),
		"database":    open(firestoretest.New(t).Client(t).Collection("jobs"), nil),
		"suffix":      open(f.client.Collection(strings.Repeat("x", 1495)), nil),
		"reserved":    open(f.client.Collection("__x__"), nil),
		"OrderBy":     open(f.jobs, &queue.Options{OrderBy: "a..b"}),
		"field name":  open(f.jobs, &queue.Options{OrderBy: firestore.DocumentID}),
		"Shards":      open(f.jobs, &queue.Options{Shards: queue.MaxShards + 1}),
		"Workers":     open(f.jobs, &queue.Options{Workers: -1}),
		"MaxAttempts": open(f.jobs, &queue.Options{MaxAttempts: -1}),
		"Lease":       open(f.jobs, &queue.Options{Lease: 30}),
		"Timeout":     open(f.jobs, &queue.Options{Timeout: -1}),
		"Sweep":       open(f.jobs, &queue.Options{Sweep: -time.Second}),
	} {
		if err == nil || !strings.HasPrefix(err.Error(), "queue: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %v, want one about %q", err, want)
		}
	}
}

func TestRunOutlastsADeadLink(t *testing.T) {
	t.Parallel()
	for _, state := range []string{"idle", "about to commit"} {
		for _, outage := range []time.Duration{10 * time.Second, 10 * time.Minute} {
			t.Run(state+" for "+outage.String(), func(t *testing.T) {
				simulate(t, func(f *fixture) {
					q := f.open(nil)
					h, started, release := f.blockOn("first", func(_ context.Context, item *queue.Item) error { return count(f.client, item) })
					run := f.start(q.Run, h)
					f.put("first", fields{"created": 0})
					if receive(f, started); state == "idle" {
						release()
						f.awaitIdle(2)
					}
					must(q.Enqueue(f.ctx, fields{}, queue.At(time.Now().Add(5*time.Second))))
					resume := f.srv.PauseAllConnections(firestoretest.BothWays)
					f.srv.ResetConnections() // so calls wait for a connection, and are never sent
					time.Sleep(time.Second)
					release()
					time.Sleep(outage)
					resume()
					f.await("both are done", func() bool { time.Sleep(time.Second); return len(f.docs("jobs")) == 0 })
					if stats := run.stop(); stats.Handled != 2 || stats.Retried > 0 {
						f.Errorf("stats are %+v", stats)
					}
					f.wantTotal(2)
				})
			})
		}
	}
}

func TestRunOutlastsAServerThatRefusesConnections(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.seed(1)
		var refuse atomic.Bool
		server := f.srv.ClientOptions()[1].(*local.Option)
		dial := func(ctx context.Context, addr string) (net.Conn, error) {
			if refuse.Load() {
				return nil, syscall.ECONNREFUSED
			}
			return server.Dial(ctx, addr)
		}
		client := must(firestorex.NewClient(f.ctx, f.srv.ProjectID(), &local.Option{Addr: server.Addr, Dial: dial}))
		f.Cleanup(func() { _ = client.Close() })
		h, started, release := f.blockOn(jobID(0), succeed)
		run := f.start(must(queue.Open(client, client.Collection("jobs"), nil)).Run, h)
		receive(f, started)
		refuse.Store(true)
		f.srv.ResetConnections()
		synctest.Wait() // so that the commit is never sent
		release()
		select {
		case <-time.After(10 * time.Second): // longer than a batch is given
			f.wantDocs("jobs", 1)
		case <-run.done:
			f.Fatalf("Run ended with %v", run.err)
		}
		refuse.Store(false)
		f.await("the item is gone", func() bool { return len(f.docs("jobs")) == 0 })
		f.wantStats(run.stop(), queue.Stats{Handled: 1})
		f.wantTotal(1)
	})
}
