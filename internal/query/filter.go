package query

import (
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
)

// A nil filter matches every document, and an OR of no filters matches none. The
// service accepts neither inside another filter, so [And] and [Or] take them out.

// Field returns the reference to the field at path, as the service spells it.
func Field(path string) *pb.StructuredQuery_FieldReference {
	return &pb.StructuredQuery_FieldReference{FieldPath: path}
}

// Comparison returns the filter that compares a field with a value.
func Comparison(field *pb.StructuredQuery_FieldReference, op pb.StructuredQuery_FieldFilter_Operator, value *pb.Value) *pb.StructuredQuery_Filter {
	return &pb.StructuredQuery_Filter{FilterType: &pb.StructuredQuery_Filter_FieldFilter{
		FieldFilter: &pb.StructuredQuery_FieldFilter{Field: field, Op: op, Value: value},
	}}
}

// Unary returns the filter that tests a field for null or NaN.
func Unary(field *pb.StructuredQuery_FieldReference, op pb.StructuredQuery_UnaryFilter_Operator) *pb.StructuredQuery_Filter {
	return &pb.StructuredQuery_Filter{FilterType: &pb.StructuredQuery_Filter_UnaryFilter{
		UnaryFilter: &pb.StructuredQuery_UnaryFilter{Op: op, OperandType: &pb.StructuredQuery_UnaryFilter_Field{Field: field}},
	}}
}

// And returns the filter that matches what all of filters match.
func And(filters ...*pb.StructuredQuery_Filter) *pb.StructuredQuery_Filter {
	if slices.ContainsFunc(filters, MatchesNothing) {
		return Or()
	}
	return combine(pb.StructuredQuery_CompositeFilter_AND, filters)
}

// Or returns the filter that matches what any of filters matches.
func Or(filters ...*pb.StructuredQuery_Filter) *pb.StructuredQuery_Filter {
	if slices.Contains(filters, nil) {
		return nil
	}
	return combine(pb.StructuredQuery_CompositeFilter_OR, filters)
}

// MatchesNothing reports whether f is an OR of no filters.
func MatchesNothing(f *pb.StructuredQuery_Filter) bool {
	return isOr(f) && len(f.GetCompositeFilter().GetFilters()) == 0
}

// HasOr reports whether f is an OR or holds one.
func HasOr(f *pb.StructuredQuery_Filter) bool {
	return isOr(f) || slices.ContainsFunc(f.GetCompositeFilter().GetFilters(), HasOr)
}

func isOr(f *pb.StructuredQuery_Filter) bool {
	return f.GetCompositeFilter().GetOp() == pb.StructuredQuery_CompositeFilter_OR
}

// combine joins filters with op, and flattens those that have the same operator.
func combine(op pb.StructuredQuery_CompositeFilter_Operator, filters []*pb.StructuredQuery_Filter) *pb.StructuredQuery_Filter {
	var flat []*pb.StructuredQuery_Filter
	for _, f := range filters {
		if f.GetCompositeFilter().GetOp() == op {
			flat = append(flat, f.GetCompositeFilter().GetFilters()...)
		} else if f != nil {
			flat = append(flat, f)
		}
	}
	switch {
	case len(flat) == 1:
		return flat[0]
	case len(flat) == 0 && op == pb.StructuredQuery_CompositeFilter_AND:
		return nil
	}
	return &pb.StructuredQuery_Filter{FilterType: &pb.StructuredQuery_Filter_CompositeFilter{
		CompositeFilter: &pb.StructuredQuery_CompositeFilter{Op: op, Filters: flat},
	}}
}
