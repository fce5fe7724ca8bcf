package iterator

import (
	"context"
	"errors"

	"cloud.google.com/go/firestore"
	"google.golang.org/api/iterator"
)

func leftOpen(ctx context.Context, q firestore.Query, tx *firestore.Transaction, ref *firestore.DocumentRef) {
	q.Documents(ctx)          // want `discarded`
	q.Documents(ctx).Next()   // want `neither stopped nor read to its end`
	ref.Snapshots(ctx).Next() // want `neither stopped`
	q.Snapshots(ctx).Next()   // want `neither stopped`
	for range 3 {
		once := tx.Documents(q) // want `call once.Stop`
		once.Next()

		search := q.Documents(ctx) // want `call search.Stop`
		for {
			snap, err := search.Next()
			if err != nil {
				break
			}
			if snap.Ref.ID == "found" {
				break
			}
		}

		bounded := q.Documents(ctx) // want `call bounded.Stop`
		for i := 0; i < 10; i++ {
			bounded.Next()
		}
	}
}

func closed(ctx context.Context, q firestore.Query, keep func(*firestore.DocumentIterator)) (named *firestore.DocumentIterator, _ error) {
	q.Documents(ctx).GetAll()
	keep(q.Documents(ctx))

	stopped := q.Documents(ctx)
	defer stopped.Stop()
	stopped.Next()

	handedOn := q.Documents(ctx)
	handedOn.Next()
	keep(handedOn)

	short, cancel := context.WithCancel(ctx)
	defer cancel()
	q.Documents(short).Next()

	drained := q.Documents(ctx)
	for {
		snap, err := drained.Next()
		if errors.Is(err, iterator.Done) {
			break
		}
		if !snap.Exists() {
			return nil, nil
		}
		if snap.Ref.ID == "forbidden" {
			return nil, errors.New("forbidden")
		}
		switch snap.Ref.ID {
		case "skipped":
			break
		}
	}

	named = q.Documents(ctx)
	named.Next()
	return
}
