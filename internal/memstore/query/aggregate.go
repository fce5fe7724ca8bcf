package query

import (
	"math"
	"math/big"
	"slices"
	"strconv"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/memstore/resource"
	"github.com/firestorex/firestorex/internal/memstore/storage"
	"github.com/firestorex/firestorex/internal/memstore/value"
)

const maxAggregations = 5

// An Aggregate accumulates one aggregation.
type Aggregate struct {
	spec     *pb.StructuredAggregationQuery_Aggregation
	alias    string
	field    value.Path // nil for a count
	average  bool
	upTo     int64
	n        int64
	integers big.Int
	doubles  compensatedSum
	inexact  bool // a double was added
}

// A compensatedSum adds doubles and keeps what each addition rounds off
// (Neumaier's method), so that 0.1, 0.2 and 0.3 make 0.6.
type compensatedSum struct{ sum, roundedOff float64 }

func (c *compensatedSum) add(x float64) {
	larger, smaller := c.sum, x
	if math.Abs(x) > math.Abs(c.sum) {
		larger, smaller = x, c.sum
	}
	c.sum += x
	c.roundedOff += (larger - c.sum) + smaller
}

func (c *compensatedSum) value() float64 {
	if math.IsInf(c.sum, 0) {
		return c.sum // roundedOff is NaN
	}
	return c.sum + c.roundedOff
}

// ParseAggregations checks the aggregations of a query, and gives each an alias.
func ParseAggregations(list []*pb.StructuredAggregationQuery_Aggregation) ([]*Aggregate, error) {
	if len(list) == 0 || len(list) > maxAggregations {
		return nil, errs.Invalid("A query must have 1 to %d aggregations.", maxAggregations)
	}
	var aggregates []*Aggregate
	unnamed := 0
	for _, spec := range list {
		a, err := parseAggregation(spec)
		if err != nil {
			return nil, err
		}
		if a.alias == "" {
			unnamed++
			a.alias = "field_" + strconv.Itoa(unnamed)
		}
		if slices.ContainsFunc(aggregates, func(b *Aggregate) bool { return b.alias == a.alias }) {
			return nil, errs.Invalid("Aggregation aliases contain duplicate alias: %s.", a.alias)
		}
		aggregates = append(aggregates, a)
	}
	return aggregates, nil
}

func parseAggregation(spec *pb.StructuredAggregationQuery_Aggregation) (a *Aggregate, err error) {
	a = &Aggregate{spec: spec, alias: spec.GetAlias(), upTo: math.MaxInt64}
	switch {
	case resource.IsReserved(a.alias) || len(a.alias) > value.MaxPathBytes:
		err = errs.Invalid("The alias %q is not a valid field name.", a.alias)
	case spec.GetCount() != nil:
		if upTo := spec.GetCount().UpTo; upTo != nil {
			a.upTo = upTo.Value
		}
		if a.upTo < 0 {
			err = errs.Invalid("The up_to of a count must not be negative.")
		}
	case spec.GetSum() != nil:
		a.field, err = value.ParseDataPath(spec.GetSum().Field.GetFieldPath())
	case spec.GetAvg() != nil:
		a.average = true
		a.field, err = value.ParseDataPath(spec.GetAvg().Field.GetFieldPath())
	default:
		err = errs.Invalid("An aggregation has no operator.")
	}
	return a, err
}

func (a *Aggregate) wantsMore() bool { return a.n < a.upTo }

func (a *Aggregate) add(doc *storage.Version) {
	if a.field == nil {
		if a.wantsMore() {
			a.n++
		}
		return
	}
	switch v := doc.Lookup(a.field); {
	case value.IsInteger(v):
		a.integers.Add(&a.integers, big.NewInt(v.GetIntegerValue()))
		a.n++
	case value.IsDouble(v):
		a.doubles.add(v.GetDoubleValue())
		a.inexact = true
		a.n++
	}
}

func (a *Aggregate) value() *pb.Value {
	sum, _ := a.integers.Float64()
	sum += a.doubles.value()
	switch {
	case a.field == nil:
		return value.Integer(a.n)
	case a.average && a.n == 0:
		return value.Null()
	case a.average:
		return value.Double(sum / float64(a.n))
	case a.inexact || !a.integers.IsInt64():
		return value.Double(sum)
	}
	return value.Integer(a.integers.Int64())
}

// Aggregate runs aggregations over the results, and returns their values by alias.
func (sc *Scan) Aggregate(aggregates []*Aggregate) value.Fields {
	for doc := range sc.Results() {
		for _, a := range aggregates {
			a.add(doc)
		}
		if !slices.ContainsFunc(aggregates, (*Aggregate).wantsMore) {
			break
		}
	}
	results := value.Fields{}
	for _, a := range aggregates {
		results[a.alias] = a.value()
	}
	return results
}
