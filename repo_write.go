package firestorex

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/mutate"
	"github.com/firestorex/firestorex/internal/readtime"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/wire"
)

// Add stores v under a new, scattered ID.
//
// Nobody else knows that ID, so after a lost reply the client finds out whether
// the document was stored. Add returns [ErrOutcomeUnknown] only if ctx ends or
// the server cannot be reached first, and the Doc then has the ID to look for.
func (r *Repo[T]) Add(ctx context.Context, v T) (Doc[T], error) {
	id := ids.New()
	name := r.coll.Path + "/" + id
	doc, err := r.put(ctx, id, &v, wire.IfExists(false), &core.CommitOptions{Fresh: name})
	if errors.Is(err, ErrOutcomeUnknown) {
		doc.ID, doc.Path = id, wire.Relative(name)
	}
	return doc, err
}

// Create stores v under id. If that document exists the error matches
// [ErrConflict].
func (r *Repo[T]) Create(ctx context.Context, id string, v T) (Doc[T], error) {
	return r.put(ctx, id, &v, wire.IfExists(false), nil)
}

// Set stores v under id, in place of all that may be there.
func (r *Repo[T]) Set(ctx context.Context, id string, v T) (Doc[T], error) {
	return r.put(ctx, id, &v, nil, nil)
}

// Replace is [Repo.Set] on condition that the document is still at version,
// which comes from an earlier [Doc]. If it was changed or deleted since, the
// error matches [ErrConflict]. Use it when the read and the write lie in
// different requests, and [Repo.Mutate] when they lie in one. It refuses the
// version of a document that was read with only some of its fields.
func (r *Repo[T]) Replace(ctx context.Context, id string, v T, version Version) (Doc[T], error) {
	condition, err := version.wholeCondition()
	if err != nil {
		return Doc[T]{}, err
	}
	return r.put(ctx, id, &v, condition, nil)
}

// Patch stores the fields of v that paths name, such as "address.city", leaves the
// rest, and returns the whole document. A field that Set would leave out is deleted.
//
// If version is "" any version will do, and the error matches [ErrNotFound] if there
// is no document. Otherwise the document must be at version, as for [Repo.Replace].
//
// Patch takes one round trip, unless it stores a server timestamp or a unique value.
// The service cannot return the document from such a write, so Patch reads it first.
func (r *Repo[T]) Patch(ctx context.Context, id string, v T, version Version, paths ...string) (Doc[T], error) {
	write, err := r.encodePatch(id, &v, version, paths)
	if err != nil {
		return Doc[T]{}, err
	}
	var stored *pb.Document
	switch {
	case r.core.CanPatch(write):
		stored, err = r.core.Patch(ctx, write)
		err = r.writeError(write, err)
	case version != "":
		stored, err = r.patchVersion(ctx, write)
	default:
		return r.change(ctx, r.core.Codec(), id, func(stored *pb.Document, now time.Time) (*pb.Document, error) {
			return r.patched(stored, write, now)
		})
	}
	if err != nil {
		return Doc[T]{}, err
	}
	return r.decodeWritten(r.core.Codec(), stored)
}

// patchVersion reads a document, commits a write that requires a version of it, and
// returns the result. If the commit succeeds, that version is the one that was read.
func (r *Repo[T]) patchVersion(ctx context.Context, write *pb.Write) (*pb.Document, error) {
	row, err := r.core.GetOne(readtime.With(ctx, nil), wire.Target(write), &core.ReadOptions{Packed: true})
	if err != nil {
		return nil, err
	}
	next, err := r.patched(row.Doc, write, row.ReadTime)
	if err != nil {
		return nil, err
	}
	changes := mutate.Diff(row.Doc, next)
	changes.CurrentDocument = write.GetCurrentDocument()
	result, err := r.commit(ctx, changes, nil)
	next.UpdateTime = result.GetUpdateTime()
	return next, err
}

// patched returns what write makes of stored. It fails if that could not be returned as a T.
func (r *Repo[T]) patched(stored *pb.Document, write *pb.Write, now time.Time) (*pb.Document, error) {
	if stored == nil {
		return nil, r.unmet(write.GetCurrentDocument())
	}
	next, err := mutate.Apply(stored, write, now)
	if err == nil {
		_, err = r.decode(next)
	}
	return next, err
}

// decodeWritten converts a document that a call has just stored. If it does not fit T,
// the error must not say that the write had no effect, as any plain error would.
func (r *Repo[T]) decodeWritten(values *codec.Codec, stored *pb.Document) (Doc[T], error) {
	doc, err := r.decodeWith(values, stored, false)
	if err != nil {
		return describe[T](stored), retry.Unknown(fmt.Errorf("it did take effect, but the document cannot be returned: %w", err))
	}
	return doc, nil
}

// Update changes the named fields and leaves the rest, without reading the
// document. If there is none the error matches [ErrNotFound].
//
// Paths and values are checked against T before anything is sent. A value may be
// one of the SDK's transforms, such as [firestore.Increment], or [firestore.Delete].
func (r *Repo[T]) Update(ctx context.Context, id string, updates ...firestore.Update) error {
	_, err := r.update(ctx, id, updates, wire.IfExists(true))
	return err
}

// UpdateIf is [Repo.Update] on condition that the document is still at version, as
// for [Repo.Replace]. It returns the new version.
func (r *Repo[T]) UpdateIf(ctx context.Context, id string, version Version, updates ...firestore.Update) (Version, error) {
	condition, err := version.condition()
	if err != nil {
		return "", err
	}
	return r.update(ctx, id, updates, condition)
}

func (r *Repo[T]) update(ctx context.Context, id string, updates []firestore.Update, condition *pb.Precondition) (Version, error) {
	write, err := r.encodeUpdate(id, updates, condition)
	if err != nil {
		return "", err
	}
	result, err := r.commit(ctx, write, nil)
	if err != nil {
		return "", err
	}
	return versionAt(result.GetUpdateTime().AsTime()), nil
}

// Delete removes a document, but not its subcollections. Deleting one that does
// not exist is no error.
func (r *Repo[T]) Delete(ctx context.Context, id string) error { return r.delete(ctx, id, nil) }

// DeleteIf is [Repo.Delete] on condition that the document is still at version, as
// for [Repo.Replace].
func (r *Repo[T]) DeleteIf(ctx context.Context, id string, version Version) error {
	condition, err := version.condition()
	if err != nil {
		return err
	}
	return r.delete(ctx, id, condition)
}

func (r *Repo[T]) delete(ctx context.Context, id string, condition *pb.Precondition) error {
	write, err := r.encodeDelete(id, condition)
	if err == nil {
		_, err = r.commit(ctx, write, nil)
	}
	return err
}

// encodedDocuments has the memory that [Repo.put] encodes into. Fresh memory for each
// large document would cost about half as much CPU as all the rest of its write.
var encodedDocuments = sync.Pool{New: func() any { return new([]byte) }}

// put stores v whole, and returns what a read would.
func (r *Repo[T]) put(ctx context.Context, id string, v *T, condition *pb.Precondition, opts *core.CommitOptions) (Doc[T], error) {
	var values *codec.Codec
	room := encodedDocuments.Get().(*[]byte)
	if r.err == nil && !r.core.IsRouted() { // the commit then keeps nothing of its write, and decoding copies
		defer encodedDocuments.Put(room)
	}
	write, err := r.encode(id, condition, func(name string) (*pb.Write, error) {
		values = r.core.Codec().ForOneWrite()
		return values.SetInto(room, name, v)
	})
	if err != nil {
		return Doc[T]{}, err
	}
	result, err := r.commit(ctx, write, opts)
	if err != nil {
		return Doc[T]{}, err
	}
	if stored, err := codec.Written(write, result); err == nil {
		if doc := describe[T](stored); values.Unmarshal(stored, &doc.Data) == nil {
			return doc, nil
		}
	}
	// The write took effect, but the stored document cannot be given: either the reply lacks
	// the results of the transforms, or T cannot read what it writes. v is the nearest thing.
	doc := describe[T](&pb.Document{Name: wire.Target(write), UpdateTime: result.GetUpdateTime()})
	doc.Data = *v
	return doc, nil
}

func (r *Repo[T]) commit(ctx context.Context, write *pb.Write, opts *core.CommitOptions) (*pb.WriteResult, error) {
	reply, err := r.core.Commit(ctx, []*pb.Write{write}, opts)
	if results := reply.GetWriteResults(); len(results) > 0 {
		return results[0], nil
	}
	return nil, r.writeError(write, err)
}
