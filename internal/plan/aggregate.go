package plan

import (
	"context"
	"math/big"
	"slices"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/wire"
)

// The server aggregates each part of a query, and the answers are added up. Where
// they cannot be, as when a document may be in two parts, the documents are read.

// Count returns how many results there are.
func (p *Plan) Count(ctx context.Context) (int64, error) {
	var n int64
	if p.split.Overlap {
		err := p.eachValue(ctx, query.Field(firestore.DocumentID), func(*pb.Value) { n++ })
		return n, err
	}
	counts, err := p.aggregate(ctx, query.Count())
	for _, count := range counts {
		n += count.GetIntegerValue()
	}
	if limit := p.Query.GetLimit(); limit != nil {
		n = min(n, int64(limit.GetValue()))
	}
	return n, err
}

// Sum adds up the numbers that the results hold in field.
func (p *Plan) Sum(ctx context.Context, field *pb.StructuredQuery_FieldReference) (*Total, error) {
	total := &Total{}
	if p.split.Overlap || !p.serverCanSum() {
		return total, p.eachValue(ctx, field, total.add)
	}
	sums, err := p.aggregate(ctx, query.Sum(field))
	for _, sum := range sums {
		total.add(sum)
	}
	return total, err
}

// Avg returns the mean of the numbers that the results hold in field, and false if there are none.
func (p *Plan) Avg(ctx context.Context, field *pb.StructuredQuery_FieldReference) (float64, bool, error) {
	total := &Total{}
	// The means of parts cannot be combined: the server does not tell how many numbers each covers.
	if len(p.split.Filters) > 1 || !p.serverCanSum() {
		if err := p.eachValue(ctx, field, total.add); err != nil {
			return 0, false, err
		}
	} else {
		means, err := p.aggregate(ctx, query.Avg(field))
		if err != nil || len(means) == 0 {
			return 0, false, err
		}
		total.add(means[0])
	}
	return total.Float() / float64(max(total.terms, 1)), total.terms > 0, nil
}

// serverCanSum reports whether the server can add up a field of the results. It reads that
// field from an index, just before the document's name. So it refuses a query that uses
// the name, and would apply a limit in an order that is not the query's.
func (p *Plan) serverCanSum() bool {
	byName := func(o *pb.StructuredQuery_Order) bool { return o.GetField().GetFieldPath() == firestore.DocumentID }
	return p.Query.GetLimit() == nil && !filtersByName(p.Query.GetWhere()) && !slices.ContainsFunc(p.aggregationOrder(), byName)
}

func filtersByName(f *pb.StructuredQuery_Filter) bool {
	return f.GetFieldFilter().GetField().GetFieldPath() == firestore.DocumentID ||
		slices.ContainsFunc(f.GetCompositeFilter().GetFilters(), filtersByName)
}

// aggregationOrder returns the orders that the caller gave or that a cursor has a value
// for. The implied ones matter only with an OR, where a document can match without a field
// that an inequality tests. A list leaves it out, because of that field's order.
func (p *Plan) aggregationOrder() []*pb.StructuredQuery_Order {
	n := max(p.explicit, len(p.Query.GetStartAt().GetValues()), len(p.Query.GetEndAt().GetValues()))
	if query.HasOr(p.Query.GetWhere()) {
		n = max(n, len(p.Query.GetOrderBy())-1) // all but the name
	}
	return p.Query.GetOrderBy()[:min(n, len(p.Query.GetOrderBy()))]
}

// aggregate returns the server's answer for each part.
func (p *Plan) aggregate(ctx context.Context, a *query.Aggregation) ([]*pb.Value, error) {
	parts := p.Parts()
	answers := make([]*pb.Value, len(parts))
	_, err := p.eachPart(ctx, len(parts), func(ctx context.Context, i int, opts core.ReadOptions) (time.Time, error) {
		part := parts[i]
		part.Select, part.OrderBy = nil, p.aggregationOrder()
		answer, at, err := p.Client.Aggregate(ctx, p.Parent, part, a, &opts)
		answers[i] = answer
		return at, err
	})
	if err != nil {
		return nil, Explain(ctx, err)
	}
	return answers, nil
}

// eachValue calls use for each result with its value of field, or nil if it has none.
func (p *Plan) eachValue(ctx context.Context, field *pb.StructuredQuery_FieldReference, use func(*pb.Value)) error {
	path, err := query.SplitPath(field.GetFieldPath())
	if err != nil {
		return err
	}
	narrow := p.Copy()
	narrow.Query.Select = query.Select(field.GetFieldPath())
	for row, err := range narrow.Rows(ctx) {
		if err != nil {
			return err
		}
		value, _ := wire.Field(row.Doc, path)
		use(value)
	}
	return nil
}

// A Total is a sum of numbers, in which the integers are added exactly.
type Total struct {
	integers  big.Int
	doubles   float64
	hasDouble bool
	terms     int
}

// add skips what is not a number, as the server does.
func (t *Total) add(v *pb.Value) {
	switch v := v.GetValueType().(type) {
	case *pb.Value_IntegerValue:
		t.integers.Add(&t.integers, big.NewInt(v.IntegerValue))
		t.terms++
	case *pb.Value_DoubleValue:
		t.doubles, t.hasDouble = t.doubles+v.DoubleValue, true
		t.terms++
	}
}

// Float returns the sum, rounded if need be.
func (t *Total) Float() float64 {
	integers, _ := t.integers.Float64()
	return integers + t.doubles
}

// Int returns the sum, and whether it is exact: a sum of integers that fits.
func (t *Total) Int() (int64, bool) { return t.integers.Int64(), !t.hasDouble && t.integers.IsInt64() }
