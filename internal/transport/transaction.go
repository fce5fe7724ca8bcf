package transport

import (
	"context"
	"errors"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/firestorex/firestorex/event"
	"github.com/firestorex/firestorex/internal/hint"
	"github.com/firestorex/firestorex/internal/readtime"
	"github.com/firestorex/firestorex/internal/retry"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
)

// TxOptions describe a transaction.
type TxOptions struct {
	// Database is "projects/P/databases/D".
	Database string
	// MaxAttempts bounds the runs of the function. At zero only time does.
	MaxAttempts int
	// ReadOnly transactions take no locks, and read the context's snapshot if it has one.
	ReadOnly bool
	// ReadTime, if set, is the snapshot of a read-only transaction, whatever the context says.
	ReadTime time.Time
}

// Transact calls run until one [Attempt] commits or fails for good. run reads,
// and then commits, under the attempt's ID. Whatever it leaves uncommitted is
// rolled back, also if it panics.
func (t *Transport) Transact(ctx context.Context, options TxOptions, run func(context.Context, *Attempt) error) (err error) {
	if !options.ReadOnly {
		ctx = readtime.With(ctx, nil)
	}
	var a *Attempt
	start := time.Now()
	defer func() {
		if a == nil {
			return
		}
		a.end(ctx, true)
		if len(t.config.Observers) > 0 {
			t.emit(ctx, a.summary(ctx, start, err))
		}
	}()
	loop := t.policy.Loop()
	for {
		if ctx.Err() != nil {
			return retry.Ended(ctx, err)
		}
		a = t.newAttempt(ctx, options, a)
		if err = a.takeTurns(ctx, a.contested); err == nil {
			err = run(ctx, a)
		}
		if err == nil {
			return nil
		}
		cause := a.restartCause(err)
		if cause == nil || a.isLast() {
			return err
		}
		a.end(ctx, false)
		if end := loop.Wait(ctx, cause); end != nil {
			return end
		}
	}
}

// restartCause returns the reason to run the transaction again after an attempt
// that ended with err, or nil. It asks the attempt first, since the function may
// have dropped or rewrapped a read's error.
func (a *Attempt) restartCause(err error) error {
	if errors.Is(err, retry.ErrOutcomeUnknown) {
		return nil
	}
	if failure := a.failed(); failure != nil {
		return failure
	}
	if retry.Code(err) == codes.Aborted && retry.Transient(err) {
		return err // the SDK lets a function ask for a retry this way
	}
	return nil
}

func (a *Attempt) summary(ctx context.Context, start time.Time, err error) *event.Event {
	a.mu.Lock()
	defer a.mu.Unlock()
	return &event.Event{
		Method: "RunTransaction", Database: a.options.Database, Collection: a.collection, Transaction: a.serverID, ReadOnly: a.options.ReadOnly,
		Start: start, Duration: time.Since(start), Err: err, Retries: a.number - 1, Documents: a.documents, Own: hint.IsOwn(ctx),
	}
}

// runTransactions hands each call that is made under an attempt's ID to that attempt.
func (t *Transport) runTransactions(next handler) handler {
	t.attempts.next = next
	return func(ctx context.Context, c call) stream {
		if c.method == begin {
			if a, _ := ctx.Value(attemptKey{}).(*Attempt); a != nil && a.t == t && !a.announced.Swap(true) {
				return result(&pb.BeginTransactionResponse{Transaction: a.ID()}, nil)
			}
		}
		id := transactionOf(c.request)
		if !isAttemptID(id) {
			return next(ctx, c)
		}
		switch a := t.attempts.find(id); {
		case c.method == rollback:
			return result(c.method.newReply(), nil) // the attempt's end sees to it
		case a == nil:
			return result(nil, errAttemptOver)
		case c.method == commit:
			return result(a.commit(ctx, c))
		default:
			return a.read(ctx, c)
		}
	}
}

// transactionHeaders returns a context with the headers that the SDK sends on a transaction's calls.
func transactionHeaders(ctx context.Context, database string) context.Context {
	return metadata.AppendToOutgoingContext(routed(ctx, database), "x-goog-is-transaction", "true")
}
