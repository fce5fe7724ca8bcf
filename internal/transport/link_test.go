package transport_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/firestorex/firestorex"
	ft "github.com/firestorex/firestorex/firestoretest"
	"google.golang.org/api/iterator"
	"google.golang.org/grpc/codes"
)

// These tests run on a fake clock, so the times in them are exact.

func TestPausedConnectionKeepsWritesInOrder(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		ref := r.set("c/d", 0)
		time.AfterFunc(30*time.Second, r.srv.PauseOpenConnections(ft.BothWays))
		equal(r, "RPCs", r.methods(func() {
			r.set("c/d", 1)
			r.set("c/d", 2)
			time.Sleep(time.Minute)
		}), "[Commit Commit]")
		equal(r, "stored", r.stored(ref), 2)
	})
}

func TestWriteThatTimesOutIsInDoubtAndIsNotSentAgain(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		ref := r.set("c/d", 0)
		r.srv.Silence()
		_, err := ref.Set(r.ctx, record{1})
		r.unknown(err)
		equal(r, "stored", r.stored(ref), 0)
	})
}

func TestWhatMayMoveLeavesASilentConnection(t *testing.T) {
	t.Parallel()
	for name, call := range map[string]func(*rig, *firestore.DocumentRef) error{
		"get": func(r *rig, ref *firestore.DocumentRef) error { _, err := ref.Get(r.ctx); return err },
		"query": func(r *rig, ref *firestore.DocumentRef) error {
			_, err := ref.Parent.Documents(r.ctx).GetAll()
			return err
		},
		"list":                        func(r *rig, _ *firestore.DocumentRef) error { _, err := r.c.Collections(r.ctx).GetAll(); return err },
		"first read of a transaction": func(r *rig, ref *firestore.DocumentRef) error { return r.c.RunTransaction(r.ctx, addTo(ref)) },
		"commit with a receipt": func(r *rig, ref *firestore.DocumentRef) error {
			_, err := ref.Set(r.ctx, plusOne, firestore.MergeAll)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, firestorex.Config{Receipts: "receipts", DisableHedging: true}, func(r *rig) {
				ref := r.set("c/d", 1)
				r.srv.Silence()
				start := time.Now()
				r.ok(call(r, ref))
				atMost(r, "wait", time.Since(start), 9*time.Second)
				r.set("c/e", 1) // new calls go elsewhere
				atMost(r, "wait", time.Since(start), 9*time.Second)
				time.Sleep(time.Minute) // for a first read that was left behind
			})
		})
	}
}

func TestFirstReadOnAPausedConnectionIsRolledBack(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		ref := r.set("c/d", 0)
		time.AfterFunc(15*time.Second, r.srv.PauseOpenConnections(ft.BothWays))
		r.ok(r.c.RunTransaction(r.ctx, addTo(ref)))
		time.Sleep(15 * time.Second)
		equal(r, "rollbacks", len(r.srv.Calls(ft.Rollback)), 1)
		equal(r, "count", r.stored(ref), 1)
	})
}

func TestSlowLinkIsNotTakenForADeadOne(t *testing.T) {
	t.Parallel()
	for _, cfg := range []firestorex.Config{{}, {Timeout: 2 * time.Second}} {
		t.Run(fmt.Sprint("timeout ", cfg.Timeout), func(t *testing.T) {
			onFakeClock(t, cfg, func(r *rig) {
				ref := r.set("c/d", 0)
				for range 100 { // which saves up hedges
					r.stored(ref)
				}
				r.srv.Throttle(ft.BothWays, 100_000)
				start := time.Now()
				equal(r, "RPCs", r.methods(func() {
					_, err := ref.Set(r.ctx, map[string][]byte{"b": make([]byte, 1_000_000)})
					r.ok(err)
					_, err = ref.Get(r.ctx)
					r.ok(err)
				}), "[Commit BatchGetDocuments]")
				atMost(r, "time for two megabytes", time.Since(start), 21*time.Second)
			})
		})
	}
}

func TestSlowQueryIsHedgedAndNeverCut(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		r.seed(3)
		query := func(ctx context.Context, want time.Duration) {
			r.Helper()
			start := time.Now()
			rows, err := r.c.Collection("rows").Documents(ctx).GetAll()
			r.ok(err)
			equal(r, "rows", len(rows), 3)
			equal(r, "time", time.Since(start), want)
			r.srv.Heal()
		}
		ctx, cancel := context.WithTimeout(r.ctx, 30*time.Second)
		defer cancel()
		r.srv.Inject(ft.Stall(22 * time.Second))
		query(ctx, 22*time.Second)
		r.srv.Inject(ft.Stall(5 * time.Minute))
		query(r.ctx, 5*time.Minute)
		r.srv.Inject(ft.Stall(time.Hour).Times(1))
		query(r.ctx, 20*time.Second)
	})
}

func TestTimeoutBoundsSilence(t *testing.T) {
	onFakeClock(t, firestorex.Config{Timeout: 3 * time.Second}, func(r *rig) {
		r.srv.Inject(ft.Stall(time.Hour))
		start := time.Now()
		_, err := r.c.Collection("rows").Documents(r.ctx).GetAll()
		r.code(err, codes.DeadlineExceeded)
		_, err = r.c.Doc("c/d").Set(r.ctx, record{})
		r.unknown(err)
		equal(r, "time", time.Since(start), 6*time.Second)
	})
}

// The rows outgrow gRPC's window, so the stream is still open while the consumer is slow.
func TestSlowConsumerIsNeverCut(t *testing.T) {
	onFakeClock(t, firestorex.Config{Timeout: 3 * time.Second}, func(r *rig) {
		const rows = 8
		for i := range rows {
			_, err := r.c.Doc(fmt.Sprint("big/", i)).Set(r.ctx, map[string][]byte{"b": make([]byte, 900_000)})
			r.ok(err)
		}
		equal(r, "RPCs", r.methods(func() {
			it := r.c.Collection("big").Documents(r.ctx)
			for range rows {
				_, err := it.Next()
				r.ok(err)
				time.Sleep(time.Minute)
			}
			_, err := it.Next()
			equal(r, "end", errors.Is(err, iterator.Done), true)
		}), "[RunQuery]")
	})
}

func TestSlowGetsAreHedgedWithinABudget(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		ref := r.set("c/d", 1)
		for range 100 {
			r.stored(ref)
		}
		r.srv.Inject(ft.Stall(time.Hour).Times(1))
		start := time.Now()
		r.stored(ref)
		equal(r, "time", time.Since(start), 20*time.Millisecond)

		r.srv.Inject(ft.Stall(time.Second))
		equal(r, "RPCs of 100 slow gets", r.srv.Measure(func() {
			r.ok(together(100, func(int) error { _, err := ref.Get(r.ctx); return err }))
		}).RPCs, 103)
	})
}

func TestHedgingCanBeTurnedOff(t *testing.T) {
	onFakeClock(t, firestorex.Config{DisableHedging: true}, func(r *rig) {
		ref := r.set("c/d", 1)
		for range 50 {
			r.stored(ref)
		}
		r.srv.Inject(ft.Stall(40 * time.Second).Times(1))
		equal(r, "RPCs", r.srv.Measure(func() { r.stored(ref) }).RPCs, 1)
	})
}

func TestThrottledReadGivesUpSoonAndNamesTheCause(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		r.srv.Inject(ft.Reject(codes.ResourceExhausted).WithStatus(codes.ResourceExhausted, "Quota exceeded."))
		for _, timeout := range []time.Duration{time.Hour, time.Second} {
			ctx, cancel := context.WithTimeout(r.ctx, timeout)
			defer cancel()
			start := time.Now()
			_, err := r.c.Doc("c/d").Get(ctx)
			r.code(err, codes.ResourceExhausted)
			atMost(r, "time", time.Since(start), min(timeout, 3*time.Second))
		}
	})
}

func TestErrorAtTheDeadlineNamesWhatTheServerLastSaid(t *testing.T) {
	t.Parallel()
	for name, call := range map[string]func(context.Context, *firestorex.Client) error{
		"get": func(ctx context.Context, c *firestorex.Client) error { _, err := c.Doc("c/d").Get(ctx); return err },
		"query": func(ctx context.Context, c *firestorex.Client) error {
			_, err := c.Collection("c").Documents(ctx).GetAll()
			return err
		},
		"set": func(ctx context.Context, c *firestorex.Client) error {
			_, err := c.Doc("c/d").Set(ctx, record{})
			return err
		},
		"transaction": func(ctx context.Context, c *firestorex.Client) error {
			return c.RunTransaction(ctx, addTo(c.Doc("c/d")))
		},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, firestorex.Config{}, func(r *rig) {
				r.srv.Inject(ft.Reject(codes.Aborted).WithStatus(codes.Aborted, "the last word").Times(1))
				r.srv.Inject(ft.Stall(time.Hour))
				ctx, cancel := context.WithTimeout(r.ctx, 5*time.Second)
				defer cancel()
				if err := call(ctx, r.c); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "the last word") {
					r.Errorf("got %v", err)
				}
				time.Sleep(time.Minute) // for a first read that was left behind
			})
		})
	}
}

func TestSilentListenerIsReopenedFromItsToken(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		ref := r.set("c/d", 1)
		it := ref.Snapshots(r.ctx)
		defer it.Stop()
		_, err := it.Next()
		r.ok(err)
		time.AfterFunc(3*time.Minute, func() { _, _ = ref.Set(r.ctx, record{2}) })
		snap, err := it.Next()
		r.ok(err)
		equal(r, "number", number(snap), 2)
		calls := r.srv.Calls(ft.Listen)
		equal(r, "streams", len(calls), 2)
		again, _ := calls[1].Request.(*pb.ListenRequest)
		equal(r, "has a token", len(again.GetAddTarget().GetResumeToken()) > 0, true)

		r.srv.Silence()
		start := time.Now()
		_, err = r.srv.Client(r.T).Doc("c/d").Set(r.ctx, record{3})
		r.ok(err)
		snap, err = it.Next()
		r.ok(err)
		equal(r, "number", number(snap), 3)
		atMost(r, "time to leave a silent connection", time.Since(start), 40*time.Second)
	})
}

func TestStreamsThatCanDeliverNoMoreFreeTheirConnections(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		ref := r.set("c/d", 1)
		var kept []*firestore.DocumentIterator
		for range 200 {
			listener := ref.Snapshots(r.ctx)
			_, err := listener.Next()
			r.ok(err)
			listener.Stop()

			kept = append(kept, ref.Parent.Documents(r.ctx))
			_, err = kept[len(kept)-1].Next() // and never stopped
			r.ok(err)
			synctest.Wait()
		}
		equal(r, "connections", r.srv.OpenConnections(), 2)
		for _, it := range kept {
			it.Stop()
		}
	})
}

func TestSpareConnectionsAreClosed(t *testing.T) {
	onFakeClock(t, firestorex.Config{DisableHedging: true}, func(r *rig) {
		ref := r.set("c/d", 1)
		r.srv.Inject(ft.Stall(time.Second))
		r.ok(together(300, func(int) error { _, err := ref.Get(r.ctx); return err }))
		equal(r, "connections under load", r.srv.OpenConnections(), 4)
		time.Sleep(time.Minute)
		equal(r, "connections when idle", r.srv.OpenConnections(), 1)
	})
}

// ended is told of each call that ends.
type ended chan string

func (e ended) Observe(_ context.Context, event *firestorex.Event) { e <- event.Method }

func TestDroppedIteratorIsFreed(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		ref, events := r.set("c/d", 1), make(ended, 1)
		c := r.srv.ClientWithConfig(r.T, firestorex.Config{Observers: []firestorex.Observer{events}})
		_, err := c.Collection(ref.Parent.ID).Documents(context.WithoutCancel(r.ctx)).Next()
		r.ok(err)
		runtime.GC()
		time.Sleep(time.Second)
		equal(r, "calls that have ended", len(events), 1)
	})
}
