package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/bulk"
	"github.com/firestorex/firestorex/internal/companion"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/wire"
)

// Delete deletes the queue whose collection is coll: the items of every shard with all
// that is under them, the dead letters, the pause and the rest of its state. It returns
// how many documents it deleted, with or without an error. opts may be nil.
//
// Beside coll it deletes only what the queue stored, even if the application keeps
// documents of its own in a collection such as "jobs_dead".
//
// It is not atomic, so stop the producers and consumers first. After an error, call it
// again to delete the rest.
func Delete(ctx context.Context, c *firestorex.Client, coll *firestore.CollectionRef, opts *bulk.Options) (deleted int, err error) {
	defer func() { err = errs.Prefix("queue", err) }()
	client, err := core.Of(c)
	if err != nil {
		return 0, err
	}
	if deleted, err = bulk.DeleteCollection(ctx, c, coll, opts); err != nil {
		return deleted, err
	}

	writerOpts := *cmp.Or(opts, &bulk.Options{})
	before, progress := deleted, writerOpts.Progress
	writerOpts.Progress = func(p bulk.Progress) {
		p.Succeeded += before
		if deleted = p.Succeeded; progress != nil {
			progress(p)
		}
	}
	w, err := bulk.NewWriter(ctx, c, &writerOpts)
	if err != nil {
		return deleted, err
	}
	err = errors.Join(deleteCompanions(ctx, client, w, coll.Path), w.Close())
	return deleted, err
}

func deleteCompanions(ctx context.Context, client *core.Client, w *bulk.Writer, collection string) error {
	places, err := companion.Find(ctx, client, collection, time.Time{})
	if err != nil {
		return fmt.Errorf("looking for the queue's own collections: %w", err)
	}
	for _, place := range places {
		for page, err := range place.Scan(ctx, client, nil) {
			if err != nil {
				return fmt.Errorf("listing documents: %w", err)
			}
			for _, doc := range page.Docs {
				if err := w.Write(wire.Delete(doc.GetName(), nil)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
