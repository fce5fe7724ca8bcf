package value

import (
	"math"
	"strings"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/memstore/resource"
)

const (
	maxDocumentBytes = 1 << 20
	maxValueBytes    = maxDocumentBytes - 89
	maxNesting       = 20
	maxDimensions    = 2048
)

// CheckDocument checks the contents of a document against the service's limits.
// It rounds timestamps down to microseconds, in place.
func CheckDocument(name string, f Fields) error {
	if err := (nesting{}).checkFields(f); err != nil {
		return err
	}
	if size := resource.StorageSize(resource.Split(name).Path) + fieldsSize(f) + 32; size > maxDocumentBytes {
		return errs.Invalid("Document '%s' cannot be written because its size (%d bytes) exceeds the maximum allowed size of %d bytes.", name, size, maxDocumentBytes)
	}
	return nil
}

// CheckMasked checks the fields of a write that has a mask, and so will store only
// some of them. It rounds timestamps down to microseconds, in place.
func CheckMasked(f Fields) error { return nesting{purpose: toMask}.checkFields(f) }

// CheckComparable checks a value that is only compared with stored ones: the operand
// of a filter, a cursor or an array transform.
func CheckComparable(v *pb.Value) error { return nesting{purpose: toCompare}.check(v) }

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

func (n nesting) checkFields(f Fields) error {
	for name, v := range f {
		switch {
		case resource.IsReserved(name):
			return errs.Invalid("The field name %q is reserved.", name)
		case n.purpose != toStore:
		case name == "":
			return errs.Invalid("A field name is empty.")
		case n.pathBytes+len(name) > MaxPathBytes:
			return errs.Invalid("A field path is longer than %d bytes.", MaxPathBytes)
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
			return errs.Invalid("The value of a property is longer than %d bytes.", maxValueBytes)
		}
	case *pb.Value_TimestampValue:
		if !x.TimestampValue.IsValid() {
			return errs.Invalid("A timestamp is out of range.")
		}
		if n.purpose != toCompare || n.depth > 0 { // a bare operand keeps its nanoseconds
			x.TimestampValue.Nanos -= x.TimestampValue.Nanos % 1000
		}
	case *pb.Value_ReferenceValue:
		_, err := resource.ParseDocument(x.ReferenceValue)
		return err
	case *pb.Value_GeoPointValue:
		if p := x.GeoPointValue; math.Abs(p.GetLatitude()) <= 90 && math.Abs(p.GetLongitude()) <= 180 {
			return nil
		}
		return errs.Invalid("A geo point is out of range.")
	case *pb.Value_ArrayValue, *pb.Value_MapValue:
		return n.checkContainer(v)
	default:
		return errs.Invalid("A value has no type, or one that cannot be stored.")
	}
	return nil
}

func (n nesting) checkContainer(v *pb.Value) error {
	if bson, ok := asBSON(v); ok {
		return bson.check()
	}
	if n.depth++; n.depth > maxNesting {
		return errs.Invalid("A property is nested more than %d levels deep.", maxNesting)
	}
	if IsVector(v) {
		return CheckVector(v)
	}
	for _, e := range v.GetArrayValue().GetValues() {
		if e.GetArrayValue() != nil && n.purpose != toCompare {
			return errs.Invalid("Cannot convert an array value in an array value.")
		}
		if err := (nesting{n.depth, 0, n.purpose}).check(e); err != nil {
			return err
		}
	}
	return n.checkFields(v.GetMapValue().GetFields())
}

// CheckVector checks the dimensions of a value for which [IsVector] is true.
func CheckVector(v *pb.Value) error {
	elements := VectorElements(v)
	if len(elements) == 0 || len(elements) > maxDimensions || len(v.GetMapValue().GetFields()) != 2 {
		return errs.Invalid("A vector must hold only a value of 1 to %d dimensions.", maxDimensions)
	}
	for _, e := range elements {
		if !IsDouble(e) || IsNaN(e) {
			return errs.Invalid("A vector must hold only doubles, and no NaN.")
		}
	}
	return nil
}

// CheckElements checks the operand of an array transform.
func CheckElements(elements []*pb.Value) error {
	for _, e := range elements {
		if bson, _ := asBSON(e); bson.typeName == bsonInt32 || bson.typeName == bsonDecimal {
			return errs.Invalid("Value type %s is not allowed", strings.ToUpper(strings.Trim(bson.typeName, "_")))
		}
	}
	return CheckComparable(Array(elements))
}
