package firestorex

import (
	"slices"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/mutate"
	"github.com/firestorex/firestorex/internal/wire"
)

// A TxRepo is a [Repo] inside one attempt of a transaction. Its reads lock what
// they return, and its writes take effect when the transaction commits. It is
// not safe for concurrent use.
//
// The transaction remembers each document that it has read or written, through any
// TxRepo, and its gets show its own writes, those made through the SDK included. So
// gets may follow writes. To save round trips, first fetch all that is needed with
// [TxRepo.GetMany]. Queries cannot show the transaction's writes, and must come first.
type TxRepo[T any] struct {
	repo *Repo[T]
	tx   *firestore.Transaction
	last *core.Tx // the attempt in which it was last used
}

// In returns r as part of tx. Call it inside the function given to
// [Client.RunTransaction]. It panics if tx is nil.
func (r *Repo[T]) In(tx *firestore.Transaction) *TxRepo[T] {
	if tx == nil {
		panic("firestorex: Repo.In: the transaction is nil")
	}
	return &TxRepo[T]{repo: r, tx: tx}
}

// attempt returns the running attempt of the transaction.
func (t *TxRepo[T]) attempt() (*core.Tx, error) {
	if t.repo.err != nil {
		return nil, t.repo.err
	}
	tx, err := t.repo.core.Tx(t.tx)
	if err != nil {
		return nil, t.repo.wrap(err)
	}
	t.last = tx
	return tx, nil
}

// Get is [Repo.Get]. A document that the transaction has written has a Version that
// no write accepts; [TxRepo.Version] gives the real one after the commit.
func (t *TxRepo[T]) Get(id string) (Doc[T], error) {
	stored, err := t.readOne(id)
	if err != nil {
		return Doc[T]{}, err
	}
	return t.repo.decode(stored)
}

// GetMany is [Repo.GetMany].
func (t *TxRepo[T]) GetMany(ids ...string) ([]Doc[T], error) { return t.repo.getMany(ids, t.read) }

// Add stores v under a new, scattered ID, and returns it. After a lost reply the
// new document tells the client whether the transaction committed.
func (t *TxRepo[T]) Add(v T) (string, error) {
	id := ids.New()
	if err := t.Create(id, v); err != nil {
		return "", err
	}
	t.last.Fresh(t.repo.coll.Path + "/" + id)
	return id, nil
}

// Create is [Repo.Create]. Unless the document was read first, [ErrConflict]
// comes from [Client.RunTransaction].
func (t *TxRepo[T]) Create(id string, v T) error {
	return t.write(t.repo.encodeSet(id, &v, wire.IfExists(false)))
}

// Set is [Repo.Set].
func (t *TxRepo[T]) Set(id string, v T) error { return t.write(t.repo.encodeSet(id, &v, nil)) }

// Replace is [Repo.Replace]. It reads the document to check the version.
func (t *TxRepo[T]) Replace(id string, v T, version Version) error {
	condition, err := version.wholeCondition()
	if err != nil {
		return err
	}
	return t.write(t.repo.encodeSet(id, &v, condition))
}

// Patch is [Repo.Patch], but returns no document. It reads the document if it has a
// version to check, and is otherwise like [TxRepo.Update].
func (t *TxRepo[T]) Patch(id string, v T, version Version, paths ...string) error {
	return t.write(t.repo.encodePatch(id, &v, version, paths))
}

// Update is [Repo.Update]. Unless the document was read first, [ErrNotFound]
// comes from [Client.RunTransaction].
func (t *TxRepo[T]) Update(id string, updates ...firestore.Update) error {
	return t.write(t.repo.encodeUpdate(id, updates, wire.IfExists(true)))
}

// UpdateIf is [Repo.UpdateIf]. It reads the document to check the version.
func (t *TxRepo[T]) UpdateIf(id string, version Version, updates ...firestore.Update) error {
	condition, err := version.condition()
	if err != nil {
		return err
	}
	return t.write(t.repo.encodeUpdate(id, updates, condition))
}

// Delete is [Repo.Delete].
func (t *TxRepo[T]) Delete(id string) error { return t.write(t.repo.encodeDelete(id, nil)) }

// DeleteIf is [Repo.DeleteIf]. It reads the document to check the version.
func (t *TxRepo[T]) DeleteIf(id string, version Version) error {
	condition, err := version.condition()
	if err != nil {
		return err
	}
	return t.write(t.repo.encodeDelete(id, condition))
}

// Mutate is [Repo.Mutate]. It calls f once, and returns the value that f left.
func (t *TxRepo[T]) Mutate(id string, f func(*T) error) (T, error) { return t.change(id, f, false) }

// Upsert is [Repo.Upsert]. It calls f once, and returns the value that f left.
func (t *TxRepo[T]) Upsert(id string, f func(*T) error) (T, error) { return t.change(id, f, true) }

func (t *TxRepo[T]) change(id string, f func(*T) error, create bool) (zero T, err error) {
	change, values, err := t.repo.changeBy(id, f, create)
	if err != nil {
		return zero, err
	}
	stored, err := t.readOne(id)
	if err != nil {
		return zero, err
	}
	var readTime time.Time
	withTxDocs(t.last, func(docs *txDocs) { readTime = docs.readTime })
	if readTime.IsZero() { // the document came from a query, or from a write
		if readTime, err = t.repo.core.Now(t.last.Context()); err != nil {
			return zero, err
		}
	}
	if updated := stored.GetUpdateTime().AsTime(); updated.After(readTime) { // the estimate of the server's clock may be behind
		readTime = updated
	}
	next, err := change(stored, readTime)
	if err != nil {
		return zero, err
	}
	if next == nil {
		doc, err := t.repo.decode(stored)
		return doc.Data, err
	}
	if latest, _ := t.readOne(id); latest != stored {
		return zero, invalidf("%s: the function given to Mutate wrote the same document itself", t.repo.coll.ID)
	}
	next.UpdateTime = mutate.Unsaved(next.GetUpdateTime())
	doc, err := t.repo.decodeWith(values, next, false)
	if err == nil {
		err = t.write(mutate.Diff(stored, next), nil)
	}
	if err != nil {
		return zero, err
	}
	return doc.Data, nil
}

// Version returns the version in which the transaction left a document that it wrote or
// read. Call it after [Client.RunTransaction] has returned nil, on the TxRepo that the
// last run of the function used. If the document is gone the error matches [ErrNotFound].
func (t *TxRepo[T]) Version(id string) (Version, error) {
	name, err := t.repo.name(id)
	if err != nil {
		return "", err
	}
	if t.last == nil || t.last.Committed() == nil {
		return "", errs.Errorf(codes.FailedPrecondition, "firestorex: Version: Client.RunTransaction has not committed the attempt that used this TxRepo")
	}
	var d txDoc
	withTxDocs(t.last, func(docs *txDocs) { d = *docs.get(name) })
	switch {
	case len(d.results) == 0 && !d.known:
		return "", invalidf("%s: Version: the transaction neither read nor wrote the document", t.repo.coll.ID)
	case d.deleted || len(d.results) == 0 && d.doc == nil:
		return "", t.repo.notFound()
	case len(d.results) == 0:
		return versionAt(d.doc.GetUpdateTime().AsTime()), nil
	}
	// A write that changed nothing reports the time of an earlier one, so take the latest.
	var updated time.Time
	results := t.last.Committed().GetWriteResults()
	for _, i := range d.results {
		if i < len(results) && results[i].GetUpdateTime() != nil && results[i].GetUpdateTime().AsTime().After(updated) {
			updated = results[i].GetUpdateTime().AsTime()
		}
	}
	if updated.IsZero() {
		return "", errs.Errorf(codes.FailedPrecondition, "firestorex: Version: the transaction committed, but its reply was lost; read the document")
	}
	return versionAt(updated), nil
}

// write adds a write to the transaction, unless err says that there is none. A
// precondition that is known not to hold fails here, and not at the commit.
func (t *TxRepo[T]) write(write *pb.Write, err error) error {
	if err != nil {
		return err
	}
	tx, err := t.attempt()
	if err != nil {
		return err
	}
	client, name, condition := t.repo.core, wire.Target(write), write.GetCurrentDocument()
	if !tx.ChecksUnique(client) && client.ClaimsUnique(write) {
		return invalidf("%s: to store a unique value, run the transaction on the repository's own client", t.repo.coll.ID)
	}
	if condition.GetUpdateTime() != nil && client.IsRouted() {
		condition = nil // only the route can tell whether a version is current, and it does so at once
	} else if condition.GetUpdateTime() != nil {
		if err := t.fetch(tx, []string{name}); err != nil {
			return err
		}
		write.CurrentDocument = nil // the read's lock keeps the version as it is
	}
	withTxDocs(tx, func(docs *txDocs) {
		if docs.byRepo = true; docs.get(name).fails(condition) {
			err = t.repo.unmet(condition)
		} else if err = t.repo.writeError(write, client.TxWrite(tx, write)); err == nil && client.IsRouted() {
			// The route may have made other writes, to other names, in place of this one.
			docs.follow(tx)
			docs.get(name).wrote(write, docs.followed-1)
		}
	})
	return err
}

func (t *TxRepo[T]) readOne(id string) (*pb.Document, error) {
	name, err := t.repo.name(id)
	if err != nil {
		return nil, err
	}
	stored, err := t.read([]string{name})
	if err != nil {
		return nil, err
	}
	return stored[0], nil
}

// read returns documents as the transaction has left them so far, with nil for each
// that does not exist.
func (t *TxRepo[T]) read(names []string) ([]*pb.Document, error) {
	tx, err := t.attempt()
	if err != nil {
		return nil, err
	}
	if err := t.fetch(tx, names); err != nil {
		return nil, err
	}
	stored := make([]*pb.Document, len(names))
	withTxDocs(tx, func(docs *txDocs) {
		for i := 0; i < len(names) && err == nil; i++ {
			stored[i], err = docs.get(names[i]).current()
		}
	})
	return stored, err
}

// fetch reads those of the named documents that tx does not know yet.
func (t *TxRepo[T]) fetch(tx *core.Tx, names []string) error {
	withTxDocs(tx, func(docs *txDocs) {
		names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return docs.get(name).known })
	})
	rows, err := t.repo.core.Get(tx.Context(), names, &core.ReadOptions{Packed: true, Tx: tx})
	withTxDocs(tx, func(docs *txDocs) {
		for _, row := range rows {
			docs.get(row.Name).read(row.Doc)
			docs.readTime = row.ReadTime
		}
	})
	return err
}
