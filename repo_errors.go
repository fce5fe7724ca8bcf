package firestorex

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/redact"
	"github.com/firestorex/firestorex/internal/retry"
)

var (
	// ErrNotFound matches the error of a [Repo] call whose document does not
	// exist. The status code is NOT_FOUND.
	ErrNotFound = core.ErrNotFound

	// ErrConflict matches the error of a [Repo] write that did not take effect
	// because another write came first. The status code is ALREADY_EXISTS from
	// Create and FAILED_PRECONDITION from Replace.
	ErrConflict = core.ErrConflict
)

// A matched error also matches a sentinel, whose status code may be another.
type matched struct {
	error
	sentinel error
}

func (m *matched) Unwrap() error              { return m.error }
func (m *matched) Is(target error) bool       { return target == m.sentinel }
func (m *matched) GRPCStatus() *status.Status { return status.Convert(m.error) }

func invalidf(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, "firestorex: "+format, args...)
}

// These errors name the collection but not the ID, which may be personal data.

func notFound(collection string) error {
	return &matched{status.Errorf(codes.NotFound, "firestorex: %s: document not found", collection), ErrNotFound}
}

func alreadyExists(collection string) error {
	return &matched{status.Errorf(codes.AlreadyExists, "firestorex: %s: the document already exists", collection), ErrConflict}
}

func changedSince(collection string) error {
	return &matched{status.Errorf(codes.FailedPrecondition, "firestorex: %s: the document changed after that version", collection), ErrConflict}
}

func undecodable(collection string, cause error) error {
	return status.Errorf(codes.FailedPrecondition, "firestorex: %s: cannot decode a document: %s", collection, redact.Values(cause))
}

func unencodable(collection string, cause error) error {
	return invalidf("%s: cannot encode a document: %s", collection, redact.Values(cause))
}

// refused reports whether err says, with this code, that a write did not take
// effect. A write in doubt may have met the same code when it was resent.
func refused(err error, code codes.Code) bool {
	return retry.Code(err) == code && !errors.Is(err, ErrOutcomeUnknown)
}

// getError gives an error from the SDK's Get or GetAll its status code. They
// return a context's error bare.
func getError(ctx context.Context, err error) error {
	if _, ok := status.FromError(err); !ok && errors.Is(err, ctx.Err()) {
		return retry.Ended(ctx, nil)
	}
	return retry.Unmask(err)
}
