package codec

import (
	"fmt"
	"math"
	"reflect"
	"sync"
	"time"
	"unicode/utf8"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/genproto/googleapis/type/latlng"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/internal/wire"
)

const (
	// maxDepth is how deep the service lets maps and arrays nest inside a document.
	maxDepth = 20
	// maxIndirections bounds the pointers, interfaces and marshalers on the way to
	// one value. They can form a cycle that passes through no map or array.
	maxIndirections = 200
	// maxEncodedSize is more than any request can carry. Without it, a small value
	// whose parts are shared many times over could fill the memory.
	maxEncodedSize = 16 << 20
	// largestKeptBuffer is the size above which a buffer is not used again.
	largestKeptBuffer = 2 << 20
)

// An encoder writes one Go value as the bytes of a Value message. A value that
// consists only of transforms writes no bytes.
type encoder struct {
	buffer
	plans        *planner
	path         []step // from the document to the value that is being written
	indirections int

	transforms []*pb.DocumentTransform_FieldTransform
	otherBytes int        // roughly what the write holds outside the buffer
	bare       bool       // the value is not a field of a write, so it can hold no transform
	stamped    [][]string // the paths that get the server's time, whatever they hold
	shape      *Shape     // of the document, if transforms are to be checked against it

	older      bool // write each part in its older form, if it has one; see [Shape.OlderForms]
	olderParts int  // how many parts had one
}

var encoders = sync.Pool{New: func() any { return new(encoder) }}

// newEncoder returns an encoder, which the caller must release.
func newEncoder(plans *planner) *encoder {
	e := encoders.Get().(*encoder)
	e.plans = plans
	return e
}

func (e *encoder) release() {
	if cap(e.bytes) <= largestKeptBuffer {
		clear(e.path[:cap(e.path)])
		e.rewind(position{})
		*e = encoder{buffer: e.buffer, path: e.path[:0]}
		encoders.Put(e)
	}
}

// MarshalValue returns v as one value, such as the operand of a filter. v cannot
// hold a sentinel or a transform.
func (c *Codec) MarshalValue(v any) (*pb.Value, error) { return c.plans.anyShape().Operand(v) }

func parseValue(b []byte) (*pb.Value, error) {
	value := &pb.Value{}
	if err := proto.Unmarshal(b, value); err != nil {
		return nil, invalidf("%v", err)
	}
	return value, nil
}

// refusef returns the error for the value that is being written.
func (e *encoder) refusef(format string, args ...any) *invalidError {
	verb, path := "store", e.path
	if e.bare {
		verb, path = "use", path[1:]
	}
	return &invalidError{text: fmt.Sprintf("codec: cannot %s %s: ", verb, subject(showSteps(path))) + fmt.Sprintf(format, args...)}
}

func (e *encoder) methodFailed(method string, t reflect.Type, cause error) error {
	err := e.refusef(methodFailed, method, t)
	err.cause = cause
	return err
}

// dynamic writes a value whose type is known only now. The cases are shortcuts
// for what maps and slices of any usually hold.
func (e *encoder) dynamic(v any, u usage) error {
	switch x := v.(type) {
	case nil:
		e.null()
	case string:
		return e.text(wire.StringKind, x)
	case bool:
		e.boolean(x)
	case int:
		e.integer(int64(x))
	case int64:
		e.integer(x)
	case float64:
		e.double(x)
	default:
		value := reflect.ValueOf(v)
		return e.indirect(e.plans.planFor(value.Type(), u), value)
	}
	return nil
}

// indirect writes a value that stands in for another, such as for a pointer to it.
func (e *encoder) indirect(p *plan, v reflect.Value) error {
	if e.indirections++; e.indirections > maxIndirections {
		return e.refusef(leadsToItself)
	}
	err := e.value(p, v)
	e.indirections--
	return err
}

const leadsToItself = "it leads back to itself, through pointers or through MarshalFirestore"

func (e *encoder) value(p *plan, v reflect.Value) error {
	// As in the SDK, a nil []byte is stored as empty bytes, and any other nil as null.
	if isNil(v) && p.form != bytesForm && p.form != marshalerForm {
		e.null()
		return nil
	}
	if e.older {
		p = e.olderPlan(p)
	}
	switch p.form {
	case boolForm:
		e.boolean(v.Bool())
	case intForm:
		e.integer(v.Int())
	case uintForm:
		if v.Uint() > math.MaxInt64 {
			return e.refusef("the %v is larger than Firestore's largest integer, 2^63-1; store it as a string", p.typ)
		}
		e.integer(int64(v.Uint()))
	case floatForm:
		e.double(v.Float())
	case stringForm:
		return e.text(wire.StringKind, v.String())
	case bytesForm:
		e.blob(wire.BytesKind, v.Bytes())
	case timeForm:
		return e.time(timeOf(v))
	case protoTimeForm:
		t, _ := reflect.TypeAssert[*timestamppb.Timestamp](v)
		if !t.IsValid() {
			return e.refusef("the timestamp is not valid")
		}
		e.timestamp(t.AsTime())
	case geoPointForm:
		point, _ := reflect.TypeAssert[*latlng.LatLng](v)
		e.geoPoint(point.GetLatitude(), point.GetLongitude())
	case referenceForm:
		ref, _ := reflect.TypeAssert[*firestore.DocumentRef](v)
		return e.text(wire.ReferenceKind, ref.Path)
	case vectorForm:
		return e.vector(v)
	case bsonForm:
		return e.dynamic(bsonToMap(v.Interface()), asField)
	case operationForm:
		return e.operation(v.Interface())
	case pointerForm:
		return e.indirect(p.elem, v.Elem())
	case interfaceForm:
		return e.dynamic(v.Interface(), p.usage)
	case arrayForm:
		return e.array(p, v)
	case mapForm:
		return e.mapOf(func() error { return e.mapEntries(p, v) })
	case structForm:
		return e.mapOf(func() error { return e.structEntries(p.fields, v) })
	case textForm:
		return e.marshalledText(v)
	case marshalerForm, convertedForm:
		storedPlan, stored, err := e.substitute(p, v)
		if err != nil {
			return err
		}
		return e.indirect(storedPlan, stored)
	case refusedForm:
		return e.refusef("%s", p.refusal)
	}
	return nil
}

func (e *encoder) marshalledText(v reflect.Value) error {
	if _, ok := nilEmbedded(v, textMarshalerType); ok {
		e.null()
		return nil
	}
	text, err := marshalText(v)
	if err != nil {
		return e.methodFailed("MarshalText", v.Type(), err)
	}
	if !utf8.Valid(text) {
		return e.refusef("the MarshalText of %v returned text that is not UTF-8", v.Type())
	}
	e.blob(wire.StringKind, text)
	return nil
}

// substitute returns what a marshaler or a conversion stores in place of v.
func (e *encoder) substitute(p *plan, v reflect.Value) (*plan, reflect.Value, error) {
	if p.form == convertedForm {
		err := callUser(func() (err error) { v, err = p.conversion.toStored(v); return err })
		if err != nil {
			return nil, v, e.methodFailed("registered conversion", p.typ, err)
		}
		return p.elem, v, nil
	}
	var stored any
	if _, isNull := nilEmbedded(v, marshalerType); !isNull {
		err := callUser(func() (err error) { stored, err = methods[Marshaler](v).MarshalFirestore(); return err })
		if err != nil {
			return nil, v, e.methodFailed("MarshalFirestore", p.typ, err)
		}
	}
	return e.plans.planFor(anyType, asField), reflect.ValueOf(&stored).Elem(), nil
}

func (e *encoder) text(kind wire.Kind, s string) error {
	if !utf8.ValidString(s) {
		return e.refusef("the string is not UTF-8; store it as []byte")
	}
	e.stringField(protowire.Number(kind), s)
	return nil
}

func (e *encoder) time(t time.Time) error {
	if !isStorableTime(t.Unix()) {
		return e.refusef("the time is outside the years 1 to 9999")
	}
	e.timestamp(t)
	return nil
}

// timeOf returns the value of a time.Time, or of a type that is defined as one.
func timeOf(v reflect.Value) time.Time {
	if v.Type() != timeType {
		v = v.Convert(timeType)
	}
	t, _ := reflect.TypeAssert[time.Time](v)
	return t
}
