// Package errs makes the library's errors. Each has a gRPC status code, as the
// official SDK's do, and a plain text without gRPC's "rpc error: code =" before it.
package errs

import (
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Errorf is [fmt.Errorf] for an error whose [status.Code] is code.
func Errorf(code codes.Code, format string, args ...any) error {
	return &statusError{fmt.Errorf(format, args...), code}
}

// Invalid returns the error for a bad argument or option. Its code is INVALID_ARGUMENT.
func Invalid(format string, args ...any) error {
	return Errorf(codes.InvalidArgument, format, args...)
}

// Prefix puts a name, such as that of a package, before the text of err, and returns
// nil for nil. It keeps the status code, and gives a context's bare error the code
// that gRPC would.
func Prefix(name string, err error) error {
	if err == nil {
		return nil
	}
	if _, hasCode := status.FromError(err); !hasCode {
		return Errorf(status.FromContextError(err).Code(), "%s: %w", name, err)
	}
	return fmt.Errorf("%s: %w", name, err)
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
