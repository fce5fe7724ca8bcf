package checked

import (
	"errors"
	"reflect"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/transform"
	"github.com/firestorex/firestorex/internal/wire"
)

// The service leaves out a document that lacks a field which a query tests or orders by.
// This file refuses the queries that would miss a document of the source's type that way.

// An absence is one way in which a document can lack a field: that field, or a struct
// around it, is left out while it is zero, or a struct around it is a nil pointer.
type absence struct {
	path    []string  // of the field that is zero or nil
	zero    *pb.Value // what its Go value would be stored as; nil if it has no Go value
	omitted bool      // it is not stored, as opposed to stored as null
	// siblings name the fields of the same struct that are absent too, since they lie
	// behind the same nil embedded pointer.
	siblings []string
}

var (
	errOmitted = errors.New("it is not stored while it is zero (omitempty or omitzero), so the query would miss those documents; " +
		"add a filter that excludes the zero value, or remove the tag and store the field in every document with migrate.Backfill")
	errNilStruct = errors.New("it is inside a pointer that may be nil, so ordering by it would miss those documents; " +
		"add a filter on the field, or use a struct in place of the pointer")
)

// absences returns the ways in which a document can lack the field at path. A key that a
// map lacks is not among them, since the Go value lacks it too.
func (s Source) absences(path []string) (found []absence) {
	if slices.ContainsFunc(s.Shape.Stamped(), func(stamped []string) bool { return slices.Equal(stamped, path) }) {
		return nil
	}
	outer := s.Shape
	for i, name := range path {
		inner, ok := outer.Field(name)
		if !ok {
			break // the document ID
		}
		isLast, isStruct := i == len(path)-1, inner.Kind() == codec.Struct
		if zero, omitted := outer.Omitted(name); omitted && (isLast || isStruct || !inner.Nullable()) {
			a := absence{path: path[:i+1], zero: zero, omitted: true}
			if zero == nil {
				a.siblings = outer.EmbeddedWith(name)
			}
			found = append(found, a)
		} else if !isLast && isStruct && inner.Nullable() {
			found = append(found, absence{path: path[:i+1], zero: wire.Null()})
		}
		outer = inner
	}
	return found
}

// valueAt returns the value at path in a document with this absence, or nil if there is
// none. It reports false if the absence says nothing about that field.
func (a absence) valueAt(path []string) (_ *pb.Value, known bool) {
	last := len(a.path) - 1
	if len(path) <= last || !slices.Equal(path[:last], a.path[:last]) {
		return nil, false
	}
	if path[last] != a.path[last] {
		return nil, slices.Contains(a.siblings, path[last])
	}
	value := a.zero
	for _, name := range path[len(a.path):] {
		value = value.GetMapValue().GetFields()[name]
	}
	return value, true
}

// test reports whether the Go value of a document with this absence may pass f, and
// whether it may do so by a comparison that the service would fail for lack of the field.
func (a absence) test(f *pb.StructuredQuery_Filter) (passes, missed bool) {
	if f == nil {
		return true, false
	}
	composite := f.GetCompositeFilter()
	if composite == nil {
		value, known := a.valueAt(query.Segments(testedField(f).GetFieldPath()))
		passes = !known || satisfies(value, f)
		return passes, passes && known && a.omitted
	}
	isAnd := composite.GetOp() == pb.StructuredQuery_CompositeFilter_AND
	for _, child := range composite.GetFilters() {
		childPasses, childMissed := a.test(child)
		if isAnd && !childPasses {
			return false, false
		}
		passes, missed = passes || childPasses, missed || childMissed
	}
	return passes, missed
}

// isWithinCursors reports whether a document with this absence may lie between the cursors of q.
func (a absence) isWithinCursors(q *pb.StructuredQuery) bool {
	first := q.GetOrderBy()[:1]
	value, _ := a.valueAt(query.Segments(first[0].GetField().GetFieldPath()))
	excludes := func(c *pb.Cursor, side int) bool {
		if value == nil || c == nil {
			return false
		}
		at := query.ComparePositions(first, []*pb.Value{value}, c.GetValues())
		return at == side || at == 0 && len(c.GetValues()) == 1 && c.GetBefore() == (side > 0)
	}
	return !excludes(q.GetStartAt(), -1) && !excludes(q.GetEndAt(), +1)
}

// checkNothingMissed returns an error if the service would leave a document out of the
// results of q, which has its full order, only because it lacks a field.
func (s Source) checkNothingMissed(q *pb.StructuredQuery) error {
	if err := s.checkComparisons(q.GetWhere(), q, map[string]bool{}); err != nil {
		return err
	}
	for _, o := range q.GetOrderBy() {
		for _, a := range s.absences(query.Segments(o.GetField().GetFieldPath())) {
			if passes, _ := a.test(q.GetWhere()); !passes || !a.isWithinCursors(q) {
				continue
			}
			if value, _ := a.valueAt(query.Segments(o.GetField().GetFieldPath())); value == nil && (a.zero == nil || isNull(a.zero)) {
				return s.errorAt(o.GetField(), errNilStruct)
			}
			return s.errorAt(o.GetField(), errOmitted)
		}
	}
	return nil
}

// checkComparisons is checkNothingMissed for the comparisons in f, a part of the filter of q.
// harmless has the fields whose zero values the rest of the query is known to exclude.
func (s Source) checkComparisons(f *pb.StructuredQuery_Filter, q *pb.StructuredQuery, harmless map[string]bool) error {
	for _, child := range f.GetCompositeFilter().GetFilters() {
		if err := s.checkComparisons(child, q, harmless); err != nil {
			return err
		}
	}
	field := testedField(f)
	if field == nil || harmless[field.GetFieldPath()] {
		return nil
	}
	for _, a := range s.absences(query.Segments(field.GetFieldPath())) {
		if _, missed := a.test(f); !missed {
			continue
		}
		if _, missed := a.test(q.GetWhere()); missed && a.isWithinCursors(q) {
			return s.errorAt(field, errOmitted)
		}
		harmless[field.GetFieldPath()] = true
	}
	return nil
}

// checkTerms returns an error if f may be absent from a result of q while it stands for a
// number that changes an aggregate. A zero changes a mean, but not a sum.
func (q Query) checkTerms(f field, isMean bool) error {
	path := query.Segments(f.ref.GetFieldPath())
	for _, a := range q.source.absences(path) {
		term, _ := a.valueAt(path)
		if !transform.IsNumber(term) || !isMean && query.Compare(term, wire.Int(0)) == 0 {
			continue
		}
		p, err := q.Plan()
		if err != nil {
			return err
		}
		if passes, _ := a.test(q.filter); passes && a.isWithinCursors(p.Query) {
			return f.errorf("%w; for a mean, you can also divide Sum by Count", errOmitted)
		}
	}
	return nil
}

func (s Source) errorAt(ref *pb.StructuredQuery_FieldReference, cause error) error {
	f, _ := s.field(Path{Names: query.Segments(ref.GetFieldPath())}) // it was checked when the query was built
	return f.errorf("%w", cause)
}

// testedField returns the field that f compares, or nil if f is an AND or an OR.
func testedField(f *pb.StructuredQuery_Filter) *pb.StructuredQuery_FieldReference {
	if unary := f.GetUnaryFilter(); unary != nil {
		return unary.GetField()
	}
	return f.GetFieldFilter().GetField()
}

// satisfies reports whether a zero value, which may be nil for none, passes a comparison.
func satisfies(zero *pb.Value, f *pb.StructuredQuery_Filter) bool {
	if zero == nil {
		return false
	}
	switch f.GetUnaryFilter().GetOp() {
	case pb.StructuredQuery_UnaryFilter_IS_NULL:
		return isNull(zero)
	case pb.StructuredQuery_UnaryFilter_IS_NAN:
		return isNaN(zero)
	case pb.StructuredQuery_UnaryFilter_IS_NOT_NULL, pb.StructuredQuery_UnaryFilter_IS_NOT_NAN:
		return !isNull(zero)
	}
	operand := f.GetFieldFilter().GetValue()
	// omitempty leaves out an empty slice or map as well as a nil one.
	equals := func(v *pb.Value) bool { return query.Compare(zero, v) == 0 || isNull(zero) && isEmpty(v) }
	order, inRange := query.Compare(zero, operand), sameType(zero, operand)
	switch f.GetFieldFilter().GetOp() {
	case opEqual:
		return equals(operand)
	case opIn:
		return slices.ContainsFunc(operand.GetArrayValue().GetValues(), equals)
	case opNotEqual:
		return !isNull(zero) && !equals(operand)
	case opNotIn:
		return !isNull(zero) && !slices.ContainsFunc(operand.GetArrayValue().GetValues(), equals)
	case opContains:
		return transform.Among(zero.GetArrayValue().GetValues(), operand)
	case opContainsAny:
		return slices.ContainsFunc(zero.GetArrayValue().GetValues(), func(v *pb.Value) bool { return transform.Among(operand.GetArrayValue().GetValues(), v) })
	case opLess:
		return inRange && order < 0
	case opAtMost:
		return inRange && order <= 0
	case opGreater:
		return inRange && order > 0
	default:
		return inRange && order >= 0
	}
}

func isEmpty(v *pb.Value) bool {
	return v.GetArrayValue() != nil && len(v.GetArrayValue().GetValues()) == 0 || v.GetMapValue() != nil && len(v.GetMapValue().GetFields()) == 0
}

// sameType reports whether a range that ends at one of the values can hold the other.
func sameType(a, b *pb.Value) bool {
	return transform.IsNumber(a) && transform.IsNumber(b) || reflect.TypeOf(a.GetValueType()) == reflect.TypeOf(b.GetValueType())
}
