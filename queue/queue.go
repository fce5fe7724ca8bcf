package queue

import (
	"fmt"
	"path"
	"strconv"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/indexes"
	"github.com/firestorex/firestorex/internal/companion"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/query"
)

// A Queue is a handle on a stored queue. It is safe for concurrent use, and has
// nothing to close.
type Queue struct {
	client *core.Client // for the calls that a user asks for
	own    *core.Client // for the queue's housekeeping
	opts   Options
	name   string   // the full name of the user's collection
	field  []string // opts.OrderBy, split
	order  []*pb.StructuredQuery_Order
	// orderUnknown is set by OpenStored if no consumer has stored the order field.
	orderUnknown bool
}

// Open returns the queue whose items are the documents of coll. It makes no
// call. The queue's own state goes in collections beside coll, never in it.
func Open(c *firestorex.Client, coll *firestore.CollectionRef, opts *Options) (*Queue, error) {
	client, err := core.Of(c)
	if err == nil {
		coll, err = client.Collection(coll)
	}
	if err != nil {
		return nil, fmt.Errorf("queue: %w", err)
	}
	o, err := opts.resolve()
	if err != nil {
		return nil, err
	}
	q := &Queue{client: client, own: client.Own(), opts: o, name: coll.Path}
	if err := ids.Validate(coll.ID + companion.WaitsSuffix); err != nil {
		return nil, fmt.Errorf("queue: the collection's ID leaves no room for the suffix %q: %w", companion.WaitsSuffix, err)
	}
	if q.field, err = query.SplitPath(o.OrderBy); err == nil {
		err = query.CheckNames(q.field...)
	}
	if err != nil {
		return nil, errs.Invalid("queue: Options.OrderBy: %w", err)
	}
	q.opts.OrderBy = query.JoinPath(q.field...)
	q.order = ascending(q.opts.OrderBy)
	client.DeclareIndexes(q.Indexes)
	return q, nil
}

// Indexes returns the single-field indexes that the queue reads, and exemptions
// that make its own collections cheaper. The queue works with the automatic
// indexes, and needs no composite index.
func (q *Queue) Indexes() indexes.Spec {
	id := q.id()
	spec := indexes.Spec{Required: []indexes.RequiredIndex{indexes.RequireOrder(id, q.opts.OrderBy, indexes.Ascending)}}
	for _, suffix := range []string{companion.StateSuffix, companion.WaitsSuffix, companion.OldWaitsSuffix, companion.DeadSuffix, companion.ReceiptsSuffix} {
		spec.FieldOverrides = append(spec.FieldOverrides,
			indexes.FieldOverride{CollectionGroup: id + suffix, FieldPath: "*", Indexes: []indexes.FieldIndex{}})
	}
	for _, read := range []struct{ suffix, field string }{
		{companion.WaitsSuffix, dueField}, {companion.WaitsSuffix, awaitedField}, {companion.ReceiptsSuffix, core.ReceiptExpiry},
	} {
		spec.Required = append(spec.Required, indexes.RequireOrder(id+read.suffix, read.field, indexes.Ascending))
		spec.FieldOverrides = append(spec.FieldOverrides, indexes.FieldOverride{
			CollectionGroup: id + read.suffix,
			FieldPath:       read.field,
			Indexes:         []indexes.FieldIndex{{QueryScope: indexes.Collection, Order: indexes.Ascending}},
		})
	}
	return spec
}

// id returns the ID of the user's collection.
func (q *Queue) id() string { return path.Base(q.name) }

// wrap names the queue in err, which may be nil.
func (q *Queue) wrap(err error) error { return errs.Prefix("queue: "+q.id(), err) }

// A shard is one of a queue's collections of items, with the full names of all
// that belongs to it.
type shard struct {
	number   int
	items    string // collection
	waits    string // collection, with the same parent as items so that one listener follows both
	state    string // document
	receipts string // collection
	oldWaits string // collection
}

// shard returns shard n. The first is the user's own collection. The others
// share its ID, and so its index settings.
func (q *Queue) shard(n int) shard {
	state := q.name + companion.StateSuffix + "/" + strconv.Itoa(n)
	inner := state + "/" + q.id()
	s := shard{number: n, items: inner, state: state, receipts: inner + companion.ReceiptsSuffix, oldWaits: inner + companion.OldWaitsSuffix}
	if n == 0 {
		s.items = q.name
	}
	s.waits = s.items + companion.WaitsSuffix
	return s
}
