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
	alias    string
	field    fieldPath // nil for a count
	average  bool
	upTo     int64
	n        int64
	integers big.Int
	doubles  float64
	inexact  bool // a double was added
}

// RunAggregationQuery implements [pb.FirestoreServer].
func (s *Store) RunAggregationQuery(req *pb.RunAggregationQueryRequest, stream pb.Firestore_RunAggregationQueryServer) error {
	if req.ExplainOptions != nil {
		return errExplain
	}
	p, aggregates, err := compileAggregation(req.Parent, req.GetStructuredAggregationQuery())
	if err != nil {
		return err
	}
	sc, v, err := s.startScan(p, req)
	if err != nil {
		return err
	}
	err = v.announce(func(id []byte) error {
		return stream.Send(&pb.RunAggregationQueryResponse{Transaction: id})
	})
	if err != nil {
		return err
	}
	for doc := range sc.results() {
		for _, a := range aggregates {
			a.add(doc)
		}
		if !slices.ContainsFunc(aggregates, (*aggregate).wantsMore) {
			break
		}
	}
	result := &pb.AggregationResult{AggregateFields: fields{}}
	for _, a := range aggregates {
		result.AggregateFields[a.alias] = a.value()
	}
	return stream.Send(&pb.RunAggregationQueryResponse{Result: result, ReadTime: v.at.proto()})
}

func compileAggregation(parent string, q *pb.StructuredAggregationQuery) (*plan, []*aggregate, error) {
	aggregates, err := parseAggregations(q.GetAggregations())
	if err != nil {
		return nil, nil, err
	}
	var paths []fieldPath
	for _, a := range aggregates {
		if a.field != nil {
			paths = append(paths, a.field)
		}
	}
	if len(paths) > 0 && q.GetStructuredQuery().GetSelect() != nil {
		return nil, nil, invalid("Cannot apply property masks when aggregation fields are present.")
	}
	p, err := compile(parent, q.GetStructuredQuery(), paths...)
	return p, aggregates, err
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
	a = &aggregate{alias: spec.GetAlias(), upTo: math.MaxInt64}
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
		a.doubles, a.inexact = a.doubles+v.GetDoubleValue(), true
		a.n++
	}
}

func (a *aggregate) value() *pb.Value {
	sum, _ := a.integers.Float64()
	sum += a.doubles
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
