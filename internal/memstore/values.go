package memstore

import (
	"math"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// MaxRequestBytes is the size above which the store refuses a request.
const MaxRequestBytes = 10 << 20

const (
	maxDocumentBytes = 1 << 20
	maxValueBytes    = maxDocumentBytes - 89
	maxNesting       = 20
	maxDimensions    = 2048
)

func checkRequestSize(req proto.Message) error {
	if proto.Size(req) > MaxRequestBytes {
		return invalid("Request payload size exceeds the limit: %d bytes.", MaxRequestBytes)
	}
	return nil
}

// checkDocument checks the contents of a document against the service's limits.
// It rounds timestamps down to microseconds, in place.
func checkDocument(name string, f fields) error {
	if err := (nesting{}).checkFields(f); err != nil {
		return err
	}
	if size := nameSize(splitName(name).path) + fieldsSize(f) + 32; size > maxDocumentBytes {
		return invalid("Document '%s' cannot be written because its size (%d bytes) exceeds the maximum allowed size of %d bytes.", name, size, maxDocumentBytes)
	}
	return nil
}

// A nesting says how deep in a document a value lies, and what it is for.
type nesting struct {
	depth, pathBytes int
	purpose          purpose
}

// A purpose is what a value is for. Fewer rules apply to one that is not stored.
type purpose int

const (
	toStore   purpose = iota
	toMask            // of which only some fields will be stored
	toCompare         // in a filter, a cursor or an array transform
)

func (n nesting) checkFields(f fields) error {
	for name, v := range f {
		switch {
		case reserved(name):
			return invalid("The field name %q is reserved.", name)
		case n.purpose != toStore:
		case name == "":
			return invalid("A field name is empty.")
		case n.pathBytes+len(name) > maxFieldPathBytes:
			return invalid("A field path is longer than %d bytes.", maxFieldPathBytes)
		}
		if err := (nesting{n.depth, n.pathBytes + len(name) + 1, n.purpose}).check(v); err != nil {
			return err
		}
	}
	return nil
}

// check checks v and rounds its timestamps, in place.
func (n nesting) check(v *pb.Value) error {
	switch x := v.GetValueType().(type) {
	case *pb.Value_NullValue, *pb.Value_BooleanValue, *pb.Value_IntegerValue, *pb.Value_DoubleValue:
	case *pb.Value_StringValue, *pb.Value_BytesValue:
		if len(v.GetStringValue())+len(v.GetBytesValue()) > maxValueBytes {
			return invalid("The value of a property is longer than %d bytes.", maxValueBytes)
		}
	case *pb.Value_TimestampValue:
		if !x.TimestampValue.IsValid() {
			return invalid("A timestamp is out of range.")
		}
		if n.purpose != toCompare || n.depth > 0 { // a bare operand keeps its nanoseconds
			x.TimestampValue.Nanos -= x.TimestampValue.Nanos % 1000
		}
	case *pb.Value_ReferenceValue:
		_, err := parseDocument(x.ReferenceValue)
		return err
	case *pb.Value_GeoPointValue:
		if p := x.GeoPointValue; math.Abs(p.GetLatitude()) <= 90 && math.Abs(p.GetLongitude()) <= 180 {
			return nil
		}
		return invalid("A geo point is out of range.")
	case *pb.Value_ArrayValue, *pb.Value_MapValue:
		return n.checkContainer(v)
	default:
		return invalid("A value has no type, or one that cannot be stored.")
	}
	return nil
}

func (n nesting) checkContainer(v *pb.Value) error {
	if bson, ok := asBSON(v); ok {
		return bson.check()
	}
	if n.depth++; n.depth > maxNesting {
		return invalid("A property is nested more than %d levels deep.", maxNesting)
	}
	if isVector(v) {
		return checkVector(v)
	}
	for _, e := range v.GetArrayValue().GetValues() {
		if e.GetArrayValue() != nil && n.purpose != toCompare {
			return invalid("Cannot convert an array value in an array value.")
		}
		if err := (nesting{n.depth, 0, n.purpose}).check(e); err != nil {
			return err
		}
	}
	return n.checkFields(v.GetMapValue().GetFields())
}

func isVector(v *pb.Value) bool {
	return v.GetMapValue().GetFields()["__type__"].GetStringValue() == "__vector__"
}

func vectorElements(v *pb.Value) []*pb.Value {
	return v.GetMapValue().GetFields()["value"].GetArrayValue().GetValues()
}

func checkVector(v *pb.Value) error {
	elements := vectorElements(v)
	if len(elements) == 0 || len(elements) > maxDimensions || len(v.GetMapValue().GetFields()) != 2 {
		return invalid("A vector must hold only a value of 1 to %d dimensions.", maxDimensions)
	}
	for _, e := range elements {
		if !isDouble(e) || isNaN(e) {
			return invalid("A vector must hold only doubles, and no NaN.")
		}
	}
	return nil
}

// checkMicroseconds checks a timestamp that names a version.
func checkMicroseconds(field string, t *timestamppb.Timestamp) error {
	if !t.IsValid() || t.Nanos%1000 != 0 {
		return invalid("The %s must be a valid timestamp with no more than microsecond precision.", field)
	}
	return nil
}

// fieldsSize and valueSize follow the service's storage size formula.
func fieldsSize(f fields) int {
	size := 0
	for name, v := range f {
		size += len(name) + 1 + valueSize(v)
	}
	return size
}

func valueSize(v *pb.Value) int {
	switch x := v.GetValueType().(type) {
	case *pb.Value_NullValue, *pb.Value_BooleanValue:
		return 1
	case *pb.Value_StringValue:
		return len(x.StringValue) + 1
	case *pb.Value_BytesValue:
		return len(x.BytesValue)
	case *pb.Value_ReferenceValue:
		return nameSize(splitName(x.ReferenceValue).path)
	case *pb.Value_GeoPointValue:
		return 16
	case *pb.Value_ArrayValue:
		size := 0
		for _, e := range x.ArrayValue.GetValues() {
			size += valueSize(e)
		}
		return max(size, 1)
	case *pb.Value_MapValue:
		if bson, ok := asBSON(v); ok {
			return bson.size()
		}
		if isVector(v) {
			return 8 * len(vectorElements(v))
		}
		return max(fieldsSize(x.MapValue.GetFields()), 1)
	}
	return 8
}

func isInteger(v *pb.Value) bool {
	_, ok := v.GetValueType().(*pb.Value_IntegerValue)
	return ok
}

func isDouble(v *pb.Value) bool {
	_, ok := v.GetValueType().(*pb.Value_DoubleValue)
	return ok
}

func isNumber(v *pb.Value) bool { return isInteger(v) || isDouble(v) }

func isNaN(v *pb.Value) bool { return math.IsNaN(v.GetDoubleValue()) }

func asDouble(v *pb.Value) float64 {
	if isInteger(v) {
		return float64(v.GetIntegerValue())
	}
	return v.GetDoubleValue()
}

func nullValue() *pb.Value { return &pb.Value{ValueType: &pb.Value_NullValue{}} }

func integerValue(n int64) *pb.Value {
	return &pb.Value{ValueType: &pb.Value_IntegerValue{IntegerValue: n}}
}

func doubleValue(f float64) *pb.Value {
	return &pb.Value{ValueType: &pb.Value_DoubleValue{DoubleValue: f}}
}

func timestampValue(t instant) *pb.Value {
	return &pb.Value{ValueType: &pb.Value_TimestampValue{TimestampValue: t.proto()}}
}

func referenceValue(name string) *pb.Value {
	return &pb.Value{ValueType: &pb.Value_ReferenceValue{ReferenceValue: name}}
}

func arrayValue(elements []*pb.Value) *pb.Value {
	return &pb.Value{ValueType: &pb.Value_ArrayValue{ArrayValue: &pb.ArrayValue{Values: elements}}}
}

func mapValue(f fields) *pb.Value {
	return &pb.Value{ValueType: &pb.Value_MapValue{MapValue: &pb.MapValue{Fields: f}}}
}
