package bulk

import (
	"context"
	"errors"
	"fmt"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/subtree"
	"github.com/firestorex/firestorex/internal/wire"
	"github.com/firestorex/firestorex/stale"
)

// namesPerPage is how many names one query lists.
const namesPerPage = 1000

// DeleteCollection deletes the documents of coll and everything under them,
// including subcollections of documents that do not exist. It returns how many
// it deleted, with or without an error. opts may be nil.
//
// It is not atomic. It passes over the names once, so a document that is
// created behind it stays. After an error, call it again to delete the rest.
// Its reads are strong whatever ctx says.
//
// A queue also keeps documents beside its collection. queue.Delete deletes those too.
func DeleteCollection(ctx context.Context, c *firestorex.Client, coll *firestore.CollectionRef, opts *Options) (int, error) {
	return countDeletes(ctx, c, opts, func(w *Writer) error {
		coll, err := w.client.Collection(coll)
		if err != nil {
			return err
		}
		return w.deleteRange(subtree.Collection(coll.Path))
	})
}

// DeleteDocument deletes everything under ref and then, if that succeeded, the
// document itself, which need not exist. Otherwise it is like [DeleteCollection].
func DeleteDocument(ctx context.Context, c *firestorex.Client, ref *firestore.DocumentRef, opts *Options) (int, error) {
	return countDeletes(ctx, c, opts, func(w *Writer) error {
		if err := w.checkRef(ref); err != nil {
			return err
		}
		name := ref.Path
		root, err := w.client.GetOne(w.ctx, name, &core.ReadOptions{Mask: &pb.DocumentMask{}})
		if err != nil {
			return fmt.Errorf("reading the document: %w", err)
		}
		if err := w.deleteRange(subtree.Below(name)); err != nil {
			return err
		}
		if childrenGone := w.Flush() == nil; !childrenGone || root.Doc == nil {
			return nil // Close reports the failures
		}
		return w.accept(wire.Delete(name, nil))
	})
}

// countDeletes runs job with a new writer, and returns the number of deletes
// that succeeded.
func countDeletes(ctx context.Context, c *firestorex.Client, opts *Options, job func(*Writer) error) (int, error) {
	w, err := NewWriter(stale.Strong(ctx), c, opts)
	if err != nil {
		return 0, err
	}
	err = errors.Join(wrap(job(w)), w.Close())
	return w.outcomes.succeeded, err
}

// deleteRange queues the deletion of every document in r. Each page starts
// after the last name, so no query steps over what was deleted before it.
func (w *Writer) deleteRange(r subtree.Range) error {
	for names, err := range r.Names(w.ctx, w.client, namesPerPage) {
		if err != nil {
			return fmt.Errorf("listing documents: %w", err)
		}
		for _, name := range names {
			if err := w.accept(wire.Delete(name, nil)); err != nil {
				return err
			}
		}
	}
	return nil
}
