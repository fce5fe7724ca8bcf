package queue

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/retry"
)

var (
	// ErrDuplicate says that a job was not added, because one with the same [Key]
	// waits or runs.
	ErrDuplicate = errs.Errorf(codes.AlreadyExists, "a job with this key waits or runs")
	// ErrPaused ends a [Queue.Drain] that finds work in a paused queue.
	ErrPaused = errs.Errorf(codes.FailedPrecondition, "the queue is paused")
	// ErrUnordered reports documents that lack the order field. No ordered query
	// returns them, so they are neither handled nor deleted.
	ErrUnordered = errs.Errorf(codes.FailedPrecondition, "documents lack the order field")
	// ErrOrphaned reports subcollections under items that are gone. The queue
	// deletes an item's own document only, since it cannot know whether what is
	// under it is the job's input or its result.
	ErrOrphaned = errors.New("items that are gone have left subcollections behind")
	// ErrCrashed is the failure of an attempt during which the process ended.
	ErrCrashed = errors.New("the process ended while the handler ran, with no other handler running")

	errUnsaved = errors.New("handlers' results were not committed, so their items may be handled again")
)

// An ItemError is the failure of one attempt, as [Options.OnError] receives it.
// Its text holds that of Err, and nothing of the item.
type ItemError struct {
	// Item is the item that failed. Its Attempt is the number of this attempt.
	Item *Item
	// Dead reports whether this failure makes the item a dead letter.
	Dead bool
	// Err is what the handler returned, or else what went wrong.
	Err error
}

func (e *ItemError) Error() string {
	return fmt.Sprintf("attempt %d at an item failed: %v", e.Item.Attempt, e.Err)
}

// Unwrap returns Err.
func (e *ItemError) Unwrap() error { return e.Err }

// Snooze returns an error with which a handler puts its item off for d. That
// does not count as a failure, and it outlasts the consumer.
func Snooze(d time.Duration) error { return snooze(max(d, 0)) }

type snooze time.Duration

func (s snooze) Error() string { return fmt.Sprintf("queue: snoozed for %v", time.Duration(s)) }

// Reject returns an error with which a handler makes its item a dead letter at
// once, because no further attempt can succeed.
func Reject(cause error) error { return rejection{cmp.Or(cause, errors.New("queue: rejected"))} }

type rejection struct{ error }

func (r rejection) Unwrap() error { return r.error }

// maxWrapped is how many errors a handler's error may wrap. More than that are
// taken for a cycle.
const maxWrapped = 10_000

// safeToUse returns err if it is safe to print and to unwrap, and otherwise an
// error that describes it. A nil pointer in an error interface is the usual
// cause. A rejection stays a rejection.
func safeToUse(err error) (safe error) {
	defer func() {
		if p := recover(); p != nil {
			safe = fmt.Errorf("the handler returned an error of type %T whose methods panic; is it a nil pointer? %v", err, p)
			if _, rejected := err.(rejection); rejected { //nolint:errorlint // unwrapping is what panics
				safe = rejection{safe}
			}
		}
	}()
	for pending, seen := []error{err}, 0; len(pending) > 0; seen++ {
		if seen > maxWrapped {
			return fmt.Errorf("the handler returned an error of type %T that wraps errors without end", err)
		}
		switch e := pending[0].(type) { //nolint:errorlint // this is the walk that errors.As makes, with a bound
		case interface{ Unwrap() error }:
			pending = append(pending, e.Unwrap())
		case interface{ Unwrap() []error }:
			pending = append(pending, e.Unwrap()...)
		}
		pending = pending[1:]
	}
	// The library makes these calls later, where a panic would end the process.
	_, _ = errors.AsType[snooze](err)
	_, _ = errors.AsType[rejection](err)
	_ = errors.Is(err, ErrCrashed)
	return &handlerError{err.Error(), err}
}

// A handlerError keeps the text of a handler's error, so that the handler's code
// is not called again to print it.
type handlerError struct {
	text  string
	cause error
}

func (e *handlerError) Error() string { return e.text }
func (e *handlerError) Unwrap() error { return e.cause }

// isRefusal reports whether a commit certainly failed, because of one of its writes.
func isRefusal(err error) bool {
	code := status.Code(err)
	return code == codes.NotFound || code == codes.AlreadyExists || code == codes.FailedPrecondition || retry.Rejected(err)
}

// isOutage reports whether err may pass by itself.
func isOutage(err error) bool {
	if errors.Is(err, errFormat) || errors.Is(err, retry.ErrClosed) {
		return false
	}
	// A call that ran out of time is not ambiguous if it never found a connection.
	return status.Code(err) == codes.DeadlineExceeded || retry.Ambiguous(err) || retry.Overloaded(err) || retry.TransactionLost(err)
}
