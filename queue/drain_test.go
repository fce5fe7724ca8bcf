package queue_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/google/go-cmp/cmp"

	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/queue"
	"github.com/firestorex/firestorex/stale"
)

func TestOneWorkerKeepsOrderThroughTies(t *testing.T) {
	t.Parallel()
	mixed := []any{nil, true, math.NaN(), 1, 1.5, time.Unix(5, 0), "s", []byte("b"), []any{1}, fields{"k": 1}}
	for name, created := range map[string]func(i int) any{
		"timestamps": func(i int) any { return time.Unix(1e9-int64(i/25), 0) },
		"numbers":    func(i int) any { return i % 3 },
		"strings":    func(i int) any { return fmt.Sprint("day ", i%4) },
		"all equal":  func(int) any { return 7 },
		"every type": func(i int) any { return mixed[i%len(mixed)] },
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.seedWith(60, func(i int) fields { return fields{"created": created(i)} })
			ordered, err := f.jobs.OrderBy("created", firestore.Asc).OrderBy(firestore.DocumentID, firestore.Asc).Documents(f.ctx).GetAll()
			f.check(err)
			var want []string
			for _, doc := range ordered {
				want = append(want, doc.Ref.ID)
			}

			var seen journal
			stats := f.drain(f.open(&queue.Options{Workers: 1, FetchAhead: 7}), seen.handle)
			if diff := cmp.Diff(want, seen.inOrder()); diff != "" {
				t.Errorf("order (-want +got):\n%s", diff)
			}
			f.wantStats(stats, queue.Stats{Handled: 60})
		})
	}
}

func TestDrainEmptiesTheCollectionInFewCalls(t *testing.T) {
	f := setup(t)
	const n = 1200
	f.seed(n)
	var seen journal
	used := f.srv.Measure(func() { f.wantStats(f.drain(f.open(nil), seen.handle), queue.Stats{Handled: n}) })

	if diff := cmp.Diff(jobIDs(n), seen.sorted()); diff != "" {
		t.Errorf("handled (-want +got):\n%s", diff)
	}
	// This lists documents that only have subcollections, too.
	if left, err := f.jobs.DocumentRefs(f.ctx).GetAll(); err != nil || len(left) > 0 {
		t.Errorf("%d documents are left, error %v", len(left), err)
	}
	if used.Deletes != n || used.Writes > n/10 || used.RPCs > n/10 {
		t.Errorf("usage is %+v for %d items", used, n)
	}
	for _, call := range f.srv.Calls(firestoretest.RunQuery) {
		if r := call.Request.(*pb.RunQueryRequest); r.GetTransaction() != nil || r.GetNewTransaction() != nil {
			t.Error("a query ran inside a transaction")
		}
	}
}

// Three round trips come before the first handler, seven commits delete the items, and
// it takes up to four more to see that none is left and to give the lease up.
func TestDrainOfABacklogTakesFewRoundTrips(t *testing.T) {
	simulate(t, func(f *fixture) {
		const n, roundTrip = 3000, 20 * time.Millisecond
		f.seed(n)
		f.srv.Inject(firestoretest.Delay(roundTrip))
		start := time.Now()
		used := f.srv.Measure(func() { f.wantStats(f.drain(f.open(nil), succeed), queue.Stats{Handled: n}) })
		if trips := int(time.Since(start) / roundTrip); trips > 14 || used.RPCs > 22 {
			f.Errorf("it took %d round trips in a row, and %+v", trips, used)
		}
	})
}

func TestDrainStepsOverEachDeletedItemOnce(t *testing.T) {
	t.Parallel()
	n := size(600, 2000)
	srv := firestoretest.NewWithOptions(t, &firestoretest.Options{Load: &firestoretest.Load{DocumentWrites: -1, SequentialWrites: -1, ColdWrites: -1}})
	f := fixtureOn(t, srv)
	f.seed(n)
	f.drain(f.open(&queue.Options{FetchAhead: 50, Sweep: time.Hour}), succeed)
	if stepped := int(srv.LoadStats().SteppedOver); stepped < n || stepped > n+100 {
		t.Errorf("scans stepped over %d entries for %d items", stepped, n)
	}
}

func TestDrainOfAnEmptyQueue(t *testing.T) {
	f := setup(t)
	if stats := f.drain(f.open(nil), succeed); stats != (queue.Stats{Sweeps: 1}) {
		t.Errorf("stats are %+v", stats)
	}
}

func TestDrainStartsAtTheCheckpointAndSweepsBehindIt(t *testing.T) {
	f := setup(t)
	f.seed(10)
	f.drain(f.open(nil), succeed)
	f.put("ahead", fields{"created": 10})
	f.put("behind", fields{"created": 3})

	var seen journal
	f.drain(f.open(&queue.Options{Workers: 1}), seen.handle)
	if diff := cmp.Diff([]string{"ahead", "behind"}, seen.inOrder()); diff != "" {
		t.Errorf("handled (-want +got):\n%s", diff)
	}
}

func TestDrainIgnoresAStaleContext(t *testing.T) {
	f := setup(t)
	f.seed(3)
	stats, err := f.open(nil).Drain(stale.Context(f.ctx), succeed)
	f.check(err)
	f.wantStats(stats, queue.Stats{Handled: 3})
}

func TestOrderByANestedFieldInASubcollection(t *testing.T) {
	f := setup(t)
	f.jobs = f.client.Collection("users/ada/jobs")
	f.seedWith(3, func(i int) fields { return fields{"meta": fields{"due-at": -i}} })
	var seen journal
	f.drain(f.open(&queue.Options{OrderBy: "meta.`due-at`", Workers: 1, FetchAhead: 1}), seen.handle)
	if diff := cmp.Diff([]string{jobID(2), jobID(1), jobID(0)}, seen.inOrder()); diff != "" {
		t.Errorf("handled (-want +got):\n%s", diff)
	}
}

func TestAHugeOrderValueDoesNotBreakTheCheckpoint(t *testing.T) {
	f := setup(t)
	f.put("a", fields{"created": strings.Repeat("x", 1<<20-100)})
	q := f.open(&queue.Options{OnError: func(err error) { t.Error(err) }})
	f.wantStats(f.drain(q, succeed), queue.Stats{Handled: 1})
}

func TestDocumentsWithoutTheOrderFieldAreReported(t *testing.T) {
	f := setup(t)
	f.seed(5)
	f.put("stray", fields{"createdAt": 1})
	stats, err := f.open(nil).Drain(f.ctx, succeed)
	if !errors.Is(err, queue.ErrUnordered) || !strings.Contains(err.Error(), `"created": 1 in shard 0`) {
		t.Errorf("the error is %v", err)
	}
	f.wantStats(stats, queue.Stats{Handled: 5, Unordered: 1})
	f.wantDocs("jobs", 1)
}

func TestARewrittenItemIsHandledAgain(t *testing.T) {
	simulateOrEmulate(t, func(f *fixture) {
		f.seed(20)
		var versions []any
		stats := f.drain(f.open(nil), func(ctx context.Context, item *queue.Item) error {
			if item.Ref.ID == jobID(7) {
				if versions = append(versions, item.Data()["v"]); len(versions) == 1 {
					if _, err := item.Ref.Update(ctx, []firestore.Update{{Path: "v", Value: "new"}}); err != nil {
						return err
					}
				}
			}
			return count(f.client, item)
		})
		if diff := cmp.Diff([]any{nil, "new"}, versions); diff != "" {
			f.Errorf("versions handled (-want +got):\n%s", diff)
		}
		f.wantStats(stats, queue.Stats{Handled: 20, Rewritten: 1})
		f.wantTotal(20)
	})
}

func TestAHandlerThatAlwaysRewritesItsItemComesToAnEnd(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.seed(1)
		q := f.open(nil)
		stats := f.drain(q, func(ctx context.Context, item *queue.Item) error {
			_, err := item.Ref.Update(ctx, []firestore.Update{{Path: "seen", Value: firestore.Increment(1)}})
			return err
		})
		f.wantStats(stats, queue.Stats{Rewritten: 9, Dead: 1})
		if l := f.letters(q)[0]; l.Item.Data()["seen"] != int64(10) || !strings.Contains(l.Error, "handler") {
			f.Errorf("the letter holds %v: %s", l.Item.Data(), l.Error)
		}
	})
}

func TestAnItemThatAProducerKeepsRewritingIsNoDeadLetter(t *testing.T) {
	simulate(t, func(f *fixture) {
		var runs, last atomic.Int64
		rewritten := make(chan struct{})
		run := f.start(f.open(nil).Run, func(_ context.Context, item *queue.Item) error {
			last.Store(item.Data()["v"].(int64))
			runs.Add(1)
			<-rewritten
			<-rewritten // by now a write has begun and ended while the handler ran
			return nil
		})
		v := int64(0)
		for runs.Load() < 15 && f.ctx.Err() == nil {
			v++
			f.put("busy", fields{"created": v, "v": v})
			select {
			case rewritten <- struct{}{}:
			case <-time.After(20 * time.Millisecond):
			}
		}
		close(rewritten)
		f.await("the item is gone", func() bool { return len(f.docs("jobs")) == 0 })
		if stats := run.stop(); stats.Dead > 0 || stats.Rewritten < 14 || last.Load() != v {
			f.Errorf("stats are %+v; version %d of %d was handled last", stats, last.Load(), v)
		}
	})
}

func TestAnItemDeletedAfterItWasReadCommitsNothing(t *testing.T) {
	f := setup(t)
	f.seed(20)
	stats := f.drain(f.open(nil), func(ctx context.Context, item *queue.Item) error {
		if item.Ref.ID < jobID(3) {
			if _, err := item.Ref.Delete(ctx); err != nil {
				return err
			}
		}
		return count(f.client, item)
	})
	f.wantStats(stats, queue.Stats{Handled: 17, Vanished: 3})
	f.wantTotal(17)
}

func TestWorkersBoundTheHandlersOfAllShards(t *testing.T) {
	simulate(t, func(f *fixture) {
		const workers = 4
		q := f.open(&queue.Options{Workers: workers, Shards: 3})
		f.enqueue(q, 40)
		var running atomic.Int32
		full := make(chan struct{})
		open := sync.OnceFunc(func() { close(full) })
		f.drain(q, func(context.Context, *queue.Item) error {
			defer running.Add(-1)
			if n := running.Add(1); n == workers {
				open()
			} else if n > workers {
				f.Errorf("%d handlers are running", n)
			}
			<-full
			time.Sleep(time.Millisecond)
			return nil
		})
	})
}

func TestFetchAheadIsBounded(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct{ items, size, fetchAhead, most int }{
		"in items": {items: 100, fetchAhead: 10, most: 10},
		"in bytes": {items: 36, size: 1000 << 10, most: 22},
	} {
		t.Run(name, func(t *testing.T) {
			if tc.size > 0 && !*full {
				t.Skip("needs -full")
			}
			simulateOrEmulate(t, func(f *fixture) {
				payload := make([]byte, tc.size)
				for i := range tc.items {
					f.put(jobID(i), fields{"created": i, "payload": payload, "early": true})
				}
				// While the first handler waits, the rest of the items change. Those
				// that were already in hand come out rewritten.
				q := f.open(&queue.Options{Workers: 1, FetchAhead: tc.fetchAhead, Lease: 600 * time.Millisecond})
				stats := f.drain(q, func(ctx context.Context, item *queue.Item) error {
					if item.Ref.ID != jobID(0) {
						return nil
					}
					renewals := f.srv.Usage(firestoretest.Commit).RPCs
					f.await("the lease is renewed", func() bool { return f.srv.Usage(firestoretest.Commit).RPCs > renewals+3 })
					for i := 1; i < tc.items; i++ {
						if _, err := f.jobs.Doc(jobID(i)).Set(ctx, fields{"created": i}); err != nil {
							return err
						}
					}
					return nil
				})
				if stats.Handled != tc.items || stats.Rewritten == 0 || stats.Rewritten >= tc.most {
					f.Errorf("stats are %+v, want 1 to %d items read ahead", stats, tc.most-1)
				}
			})
		})
	}
}
