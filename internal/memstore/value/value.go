// Package value checks, measures and orders Firestore's values, and finds them by
// field path.
package value

import (
	"math"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/memstore/clock"
)

// IsVector reports whether v is the kind of map that stands for a vector.
func IsVector(v *pb.Value) bool {
	return v.GetMapValue().GetFields()["__type__"].GetStringValue() == "__vector__"
}

// VectorElements returns the dimensions of a vector.
func VectorElements(v *pb.Value) []*pb.Value {
	return v.GetMapValue().GetFields()["value"].GetArrayValue().GetValues()
}

// IsInteger reports whether v is a 64-bit integer.
func IsInteger(v *pb.Value) bool {
	_, ok := v.GetValueType().(*pb.Value_IntegerValue)
	return ok
}

// IsDouble reports whether v is a double.
func IsDouble(v *pb.Value) bool {
	_, ok := v.GetValueType().(*pb.Value_DoubleValue)
	return ok
}

// IsNumber reports whether v is an integer or a double.
func IsNumber(v *pb.Value) bool { return IsInteger(v) || IsDouble(v) }

// IsNaN reports whether v is the double NaN.
func IsNaN(v *pb.Value) bool { return math.IsNaN(v.GetDoubleValue()) }

// AsDouble returns a number as a double.
func AsDouble(v *pb.Value) float64 {
	if IsInteger(v) {
		return float64(v.GetIntegerValue())
	}
	return v.GetDoubleValue()
}

// Null returns the null value.
func Null() *pb.Value { return &pb.Value{ValueType: &pb.Value_NullValue{}} }

// Integer returns n as a value.
func Integer(n int64) *pb.Value {
	return &pb.Value{ValueType: &pb.Value_IntegerValue{IntegerValue: n}}
}

// Double returns f as a value.
func Double(f float64) *pb.Value {
	return &pb.Value{ValueType: &pb.Value_DoubleValue{DoubleValue: f}}
}

// Timestamp returns t as a value.
func Timestamp(t clock.Instant) *pb.Value {
	return &pb.Value{ValueType: &pb.Value_TimestampValue{TimestampValue: t.Proto()}}
}

// Reference returns a value that refers to the named document.
func Reference(name string) *pb.Value {
	return &pb.Value{ValueType: &pb.Value_ReferenceValue{ReferenceValue: name}}
}

// Array returns an array value.
func Array(elements []*pb.Value) *pb.Value {
	return &pb.Value{ValueType: &pb.Value_ArrayValue{ArrayValue: &pb.ArrayValue{Values: elements}}}
}

// Map returns a map value.
func Map(f Fields) *pb.Value {
	return &pb.Value{ValueType: &pb.Value_MapValue{MapValue: &pb.MapValue{Fields: f}}}
}

// Fields are the contents of a document or a map.
type Fields = map[string]*pb.Value

// IsOpaque reports whether v is a map only on the wire: a vector or a BSON value.
// Field paths and indexes do not reach inside one.
func IsOpaque(v *pb.Value) bool {
	_, isBSON := asBSON(v)
	return isBSON || IsVector(v)
}

func isString(v *pb.Value) bool {
	_, ok := v.GetValueType().(*pb.Value_StringValue)
	return ok
}
