package transport_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"github.com/firestorex/firestorex"
	ft "github.com/firestorex/firestorex/firestoretest"
	"google.golang.org/grpc/codes"
)

const roundTrip = 20 * time.Millisecond

// contend makes the client's transactions conflict over each document.
func (r *rig) contend(refs ...*firestore.DocumentRef) {
	r.Helper()
	for _, ref := range refs {
		abort := r.srv.Inject(ft.Reject(codes.Aborted).On(ft.Commit).Times(1))
		r.ok(r.c.RunTransaction(r.ctx, addTo(ref)))
		abort.Remove()
		r.set(ref.Parent.ID+"/"+ref.ID, 0)
	}
}

// atMost fails the test if got is above limit.
func atMost[N int | int64 | time.Duration](r *rig, what string, got, limit N) {
	r.Helper()
	if got > limit {
		r.Fatalf("%s: got %v, want at most %v", what, got, limit)
	}
}

func TestCollidingTransactionsQueueAfterTheFirstConflict(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	ref := r.set("c/d", 0)
	f, runs := counted(addTo(ref))
	r.ok(together(16, func(int) (err error) {
		for range 10 {
			err = errors.Join(err, r.c.RunTransaction(r.ctx, f))
		}
		return err
	}))
	equal(r, "count", r.stored(ref), 160)
	atMost(r, "runs", runs.Load(), 160+2*16)
}

func TestTransactionsThatQueryForOneDocumentQueue(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		ref := r.set("c/d", 0)
		r.srv.Inject(ft.Delay(roundTrip))
		f, runs := counted(func(_ context.Context, tx *firestore.Transaction) error {
			snap, err := tx.Documents(ref.Parent.Limit(1)).Next()
			if err != nil {
				return err
			}
			return tx.Set(snap.Ref, record{number(snap) + 1})
		})
		r.ok(together(16, func(int) error { return r.c.RunTransaction(r.ctx, f) }))
		equal(r, "count", r.stored(ref), 16)
		atMost(r, "runs", runs.Load(), 2*16)
	})
}

func TestLocalLocksOutlastAnOutage(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		ref := r.set("c/d", 0)
		r.contend(ref)
		f, runs := counted(addTo(ref))
		r.srv.Inject(ft.Delay(roundTrip))
		r.srv.Inject(ft.Reject(codes.Unavailable).For(4 * time.Second))
		r.ok(together(16, func(int) error { return r.c.RunTransaction(r.ctx, f) }))
		equal(r, "runs", runs.Load(), 16)
	})
}

func TestOppositeOrdersDoNotDeadlock(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	refs := []*firestore.DocumentRef{r.set("c/a", 0), r.set("c/b", 0), r.set("c/c", 0)}
	r.ok(together(30, func(i int) error { return r.c.RunTransaction(r.ctx, addTo(refs[i%3], refs[(i+1+i/3%2)%3])) }))
	equal(r, "sum", r.stored(refs[0])+r.stored(refs[1])+r.stored(refs[2]), 60)
}

func TestOneOfACycleGivesWayUnlessItCannotRunAgain(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		for maxAttempts, want := range map[int]int64{1: 2, 5: 3} {
			refs := []*firestore.DocumentRef{r.set(fmt.Sprint("a/", maxAttempts), 0), r.set(fmt.Sprint("b/", maxAttempts), 0)}
			r.contend(refs...)
			var runs atomic.Int64
			var met sync.WaitGroup
			met.Add(len(refs))
			r.ok(together(len(refs), func(i int) error {
				arrive := sync.OnceFunc(met.Done)
				return r.c.RunTransaction(r.ctx, func(_ context.Context, tx *firestore.Transaction) error {
					runs.Add(1)
					_, err1 := tx.Get(refs[i])
					arrive()
					met.Wait()
					_, err2 := tx.Get(refs[1-i])
					return errors.Join(err1, err2)
				}, firestore.MaxAttempts(maxAttempts))
			}))
			equal(r, "runs", runs.Load(), want)
		}
	})
}

// meeting returns a function that reads ref and then waits until n such functions have.
func meeting(ref *firestore.DocumentRef, n int, result error) txFunc {
	var arrived sync.WaitGroup
	arrived.Add(n)
	return func(_ context.Context, tx *firestore.Transaction) error {
		_, err := tx.Get(ref)
		arrived.Done()
		arrived.Wait()
		return errors.Join(err, result)
	}
}

// The clock is fake, so the time counts round trips and does not depend on the machine.
func TestTransactionsThatDoNotConflictNeverWait(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		ref, soldOut := r.set("stock/item", 0), errors.New("sold out")
		r.srv.Inject(ft.Delay(roundTrip))
		f, start := meeting(ref, 200, soldOut), time.Now()
		equal(r, "error", errors.Is(together(200, func(int) error { return r.c.RunTransaction(r.ctx, f) }), soldOut), true)
		equal(r, "round trips", time.Since(start)/roundTrip, 2)
	})
}

func TestReadersStopQueueingOnceNobodyWrites(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		ref, soldOut := r.set("stock/item", 0), errors.New("sold out")
		r.contend(ref)
		r.srv.Inject(ft.Delay(roundTrip))
		start := time.Now()
		equal(r, "error", errors.Is(together(200, func(int) error { return r.c.RunTransaction(r.ctx, meeting(ref, 1, soldOut)) }), soldOut), true)
		atMost(r, "round trips", time.Since(start)/roundTrip, 10)
	})
}

func TestTransactionsThatWaitForEachOtherFinish(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		ref := r.set("c/d", 0)
		r.contend(ref)
		f := meeting(ref, 2, nil)
		r.ok(together(2, func(int) error { return r.c.RunTransaction(r.ctx, f) }))
	})
}

func TestReadersDoNotQueueForADocumentThatFewWrite(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		ref := r.set("c/d", 0)
		r.contend(ref)
		r.srv.Inject(ft.Delay(roundTrip))
		var slowReaders atomic.Int64
		r.ok(together(140, func(i int) (err error) {
			time.Sleep(time.Duration(i) * roundTrip / 2)
			if i%7 == 0 {
				return r.c.RunTransaction(r.ctx, addTo(ref))
			}
			read := func(_ context.Context, tx *firestore.Transaction) error { _, err := tx.Get(ref); return err }
			if timed(func() { err = r.c.RunTransaction(r.ctx, read) }) > 15*roundTrip {
				slowReaders.Add(1)
			}
			return err
		}))
		// A few are aborted again and again, as they would be on the official client.
		equal(r, fmt.Sprint(slowReaders.Load(), " slow readers are few"), slowReaders.Load() <= 40, true)
		equal(r, "count", r.stored(ref) >= 20, true)
	})
}
