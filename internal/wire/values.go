package wire

import (
	"maps"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// String returns s as a value.
func String(s string) *pb.Value {
	return &pb.Value{ValueType: &pb.Value_StringValue{StringValue: s}}
}

// Bytes returns b as a value.
func Bytes(b []byte) *pb.Value {
	return &pb.Value{ValueType: &pb.Value_BytesValue{BytesValue: b}}
}

// Int returns n as a value.
func Int[N int | int64](n N) *pb.Value {
	return &pb.Value{ValueType: &pb.Value_IntegerValue{IntegerValue: int64(n)}}
}

// Time returns t as a value.
func Time(t time.Time) *pb.Value {
	return &pb.Value{ValueType: &pb.Value_TimestampValue{TimestampValue: timestamppb.New(t)}}
}

// Reference returns the value that refers to the document with this full name.
func Reference(name string) *pb.Value {
	return &pb.Value{ValueType: &pb.Value_ReferenceValue{ReferenceValue: name}}
}

// Map returns fields as a value.
func Map(fields map[string]*pb.Value) *pb.Value {
	return &pb.Value{ValueType: &pb.Value_MapValue{MapValue: &pb.MapValue{Fields: fields}}}
}

// Array returns elements as a value.
func Array(elements []*pb.Value) *pb.Value {
	return &pb.Value{ValueType: &pb.Value_ArrayValue{ArrayValue: &pb.ArrayValue{Values: elements}}}
}

// Bool returns b as a value.
func Bool(b bool) *pb.Value { return &pb.Value{ValueType: &pb.Value_BooleanValue{BooleanValue: b}} }

// Double returns f as a value.
func Double(f float64) *pb.Value { return &pb.Value{ValueType: &pb.Value_DoubleValue{DoubleValue: f}} }

// Null returns the null value.
func Null() *pb.Value { return &pb.Value{ValueType: &pb.Value_NullValue{}} }

// IsVector reports whether m is the map in which the service stores a vector.
func IsVector(m *pb.MapValue) bool { return m.GetFields()["__type__"].GetStringValue() == "__vector__" }

// WithField returns a copy of fields that has value at path, or nothing there if value
// is nil. It copies only the maps on the way to path.
func WithField(fields map[string]*pb.Value, path []string, value *pb.Value) map[string]*pb.Value {
	if len(path) > 1 {
		inner := fields[path[0]].GetMapValue()
		if value == nil && inner == nil {
			return fields
		}
		value = Map(WithField(inner.GetFields(), path[1:], value))
	}
	copied := make(map[string]*pb.Value, len(fields)+1)
	maps.Copy(copied, fields)
	if copied[path[0]] = value; value == nil {
		delete(copied, path[0])
	}
	return copied
}
