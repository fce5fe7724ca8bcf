package main

import (
	"context"
	"errors"
	"sync/atomic"

	"cloud.google.com/go/firestore"
	"google.golang.org/api/iterator"

	"github.com/firestorex/firestorex/bench/harness"
)

// A clientOp is work written against the official API, so either client can do it.
type clientOp = func(*firestore.Client) harness.Op

// few is how many documents the rows about single calls read, and spread over.
const few = 10

// spread is how many documents writes go round, so that no two callers meet.
const spread = 1024

var serial atomic.Int64

// fresh returns a number that no operation has used, so that every write
// changes something and every create has a new ID.
func fresh() int { return int(serial.Add(1)) + spread }

func get(collection string) clientOp {
	return func(c *firestore.Client) harness.Op {
		return func(ctx context.Context, i int) error { return harness.Err(itemRef(c, collection, i%few).Get(ctx)) }
	}
}

// getTyped is get with DataTo.
func getTyped(c *firestore.Client) harness.Op {
	return func(ctx context.Context, i int) error {
		snap, err := itemRef(c, "items", i%few).Get(ctx)
		if err != nil {
			return err
		}
		return decode(snap)
	}
}

func getAll(collection string, n int) clientOp {
	return func(c *firestore.Client) harness.Op {
		return func(ctx context.Context, _ int) error { return harness.Err(c.GetAll(ctx, itemRefs(c, collection, n))) }
	}
}

func set(size int) clientOp {
	return func(c *firestore.Client) harness.Op {
		return func(ctx context.Context, i int) error {
			return harness.Err(itemRef(c, "written", i%spread).Set(ctx, harness.NewItem(fresh(), size)))
		}
	}
}

// batch commits n writes at once.
func batch(collection string, n int) clientOp {
	return func(c *firestore.Client) harness.Op {
		return func(ctx context.Context, _ int) error {
			writes := c.Batch() //nolint:staticcheck // deprecated, but public and widely used
			for i := range n {
				writes.Set(itemRef(c, collection, i), harness.NewItem(fresh(), small))
			}
			return harness.Err(writes.Commit(ctx))
		}
	}
}

// page reads size documents from a changing place in a collection of total.
func page(collection string, total, size int) clientOp {
	return func(c *firestore.Client) harness.Op {
		return func(ctx context.Context, i int) error {
			from := i * 7919 % (total - size)
			return each(c.Collection(collection).OrderBy("n", firestore.Asc).StartAt(from).Limit(size).Documents(ctx), size, skip)
		}
	}
}

// queryAll streams a collection of n documents to visit.
func queryAll(collection string, n int, visit func(*firestore.DocumentSnapshot) error) clientOp {
	return func(c *firestore.Client) harness.Op {
		return func(ctx context.Context, _ int) error { return each(c.Collection(collection).Documents(ctx), n, visit) }
	}
}

// increment adds one to a document's n in a transaction.
func increment(ctx context.Context, c *firestore.Client, run runTransaction, i int) error {
	ref := itemRef(c, "items", i)
	return run(ctx, func(_ context.Context, tx *firestore.Transaction) error {
		snap, err := tx.Get(ref)
		if err != nil {
			return err
		}
		var item harness.Item
		if err := snap.DataTo(&item); err != nil {
			return err
		}
		item.N++
		return tx.Set(ref, item)
	})
}

type runTransaction = func(context.Context, func(context.Context, *firestore.Transaction) error, ...firestore.TransactionOption) error

// each visits an iterator's documents, and checks that there are want of them.
func each(it *firestore.DocumentIterator, want int, visit func(*firestore.DocumentSnapshot) error) error {
	defer it.Stop()
	for n := 0; ; n++ {
		snap, err := it.Next()
		if errors.Is(err, iterator.Done) {
			return wantCount(n, want, nil)
		}
		if err == nil {
			err = visit(snap)
		}
		if err != nil {
			return err
		}
	}
}

func skip(*firestore.DocumentSnapshot) error { return nil }

func decode(snap *firestore.DocumentSnapshot) error { return snap.DataTo(new(harness.Item)) }
