package firestorex

import (
	"context"
	"errors"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/internal/mutate"
	"github.com/firestorex/firestorex/internal/redact"
)

// Mutate reads a document, lets f change it, and stores the change, atomically.
// It returns the document as f left it. If f returns an error nothing is
// stored, and Mutate returns that error. If there is no document the error
// matches [ErrNotFound].
//
// Nothing is written if f changed nothing. Otherwise Mutate writes what f changed, and
// the fields of T that the document lacks. Stored fields that T does not know remain,
// at any depth, unless f removes the map or the element that holds them. If elements of
// an array have such fields, and there is no telling which element became which, Mutate
// fails with FAILED_PRECONDITION. To tell it, tag the field that identifies an element
// `firestorex:"key"`. It also fails if f moves a value with such fields to another field,
// map key or array, or moves another value over it.
//
// The read is never stale. A serverTimestamp field that f leaves zero, and a field tagged
// `firestorex:"updatedAt"`, get the server's time of that read.
//
// A lone call takes two round trips. Calls of one client that wait for the same
// document, with the same credentials, share a read and a commit: each f sees the
// changes of those before it, and each caller gets its own result. The requests carry
// the context values of one of those callers. A result that a later f has already
// changed again has a Version that no write accepts.
//
// f runs on the caller's goroutine, and again whenever another write came first, so it
// must have no other effects. It must be quick: a call fails if its f has run for five
// seconds while others wait. That also ends a call whose f waits for a Mutate of the
// same document.
func (r *Repo[T]) Mutate(ctx context.Context, id string, f func(*T) error) (Doc[T], error) {
	return r.mutate(ctx, id, f, false)
}

// Upsert is [Repo.Mutate], except that if there is no document, f starts from the zero
// value and the result is created. A pointer or a map is empty then, and not nil.
//
// When many callers upsert a new document at once, in any number of processes, one of
// them creates it and the f of each other one sees it.
func (r *Repo[T]) Upsert(ctx context.Context, id string, f func(*T) error) (Doc[T], error) {
	return r.mutate(ctx, id, f, true)
}

func (r *Repo[T]) mutate(ctx context.Context, id string, f func(*T) error, create bool) (Doc[T], error) {
	change, values, err := r.changeBy(id, f, create)
	if err != nil {
		return Doc[T]{}, err
	}
	return r.change(ctx, values, id, change)
}

// change applies a change to a document atomically, and returns the result.
func (r *Repo[T]) change(ctx context.Context, values *codec.Codec, id string, change mutate.Change) (Doc[T], error) {
	name := r.coll.Path + "/" + id
	stored, err := sharedCallsOf(r.core).mutations.Do(ctx, name, change)
	if err != nil {
		return Doc[T]{}, redact.WithoutIDs(err, name)
	}
	return r.decodeWritten(values, stored)
}

// changeBy checks the arguments of Mutate or Upsert, and returns the change that f makes
// and the codec with which to decode its result.
func (r *Repo[T]) changeBy(id string, f func(*T) error, create bool) (mutate.Change, *codec.Codec, error) {
	name, err := r.name(id)
	if err != nil {
		return nil, nil, err
	}
	if f == nil {
		return nil, nil, invalidf("%s: the function that changes the document is nil", r.coll.ID)
	}
	values := r.core.Codec().ForOneWrite()
	return func(stored *pb.Document, now time.Time) (*pb.Document, error) {
		if stored == nil && create {
			return mutate.New(values, name, now, f)
		}
		if stored == nil {
			return nil, r.notFound()
		}
		ran := false
		next, err := mutate.Edit(values, r.shape, stored, now, func(v *T) error { ran = true; return f(v) }, nil)
		if _, misfit := errors.AsType[*codec.DecodeError](err); misfit && !ran {
			return nil, newDecodeError(name, err)
		}
		return next, err
	}, values, nil
}
