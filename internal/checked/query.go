// Package checked builds a query whose paths and values are checked against the
// stored shape of a Go type. It is firestorex.Query without the type parameter.
// Its errors leave the name of the public package to the caller.
package checked

import (
	"fmt"
	"math"
	"slices"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/plan"
	"github.com/firestorex/firestorex/internal/query"
)

// A Source is the documents that a query draws on.
type Source struct {
	Client *core.Client
	Shape  *codec.Shape
	// Parent is the full name of the document, or the root, that holds the collection.
	Parent       string
	CollectionID string
	// Group takes in the collections with that ID at any depth under Parent.
	Group bool
}

// A Query is immutable: each method returns a changed copy. It keeps the first error
// that building it met, and [Query.Plan] returns that.
type Query struct {
	source Source
	err    error

	filter     *pb.StructuredQuery_Filter
	order      []*pb.StructuredQuery_Order
	selection  *pb.StructuredQuery_Projection
	start, end *Bound
	limit      *wrapperspb.Int32Value
	toLast     bool
}

// A Bound is a cursor. Its values are checked once the query's whole order is known.
type Bound struct {
	Values []any
	Before bool // the cursor lies before the documents that have these values
}

// New returns the query for all of source.
func New(source Source) Query { return Query{source: source} }

// Failed returns a query that has err.
func Failed(err error) Query { return Query{err: err} }

// A Handle is embedded, unexported, in firestorex.Query. It lets [Of] find the Query
// without adding a name to the public API.
type Handle struct{ query Query }

// Handle returns the handle that leads to q.
func (q Query) Handle() Handle { return Handle{q} }

func (h Handle) checkedQuery() Query { return h.query }

// Of returns the Query inside a firestorex.Query.
func Of[Q interface{ checkedQuery() Query }](q Q) Query { return q.checkedQuery() }

// Source returns what q draws on.
func (q Query) Source() Source { return q.source }

// Err returns the first error in building q, apart from those in its cursors.
func (q Query) Err() error {
	if q.err == nil && q.source.Client == nil {
		return errs.Invalid("the query is the zero value; start it from a Repo or from CollectionGroup")
	}
	return q.err
}

// change applies the call called name to a copy of q, unless q has failed already.
func (q Query) change(name string, apply func(*Query) error) Query {
	if q.Err() != nil {
		return q
	}
	if err := apply(&q); err != nil {
		q.err = errs.Invalid("%s: %w", name, err)
	}
	return q
}

// Where keeps only the documents that f matches.
func (q Query) Where(f Filter) Query {
	return q.change("Where", func(q *Query) error {
		room := maxFilters
		compiled, err := q.source.compile(f, &room)
		q.filter = query.And(q.filter, compiled)
		return err
	})
}

// OrderBy adds a field to the order.
func (q Query) OrderBy(path Path, dir firestore.Direction) Query {
	return q.change("OrderBy", func(q *Query) error {
		f, err := q.source.field(path)
		if err != nil {
			return err
		}
		for _, o := range q.order {
			if earlier := o.GetField().GetFieldPath(); earlier == f.ref.GetFieldPath() || earlier == firestore.DocumentID {
				return f.errorf("the order has this field already, or has ended with the document ID")
			}
		}
		if dir != firestore.Asc && dir != firestore.Desc {
			return f.errorf("the direction must be firestore.Asc or firestore.Desc")
		}
		q.order = append(slices.Clip(q.order), &pb.StructuredQuery_Order{Field: f.ref, Direction: pb.StructuredQuery_Direction(dir)})
		return f.checkOrdered()
	})
}

// Limit replaces the limit, which counts from the end if toLast is set.
func (q Query) Limit(n int, toLast bool) Query {
	return q.change("Limit", func(q *Query) error {
		if n < 0 {
			return fmt.Errorf("the limit must not be negative, and is %d", n)
		}
		q.limit, q.toLast = wrapperspb.Int32(int32(min(n, math.MaxInt32))), toLast
		return nil
	})
}

// Start replaces the cursor at which results start.
func (q Query) Start(values []any, before bool) Query {
	q.start = &Bound{slices.Clone(values), before}
	return q
}

// End replaces the cursor at which results end.
func (q Query) End(values []any, before bool) Query {
	q.end = &Bound{slices.Clone(values), before}
	return q
}

// Plan returns q ready to run, or the first error in building it.
func (q Query) Plan() (*plan.Plan, error) {
	if err := q.Err(); err != nil {
		return nil, err
	}
	p, err := plan.New(q.source.Client, q.source.Parent, &pb.StructuredQuery{
		From:   []*pb.StructuredQuery_CollectionSelector{{CollectionId: q.source.CollectionID, AllDescendants: q.source.Group}},
		Select: q.selection, Where: q.filter, OrderBy: q.order, Limit: q.limit,
	})
	if err != nil {
		return nil, err
	}
	p.ToLast = q.toLast
	if query.MatchesNothing(q.filter) && len(q.order) == 0 {
		return p, nil // the order that the cursors were meant for went with the filter
	}
	if p.Query.StartAt, err = q.source.cursor(q.start, p.Query.GetOrderBy()); err != nil {
		return nil, errs.Invalid("the start cursor: %w", err)
	}
	if p.Query.EndAt, err = q.source.cursor(q.end, p.Query.GetOrderBy()); err != nil {
		return nil, errs.Invalid("the end cursor: %w", err)
	}
	if err := checkNotIn(q.filter); err != nil {
		return nil, err
	}
	if err := q.source.checkNothingMissed(p.Query); err != nil {
		return nil, err
	}
	return p, nil
}

func (s Source) cursor(b *Bound, order []*pb.StructuredQuery_Order) (*pb.Cursor, error) {
	if b == nil {
		return nil, nil
	}
	if len(b.Values) == 0 || len(b.Values) > len(order) {
		return nil, fmt.Errorf("it has %d values, and takes from 1 to %d: one for each field of the order, and then the document ID", len(b.Values), len(order))
	}
	cursor := &pb.Cursor{Before: b.Before}
	for i, value := range b.Values {
		names, _ := query.SplitPath(order[i].GetField().GetFieldPath()) // we spelled it ourselves
		f, err := s.field(Path{Names: names})
		if err != nil {
			return nil, err
		}
		operand, err := f.bound(value)
		if err != nil {
			return nil, err
		}
		cursor.Values = append(cursor.Values, operand)
	}
	return cursor, nil
}
