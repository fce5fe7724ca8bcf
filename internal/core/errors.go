package core

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/errs"
)

// The root package exports these two, and documents them.
var (
	ErrNotFound = status.Error(codes.NotFound, "firestorex: document not found")
	ErrConflict = status.Error(codes.FailedPrecondition, "firestorex: another write came first")
)

// Errorf is [errs.Errorf].
func Errorf(code codes.Code, format string, args ...any) error {
	return errs.Errorf(code, format, args...)
}

// Invalid is [errs.Invalid].
func Invalid(format string, args ...any) error { return errs.Invalid(format, args...) }

// Also is [errs.Also].
func Also(err error, others ...error) error { return errs.Also(err, others...) }
