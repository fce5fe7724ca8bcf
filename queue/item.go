package queue

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/sdk"
)

// An Item is a document of the queue, as a handler receives it.
//
// Its Create, Set, Update, Delete and Enqueue attach a write, which commits
// atomically with the item's deletion if the handler returns nil, and is
// dropped otherwise. If one of them returns an error, or Firestore refuses the
// write, the attempt fails whatever the handler returned. They are safe for
// concurrent use until the handler returns.
//
// A handler should leave the item's own document alone: rewriting it makes it
// an item to be handled again and, the tenth time, a dead letter.
type Item struct {
	*firestore.DocumentSnapshot
	// Attempt is 1, plus the number of times that the item has failed.
	Attempt int

	q      *Queue
	mu     sync.Mutex
	writes []*pb.Write
	err    error // the first write that could not be attached
	sealed bool
}

// Create attaches the write that [firestore.DocumentRef.Create] would make.
func (it *Item) Create(ref *firestore.DocumentRef, data any) error {
	return it.attach(ref, func(tx *firestore.Transaction) error { return tx.Create(ref, data) })
}

// Set attaches the write that [firestore.DocumentRef.Set] would make.
func (it *Item) Set(ref *firestore.DocumentRef, data any, opts ...firestore.SetOption) error {
	return it.attach(ref, func(tx *firestore.Transaction) error { return tx.Set(ref, data, opts...) })
}

// Update attaches the write that [firestore.DocumentRef.Update] would make.
func (it *Item) Update(ref *firestore.DocumentRef, updates []firestore.Update, preconds ...firestore.Precondition) error {
	return it.attach(ref, func(tx *firestore.Transaction) error { return tx.Update(ref, updates, preconds...) })
}

// Delete attaches the write that [firestore.DocumentRef.Delete] would make.
func (it *Item) Delete(ref *firestore.DocumentRef, preconds ...firestore.Precondition) error {
	return it.attach(ref, func(tx *firestore.Transaction) error { return tx.Delete(ref, preconds...) })
}

// Enqueue attaches the creation of an item in q, which may be this item's own
// queue or another in the same database. See [Queue.Enqueue] for data.
func (it *Item) Enqueue(q *Queue, data any) error {
	if q == nil {
		return it.record(nil, core.Invalid("queue: the queue is nil"))
	}
	if err := it.q.client.CheckDatabase(q.name); err != nil {
		return it.record(nil, fmt.Errorf("queue: attaching an item: %w", err))
	}
	_, write, err := q.newItem(q.anyShard(), data)
	return it.record(write, err)
}

// attach records the write that call puts in a transaction.
func (it *Item) attach(ref *firestore.DocumentRef, call func(*firestore.Transaction) error) error {
	if _, err := it.q.client.Doc(ref); err != nil {
		return it.record(nil, fmt.Errorf("queue: attaching a write: %w", err))
	}
	if ref.Path == it.Ref.Path {
		return it.record(nil, core.Invalid("queue: an attached write cannot be to the item itself, which the same commit deletes"))
	}
	write, err := sdk.Encode(call)
	if err != nil {
		return it.record(nil, fmt.Errorf("queue: attaching a write: %w", err))
	}
	return it.record(write, nil)
}

func (it *Item) record(write *pb.Write, err error) error {
	it.mu.Lock()
	defer it.mu.Unlock()
	if it.sealed {
		return errors.New("queue: a write was attached after the handler returned")
	}
	if write != nil {
		it.writes = append(it.writes, proto.CloneOf(write)) // the caller may reuse its byte slices
	}
	it.err = cmp.Or(it.err, err)
	return err
}

// seal ends the attaching of writes, and returns them.
func (it *Item) seal() ([]*pb.Write, error) {
	it.mu.Lock()
	defer it.mu.Unlock()
	it.sealed = true
	return it.writes, it.err
}

// Snooze returns an error with which a handler puts its item off for d. That
// does not count as a failure, and it outlasts the consumer.
func Snooze(d time.Duration) error { return snooze(max(d, 0)) }

type snooze time.Duration

func (s snooze) Error() string { return fmt.Sprintf("queue: snoozed for %v", time.Duration(s)) }

// Reject returns an error with which a handler makes its item a dead letter at
// once, because no further attempt can succeed.
func Reject(cause error) error { return rejection{cmp.Or(cause, errors.New("queue: rejected"))} }

type rejection struct{ error }

func (r rejection) Unwrap() error { return r.error }
