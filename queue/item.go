package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/wire"
)

// An Item is a document of the queue, as a handler receives it.
//
// Its Create, Set, Update, Delete and Enqueue attach a write, which commits
// atomically with the item's deletion if the handler returns nil, and is
// dropped otherwise. If one of them returns an error other than [ErrDuplicate],
// or Firestore refuses the write, the attempt fails whatever the handler
// returned. They are safe for concurrent use until the handler returns. Values
// are stored by the client's codec.
//
// A handler should leave the item's own document alone: an item that changes
// while its handler runs is handled again.
type Item struct {
	*firestore.DocumentSnapshot
	// Attempt is 1, plus the number of times that the item has failed.
	Attempt int

	q   *Queue
	doc *pb.Document
	ctx context.Context //nolint:containedctx // the handler's; Enqueue takes none, and reads whether a key is free

	mu       sync.Mutex
	attached attachments
	err      error // the first write that could not be attached
	sealed   bool
}

// attachments are the writes that a handler has attached to its item.
type attachments struct {
	writes []*pb.Write
	// keyed names the jobs with a key that writes create. If another job takes
	// such a key before the commit, the writes of that job are left out.
	keyed []string
}

// newItem returns an item that takes no writes until it is given to a handler.
func (q *Queue) newItem(e entry, attempt int) *Item {
	doc := q.content(e)
	return &Item{DocumentSnapshot: q.client.Snapshot(doc, e.readTime), Attempt: attempt, q: q, doc: doc, sealed: true}
}

// DataTo decodes the item into the struct or map that v points to, with the client's codec.
func (it *Item) DataTo(v any) error { return it.q.client.Codec().Unmarshal(it.doc, v) }

// Create attaches a write that creates a document, which must not exist.
func (it *Item) Create(ref *firestore.DocumentRef, data any) error {
	return it.attach(ref, func(c *codec.Codec) (*pb.Write, error) {
		it.q.client.DeclareUniqueOf(ref.Path, data)
		write, err := c.Set(ref.Path, data)
		if err == nil {
			write.CurrentDocument = wire.IfExists(false)
		}
		return write, err
	})
}

// Set attaches the write that [firestore.DocumentRef.Set] would make.
func (it *Item) Set(ref *firestore.DocumentRef, data any, opts ...firestore.SetOption) error {
	return it.attach(ref, func(c *codec.Codec) (*pb.Write, error) {
		it.q.client.DeclareUniqueOf(ref.Path, data)
		return c.Set(ref.Path, data, opts...)
	})
}

// Update attaches the write that [firestore.DocumentRef.Update] would make.
func (it *Item) Update(ref *firestore.DocumentRef, updates []firestore.Update, preconds ...firestore.Precondition) error {
	return it.attach(ref, func(c *codec.Codec) (*pb.Write, error) { return c.Update(ref.Path, updates, preconds...) })
}

// Delete attaches the write that [firestore.DocumentRef.Delete] would make.
func (it *Item) Delete(ref *firestore.DocumentRef, preconds ...firestore.Precondition) error {
	return it.attach(ref, func(*codec.Codec) (*pb.Write, error) {
		only, err := codec.Precondition(preconds...)
		return wire.Delete(ref.Path, only), err
	})
}

// Enqueue attaches the creation of an item in q, which may be this item's own
// queue or another in the same database. See [Queue.Enqueue] for data.
//
// If the [Key] is taken, it attaches nothing and returns [ErrDuplicate], which the
// handler can ignore. If the key is taken between this call and the commit, the
// new job is left out of that. A job may give its own key to its successor, which
// is how a job recurs.
func (it *Item) Enqueue(q *Queue, data any, opts ...EnqueueOption) error {
	if q == nil {
		return it.record(errs.Invalid("the queue is nil"))
	}
	if err := it.q.client.CheckDatabase(q.name); err != nil {
		return it.record(err)
	}
	job, err := q.newJob(data, opts)
	if err != nil || !job.keyed {
		return it.record(err, job.writes...)
	}

	it.mu.Lock()
	defer it.mu.Unlock()
	if it.sealed {
		return errSealed
	}
	if job.name == it.doc.GetName() && !creates(it.attached.writes, job.name) {
		job.writes[0].CurrentDocument = nil // the same commit deletes this item first
	} else if err = q.checkKeyIsFree(it.ctx, job.name, it.attached.writes, nil); err == nil {
		it.attached.keyed = append(it.attached.keyed, job.name)
	} else if errors.Is(err, ErrDuplicate) {
		return fmt.Errorf("queue: enqueuing: %w", err)
	}
	return it.recordLocked(err, job.writes)
}

// attach records the write to ref that encode returns, which may be nil.
func (it *Item) attach(ref *firestore.DocumentRef, encode func(*codec.Codec) (*pb.Write, error)) error {
	if _, err := it.q.client.Doc(ref); err != nil {
		return it.record(err)
	}
	if ref.Path == it.doc.GetName() {
		return it.record(errs.Invalid("it cannot be to the item itself, which the same commit deletes"))
	}
	write, err := encode(it.q.client.Codec())
	if write == nil {
		return it.record(err)
	}
	return it.record(err, proto.CloneOf(write)) // the caller may reuse its byte slices
}

var errSealed = errs.Invalid("queue: a write was attached after the handler returned")

// record attaches writes, or else fails the attempt with err.
func (it *Item) record(err error, writes ...*pb.Write) error {
	it.mu.Lock()
	defer it.mu.Unlock()
	return it.recordLocked(err, writes)
}

func (it *Item) recordLocked(err error, writes []*pb.Write) error {
	switch {
	case it.sealed:
		return errSealed
	case err != nil:
		err = fmt.Errorf("queue: attaching a write: %w", err)
		it.err = cmp.Or(it.err, err)
	default:
		it.attached.writes = append(it.attached.writes, writes...)
	}
	return err
}

// seal ends the attaching of writes, and returns them.
func (it *Item) seal() (attachments, error) {
	it.mu.Lock()
	defer it.mu.Unlock()
	it.sealed = true
	return it.attached, it.err
}
