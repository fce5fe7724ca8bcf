package queue_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/queue"
)

func TestIdleConsumersHoldNoLeaseAndMakeNoCalls(t *testing.T) {
	simulate(t, func(f *fixture) {
		opts := &queue.Options{Shards: 2, Lease: 900 * time.Millisecond}
		q := f.open(opts)
		h, handled := relay()
		const consumers = 3
		for range consumers {
			f.start(f.open(opts).Run, h)
		}
		f.awaitIdle(3 * consumers)
		if used := f.srv.Usage(); used.Writes > 0 {
			f.Errorf("consumers of an empty queue used %+v", used)
		}
		// The next poll is minutes away, so only a listener can tell of this.
		must(q.Enqueue(f.ctx, fields{}))
		receive(f, handled)
		f.await("the lease is given up", func() bool { return len(f.holders(q)) == 0 })
		f.awaitIdle(3 * consumers)
		f.await("a whole lease passes with no call", func() bool { return f.srv.Measure(func() { time.Sleep(opts.Lease) }).RPCs == 0 })
	})
}

func TestABusyShardHoldsNoListener(t *testing.T) {
	simulateOrEmulate(t, func(f *fixture) {
		h, started, release := f.blockOn("long", succeed)
		defer release()
		f.start(f.open(nil).Run, h)
		f.awaitIdle(2)
		f.put("long", fields{"created": 1})
		receive(f, started)
		f.await("the listeners are closed", func() bool { return f.listeners() == 0 })
	})
}

func TestAPollStandsInForAListener(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]firestoretest.Fault{
		"refused": firestoretest.Reject(codes.Unimplemented),
		"silent":  firestoretest.Stall(time.Hour),
	} {
		t.Run(name, func(t *testing.T) {
			simulateOrEmulate(t, func(f *fixture) {
				hit := f.srv.Inject(fault.On(firestoretest.Listen))
				h, handled := relay()
				run := f.start(f.open(&queue.Options{MaxPoll: 200 * time.Millisecond}).Run, h)
				receive(f, hit.Fired())
				want := f.enqueue(f.open(&queue.Options{Shards: 3}), 20)
				for range want {
					receive(f, handled)
				}
				f.wantStats(run.stop(), queue.Stats{Handled: len(want)})
			})
		})
	}
}

func TestAnIdleConsumerHearsOfANewShardAndLeavesItAgain(t *testing.T) {
	simulateOrEmulate(t, func(f *fixture) {
		h, handled := relay()
		f.start(f.open(&queue.Options{Shards: 3, Sweep: time.Hour}).Run, h)
		f.awaitIdle(4)
		for _, shard := range []string{"10", "255", "3"} {
			must(f.client.Doc("jobs_queue/"+shard+"/jobs/a").Set(f.ctx, fields{"created": 1}))
		}
		for range 3 {
			receive(f, handled)
		}
		f.await("the leases are given up", func() bool { return len(f.holders(f.open(nil))) == 0 })
		f.awaitIdle(4)
	})
}

func TestNothingIsLeftOfRetiredShards(t *testing.T) {
	simulateOrEmulate(t, func(f *fixture) {
		wide := f.open(&queue.Options{Shards: 12})
		for range 30 {
			must(wide.Enqueue(f.ctx, fields{}))
		}
		f.drain(wide, succeed)
		f.srv.Advance(25 * time.Hour)
		f.start(f.open(nil).Run, succeed)
		f.await("only the first shard is left", func() bool {
			return !slices.ContainsFunc(must(f.client.Collection("jobs_queue").DocumentRefs(f.ctx).GetAll()),
				func(ref *firestore.DocumentRef) bool { return ref.ID != "0" })
		})
		f.awaitIdle(2)
	})
}

func TestAnOddOrderValueDoesNotStrandLaterItems(t *testing.T) {
	t.Parallel()
	for name, odd := range map[string]any{"another type": "2027-01-01", "a fast clock": time.Now().Add(24 * time.Hour)} {
		t.Run(name, func(t *testing.T) {
			simulateOrEmulate(t, func(f *fixture) {
				// Neither a recheck nor a sweep will come, and a long handler keeps the listener away.
				q := f.open(&queue.Options{Lag: time.Hour, Sweep: time.Hour})
				pass, handled := relay()
				h, started, release := f.blockOn("long", pass)
				defer release()
				f.put("long", fields{"created": firestore.ServerTimestamp})
				f.start(q.Run, h)
				receive(f, started)
				f.put("odd", fields{"created": odd})
				receive(f, handled)
				for range 3 {
					must(q.Enqueue(f.ctx, fields{}))
					receive(f, handled)
				}
			})
		})
	}
}

func TestABusyShardFindsLateAndRequeuedItems(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string]*queue.Options{
		"recheck": {Lag: time.Second, Sweep: time.Hour},
		"sweep":   {Lag: time.Hour, Sweep: 300 * time.Millisecond},
		"requeue": {Lag: 2 * time.Second, Sweep: time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			simulateOrEmulate(t, func(f *fixture) {
				q := f.open(opts)
				f.put("dead", fields{"created": 0})
				f.drain(q, reject)
				pass, handled := relay()
				h, started, release := f.blockOn("long", pass)
				defer release()
				f.start(q.Run, h)
				f.awaitIdle(2)
				f.put("long", fields{"created": 5})
				receive(f, started)
				f.put("head", fields{"created": 10})
				receive(f, handled)
				switch name {
				case "recheck":
					f.put("late", fields{"created": 9})
				case "sweep":
					f.put("late", fields{"created": 1})
				default:
					f.check(q.Requeue(f.ctx, f.letters(q)[0].ID))
				}
				receive(f, handled)
			})
		})
	}
}

func TestSubcollectionsLeftBehindAreReported(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"Drain", "Run"} {
		t.Run(mode, func(t *testing.T) {
			simulateOrEmulate(t, func(f *fixture) {
				f.seed(3)
				must(f.jobs.Doc(jobID(1)).Collection("parts").Doc("a").Set(f.ctx, fields{}))
				onError, errs := firstError()
				q := f.open(&queue.Options{OnError: onError})
				consumer := f.start(map[string]func(context.Context, handler) (queue.Stats, error){"Drain": q.Drain, "Run": q.Run}[mode], succeed)
				if err := receive(f, errs); !errors.Is(err, queue.ErrOrphaned) {
					f.Errorf("OnError heard %v", err)
				}
				if mode == "Run" {
					consumer.cancel()
				}
				f.wantStats(consumer.wait(), queue.Stats{Handled: 3, Orphaned: 1})
				f.wantDocs("jobs/"+jobID(1)+"/parts", 1)
			})
		})
	}
}

func TestSubcollectionsAreReportedBehindManyScheduledJobs(t *testing.T) {
	f := setup(t)
	onError, errs := firstError()
	q := f.open(&queue.Options{OnError: onError})
	f.schedule(q, 50, time.Hour)
	f.put("zzzz", fields{"created": 1}) // after the others, in the order of IDs
	must(f.client.Doc("jobs/zzzz/parts/a").Set(f.ctx, fields{}))
	if f.wantStats(f.drain(q, succeed), queue.Stats{Handled: 1, Orphaned: 1}); len(errs) == 0 {
		t.Error("OnError heard nothing")
	}
}

func TestASlowBacklogIsNotReadAgainAndAgain(t *testing.T) {
	t.Parallel()
	const n = 200
	for name, fill := range map[string]func(f *fixture, q *queue.Queue){
		"behind an odd order value": func(f *fixture, _ *queue.Queue) {
			f.seed(n)
			f.put(jobID(0), fields{"created": true})
		},
		"of jobs that fell due": func(f *fixture, q *queue.Queue) { f.schedule(q, n, time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(f *fixture) {
				q := f.open(&queue.Options{Workers: 1, Sweep: time.Second})
				fill(f, q)
				time.Sleep(time.Second)
				used := f.srv.Measure(func() {
					f.drain(q, func(context.Context, *queue.Item) error { time.Sleep(100 * time.Millisecond); return nil })
				})
				if used.Reads > 8*n {
					f.Errorf("%d items cost %d reads", n, used.Reads)
				}
			})
		})
	}
}
