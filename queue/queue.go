package queue

import (
	"context"
	"fmt"
	"path"
	"strconv"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/indexes"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/stale"
)

// The IDs of the queue's own collections are that of the items' plus a suffix.
const (
	stateSuffix    = "_queue"
	waitingSuffix  = "_waiting"
	deadSuffix     = "_dead"
	receiptsSuffix = "_receipts"
)

// A Queue is a handle on a stored queue. It is safe for concurrent use, and has
// nothing to close.
type Queue struct {
	client *core.Client
	own    *core.Client // for calls that are the queue's housekeeping
	opts   Options
	name   string   // the full name of the user's collection
	field  []string // opts.OrderBy, split
	order  []*pb.StructuredQuery_Order
}

// Open returns the queue whose items are the documents of coll. It makes no
// call. The queue's own state goes in collections beside coll, never in it.
func Open(c *firestorex.Client, coll *firestore.CollectionRef, opts *Options) (*Queue, error) {
	client, err := core.Of(c)
	if err != nil {
		return nil, fmt.Errorf("queue: %w", err)
	}
	coll, err = client.Collection(coll)
	if err != nil {
		return nil, fmt.Errorf("queue: %w", err)
	}
	o, err := opts.resolve()
	if err != nil {
		return nil, err
	}
	q := &Queue{client: client, own: client.Own(), opts: o, name: coll.Path}
	if err := ids.Validate(coll.ID + receiptsSuffix); err != nil {
		return nil, fmt.Errorf("queue: the collection's ID leaves no room for the suffix %q: %w", receiptsSuffix, err)
	}
	if q.field, err = query.SplitPath(o.OrderBy); err == nil {
		err = query.CheckNames(q.field...)
	}
	if err != nil {
		return nil, core.Invalid("queue: Options.OrderBy: %w", err)
	}
	q.opts.OrderBy = query.JoinPath(q.field...)
	q.order = ascending(q.opts.OrderBy)
	client.DeclareIndexes(q.Indexes)
	return q, nil
}

// ascending returns the full order of a query by one field.
func ascending(fieldPath string) []*pb.StructuredQuery_Order {
	return query.Order(&pb.StructuredQuery{OrderBy: []*pb.StructuredQuery_Order{{
		Field:     &pb.StructuredQuery_FieldReference{FieldPath: fieldPath},
		Direction: pb.StructuredQuery_ASCENDING,
	}}})
}

// Indexes returns the index that consumers read, which is the ascending one of
// the order field, and exemptions that make the queue's own collections cheaper.
// The queue works with the automatic indexes, and needs no composite index.
func (q *Queue) Indexes() indexes.Spec {
	spec := indexes.Spec{Required: []indexes.RequiredIndex{indexes.RequireOrder(path.Base(q.name), q.opts.OrderBy, indexes.Ascending)}}
	for _, suffix := range []string{stateSuffix, waitingSuffix, deadSuffix, receiptsSuffix} {
		spec.FieldOverrides = append(spec.FieldOverrides, indexes.FieldOverride{
			CollectionGroup: path.Base(q.name) + suffix,
			FieldPath:       "*",
			Indexes:         []indexes.FieldIndex{},
		})
	}
	spec.FieldOverrides = append(spec.FieldOverrides, indexes.FieldOverride{
		CollectionGroup: path.Base(q.name) + receiptsSuffix,
		FieldPath:       core.ReceiptExpiry,
		Indexes:         []indexes.FieldIndex{{QueryScope: indexes.Collection, Order: indexes.Ascending}},
	})
	return spec
}

// A shard is one of a queue's collections of items, with the full names of all
// that belongs to it.
type shard struct {
	items    string // collection
	state    string // document
	waiting  string // collection
	receipts string // collection
}

// shard returns shard n. The first is the user's own collection. The others
// share its ID, and so its index settings.
func (q *Queue) shard(n int) shard {
	id := path.Base(q.name)
	state := q.name + stateSuffix + "/" + strconv.Itoa(n)
	items := state + "/" + id
	s := shard{items: items, state: state, waiting: items + waitingSuffix, receipts: items + receiptsSuffix}
	if n == 0 {
		s.items = q.name
	}
	return s
}

// own returns the context for the queue's own calls.
func own(ctx context.Context) context.Context { return stale.Strong(ctx) }
