package transport_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"github.com/firestorex/firestorex"
	ft "github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/stale"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// These tests are about how long a call lasts. They run on a fake clock.

func timed(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

// setLarge stores n documents of this size in "large".
func (r *rig) setLarge(n, size int) (refs []*firestore.DocumentRef) {
	for i := range n {
		refs = append(refs, r.c.Doc(fmt.Sprint("large/", i)))
		_, err := refs[i].Set(r.ctx, data{"b": make([]byte, size)})
		r.ok(err)
	}
	return refs
}

func TestLongPauseOrphansNoLocks(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		ref := r.set("c/d", 0)
		time.AfterFunc(45*time.Second, r.srv.PauseOpenConnections(ft.ToClient))
		atMost(r, "time", timed(func() { r.ok(r.c.RunTransaction(r.ctx, addTo(ref))) }), 46*time.Second)
	})
}

func TestDeadlineOverridesTheTimeoutOnEveryKindOfRead(t *testing.T) {
	onFakeClock(t, firestorex.Config{Timeout: time.Second}, func(r *rig) {
		ref := r.set("c/d", 0)
		r.srv.Advance(time.Minute)
		ctx, cancel := context.WithTimeout(r.ctx, time.Hour)
		defer cancel()
		r.srv.Inject(ft.Stall(5 * time.Second).On(ft.BatchGetDocuments))
		r.ok(r.c.RunTransaction(ctx, addTo(ref)))
		r.ok(together(3, func(int) error { _, err := ref.Get(stale.Context(ctx)); return err }))
	})
}

func TestTransactionEndsSoonAfterItsDeadline(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		r.srv.Inject(ft.Stall(10 * time.Second).Times(1)) // which passes for the round trip
		ref := r.set("c/d", 0)
		r.srv.Inject(ft.Stall(time.Hour))
		ctx, cancel := context.WithTimeout(r.ctx, time.Second)
		defer cancel()
		atMost(r, "time", timed(func() { r.code(r.c.RunTransaction(ctx, addTo(ref)), codes.DeadlineExceeded) }), 6*time.Second)
	})
}

func TestWriteEndsThoughItsHistoryNeverAnswers(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		r.srv.Inject(loseCommit)
		r.srv.Inject(ft.Stall(time.Hour).On(ft.BatchGetDocuments))
		atMost(r, "time", timed(func() { r.unknown(setTo(1)(r.c.Doc("c/d"))) }), 61*time.Second)
	})
}

func TestQueryThatTheServerFindsTooSlowIsNotRunAgain(t *testing.T) {
	onFakeClock(t, firestorex.Config{DisableHedging: true}, func(r *rig) {
		ctx, cancel := context.WithTimeout(r.ctx, time.Hour)
		defer cancel()
		r.srv.Inject(ft.Stall(time.Minute))
		r.srv.Inject(ft.Reject(codes.DeadlineExceeded).On(ft.RunAggregationQuery))
		r.srv.Inject(ft.Reject(codes.Unavailable).WithStatus(codes.Unavailable, "Query timed out. Please try limiting the entities scanned.").On(ft.RunQuery))
		equal(r, "RPCs", r.methods(func() {
			_, err := r.c.Collection("c").NewAggregationQuery().WithCount("n").Get(ctx)
			r.code(err, codes.DeadlineExceeded)
			_, err = r.c.Collection("c").Documents(ctx).GetAll()
			r.code(err, codes.Unavailable)
		}), "[RunAggregationQuery RunQuery]")
	})
}

func TestGetThatOutlastsAnOutageKeepsItsCode(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		ref := r.set("c/d", 0)
		repo, err := firestorex.NewRepo[record](r.c, "c")
		r.ok(err)
		r.srv.Inject(ft.Reject(codes.Unavailable))
		past := stale.At(r.ctx, r.srv.Now())
		gets := []func() error{
			func() error { _, err := ref.Get(r.ctx); return err },
			func() error { _, err := ref.Get(past); return err },
			func() error { time.Sleep(time.Second); _, err := repo.Get(past, "d"); return err },
		}
		r.ok(together(len(gets), func(i int) (err error) {
			took := timed(func() { err = gets[i]() })
			if status.Code(err) != codes.Unavailable || took < 55*time.Second || took > 75*time.Second {
				return fmt.Errorf("get %d ended after %v with the code %v", i, took, status.Code(err))
			}
			return nil
		}))
	})
}

func TestHedgesDoNotSlowASlowLink(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		docs, size, bytesPerSecond int
		chatter                    bool // small reads go on beside the large ones
	}{
		"one document":        {1, 100_000, 10_000, false},
		"beside small reads":  {1, 1_000_000, 30_000, true},
		"many that must wait": {80, 10_000, 20_000, false},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, firestorex.Config{}, func(r *rig) {
				refs, small := r.setLarge(tc.docs, tc.size), r.set("c/d", 0)
				for range 25 { // which saves up one hedge
					r.stored(small)
				}
				r.srv.Throttle(ft.ToClient, tc.bytesPerSecond)
				if tc.chatter {
					defer background(func() { time.Sleep(100 * time.Millisecond); r.stored(small) })()
				}
				r.srv.ResetUsage()
				r.ok(together(tc.docs, func(i int) error { _, err := refs[i].Get(r.ctx); return err }))
				hedges := -tc.docs
				for _, call := range r.srv.Calls(ft.BatchGetDocuments) {
					if call.Documents()[0] != "c/d" {
						hedges++
					}
				}
				equal(r, fmt.Sprint(hedges, " hedges are few enough"), hedges <= tc.docs/10, true)
			})
		})
	}
}

func TestListenerThatIsStillReceivingIsNotReopened(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		ref := r.setLarge(1, 900_000)[0]
		r.srv.Throttle(ft.ToClient, 5_000)
		ctx, cancel := context.WithTimeout(r.ctx, 4*time.Minute)
		defer cancel()
		it := ref.Snapshots(ctx)
		defer it.Stop()
		_, err := it.Next()
		r.ok(err)
	})
}

func TestRetriesOfABeginAndOfItsTransactionDoNotMultiply(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		r.srv.Inject(ft.Reject(codes.Aborted))
		atMost(r, "time", timed(func() {
			equal(r, "result", op{Kind: "write-only transaction"}.run(r.ctx, r.c, "c"), result{Code: codes.Aborted})
		}), time.Minute)
	})
}
