// Package txn runs transactions. The function of each attempt reads and commits under
// a stand-in ID, and this step of the transport's chain swaps it for the server's. That
// lets a transaction begin with its first read, which saves a round trip.
package txn

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"cloud.google.com/go/firestore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/event"
	"github.com/firestorex/firestorex/internal/readtime"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/transport/rpc"
)

// A Runner runs the transactions of one client.
type Runner struct {
	Next   rpc.Handler
	Policy *retry.Policy
	Clock  *readtime.Clock
	Life   *rpc.Lifetime
	// Send starts a call of the runner's own, and adds the SDK's headers to it.
	Send rpc.Handler
	// Emit, unless nil, is given a summary of each transaction.
	Emit func(context.Context, *event.Event)
	// HasReceipts is set if each commit carries a receipt.
	HasReceipts bool
	// Synchronous is set if no call may outlast the transaction that made it. A REST
	// client panics if it is used after Close.
	Synchronous bool

	locks    localLocks
	count    atomic.Uint64
	attempts sync.Map // of running attempts: string to *Attempt
}

// Options describe a transaction.
type Options struct {
	// Database is "projects/P/databases/D".
	Database string
	// MaxAttempts bounds the runs of the function. At zero only time does.
	MaxAttempts int
	// ReadOnly transactions take no locks, and read the context's snapshot if it has one.
	ReadOnly bool
	// ReadTime, if set, is the snapshot of a read-only transaction, whatever the context says.
	ReadTime time.Time
	// Own is as in [rpc.Call].
	Own bool
}

const attemptIDPrefix = "firestorex attempt "

// IsAttemptID reports whether id is the stand-in ID of an attempt, running or not.
func IsAttemptID(id []byte) bool { return bytes.HasPrefix(id, []byte(attemptIDPrefix)) }

var errAttemptOver = status.Error(codes.FailedPrecondition, "firestorex: the transaction was used after its function returned")

// Handle is the [rpc.Handler]. It gives each call that is made under an attempt's ID
// to that attempt. The context would not tell: the SDK runs an aggregation on the caller's.
func (r *Runner) Handle(ctx context.Context, c rpc.Call) rpc.Stream {
	id := rpc.TransactionOf(c.Request)
	if !IsAttemptID(id) {
		return r.Next(ctx, c)
	}
	found, _ := r.attempts.Load(string(id))
	a, _ := found.(*Attempt)
	switch {
	case c.Method == rpc.Rollback:
		return rpc.Result(c.Method.NewReply(), nil) // the attempt's end sees to it
	case a == nil:
		return rpc.Result(nil, errAttemptOver)
	}
	if c.Own = c.Own || a.options.Own; c.Method == rpc.Commit {
		return rpc.Result(a.commit(ctx, c))
	}
	return a.read(ctx, c)
}

// Run calls f until one [Attempt] commits or fails for good. f reads, and then commits,
// under the attempt's ID. Whatever it leaves uncommitted is rolled back, also if it panics.
func (r *Runner) Run(ctx context.Context, options Options, f func(context.Context, *Attempt) error) (err error) {
	if !options.ReadOnly {
		ctx = readtime.With(ctx, nil)
	}
	var a *Attempt
	start := time.Now()
	defer func() {
		if a == nil {
			return
		}
		if a.end(ctx, true); r.Emit != nil {
			r.Emit(ctx, a.summary(start, err))
		}
	}()
	// The SDK makes this many attempts, however long they take.
	sdkAttempts := cmp.Or(options.MaxAttempts, firestore.DefaultTransactionMaxAttempts)
	loop, ownAborts := r.Policy.Loop(), 0
	for {
		if ctx.Err() != nil {
			return loop.Final(ctx, ctx.Err())
		}
		a = r.newAttempt(ctx, options, a)
		if err = a.lockLocally(ctx, a.earlier); err == nil {
			err = f(ctx, a)
		}
		if err == nil || errors.Is(err, retry.ErrOutcomeUnknown) {
			return err
		}
		// The attempt is asked first, since f may have dropped or rewrapped a read's error.
		cause := a.failed()
		if cause == nil && !options.ReadOnly && status.Code(err) == codes.Aborted && retry.Transient(err) {
			if ownAborts++; ownAborts < sdkAttempts { // the SDK lets a function ask for a retry this way
				cause = err
			}
		}
		if cause == nil || a.isLast() {
			return loop.Named(ctx, err)
		}
		a.end(ctx, false)
		if a.number < sdkAttempts && r.Policy.TimeoutIsDefault() {
			loop.Renew()
		}
		if end := loop.Wait(ctx, cause); end != nil {
			return end
		}
	}
}

func (r *Runner) newAttempt(ctx context.Context, options Options, before *Attempt) *Attempt {
	a := &Attempt{runner: r, options: options, number: 1, pin: readtime.From(ctx), beginning: make(chan struct{}, 1), over: make(chan struct{})}
	if !options.ReadTime.IsZero() {
		a.pin = readtime.At(options.ReadTime)
	}
	a.id = attemptIDPrefix + strconv.FormatUint(r.count.Add(1), 10)
	if before != nil {
		before.mu.Lock()
		a.number, a.previousID, a.earlier = before.number+1, before.serverID, sortedSet(before.earlier, before.touched)
		before.mu.Unlock()
		a.holder.writes = r.locks.writesOf(&before.holder)
	}
	r.attempts.Store(a.id, a)
	return a
}
