package sharded_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/sharded"
)

func addLater(ctx context.Context, counter *sharded.Counter, n int64) <-chan error {
	result := make(chan error, 1)
	go func() { result <- counter.Add(ctx, n) }()
	return result
}

// stallNext holds the next commit until the injection is removed.
func stallNext(srv *firestoretest.Server) *firestoretest.Injection {
	return srv.Inject(firestoretest.Stall(time.Hour).On(firestoretest.Commit).Times(1))
}

// awaitWaiting returns when n calls wait behind the one whose commit is under way.
func awaitWaiting(counter *sharded.Counter, n int) {
	for counter.Pending() != n+1 {
		time.Sleep(time.Millisecond)
	}
}

func TestCountersOfOneDocumentShareACommit(t *testing.T) {
	t.Parallel()
	srv := firestoretest.New(t)
	c := srv.Client(t)
	counter := newCounter(t, c, nil)
	stall := stallNext(srv)
	results := []<-chan error{addLater(t.Context(), counter, 1)}
	<-stall.Fired()
	for range 255 {
		results = append(results, addLater(t.Context(), newCounter(t, c, nil), 1))
	}
	awaitWaiting(counter, 255)
	stall.Remove()
	for _, result := range results {
		check(t, <-result)
	}
	if got := srv.Usage().Writes; got != 2 {
		t.Errorf("256 calls billed %d writes, want 2", got)
	}
	wantValue(t, counter, 256)
}

func TestCallerThatLeaves(t *testing.T) {
	t.Parallel()
	srv := firestoretest.New(t)
	counter := newCounter(t, srv.Client(t), nil)
	first := stallNext(srv)
	lone := addLater(t.Context(), counter, 1)
	<-first.Fired()

	// The one that leaves late opens the batch, so the batch has its values.
	lateCtx, leaveLate := context.WithCancel(t.Context())
	late := addLater(lateCtx, counter, 10)
	awaitWaiting(counter, 1)
	earlyCtx, leaveEarly := context.WithCancel(t.Context())
	early, stays := addLater(earlyCtx, counter, 100), addLater(t.Context(), counter, 1000)
	awaitWaiting(counter, 3)

	leaveEarly()
	if err := <-early; !errors.Is(err, context.Canceled) || errors.Is(err, firestorex.ErrOutcomeUnknown) {
		t.Errorf("leaving before the commit gave %v, want a plain cancellation", err)
	}
	second := srv.Inject(firestoretest.Stall(time.Hour).On(firestoretest.Commit).If(func(firestoretest.Call) bool { return counter.Pending() == 2 }))
	first.Remove()
	<-second.Fired()
	leaveLate()
	if err := <-late; !errors.Is(err, context.Canceled) || !errors.Is(err, firestorex.ErrOutcomeUnknown) {
		t.Errorf("leaving during the commit gave %v, want an unknown outcome", err)
	}
	second.Remove()
	check(t, errors.Join(<-lone, <-stays))
	wantValue(t, counter, 1011)
}

func TestAbandonedCommitDoesNotHoldUpTheNext(t *testing.T) {
	t.Parallel()
	srv := firestoretest.New(t)
	counter := newCounter(t, srv.Client(t), nil)
	stall := stallNext(srv)
	ctx, cancel := context.WithCancel(t.Context())
	abandoned := addLater(ctx, counter, 1)
	<-stall.Fired()
	cancel()
	if err := <-abandoned; !errors.Is(err, firestorex.ErrOutcomeUnknown) {
		t.Errorf("the abandoned Add = %v, want ErrOutcomeUnknown", err)
	}
	if err := counter.Add(ctx, 10); !errors.Is(err, context.Canceled) || errors.Is(err, firestorex.ErrOutcomeUnknown) {
		t.Errorf("Add under an ended context = %v, want a plain cancellation", err)
	}
	check(t, counter.Add(t.Context(), 100))
	wantValue(t, counter, 100)
}

func TestLostCommitIsMergedWithLaterCalls(t *testing.T) {
	t.Parallel()
	srv := firestoretest.New(t)
	sent, release := make(chan struct{}), make(chan struct{})
	counter := newCounter(t, tamper(t, srv, func(func() error) error {
		close(sent)
		<-release
		return errLost
	}), nil)
	first := addLater(t.Context(), counter, 1)
	<-sent
	second := addLater(t.Context(), counter, 10)
	awaitWaiting(counter, 1)
	close(release)
	check(t, errors.Join(<-first, <-second))
	if got := srv.Usage().Writes; got != 2 {
		t.Errorf("%d writes, want the fence and one increment", got)
	}
	wantValue(t, counter, 11)
}

// Each caller adds a bit of its own, so the total shows which calls were counted.
func TestImpatientCallersKeepTheWriteContract(t *testing.T) {
	t.Parallel()
	withServer(t, func(t *testing.T, srv *firestoretest.Server) {
		c := srv.Client(t)
		srv.Inject(firestoretest.Delay(2 * time.Millisecond))
		srv.Inject(firestoretest.Reject(codes.Aborted).On(firestoretest.Commit).Chance(0.3))
		srv.Inject(firestoretest.Reject(codes.Unavailable).On(firestoretest.Commit).Chance(0.1))
		srv.Inject(firestoretest.LoseReply().On(firestoretest.Commit).Chance(0.2))
		for round := range 15 {
			counter, err := sharded.NewCounter(c, c.Collection("counters").NewDoc(), nil)
			check(t, err)
			var results [20]error
			together(t, len(results), func(i int) error {
				random := rand.New(rand.NewPCG(uint64(round), uint64(i)))
				time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
				timeout := time.Duration(random.IntN(15)) * time.Millisecond
				if i%5 == 0 {
					timeout = time.Minute
				}
				ctx, cancel := context.WithTimeout(t.Context(), timeout)
				defer cancel()
				if results[i] = counter.Add(ctx, 1<<(2*i)); i%5 == 0 {
					return results[i]
				}
				return nil
			})
			total, err := counter.Value(t.Context())
			check(t, err)
			for i, err := range results {
				times := total >> (2 * i) & 3
				if times > 1 || (times == 1) != (err == nil) && !errors.Is(err, firestorex.ErrOutcomeUnknown) {
					t.Errorf("round %d: a call that returned %v was counted %d times", round, err, times)
				}
			}
		}
	})
}

func TestBusyShardIsPassedOver(t *testing.T) {
	t.Parallel()
	srv := firestoretest.New(t)
	counter := newCounter(t, srv.Client(t), &sharded.CounterOptions{Shards: 3})
	busy := srv.Inject(firestoretest.Reject(codes.Aborted).On(firestoretest.Commit).Doc(shardsPath + "/0"))
	var added int64
	for ; busy.Hits() < 3; added++ {
		check(t, counter.Add(t.Context(), 1))
	}
	wantValue(t, counter, added)
}
