package memstore

import (
	"math"
	"math/big"
	"slices"
	"strconv"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
)

const maxAggregations = 5

// An aggregate accumulates one aggregation.
type aggregate struct {
	spec     *pb.StructuredAggregationQuery_Aggregation
	alias    string
	field    fieldPath // nil for a count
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

func parseAggregations(list []*pb.StructuredAggregationQuery_Aggregation) ([]*aggregate, error) {
	if len(list) == 0 || len(list) > maxAggregations {
		return nil, invalid("A query must have 1 to %d aggregations.", maxAggregations)
	}
	var aggregates []*aggregate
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
		if slices.ContainsFunc(aggregates, func(b *aggregate) bool { return b.alias == a.alias }) {
			return nil, invalid("Aggregation aliases contain duplicate alias: %s.", a.alias)
		}
		aggregates = append(aggregates, a)
	}
	return aggregates, nil
}

func parseAggregation(spec *pb.StructuredAggregationQuery_Aggregation) (a *aggregate, err error) {
	a = &aggregate{spec: spec, alias: spec.GetAlias(), upTo: math.MaxInt64}
	switch {
	case reserved(a.alias) || len(a.alias) > maxFieldPathBytes:
		err = invalid("The alias %q is not a valid field name.", a.alias)
	case spec.GetCount() != nil:
		if upTo := spec.GetCount().UpTo; upTo != nil {
			a.upTo = upTo.Value
		}
		if a.upTo < 0 {
			err = invalid("The up_to of a count must not be negative.")
		}
	case spec.GetSum() != nil:
		a.field, err = parseDataPath(spec.GetSum().Field.GetFieldPath())
	case spec.GetAvg() != nil:
		a.average = true
		a.field, err = parseDataPath(spec.GetAvg().Field.GetFieldPath())
	default:
		err = invalid("An aggregation has no operator.")
	}
	return a, err
}

func (a *aggregate) wantsMore() bool { return a.n < a.upTo }

func (a *aggregate) add(doc *version) {
	if a.field == nil {
		if a.wantsMore() {
			a.n++
		}
		return
	}
	switch v := doc.lookup(a.field); {
	case isInteger(v):
		a.integers.Add(&a.integers, big.NewInt(v.GetIntegerValue()))
		a.n++
	case isDouble(v):
		a.doubles.add(v.GetDoubleValue())
		a.inexact = true
		a.n++
	}
}

func (a *aggregate) value() *pb.Value {
	sum, _ := a.integers.Float64()
	sum += a.doubles.value()
	switch {
	case a.field == nil:
		return integerValue(a.n)
	case a.average && a.n == 0:
		return nullValue()
	case a.average:
		return doubleValue(sum / float64(a.n))
	case a.inexact || !a.integers.IsInt64():
		return doubleValue(sum)
	}
	return integerValue(a.integers.Int64())
}
