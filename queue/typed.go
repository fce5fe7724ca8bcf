package queue

import (
	"context"
	"fmt"
	"reflect"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/internal/errs"
)

// Typed is a [Queue] whose jobs are values of T. The methods that do not depend on
// T, such as Status and Cancel, are the Queue's own.
type Typed[T any] struct{ *Queue }

// A Job is an [Item] with its content decoded.
type Job[T any] struct {
	*Item
	Value T
}

// OpenTyped is [Open] for jobs of type T, which is a struct or a map. T needs no
// field for the order. The error tells if the codec cannot store T without loss.
func OpenTyped[T any](c *firestorex.Client, coll *firestore.CollectionRef, opts *Options) (*Typed[T], error) {
	q, err := Open(c, coll, opts)
	if err != nil {
		return nil, err
	}
	shape, err := q.client.Codec().Shape(reflect.TypeFor[T]())
	if err != nil {
		return nil, fmt.Errorf("queue: %w", err)
	}
	if kind := shape.Kind(); kind != codec.Struct && kind != codec.Map && kind != codec.Any {
		return nil, errs.Invalid("queue: a job must be a struct or a map, and %v is neither", reflect.TypeFor[T]())
	}
	return &Typed[T]{q}, nil
}

// Enqueue is [Queue.Enqueue] for a value of T.
func (q *Typed[T]) Enqueue(ctx context.Context, value T, opts ...EnqueueOption) (*firestore.DocumentRef, error) {
	return q.Queue.Enqueue(ctx, value, opts...)
}

// EnqueueTx is [Queue.EnqueueTx] for a value of T.
func (q *Typed[T]) EnqueueTx(tx *firestore.Transaction, value T, opts ...EnqueueOption) (*firestore.DocumentRef, error) {
	return q.Queue.EnqueueTx(tx, value, opts...)
}

// EnqueueWith is [Item.Enqueue] for a value of T: the job is added to q in the
// commit that deletes item, which may belong to any queue of the database.
func (q *Typed[T]) EnqueueWith(item *Item, value T, opts ...EnqueueOption) error {
	if item == nil {
		return errs.Invalid("queue: the item is nil")
	}
	return item.Enqueue(q.Queue, value, opts...)
}

// Run is [Queue.Run] with a typed handler. An item that does not decode into T
// becomes a dead letter at once.
func (q *Typed[T]) Run(ctx context.Context, h func(context.Context, *Job[T]) error) (Stats, error) {
	return q.Queue.Run(ctx, decoding(h))
}

// Drain is [Queue.Drain] with a typed handler. An item that does not decode into T
// becomes a dead letter at once.
func (q *Typed[T]) Drain(ctx context.Context, h func(context.Context, *Job[T]) error) (Stats, error) {
	return q.Queue.Drain(ctx, decoding(h))
}

func decoding[T any](h func(context.Context, *Job[T]) error) handler {
	if h == nil {
		return nil
	}
	return func(ctx context.Context, item *Item) error {
		job := &Job[T]{Item: item}
		if err := item.DataTo(&job.Value); err != nil {
			return Reject(err)
		}
		return h(ctx, job)
	}
}
