package core

import (
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// The root package exports these two, and documents them.
var (
	ErrNotFound = status.Error(codes.NotFound, "firestorex: document not found")
	ErrConflict = status.Error(codes.FailedPrecondition, "firestorex: another write came first")
)

// Errorf is [fmt.Errorf] for an error whose [status.Code] is code.
func Errorf(code codes.Code, format string, args ...any) error {
	return &statusError{fmt.Errorf(format, args...), code}
}

// Invalid returns the error for a bad argument or option. Its code is INVALID_ARGUMENT.
func Invalid(format string, args ...any) error {
	return Errorf(codes.InvalidArgument, format, args...)
}

type statusError struct {
	error
	code codes.Code
}

func (e *statusError) Unwrap() error              { return e.error }
func (e *statusError) GRPCStatus() *status.Status { return status.New(e.code, e.Error()) }

// Also returns an error with the message and status of err that also matches each
// of others. Use it to add a sentinel, or to keep a cause whose text must not show.
func Also(err error, others ...error) error { return &alsoError{err, others} }

type alsoError struct {
	error
	others []error
}

func (e *alsoError) Unwrap() []error            { return append([]error{e.error}, e.others...) }
func (e *alsoError) GRPCStatus() *status.Status { return status.Convert(e.error) }
