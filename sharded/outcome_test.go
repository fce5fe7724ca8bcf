package sharded_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/sharded"
)

func TestExactUnderFaults(t *testing.T) {
	t.Parallel()
	for name, cfg := range map[string]firestorex.Config{"default": {}, "receipts": {Receipts: "receipts"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			withServer(t, func(t *testing.T, srv *firestoretest.Server) {
				var counters []*sharded.Counter
				for range 6 {
					counters = append(counters, newCounter(t, srv.ClientWithConfig(t, cfg), &sharded.CounterOptions{Shards: 2}))
				}
				srv.Inject(firestoretest.Reject(codes.Unavailable).Chance(0.05))
				srv.Inject(firestoretest.Reject(codes.Aborted).On(firestoretest.Commit).Chance(0.05))
				lost := srv.Inject(firestoretest.LoseReply().ReleaseLocks().Chance(0.15))
				var want atomic.Int64
				together(t, 24, func(caller int) error {
					random := rand.New(rand.NewPCG(1, uint64(caller)))
					for range 25 {
						n := random.Int64N(2000) - 900
						if err := counters[caller%len(counters)].Add(t.Context(), n); err != nil {
							return err
						}
						want.Add(n)
					}
					return nil
				})
				if lost.Hits() == 0 {
					t.Error("no reply was lost")
				}
				wantValue(t, counters[0], want.Load())
			})
		})
	}
}

func TestLostReplyCostsOneRead(t *testing.T) {
	t.Parallel()
	srv := firestoretest.New(t)
	counter := newCounter(t, srv.Client(t), nil)
	srv.Inject(firestoretest.LoseReply().On(firestoretest.Commit).Times(1))
	got := srv.Measure(func() { check(t, counter.Add(t.Context(), 1)) })
	if got.Writes != 1 || got.Reads > 2 { // a slow read may be hedged
		t.Errorf("Add cost %+v, want one write and one read", got)
	}
	wantValue(t, counter, 1)
}

// The first commit is lost on its way, and every later one on its way back.
func TestExactWhenNoCommitIsAnswered(t *testing.T) {
	t.Parallel()
	srv := firestoretest.New(t)
	counter := newCounter(t, srv.Client(t), nil)
	srv.Inject(firestoretest.Reject(codes.Unavailable).On(firestoretest.Commit).Times(1))
	srv.Inject(firestoretest.LoseReply().On(firestoretest.Commit))
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	check(t, counter.Add(ctx, 1))
	wantValue(t, counter, 1)
}

func TestLostRequestCannotLandLate(t *testing.T) {
	t.Parallel()
	srv := firestoretest.New(t)
	var late func() error
	counter := newCounter(t, tamper(t, srv, func(deliver func() error) error {
		late = deliver
		return errLost
	}), nil)
	check(t, counter.Add(t.Context(), 1))
	if late() == nil {
		t.Error("the lost commit landed")
	}
	wantValue(t, counter, 1)

	check(t, counter.Delete(t.Context()))
	if late() == nil {
		t.Error("the lost commit landed after Delete")
	}
	wantValue(t, counter, 0)
}

func TestLostRequestLandsJustBeforeTheFence(t *testing.T) {
	t.Parallel()
	srv := firestoretest.New(t)
	counter := newCounter(t, tamper(t, srv, func(deliver func() error) error {
		// Expired fences are looked up between the first reads and the fence.
		srv.Inject(firestoretest.Stall(time.Nanosecond).On(firestoretest.RunQuery).If(func(firestoretest.Call) bool {
			if err := deliver(); err != nil {
				t.Error(err)
			}
			return false
		}))
		return errLost
	}), nil)
	check(t, counter.Add(t.Context(), 1))
	wantValue(t, counter, 1)
}

// Other processes write so much, while the commit is in doubt, that its mark is gone.
func TestOverwrittenMarkIsFoundInHistory(t *testing.T) {
	t.Parallel()
	const rivals = 150
	for _, applied := range []bool{true, false} {
		for _, before := range []int{0, 40} {
			t.Run(fmt.Sprintf("applied=%t,before=%d", applied, before), func(t *testing.T) {
				t.Parallel()
				srv := firestoretest.New(t)
				rival := newCounter(t, srv.Client(t), oneShard)
				crowd := func(n int) {
					for range n {
						if err := rival.Add(t.Context(), 1); err != nil {
							t.Error(err)
						}
					}
				}
				counter := newCounter(t, tamper(t, srv, func(deliver func() error) error {
					crowd(before)
					if applied && deliver() != nil {
						t.Error("the commit failed")
					}
					crowd(rivals)
					return errLost
				}), oneShard)
				check(t, counter.Add(t.Context(), 1000))
				wantValue(t, counter, int64(1000+before+rivals))
				if reads := srv.Usage(firestoretest.BatchGetDocuments).Reads; reads > rivals {
					t.Errorf("the search took %d reads, more than stepping through every version", reads)
				}
			})
		}
	}
}

func TestDeletedCountIsNotAddedAgain(t *testing.T) {
	t.Parallel()
	srv := firestoretest.New(t)
	other := newCounter(t, srv.Client(t), oneShard)
	check(t, other.Add(t.Context(), 1))
	srv.Advance(time.Minute)
	counter := newCounter(t, tamper(t, srv, func(deliver func() error) error {
		if err := errors.Join(deliver(), other.Delete(t.Context()), other.Add(t.Context(), 7)); err != nil {
			t.Error(err)
		}
		return errLost
	}), oneShard)
	check(t, counter.Add(t.Context(), 100))
	wantValue(t, counter, 7)
}

func TestExpiredFencesAreSwept(t *testing.T) {
	t.Parallel()
	srv := firestoretest.New(t)
	c := srv.Client(t)
	counter := newCounter(t, c, nil)
	for i, want := range []int{1, 2, 1} {
		if i == 2 {
			srv.Advance(2 * time.Hour)
		}
		srv.Inject(firestoretest.Reject(codes.Unavailable).On(firestoretest.Commit).Times(1))
		check(t, counter.Add(t.Context(), 1))
		if got := len(documents(t, c, fencesPath)); got != want {
			t.Errorf("%d fences after lost request %d, want %d", got, i+1, want)
		}
	}
	wantValue(t, counter, 3)
}

func TestUnreachableServerLeavesTheOutcomeUnknown(t *testing.T) {
	t.Parallel()
	withServer(t, func(t *testing.T, srv *firestoretest.Server) {
		counter := newCounter(t, srv.ClientWithConfig(t, firestorex.Config{Timeout: 200 * time.Millisecond}), nil)
		srv.Inject(firestoretest.LoseReply())
		if err := counter.Add(context.Background(), 1); !errors.Is(err, firestorex.ErrOutcomeUnknown) {
			t.Errorf("Add = %v, want ErrOutcomeUnknown", err)
		}
	})
}

// The client's own clock may miss time that passes on the server, as when its machine
// is suspended. The search for the mark must still start from before the commit.
func TestExactWhenTheClientMissesAMinuteAfterALostReply(t *testing.T) {
	t.Parallel()
	srv := firestoretest.New(t)
	const large = 1 << 50 // adding it overwrites every mark
	rival := newCounter(t, srv.Client(t), oneShard)
	c := tamper(t, srv, func(deliver func() error) error {
		if err := errors.Join(deliver(), rival.Add(t.Context(), large)); err != nil {
			t.Error(err)
		}
		srv.Advance(time.Minute)
		return errLost
	})
	documents(t, c, shardsPath) // the client learns the server's time
	check(t, newCounter(t, c, oneShard).Add(t.Context(), 1))
	wantValue(t, rival, large+1)
}
