package firestorex

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/redact"
	"github.com/firestorex/firestorex/internal/wire"
)

var (
	// ErrNotFound matches the error of a call whose document does not exist. The status
	// code is NOT_FOUND. A missing database has that code too, but does not match.
	ErrNotFound = core.ErrNotFound

	// ErrConflict matches the error of a write that did not take effect because another
	// write came first. The status code is ALREADY_EXISTS from Create, and
	// FAILED_PRECONDITION from a call that was given a [Version].
	ErrConflict = core.ErrConflict

	// ErrDuplicate matches the error of a write that did not take effect because another
	// document of the collection has the same value in a field that is tagged
	// `firestorex:"unique"`. The status code is ALREADY_EXISTS, and the text names the
	// field. It does not match [ErrConflict], since trying again would not help.
	//
	// Once a client has made a [Repo] for a collection, it checks every write that it
	// sends there, those of the SDK's own calls included.
	ErrDuplicate = core.ErrDuplicate

	// ErrDecode matches the error for a stored document that does not fit the Go type.
	// The status code is FAILED_PRECONDITION. A [DecodeError] tells which document.
	ErrDecode = errors.New("firestorex: a document does not fit the Go type")
)

// A DecodeError reports a stored document that does not fit the Go type. It matches
// [ErrDecode]. Its text names the collection and the field, but not the document,
// whose ID may be personal data.
type DecodeError struct {
	// ID and Path are those of the document, as in [Doc].
	ID, Path string
	// Err is the cause.
	Err error
}

func newDecodeError(name string, cause error) *DecodeError {
	return &DecodeError{ID: lastSegment(name), Path: wire.Relative(name), Err: cause}
}

func (e *DecodeError) Error() string {
	return fmt.Sprintf("firestorex: %s: cannot decode a document: %v", wire.CollectionID(e.Path), e.Err)
}

// Unwrap returns the cause.
func (e *DecodeError) Unwrap() error { return e.Err }

// Is reports whether target is [ErrDecode].
func (e *DecodeError) Is(target error) bool { return target == ErrDecode }

// GRPCStatus gives the code FAILED_PRECONDITION.
func (e *DecodeError) GRPCStatus() *status.Status {
	return status.New(codes.FailedPrecondition, e.Error())
}

func invalidf(format string, args ...any) error {
	return errs.Invalid("firestorex: "+format, args...)
}

// The errors below name the collection but not the ID, which may be personal data. The
// server's own text has the ID, so its error is kept as a cause that does not show.

// wrap adds the collection to an error, and keeps its status code. It names the package
// once, whether or not err does.
func (r *Repo[T]) wrap(err error) error {
	return errs.Also(errs.Errorf(status.Code(err), "firestorex: %s: %s", r.coll.ID, strings.TrimPrefix(err.Error(), "firestorex: ")), err)
}

func (r *Repo[T]) notFound(causes ...error) error {
	return errs.Also(errs.Errorf(codes.NotFound, "firestorex: %s: document not found", r.coll.ID), append(causes, ErrNotFound)...)
}

func (r *Repo[T]) alreadyExists(causes ...error) error {
	return errs.Also(errs.Errorf(codes.AlreadyExists, "firestorex: %s: the document already exists", r.coll.ID), append(causes, ErrConflict)...)
}

func (r *Repo[T]) changedSince(causes ...error) error {
	return errs.Also(errs.Errorf(codes.FailedPrecondition, "firestorex: %s: the document changed after that version", r.coll.ID), append(causes, ErrConflict)...)
}

// unmet returns the error for a document that does not meet condition.
func (r *Repo[T]) unmet(condition *pb.Precondition, causes ...error) error {
	switch {
	case condition.GetUpdateTime() != nil:
		return r.changedSince(causes...)
	case condition.GetExists():
		return r.notFound(causes...)
	default:
		return r.alreadyExists(causes...)
	}
}

// writeError returns the error of a call whose write failed with err, which may be nil.
func (r *Repo[T]) writeError(write *pb.Write, err error) error {
	if core.PreconditionFailed(err) {
		return r.unmet(write.GetCurrentDocument(), err)
	}
	return redact.WithoutIDs(err, wire.Target(write))
}

// commitError returns the error of a transaction whose commit failed with err. One that
// wrote only through the SDK keeps the server's text, as it would with the SDK.
func commitError(tx *core.Tx, err error) error {
	var byRepo bool
	if withTxDocs(tx, func(docs *txDocs) { byRepo = docs.byRepo }); !byRepo {
		return err
	}
	var names, collections []string
	for _, write := range tx.Writes() {
		if names = append(names, wire.Target(write)); write.GetCurrentDocument() != nil {
			collections = append(collections, wire.CollectionID(wire.Target(write)))
		}
	}
	if !core.PreconditionFailed(err) {
		return redact.WithoutIDs(err, names...)
	}
	cause := "changed after the version that the transaction requires"
	if errors.Is(err, ErrNotFound) {
		cause = "that the transaction changes was not found"
	} else if status.Code(err) == codes.AlreadyExists {
		cause = "that the transaction creates already exists"
	}
	slices.Sort(collections)
	return errs.Also(errs.Errorf(status.Code(err), "firestorex: %s: a document %s", strings.Join(slices.Compact(collections), " or "), cause), err)
}
