package firestorex

import (
	"context"
	"errors"
	"iter"
	"slices"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/api/iterator"

	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/internal/mutate"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/sdk"
)

// A TxRepo is a [Repo] inside one attempt of a transaction. Its reads lock what
// they return, and its writes take effect when the transaction commits. It is
// not safe for concurrent use.
//
// A transaction cannot read once it has written. A TxRepo remembers the
// documents that it has read and does not read them again, so to Mutate or
// Replace several, first fetch them all with [TxRepo.GetMany].
type TxRepo[T any] struct {
	repo *Repo[T]
	tx   *firestore.Transaction
	seen map[string]*firestore.DocumentSnapshot // by path; nil after a write whose result is not known
}

// In returns r as part of tx. Call it inside the function given to
// [Client.RunTransaction]. It panics if tx is nil.
func (r *Repo[T]) In(tx *firestore.Transaction) *TxRepo[T] {
	if tx == nil {
		panic("firestorex: Repo.In: the transaction is nil")
	}
	return &TxRepo[T]{repo: r, tx: tx, seen: map[string]*firestore.DocumentSnapshot{}}
}

// Get is [Repo.Get].
func (t *TxRepo[T]) Get(id string) (Doc[T], error) {
	snap, err := t.snapshot(id)
	if err != nil {
		return Doc[T]{}, err
	}
	return t.repo.Decode(snap)
}

// GetMany is [Repo.GetMany].
func (t *TxRepo[T]) GetMany(ids ...string) ([]Doc[T], error) {
	return t.repo.getMany(ids, t.read)
}

// All yields the results of q like [Repo.All], from one request. The query locks
// the range that it scans, so keep it narrow.
func (t *TxRepo[T]) All(q firestore.Query) iter.Seq2[Doc[T], error] {
	return func(yield func(Doc[T], error) bool) {
		if _, err := query.Proto(q); err != nil {
			yield(Doc[T]{}, err)
			return
		}
		results := t.tx.Documents(q)
		defer results.Stop()
		for {
			snap, err := results.Next()
			if err != nil {
				if !errors.Is(err, iterator.Done) {
					yield(Doc[T]{}, retry.Unmask(err))
				}
				return
			}
			if _, written := t.seen[snap.Ref.Path]; !written {
				t.seen[snap.Ref.Path] = t.detach(snap)
			}
			if !yield(t.repo.Decode(snap)) {
				return
			}
		}
	}
}

// Count is [Repo.Count]. It does not see the transaction's own writes.
func (t *TxRepo[T]) Count(ctx context.Context, q firestore.Query) (int64, error) {
	return count(ctx, q, t.tx)
}

// Add stores v under a new, scattered ID, and returns it. After a lost reply the
// new document tells the client whether the transaction committed.
func (t *TxRepo[T]) Add(v T) (string, error) {
	ref := t.repo.coll.Doc(ids.New())
	if err := t.put(ref, v, absent()); err != nil {
		return "", err
	}
	t.repo.client.transport.Fresh(t.tx, ref.Path)
	return ref.ID, nil
}

// Create is [Repo.Create]. Unless the document was read first, [ErrConflict]
// comes from [Client.RunTransaction].
func (t *TxRepo[T]) Create(id string, v T) error {
	ref, err := t.repo.Ref(id)
	if err != nil {
		return err
	}
	if snap := t.seen[ref.Path]; snap != nil && snap.Exists() {
		return alreadyExists(t.repo.coll.ID)
	}
	return t.put(ref, v, absent())
}

// Set is [Repo.Set].
func (t *TxRepo[T]) Set(id string, v T) error {
	ref, err := t.repo.Ref(id)
	if err != nil {
		return err
	}
	return t.put(ref, v, nil)
}

// Replace is [Repo.Replace]. It reads the document to check the version.
func (t *TxRepo[T]) Replace(id string, v T, version Version) error {
	updated, err := version.updateTime()
	if err != nil {
		return err
	}
	snap, err := t.snapshot(id)
	if err != nil {
		return err
	}
	if !snap.UpdateTime.Equal(updated) {
		return changedSince(t.repo.coll.ID)
	}
	return t.Set(id, v)
}

// Update is [Repo.Update]. Unless the document was read first, [ErrNotFound]
// comes from [Client.RunTransaction].
func (t *TxRepo[T]) Update(id string, updates ...firestore.Update) error {
	ref, err := t.repo.Ref(id)
	if err != nil {
		return err
	}
	if snap := t.seen[ref.Path]; snap != nil && !snap.Exists() {
		return notFound(t.repo.coll.ID)
	}
	write, err := encodeUpdate(ref, updates)
	if err != nil {
		return err
	}
	return t.write(ref, write, nil)
}

// Delete is [Repo.Delete].
func (t *TxRepo[T]) Delete(id string) error {
	ref, err := t.repo.Ref(id)
	if err != nil {
		return err
	}
	t.seen[ref.Path] = nil
	return t.tx.Delete(ref)
}

// Mutate is [Repo.Mutate]. It calls f once, and returns the value that f left.
func (t *TxRepo[T]) Mutate(id string, f func(*T) error) (T, error) {
	var zero T
	if f == nil {
		return zero, invalidf("%s: the function given to Mutate is nil", t.repo.coll.ID)
	}
	snap, err := t.snapshot(id)
	if err != nil {
		return zero, err
	}
	stored := sdk.Document(snap)
	v, next, err := t.repo.change(snap.Ref, stored, snap.ReadTime, f)
	if err != nil || next == nil {
		return v, err
	}
	next.UpdateTime = nil // no version names it until the commit
	after := sdk.Snapshot(t.repo.client.Client, snap.Ref, next, snap.ReadTime)
	if err := t.write(snap.Ref, mutate.Update(stored, next), after); err != nil {
		return zero, err
	}
	return v, nil
}

func (t *TxRepo[T]) put(ref *firestore.DocumentRef, v T, condition *pb.Precondition) error {
	write, err := encodeValue(ref, v)
	if err != nil {
		return err
	}
	write.CurrentDocument = condition
	return t.write(ref, write, nil)
}

// write adds a write to the transaction. after is its result, or nil if unknown.
func (t *TxRepo[T]) write(ref *firestore.DocumentRef, write *pb.Write, after *firestore.DocumentSnapshot) error {
	t.seen[ref.Path] = after
	return sdk.AddWrite(t.tx, ref, write)
}

// detach keeps what the caller does with a value from changing what is remembered.
func (t *TxRepo[T]) detach(snap *firestore.DocumentSnapshot) *firestore.DocumentSnapshot {
	return sdk.Snapshot(t.repo.client.Client, snap.Ref, mutate.Detach(sdk.Document(snap)), snap.ReadTime)
}

func (t *TxRepo[T]) snapshot(id string) (*firestore.DocumentSnapshot, error) {
	ref, err := t.repo.Ref(id)
	if err != nil {
		return nil, err
	}
	snaps, err := t.read([]*firestore.DocumentRef{ref})
	if err != nil {
		return nil, retry.Unmask(err)
	}
	return snaps[0], nil
}

func (t *TxRepo[T]) read(refs []*firestore.DocumentRef) ([]*firestore.DocumentSnapshot, error) {
	unseen := slices.DeleteFunc(slices.Clone(refs), func(ref *firestore.DocumentRef) bool { return t.seen[ref.Path] != nil })
	if len(unseen) > 0 {
		snaps, err := t.tx.GetAll(unseen)
		if err != nil {
			return nil, err
		}
		for _, snap := range snaps {
			t.seen[snap.Ref.Path] = snap
		}
	}
	snaps := make([]*firestore.DocumentSnapshot, len(refs))
	for i, ref := range refs {
		snaps[i] = t.detach(t.seen[ref.Path])
	}
	return snaps, nil
}
