package codec

import (
	"bytes"
	"math"
	"reflect"
	"strings"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/internal/wire"
)

// A decoder reads the wire bytes of one document or one value into Go values.
// Nothing that it returns shares memory with those bytes.
type decoder struct {
	client    *firestore.Client
	inputSize int
	depth     int             // of maps, arrays and pointers
	strings   strings.Builder // the block from which short strings are cut
	known     knownStrings

	// strict accepts only what the encoder writes for a type: no field that it
	// lacks, and none of the forms in which it may have been stored before.
	strict bool
}

// maxDecodeDepth bounds the stack. It is far above what the service stores.
const maxDecodeDepth = 256

// Unmarshal decodes doc into the struct or map that v points to, as
// DocumentSnapshot.DataTo does: fields that the type lacks are ignored, and those
// that the document lacks keep their values. The result shares no memory with doc.
//
// If a stored value does not fit, the error is a [*DecodeError], and v may be partly filled.
func (c *Codec) Unmarshal(doc *pb.Document, v any) error { return c.unmarshal(doc, v, "") }

// UnmarshalPart is [Codec.Unmarshal] for a result of a query that selects some fields. A
// field tagged version gets a version that is not accepted for replacing the whole document.
func (c *Codec) UnmarshalPart(doc *pb.Document, v any) error {
	return c.unmarshal(doc, v, wire.PartMark)
}

func (c *Codec) unmarshal(doc *pb.Document, v any, versionMark string) error {
	if doc == nil {
		return invalidf("the document is nil")
	}
	p, target, err := c.target(v, asDocument)
	if err != nil {
		return err
	}
	entries := wire.Packed(doc)
	d := decoder{client: c.client, inputSize: len(entries), known: knownStrings{ordered: c.longStrings}}
	if err := d.value(p, storedValue{wire.RawValue{Kind: wire.MapKind, Bytes: entries}, true}, target); err != nil {
		return err
	}
	if err := fillMetadata(p, target, doc, versionMark); err != nil {
		return err
	}
	return nil
}

// UnmarshalValue decodes one value into what v points to.
func (c *Codec) UnmarshalValue(value *pb.Value, v any) error {
	if value == nil {
		return invalidf("the value is nil")
	}
	p, target, err := c.target(v, asField)
	if err != nil {
		return err
	}
	b, err := proto.Marshal(value)
	if err != nil {
		return malformed()
	}
	d := decoder{client: c.client, inputSize: len(b)}
	if err := d.message(p, b, target); err != nil {
		return err
	}
	return nil
}

func (c *Codec) target(v any, u usage) (*plan, reflect.Value, error) {
	pointer := reflect.ValueOf(v)
	if pointer.Kind() != reflect.Pointer || pointer.IsNil() {
		return nil, pointer, invalidf("decoding needs a pointer that is not nil, and got %v", reflect.TypeOf(v))
	}
	return c.plans.planFor(pointer.Type().Elem(), u), pointer.Elem(), nil
}

// fillMetadata sets the fields that are tagged id, version, createTime and updateTime.
func fillMetadata(p *plan, v reflect.Value, doc *pb.Document, versionMark string) *DecodeError {
	for p.form == pointerForm || p.form == interfaceForm && v.Elem().Kind() == reflect.Pointer {
		v = v.Elem()
		if p.form == pointerForm {
			p = p.elem
		} else {
			p = p.planner.planFor(v.Type(), asDocument)
		}
	}
	if p.fields == nil {
		return nil
	}
	for _, f := range p.fields.filled {
		target, ok := f.settableIn(v)
		if !ok {
			return misfitf(unexportedPointerReason, p.fields.unexportedPointer)
		}
		at := doc.GetUpdateTime()
		if f.metadata == createTimeMetadata {
			at = doc.GetCreateTime()
		}
		switch name := doc.GetName(); {
		case f.metadata == idMetadata:
			target.SetString(name[strings.LastIndexByte(name, '/')+1:])
		case at == nil:
			target.SetZero()
		case f.metadata == versionMetadata:
			target.SetString(wire.Version(at.AsTime()) + versionMark)
		case target.Kind() == reflect.Pointer:
			target.Set(reflect.New(target.Type().Elem()))
			setTime(target.Elem(), at.AsTime())
		default:
			setTime(target, at.AsTime())
		}
	}
	return nil
}

// A storedValue is a value in wire form, or a whole document, which is read as a map.
type storedValue struct {
	wire.RawValue
	isDocument bool
}

// entriesNumber returns the field number of the entries of a map or a document.
func (s storedValue) entriesNumber() protowire.Number {
	if s.isDocument {
		return wire.DocumentEntries
	}
	return wire.MapEntries
}

// message decodes the bytes of a Value message into v, which is addressable.
func (d *decoder) message(p *plan, b []byte, v reflect.Value) *DecodeError {
	raw, ok := wire.ParseValue(b)
	if !ok {
		return malformed()
	}
	return d.value(p, storedValue{RawValue: raw}, v)
}

func (d *decoder) value(p *plan, s storedValue, v reflect.Value) *DecodeError {
	if p.readsItself {
		return d.byUnmarshaler(p, s, v)
	}
	if s.Kind == wire.NullKind { // as in the SDK, it has no effect on what cannot be nil
		if isNullable(v.Kind()) {
			v.SetZero()
		}
		return nil
	}
	switch {
	case p.form == stringForm && s.Kind == wire.StringKind:
		text, err := d.text(s.Bytes)
		v.SetString(text)
		return err
	case (p.form == intForm || p.form == uintForm || p.form == floatForm) && (s.Kind == wire.IntegerKind || s.Kind == wire.DoubleKind):
		return setNumber(p, s.RawValue, v)
	case p.form == boolForm && s.Kind == wire.BoolKind:
		v.SetBool(s.Number != 0)
		return nil
	case p.form == timeForm && s.Kind == wire.TimestampKind:
		t, err := parseTime(s.Bytes)
		setTime(v, t)
		return err
	case p.form == bytesForm && s.Kind == wire.BytesKind:
		v.SetBytes(append([]byte{}, s.Bytes...))
		return nil
	}
	if d.depth++; d.depth > maxDecodeDepth {
		return tooDeep()
	}
	err := d.compound(p, s, v)
	d.depth--
	return err
}

func tooDeep() *DecodeError { return misfitf("it is nested too deeply") }

// compound decodes every value that is not a plain scalar.
func (d *decoder) compound(p *plan, s storedValue, v reflect.Value) *DecodeError {
	switch {
	case p.form == structForm && s.Kind == wire.MapKind:
		return d.intoStruct(p, s, v)
	case p.form == arrayForm && s.Kind == wire.ArrayKind:
		return d.intoArray(p, s.Bytes, v)
	case p.form == mapForm && s.Kind == wire.MapKind:
		return d.intoMap(p, s, v)
	case p.form == pointerForm:
		if v.IsNil() {
			v.Set(reflect.New(p.typ.Elem()))
		}
		return d.value(p.elem, s, v.Elem())
	case p.form == interfaceForm:
		if held := v.Elem(); held.Kind() == reflect.Pointer && !held.IsNil() && sdkForms[held.Type()] == refusedForm {
			return d.value(p.planner.planFor(held.Type().Elem(), p.usage), s, held.Elem())
		}
		x, err := d.dynamic(s)
		if err == nil {
			v.Set(reflect.ValueOf(x))
		}
		return err
	case p.form == vectorForm && s.Kind == wire.MapKind:
		return intoVector(s, v)
	case p.form == protoTimeForm && s.Kind == wire.TimestampKind:
		t, err := parseTime(s.Bytes)
		v.Set(reflect.ValueOf(timestamppb.New(t)))
		return err
	case p.form == geoPointForm && s.Kind == wire.GeoPointKind, p.form == referenceForm && s.Kind == wire.ReferenceKind,
		p.form == bsonForm && s.Kind == wire.MapKind:
		x, err := d.dynamic(s)
		if err != nil {
			return err
		}
		if reflect.TypeOf(x) != p.typ {
			return wrongKind(p, s)
		}
		v.Set(reflect.ValueOf(x))
		return nil
	case p.form == textForm && s.Kind == wire.StringKind:
		err := byText(p, s, v)
		if err != nil && p.plain.form == stringForm && !d.strict { // stored before the field was tagged text
			return d.value(p.plain, s, v)
		}
		return err
	case p.form == convertedForm && (*Shape)(p.elem).accepts(s.Kind):
		return d.byConversion(p, s, v)
	case p.form == marshalerForm && d.strict && !p.readsText:
		return nil // nothing says what it stores
	case d.strict && p.form != marshalerForm:
		return wrongKind(p, s)
	}
	return d.otherForm(p, s, v)
}

// otherForm decodes a value that is not in the form that the encoder writes for
// the type, but that the SDK, or the type with other tags, would have stored.
func (d *decoder) otherForm(p *plan, s storedValue, v reflect.Value) *DecodeError {
	switch {
	case s.Kind == wire.StringKind && p.readsText && v.Kind() != reflect.String:
		return byText(p, s, v)
	case isLostValue(s) && v.Kind() == reflect.Struct && p.typ != timeType:
		return nil
	case p.plain != nil:
		return d.value(p.plain, s, v)
	case p.form == refusedForm && p.fields != nil && s.Kind == wire.MapKind:
		return d.intoStruct(p, s, v)
	case p.form == refusedForm:
		return misfitf("%s", p.refusal)
	case s.Kind == wire.BytesKind && v.Kind() == reflect.Slice && p.typ.Elem().Kind() == reflect.Uint8:
		v.SetBytes(append([]byte{}, s.Bytes...))
		return nil
	case s.Kind == wire.MapKind && v.Kind() == reflect.Int32:
		x, _ := d.dynamic(s)
		if n, ok := x.(firestore.BSONInt32); ok {
			v.SetInt(int64(n))
			return nil
		}
	}
	return wrongKind(p, s)
}

// isLostValue reports whether s is the {} that the SDK stores for a struct without exported fields.
func isLostValue(s storedValue) bool { return s.Kind == wire.MapKind && len(s.Bytes) == 0 }

var kindNames = map[wire.Kind]string{
	wire.NullKind: "null", wire.BoolKind: "a bool", wire.IntegerKind: "an integer", wire.DoubleKind: "a double",
	wire.TimestampKind: "a timestamp", wire.StringKind: "a string", wire.BytesKind: "bytes", wire.ReferenceKind: "a reference",
	wire.GeoPointKind: "a geo point", wire.ArrayKind: "an array", wire.MapKind: "a map",
}

func wrongKind(p *plan, s storedValue) *DecodeError {
	name, known := kindNames[s.Kind]
	if !known {
		name = "a value of an unknown type"
	}
	return misfitf("%s does not fit %v, which is stored as %s", name, p.typ, (*Shape)(p).describe())
}

func (d *decoder) byUnmarshaler(p *plan, s storedValue, v reflect.Value) *DecodeError {
	stored, misfit := d.dynamic(s)
	if misfit != nil {
		return misfit
	}
	err := callUser(func() error {
		allocateEmbedded(v, unmarshalerType)
		return methods[Unmarshaler](v).UnmarshalFirestore(stored)
	})
	// A method need not expect what holds no data: null, or what the SDK left of its type.
	if err != nil && (s.Kind == wire.NullKind || isLostValue(s) && isOpaque(p.typ) && !d.strict) {
		v.SetZero()
		return nil
	}
	return methodMisfit("UnmarshalFirestore", p.typ, err)
}

func byText(p *plan, s storedValue, v reflect.Value) *DecodeError {
	return methodMisfit("UnmarshalText", p.typ, unmarshalText(bytes.Clone(s.Bytes), v))
}

func (d *decoder) byConversion(p *plan, s storedValue, v reflect.Value) *DecodeError {
	stored := reflect.New(p.elem.typ).Elem()
	if err := d.value(p.elem, s, stored); err != nil {
		return err
	}
	err := callUser(func() error {
		converted, err := p.conversion.toGo(stored)
		if err == nil {
			v.Set(converted)
		}
		return err
	})
	if err != nil && isLostValue(s) && isOpaque(withoutPointer(p.typ)) && !d.strict {
		return nil
	}
	return methodMisfit("registered conversion", p.typ, err)
}

func methodMisfit(method string, t reflect.Type, cause error) *DecodeError {
	if cause == nil {
		return nil
	}
	err := misfitf(methodFailed, method, t)
	err.cause = cause
	return err
}

// setNumber converts between integers and doubles only where nothing is lost,
// except that a float32 takes the nearest value.
func setNumber(p *plan, s wire.RawValue, v reflect.Value) *DecodeError {
	n, f, exact := int64(s.Number), math.Float64frombits(s.Number), true
	if s.Kind == wire.DoubleKind && p.form != floatForm {
		n, exact = wholeNumber(f)
	} else if s.Kind == wire.IntegerKind && p.form == floatForm {
		f = float64(n)
		back, ok := wholeNumber(f)
		exact = ok && back == n
	}
	switch {
	case exact && p.form == intForm && !v.OverflowInt(n):
		v.SetInt(n)
	case exact && p.form == uintForm && n >= 0 && !v.OverflowUint(uint64(n)):
		v.SetUint(uint64(n))
	case exact && p.form == floatForm && !v.OverflowFloat(f):
		v.SetFloat(f)
	default:
		return misfitf("the number does not fit %v exactly", p.typ)
	}
	return nil
}

// wholeNumber returns f as an integer, and whether it is one.
func wholeNumber(f float64) (int64, bool) {
	return int64(f), f == math.Trunc(f) && f >= math.MinInt64 && f < -math.MinInt64
}

func setTime(v reflect.Value, t time.Time) {
	pointer := v.Addr()
	if pointer.Type() != timePointerType {
		pointer = pointer.Convert(timePointerType)
	}
	target, _ := reflect.TypeAssert[*time.Time](pointer)
	*target = t
}
