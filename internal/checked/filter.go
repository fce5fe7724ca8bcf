package checked

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/wire"
)

const (
	// MaxValues is the most values in the list of an "in" or an "array-contains-any".
	MaxValues = 10_000

	maxNotIn   = 10     // the service's limit, which splitting cannot lift
	maxFilters = 30_000 // comparisons, ANDs and ORs in one filter
)

// A Filter is a comparison, or an AND or an OR of other filters, before it is checked.
type Filter struct {
	// Join is unspecified for a comparison.
	Join    pb.StructuredQuery_CompositeFilter_Operator
	Filters []Filter

	Path  Path
	Op    string
	Value any
}

const (
	opEqual       = pb.StructuredQuery_FieldFilter_EQUAL
	opNotEqual    = pb.StructuredQuery_FieldFilter_NOT_EQUAL
	opIn          = pb.StructuredQuery_FieldFilter_IN
	opNotIn       = pb.StructuredQuery_FieldFilter_NOT_IN
	opContains    = pb.StructuredQuery_FieldFilter_ARRAY_CONTAINS
	opContainsAny = pb.StructuredQuery_FieldFilter_ARRAY_CONTAINS_ANY
	opLess        = pb.StructuredQuery_FieldFilter_LESS_THAN
	opAtMost      = pb.StructuredQuery_FieldFilter_LESS_THAN_OR_EQUAL
	opGreater     = pb.StructuredQuery_FieldFilter_GREATER_THAN
	opAtLeast     = pb.StructuredQuery_FieldFilter_GREATER_THAN_OR_EQUAL
)

var operators = map[string]pb.StructuredQuery_FieldFilter_Operator{
	"==": opEqual, "!=": opNotEqual, "in": opIn, "not-in": opNotIn, "array-contains": opContains, "array-contains-any": opContainsAny,
	"<": opLess, "<=": opAtMost, ">": opGreater, ">=": opAtLeast,
}

// compile checks and encodes f, and takes its size from room.
func (s Source) compile(f Filter, room *int) (*pb.StructuredQuery_Filter, error) {
	if *room--; *room < 0 {
		return nil, fmt.Errorf("a filter can have at most %d comparisons, ANDs and ORs", maxFilters)
	}
	if f.Join == pb.StructuredQuery_CompositeFilter_OPERATOR_UNSPECIFIED {
		field, err := s.field(f.Path)
		if err != nil {
			return nil, err
		}
		return field.compare(f.Op, f.Value)
	}
	children := make([]*pb.StructuredQuery_Filter, len(f.Filters))
	for i, child := range f.Filters {
		var err error
		if children[i], err = s.compile(child, room); err != nil {
			return nil, err
		}
	}
	if f.Join == pb.StructuredQuery_CompositeFilter_OR {
		return query.Or(children...), nil
	}
	return query.And(children...), nil
}

func (f field) compare(operator string, value any) (*pb.StructuredQuery_Filter, error) {
	op, known := operators[operator]
	encode := field.operand
	switch {
	case !known:
		return nil, f.errorf("the operator must be ==, !=, <, <=, >, >=, in, not-in, array-contains or array-contains-any")
	case op == opContains || op == opContainsAny:
		if f.shape == nil || f.shape.Kind() != codec.Array && f.shape.Kind() != codec.Any {
			return nil, f.errorf("%s needs a field that is stored as an array", operator)
		}
		f.shape = f.shape.Elem()
	case op != opEqual && op != opNotEqual && op != opIn && op != opNotIn:
		encode = field.bound
	}
	if op == opIn || op == opNotIn || op == opContainsAny {
		return f.compareWithList(op, value)
	}
	operand, err := encode(f, value)
	if err != nil {
		return nil, err
	}
	if listOp, ok := listOperators[op]; ok {
		if older, err := f.olderForms(listOp, operand); err != nil {
			return nil, err
		} else if len(older) > 0 {
			return f.compareWithBothForms(listOp, []*pb.Value{operand}, older), nil
		}
	}
	return f.compareWithValue(op, operand)
}

// listOperators gives the operator that makes the same comparison with several values.
var listOperators = map[pb.StructuredQuery_FieldFilter_Operator]pb.StructuredQuery_FieldFilter_Operator{
	opEqual: opIn, opNotEqual: opNotIn, opContains: opContainsAny,
}

var errNoMatch = errors.New("this operator never matches nil or NaN; use == or !=")

// compareWithValue turns a test for null or NaN into a unary filter. As in SQL, no
// ordinary comparison with them ever holds.
func (f field) compareWithValue(op pb.StructuredQuery_FieldFilter_Operator, operand *pb.Value) (*pb.StructuredQuery_Filter, error) {
	is, isNot := pb.StructuredQuery_UnaryFilter_IS_NULL, pb.StructuredQuery_UnaryFilter_IS_NOT_NULL
	if isNaN(operand) {
		is, isNot = pb.StructuredQuery_UnaryFilter_IS_NAN, pb.StructuredQuery_UnaryFilter_IS_NOT_NAN
	}
	switch {
	case !isNull(operand) && !isNaN(operand):
		return query.Comparison(f.ref, op, operand), nil
	case op == opEqual:
		return query.Unary(f.ref, is), nil
	case op == opNotEqual:
		return query.Unary(f.ref, isNot), nil
	default:
		return nil, f.errorf("%w", errNoMatch)
	}
}

func (f field) compareWithList(op pb.StructuredQuery_FieldFilter_Operator, list any) (*pb.StructuredQuery_Filter, error) {
	values, err := f.operands(list)
	if err != nil {
		return nil, err
	}
	var special, ordinary []*pb.Value
	for _, v := range values {
		if isNull(v) || isNaN(v) {
			special = append(special, v)
		} else {
			ordinary = append(ordinary, v)
		}
	}
	older, err := f.olderForms(op, ordinary...)
	switch {
	case err != nil:
		return nil, err
	case op == opContainsAny && len(special) > 0, op == opNotIn && slices.ContainsFunc(special, isNaN):
		return nil, f.errorf("%w", errNoMatch)
	case op == opNotIn && len(ordinary) > maxNotIn:
		return nil, f.errorf("not-in takes at most %d values, and has %d", maxNotIn, len(ordinary))
	case op == opNotIn && len(ordinary) > 0: // this leaves out null by itself
		return f.compareWithBothForms(op, ordinary, older), nil
	case op == opNotIn && len(special) > 0:
		return f.compareWithValue(opNotEqual, special[0])
	case op == opNotIn:
		return query.And(), nil
	}
	var alternatives []*pb.StructuredQuery_Filter
	for _, v := range special {
		test, _ := f.compareWithValue(opEqual, v) // == takes any value
		alternatives = append(alternatives, test)
	}
	if len(ordinary) > 0 {
		alternatives = append(alternatives, f.compareWithBothForms(op, ordinary, older))
	}
	return query.Or(alternatives...), nil
}

// olderForms returns the other forms in which documents may hold the operands of op.
func (f field) olderForms(op pb.StructuredQuery_FieldFilter_Operator, operands ...*pb.Value) (older []*pb.Value, err error) {
	if op == opContainsAny {
		older, err = f.shape.OlderElements(operands...)
	} else if f.shape != nil {
		older, err = f.shape.OlderForms(operands...)
	}
	if err != nil {
		return nil, f.errorf("%w", err)
	}
	return older, nil
}

// compareWithBothForms returns the comparison of f with a list of operands and their older forms.
//
// The service's not-in cannot be combined with an "in", which is what an == on another such
// field becomes. So with older forms a not-in is sent as the ranges between the values. A
// range holds only values of its ends' type, so each type has ranges of its own.
func (f field) compareWithBothForms(op pb.StructuredQuery_FieldFilter_Operator, operands, older []*pb.Value) *pb.StructuredQuery_Filter {
	if len(older) > 0 {
		operands = sortedSet(slices.Concat(operands, older))
	}
	if op != opNotIn || len(older) == 0 {
		return query.Comparison(f.ref, op, wire.Array(operands))
	}
	var ranges []*pb.StructuredQuery_Filter
	for i, v := range operands {
		if i == 0 || !sameType(operands[i-1], v) {
			ranges = append(ranges, query.Comparison(f.ref, opLess, v))
		}
		above := query.Comparison(f.ref, opGreater, v)
		if i+1 < len(operands) && sameType(v, operands[i+1]) {
			above = query.And(above, query.Comparison(f.ref, opLess, operands[i+1]))
		}
		ranges = append(ranges, above)
	}
	return query.Or(ranges...)
}

// checkNotIn refuses what the service would. The service's error would name operators that
// the caller may not have written.
func checkNotIn(f *pb.StructuredQuery_Filter) error {
	if hasOperator(f, opNotIn) && (query.HasOr(f) || hasOperator(f, opIn) || hasOperator(f, opContainsAny)) {
		return errs.Invalid("the service cannot combine not-in with in, array-contains-any or an OR, which is also how a " +
			"comparison with a field that is tagged text or registered is sent; list the wanted values with in")
	}
	return nil
}

func hasOperator(f *pb.StructuredQuery_Filter, op pb.StructuredQuery_FieldFilter_Operator) bool {
	return f.GetFieldFilter().GetOp() == op ||
		slices.ContainsFunc(f.GetCompositeFilter().GetFilters(), func(child *pb.StructuredQuery_Filter) bool { return hasOperator(child, op) })
}

// operands encodes the elements of list as a [sortedSet].
func (f field) operands(list any) ([]*pb.Value, error) {
	elements := reflect.ValueOf(list)
	if kind := elements.Kind(); kind != reflect.Slice && kind != reflect.Array {
		return nil, f.errorf("this operator takes a slice of values, not %T", list)
	}
	if elements.Len() > MaxValues {
		return nil, f.errorf("a list can have at most %d values, and this one has %d", MaxValues, elements.Len())
	}
	values := make([]*pb.Value, elements.Len())
	for i := range values {
		var err error
		if values[i], err = f.operand(elements.Index(i).Interface()); err != nil {
			return nil, err
		}
	}
	return sortedSet(values), nil
}

// sortedSet sorts values and drops repeats. So the parts of a split query share no value,
// and page tokens do not depend on the order of a list.
func sortedSet(values []*pb.Value) []*pb.Value {
	slices.SortStableFunc(values, query.Compare)
	return slices.CompactFunc(values, func(a, b *pb.Value) bool { return query.Compare(a, b) == 0 })
}

func isNull(v *pb.Value) bool {
	_, null := v.GetValueType().(*pb.Value_NullValue)
	return null
}

func isNaN(v *pb.Value) bool { return math.IsNaN(v.GetDoubleValue()) }
