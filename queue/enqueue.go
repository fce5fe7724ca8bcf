package queue

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/sdk"
	"github.com/firestorex/firestorex/internal/wire"
)

// Enqueue adds an item and returns its document. data is a struct or a map, as
// for [firestore.DocumentRef.Create]. If its order field is missing, nil or the
// zero time, that field becomes the server's time.
//
// The item is added exactly once, even if the reply is lost and a consumer has
// deleted the item by the time the write is sent again. That takes a receipt:
// one more write, which a consumer deletes a day later. A client that has
// [firestorex.Config.Receipts] keeps it with its others.
func (q *Queue) Enqueue(ctx context.Context, data any) (*firestore.DocumentRef, error) {
	s := q.anyShard()
	ref, write, err := q.newItem(s, data)
	if err != nil {
		return nil, err
	}
	if _, err := q.commitOnce(ctx, q.client, s, write); err != nil {
		return nil, fmt.Errorf("queue: enqueuing: %w", err)
	}
	return ref, nil
}

// EnqueueTx is like [Queue.Enqueue], but the item is added if and when tx
// commits. The transaction must come from the queue's client.
func (q *Queue) EnqueueTx(tx *firestore.Transaction, data any) (*firestore.DocumentRef, error) {
	if tx == nil {
		return nil, core.Invalid("queue: the transaction is nil")
	}
	ref, write, err := q.newItem(q.anyShard(), data)
	if err != nil {
		return nil, err
	}
	if err := sdk.AddWrite(tx, ref, write); err != nil {
		return nil, fmt.Errorf("queue: enqueuing: %w", err)
	}
	return ref, nil
}

func (q *Queue) anyShard() shard { return q.shard(rand.N(q.opts.Shards)) }

// newItem picks a document of s for a new item, and returns the write that creates it.
func (q *Queue) newItem(s shard, data any) (*firestore.DocumentRef, *pb.Write, error) {
	ref := q.client.SDK().Doc(wire.Relative(s.items) + "/" + ids.New())
	write, err := sdk.Encode(func(tx *firestore.Transaction) error { return tx.Create(ref, data) })
	if err == nil {
		err = q.stamp(write)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("queue: enqueuing: %w", err)
	}
	return ref, write, nil
}

// stamp has the server set the order field, unless write gives it a value.
func (q *Queue) stamp(write *pb.Write) error {
	given := func(path string) (value *pb.Value, ok bool) {
		value, _ = query.Lookup(write.GetUpdate().GetFields(), path)
		transforms := func(t *pb.DocumentTransform_FieldTransform) bool { return t.GetFieldPath() == path }
		return value, !unset(value) || slices.ContainsFunc(write.UpdateTransforms, transforms)
	}
	for n := 1; n < len(q.field); n++ {
		outer := query.JoinPath(q.field[:n]...)
		if value, ok := given(outer); ok && value.GetMapValue() == nil {
			return core.Invalid("the order field lies inside %q, which is not a map", outer)
		}
	}
	if _, ok := given(q.opts.OrderBy); !ok {
		write.UpdateTransforms = append(write.UpdateTransforms, &pb.DocumentTransform_FieldTransform{
			FieldPath: q.opts.OrderBy,
			TransformType: &pb.DocumentTransform_FieldTransform_SetToServerValue{
				SetToServerValue: pb.DocumentTransform_FieldTransform_REQUEST_TIME,
			},
		})
	}
	return nil
}

func unset(v *pb.Value) bool {
	switch v := v.GetValueType().(type) {
	case nil, *pb.Value_NullValue:
		return true
	case *pb.Value_TimestampValue:
		return v.TimestampValue.AsTime().IsZero()
	default:
		return false
	}
}
