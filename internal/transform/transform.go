// Package transform works out what the server makes of a value by a field transform,
// such as an increment or an array union.
package transform

import (
	"maps"
	"math"
	"slices"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/wire"
)

// Apply returns what t makes of stored, which is nil for a missing field. A server
// timestamp becomes now. stored is not changed.
func Apply(stored *pb.Value, t *pb.DocumentTransform_FieldTransform, now time.Time) *pb.Value {
	elements := slices.Clone(stored.GetArrayValue().GetValues())
	switch {
	case t.GetIncrement() != nil:
		return sum(stored, t.GetIncrement())
	case t.GetMaximum() != nil:
		return extreme(stored, t.GetMaximum(), +1)
	case t.GetMinimum() != nil:
		return extreme(stored, t.GetMinimum(), -1)
	case t.GetAppendMissingElements() != nil:
		for _, v := range t.GetAppendMissingElements().GetValues() {
			if !Among(elements, v) {
				elements = append(elements, v)
			}
		}
		return wire.Array(elements)
	case t.GetRemoveAllFromArray() != nil:
		return wire.Array(slices.DeleteFunc(elements, func(v *pb.Value) bool { return Among(t.GetRemoveAllFromArray().GetValues(), v) }))
	default:
		return wire.Time(now)
	}
}

// Reported returns what a commit's reply holds for a transform that left value in its
// field. The server reports null in place of an array.
func Reported(value *pb.Value) *pb.Value {
	if value == nil || value.GetArrayValue() != nil {
		return wire.Null()
	}
	return value
}

// Among reports whether an array transform would take v to be one of values. It counts
// 3 and 3.0 as the same.
func Among(values []*pb.Value, v *pb.Value) bool {
	return slices.ContainsFunc(values, func(other *pb.Value) bool { return query.Compare(v, other) == 0 || StoredAlike(v, other) })
}

// StoredAlike reports whether two values are the same once stored. The service keeps
// times to the microsecond.
func StoredAlike(a, b *pb.Value) bool {
	switch {
	case a.GetMapValue() != nil && b.GetMapValue() != nil:
		return maps.EqualFunc(a.GetMapValue().GetFields(), b.GetMapValue().GetFields(), StoredAlike)
	case a.GetArrayValue() != nil && b.GetArrayValue() != nil:
		return slices.EqualFunc(a.GetArrayValue().GetValues(), b.GetArrayValue().GetValues(), StoredAlike)
	case a.GetTimestampValue() != nil && b.GetTimestampValue() != nil:
		return a.GetTimestampValue().AsTime().UnixMicro() == b.GetTimestampValue().AsTime().UnixMicro()
	default:
		return proto.Equal(a, b)
	}
}

// IsNumber reports whether v is an integer or a double.
func IsNumber(v *pb.Value) bool {
	_, isDouble := v.GetValueType().(*pb.Value_DoubleValue)
	return isDouble || isInteger(v)
}

func isInteger(v *pb.Value) bool {
	_, ok := v.GetValueType().(*pb.Value_IntegerValue)
	return ok
}

func asFloat(number *pb.Value) float64 {
	if isInteger(number) {
		return float64(number.GetIntegerValue())
	}
	return number.GetDoubleValue()
}

// sum adds as an increment does: integers stop at their limits, and any double makes a double.
func sum(stored, operand *pb.Value) *pb.Value {
	switch a, b := stored.GetIntegerValue(), operand.GetIntegerValue(); {
	case !IsNumber(stored):
		return operand
	case !isInteger(stored) || !isInteger(operand):
		return wire.Double(asFloat(stored) + asFloat(operand))
	case b > 0 && a > math.MaxInt64-b:
		return wire.Int[int64](math.MaxInt64)
	case b < 0 && a < math.MinInt64-b:
		return wire.Int[int64](math.MinInt64)
	default:
		return wire.Int(a + b)
	}
}

// extreme returns the larger number for sign +1 and the smaller for -1. NaN beats any
// number, and of two equal numbers the stored one stays.
func extreme(stored, operand *pb.Value, sign int) *pb.Value {
	isNaN := func(v *pb.Value) bool { return math.IsNaN(v.GetDoubleValue()) }
	if IsNumber(stored) && (isNaN(stored) || !isNaN(operand) && sign*query.Compare(stored, operand) >= 0) {
		return stored
	}
	return operand
}
