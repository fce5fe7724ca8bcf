package retry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// ErrOutcomeUnknown marks a write that took effect once or not at all.
//
// It is a status error because the SDK's BulkWriter rebuilds each write's error
// from a code and a message, and status errors match when both are equal.
var ErrOutcomeUnknown = status.Error(codes.Unknown, "firestorex: the write may or may not have taken effect")

// ErrClosed ends the calls of a client that was closed.
var ErrClosed error = &finalError{code: codes.Canceled, message: "firestorex: the client is closed"}

// A finalError is an error on which retrying has ended. It carries its own status
// code, which may differ from its cause's.
type finalError struct {
	code    codes.Code
	message string
	causes  []error
}

func (e *finalError) Error() string              { return e.message }
func (e *finalError) Unwrap() []error            { return e.causes }
func (e *finalError) GRPCStatus() *status.Status { return status.New(e.code, e.message) }

// Unknown returns an [ErrOutcomeUnknown] that wraps cause. Its status code is
// UNKNOWN, so that no loop above takes it for a reason to send the write again,
// unless the caller's context ended.
func Unknown(cause error) error {
	if errors.Is(cause, ErrOutcomeUnknown) {
		return cause
	}
	code := codes.Unknown
	if errors.Is(cause, context.Canceled) || errors.Is(cause, context.DeadlineExceeded) {
		code = status.FromContextError(cause).Code()
	}
	message := fmt.Sprintf("%s: %v", status.Convert(ErrOutcomeUnknown).Message(), cause)
	return &finalError{code, message, []error{ErrOutcomeUnknown, cause}}
}

// Ended returns the error for a call whose context has ended. It matches the
// context's error and has its status code. last is the latest failure, or nil.
func Ended(ctx context.Context, last error) error {
	end := ctx.Err()
	if end == nil {
		end = context.DeadlineExceeded // the server saw the deadline pass first
	}
	code := status.FromContextError(end).Code()
	if errors.Is(last, end) && status.Code(last) == code {
		return last // it says so already, and may name a failure before
	}
	if last == nil || status.Code(last) == code || errors.Is(last, end) {
		return &finalError{code, end.Error(), []error{end}}
	}
	return &finalError{code, fmt.Sprintf("%v; the last attempt failed with: %v", end, last), []error{end, last}}
}

// Expired reports whether the caller's time is up. The server can see a deadline
// pass, and end the call, a moment before the context does.
func Expired(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && time.Until(deadline) <= 0
}

// isContextCode reports whether err has a code that the end of a context gives.
func isContextCode(err error) bool {
	return status.Code(err) == codes.Canceled || status.Code(err) == codes.DeadlineExceeded
}

// GiveUp returns the error for a call that has used up its retries. It has the
// status of last, but is not [Transient], so no loop above starts over.
func GiveUp(last error) error {
	return &finalError{status.Code(last), last.Error(), []error{last}}
}

// GaveUp reports whether retrying has ended on err.
func GaveUp(err error) bool {
	_, final := errors.AsType[*finalError](err)
	return final
}

// giveUpAfter is [GiveUp] for a last failure that does not tell what the server said before.
func giveUpAfter(last, before error) error {
	return &finalError{status.Code(last), fmt.Sprintf("%v; the attempt before failed with: %v", last, before), []error{last, before}}
}

// unsent is the failure of a request that never left the process.
type unsent struct{ error }

func (u unsent) Unwrap() error              { return u.error }
func (u unsent) GRPCStatus() *status.Status { return status.Convert(u.error) }

// Unsent marks err as the failure of a request that never left the process.
func Unsent(err error) error { return unsent{err} }

// WasUnsent reports whether err comes from [Unsent].
func WasUnsent(err error) bool {
	_, ok := errors.AsType[unsent](err)
	return ok
}

// Unencodable turns gRPC's failure to encode a request, which it calls INTERNAL,
// into the caller's mistake that it is. Any other error is returned as it is.
func Unencodable(err error) error {
	if status.Code(err) != codes.Internal || !mentions(err, "grpc: error while marshaling") {
		return err
	}
	return status.Error(codes.InvalidArgument, status.Convert(err).Message())
}

// Stalled is the failure of an attempt that was cut after this long with no progress.
type Stalled time.Duration

func (s Stalled) Error() string {
	return "firestorex: no reply for " + time.Duration(s).Round(time.Millisecond).String()
}

// GRPCStatus gives the code DEADLINE_EXCEEDED.
func (s Stalled) GRPCStatus() *status.Status { return status.New(codes.DeadlineExceeded, s.Error()) }

// TimedOut reports whether err comes from [Stalled].
func TimedOut(err error) bool {
	_, stalled := errors.AsType[Stalled](err)
	return stalled
}
