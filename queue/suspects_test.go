package queue_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/googleapis/gax-go/v2"

	"github.com/firestorex/firestorex/queue"
)

// A crashingHandler can call crash, which ends its consumers as the death of their
// process would: from then on nothing of theirs is stored.
type crashingHandler func(ctx context.Context, item *queue.Item, crash func()) error

// runUntilCrash drains some collections on one client, and reports whether a handler crashed.
func (f *fixture) runUntilCrash(opts *queue.Options, h crashingHandler, collections ...string) bool {
	client := f.srv.Client(f.T)
	var crashed atomic.Bool
	crash := func() {
		crashed.Store(true)
		_ = client.Close()
	}
	var consumers []*background
	for _, collection := range collections {
		q := must(queue.Open(client, client.Collection(collection), opts))
		consumers = append(consumers, f.start(q.Drain, func(ctx context.Context, item *queue.Item) error { return h(ctx, item, crash) }))
	}
	for _, c := range consumers {
		if <-c.done; !crashed.Load() {
			f.check(c.err)
		}
	}
	return crashed.Load()
}

// wantPromptStarts adds a few jobs, some seconds apart, and checks that each starts soon.
func (f *fixture) wantPromptStarts(q *queue.Queue, handled <-chan string) {
	f.Helper()
	for range 3 {
		time.Sleep(5 * time.Second)
		start := time.Now()
		ref := must(q.Enqueue(f.ctx, fields{}))
		if id := receive(f, handled); id != ref.ID || time.Since(start) > 4*time.Second {
			f.Fatalf("after %v, %s started", time.Since(start), id)
		}
	}
}

// shortLease lets a successor take over soon.
var shortLease = &queue.Options{Lease: time.Second}

func crashAtOnce(_ context.Context, _ *queue.Item, crash func()) error {
	crash()
	return nil
}

func TestASlowSuspectDoesNotHoldUpTheQueue(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.seed(1)
		for range 2 {
			f.runUntilCrash(shortLease, crashAtOnce, "jobs")
		}
		quick, handled := relay()
		h, started, release := f.blockOn(jobID(0), quick)
		q := f.open(nil)
		run := f.start(q.Run, h)
		receive(f, started)
		f.wantPromptStarts(q, handled)
		release()
		f.wantStats(run.stop(), queue.Stats{Handled: 4})
	})
}

func TestAnItemThatMustRunAloneLetsOthersPassWhileALongHandlerRuns(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.seed(1)
		f.put("crashed", fields{})
		must(f.client.Doc("jobs_queue_waits/crashed").Set(f.ctx, fields{"version": 2, "due": time.Now().Add(3 * time.Second), "crashes": 1, "order": 1}))
		quick, handled := relay()
		h, started, release := f.blockOn(jobID(0), quick)
		q := f.open(nil)
		f.start(q.Run, h)
		receive(f, started)
		f.wantPromptStarts(q, handled)
		if release(); receive(f, handled) != "crashed" {
			f.Error("the item did not run")
		}
	})
}

func TestOnlyItemsThatCrashLoseAttempts(t *testing.T) {
	t.Parallel()
	for name, collection := range map[string]string{"in one queue": "jobs", "in another queue of the process": "mail"} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(f *fixture) {
				const guilty, innocent = 2, 3
				f.seedWith(guilty, func(i int) fields { return fields{"created": 3 * i, "crashes": true} })
				for i := range innocent {
					must(f.client.Collection(collection).NewDoc().Set(f.ctx, fields{"created": i}))
				}
				h := func(ctx context.Context, item *queue.Item, crash func()) error {
					if item.Data()["crashes"] == true {
						time.Sleep(500 * time.Millisecond)
						crash()
					} else if item.Attempt > 1 {
						f.Errorf("an innocent item is at attempt %d", item.Attempt)
					}
					_ = count(f.client, item)
					return gax.Sleep(ctx, 2*time.Second)
				}
				for f.runUntilCrash(&queue.Options{Workers: 2, Lease: time.Second}, h, "jobs", "mail") {
				}
				f.wantTotal(innocent)
				f.wantDocs("jobs_dead", guilty)
			})
		})
	}
}

func TestAnItemThatIsRewrittenBetweenCrashesBecomesADeadLetter(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.seed(1)
		crashes := 0
		for crashes < 10 && f.runUntilCrash(shortLease, crashAtOnce, "jobs") {
			crashes++
			f.put(jobID(0), fields{"created": crashes})
		}
		if crashes != 5 {
			f.Errorf("the item crashed %d times", crashes)
		}
		f.wantDocs("jobs_dead", 1)
	})
}
