package migrate

import (
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/redact"
	"github.com/firestorex/firestorex/internal/wire"
)

// MaxDifferences is the most documents that a [DifferenceError] lists.
const MaxDifferences = 100

// ErrRolledBack is what [Migration.Run] returns after a rollback.
var ErrRolledBack = refusef("migrate: the migration was rolled back; call Restart to try again")

var (
	errCutOver   = refusef("the migration has already cut over")
	errNotAState = refusef("the state document is not a migration's state")
	errNotFound  = errs.Also(errs.Errorf(codes.NotFound, "document not found"), core.ErrNotFound)
	errExists    = errs.Also(errs.Errorf(codes.AlreadyExists, "the document already exists"), core.ErrConflict)
	errChanged   = errs.Also(refusef("the document changed after that version"), core.ErrConflict)
	// errLostRace has the code on which the client's backoff waits and tries again.
	errLostRace = errs.Also(errs.Errorf(codes.Aborted, "the document keeps changing"), core.ErrConflict)
)

// refusef returns the error for a call that the stored data does not allow.
func refusef(format string, args ...any) error {
	return errs.Errorf(codes.FailedPrecondition, format, args...)
}

// A DifferenceError reports documents of which one collection holds something
// that the other lacks. That happens when code writes to one of them without
// going through the migration, or when Restore does not undo Transform. Its
// status code is FAILED_PRECONDITION.
type DifferenceError struct {
	// Paths lists up to [MaxDifferences] of them, by their place in the old collection.
	Paths []string
	// Count is the number found.
	Count int
}

// Error leaves out the paths, since IDs may be personal data.
func (e *DifferenceError) Error() string {
	return fmt.Sprintf("the collections differ in %d of their documents; DifferenceError.Paths lists them", e.Count)
}

// GRPCStatus gives the code FAILED_PRECONDITION.
func (e *DifferenceError) GRPCStatus() *status.Status {
	return status.New(codes.FailedPrecondition, e.Error())
}

func (e *DifferenceError) add(paths []string) {
	e.Count += len(paths)
	e.Paths = append(e.Paths, paths...)
	slices.Sort(e.Paths)
	e.Paths = e.Paths[:min(len(e.Paths), MaxDifferences)]
}

func differenceAt(paths ...string) error {
	found := &DifferenceError{}
	found.add(paths)
	return found
}

// A DocumentError is the failure of one document of a migration or a backfill.
type DocumentError struct {
	// Path is the document's path, such as "users/ada".
	Path string
	// Err says why.
	Err error
}

// Error names the collection but not the ID, which may be personal data.
func (e *DocumentError) Error() string {
	return fmt.Sprintf("a document in %s: %v", redact.Name(wire.CollectionID(e.Path)), e.Err)
}

// Unwrap returns Err.
func (e *DocumentError) Unwrap() error { return e.Err }

// writeFailure returns the [DocumentError] of a commit that failed with err, or nil
// if err is. names are the document's full names, of which the first is reported.
func writeFailure(err error, names ...string) error {
	if err == nil {
		return nil
	}
	return documentErrorf(names[0], "writing it: %w", redact.WithoutIDs(err, names...))
}

// documentErrorf returns a [DocumentError] for the document with this full name.
func documentErrorf(name, format string, args ...any) error {
	return &DocumentError{wire.Relative(name), fmt.Errorf(format, args...)}
}
