package wire

import (
	"encoding/binary"
	"errors"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// A packed document keeps the entries of its fields map as wire bytes, among the
// message's unknown fields, and has no Fields. proto.Marshal and proto.Size treat
// both forms alike, but proto.Equal, protojson and GetFields do not: call
// [Unpack] first. The bytes are never changed once a document holds them.

// The field numbers under which a message keeps the entries of its map.
const (
	DocumentEntries protowire.Number = 2 // Document.fields
	MapEntries      protowire.Number = 1 // MapValue.fields
)

// ErrMalformed reports bytes that are not the wire form of a document's fields.
var ErrMalformed = errors.New("the document's bytes are malformed")

// IsPacked reports whether doc holds fields as wire bytes.
func IsPacked(doc *pb.Document) bool {
	return doc != nil && len(doc.ProtoReflect().GetUnknown()) > 0
}

// SetPacked replaces the fields of doc with entries, which it keeps.
func SetPacked(doc *pb.Document, entries []byte) {
	doc.Fields = nil
	doc.ProtoReflect().SetUnknown(entries)
}

// Packed returns the wire bytes of the fields of doc, which may be in either form
// or nil. The caller must not change them.
func Packed(doc *pb.Document) []byte {
	if doc == nil {
		return nil
	}
	packed := doc.ProtoReflect().GetUnknown()
	if len(doc.GetFields()) == 0 {
		return packed
	}
	entries, err := proto.MarshalOptions{Deterministic: true}.Marshal(&pb.Document{Fields: doc.GetFields()})
	if err != nil { // a string is not UTF-8
		return []byte{0} // no field has the number 0, so whoever reads this fails
	}
	return append(entries, packed...)
}

// Unpack returns doc with its Fields filled in: a copy if doc is packed, and
// otherwise doc itself, which may be nil.
func Unpack(doc *pb.Document) (*pb.Document, error) {
	if !IsPacked(doc) {
		return doc, nil
	}
	unpacked := &pb.Document{}
	if proto.Unmarshal(Packed(doc), unpacked) != nil {
		return nil, ErrMalformed
	}
	unpacked.ProtoReflect().SetUnknown(nil)
	unpacked.Name, unpacked.CreateTime, unpacked.UpdateTime = doc.GetName(), doc.GetCreateTime(), doc.GetUpdateTime()
	return unpacked, nil
}

// Field returns the value at path in doc, which may be in either form, and
// decodes no other. It reports false if there is none or the bytes are malformed.
func Field(doc *pb.Document, path []string) (*pb.Value, bool) {
	if len(path) == 0 {
		return nil, false
	}
	if !IsPacked(doc) {
		value := doc.GetFields()[path[0]]
		for _, name := range path[1:] {
			value = value.GetMapValue().GetFields()[name]
		}
		return value, value != nil
	}
	raw, found := FindEntry(Packed(doc), DocumentEntries, path[0])
	for _, name := range path[1:] {
		parent, ok := ParseValue(raw)
		if !found || !ok || parent.Kind != MapKind {
			return nil, false
		}
		raw, found = FindEntry(parent.Bytes, MapEntries, name)
	}
	value := &pb.Value{}
	if !found || proto.Unmarshal(raw, value) != nil {
		return nil, false
	}
	return value, true
}

// FindEntry returns the bytes of the Value that a map's entries hold under name.
// As in any protobuf map, the last entry with that name counts.
func FindEntry(entries []byte, number protowire.Number, name string) (value []byte, found bool) {
	r := NewReader(entries)
	for {
		key, candidate, ok := r.NextEntry(number)
		if !ok {
			return value, found && !r.Malformed()
		}
		if string(key) == name {
			value, found = candidate, true
		}
	}
}

// A Kind is the type of a Value. It equals the number of the field that holds it.
type Kind protowire.Number

// The kinds of value that a document can hold.
const (
	BoolKind      Kind = 1
	IntegerKind   Kind = 2
	DoubleKind    Kind = 3
	ReferenceKind Kind = 5
	MapKind       Kind = 6
	GeoPointKind  Kind = 8
	ArrayKind     Kind = 9
	TimestampKind Kind = 10
	NullKind      Kind = 11
	StringKind    Kind = 17
	BytesKind     Kind = 18
)

// WireType returns how a value of this kind is laid out.
func (k Kind) WireType() protowire.Type {
	switch k {
	case BoolKind, IntegerKind, NullKind:
		return protowire.VarintType
	case DoubleKind:
		return protowire.Fixed64Type
	}
	return protowire.BytesType
}

// A RawValue is a Value whose content is still in wire form.
type RawValue struct {
	Kind   Kind
	Number uint64 // a bool, an integer, or the bits of a double
	Bytes  []byte // the content of any other kind
}

// ParseValue reads the bytes of a Value. It reports false if they are malformed,
// or do not hold exactly one field.
func ParseValue(b []byte) (RawValue, bool) {
	// The commonest values are short strings, whose tag takes two bytes, then numbers,
	// then short maps, arrays and timestamps.
	if len(b) >= 3 && b[0] == 0x8a && b[1] == 0x01 && b[2] < 0x80 {
		return RawValue{Kind: StringKind, Bytes: b[3:]}, int(b[2]) == len(b)-3
	}
	if len(b) >= 2 && b[0] == byte(IntegerKind<<3) {
		number, n := protowire.ConsumeVarint(b[1:])
		return RawValue{Kind: IntegerKind, Number: number}, n == len(b)-1
	}
	if len(b) == 9 && b[0] == byte(DoubleKind<<3|1) {
		return RawValue{Kind: DoubleKind, Number: binary.LittleEndian.Uint64(b[1:])}, true
	}
	if len(b) >= 2 && b[0] < 0x80 && b[0]&7 == byte(protowire.BytesType) && b[1] < 0x80 {
		kind := Kind(b[0] >> 3)
		return RawValue{Kind: kind, Bytes: b[2:]}, int(b[1]) == len(b)-2 && kind != 0 && kind.WireType() == protowire.BytesType
	}
	r := NewReader(b)
	number, layout, scalar, content := r.Next()
	kind := Kind(number)
	return RawValue{kind, scalar, content}, number != 0 && len(r.rest) == 0 && layout == kind.WireType()
}

// A Reader steps through the fields of one message without allocating. Its
// methods stop at the end and at malformed bytes, which [Reader.Malformed] tells apart.
type Reader struct {
	rest      []byte
	malformed bool
}

// NewReader returns a reader of the message in b.
func NewReader(b []byte) Reader { return Reader{rest: b} }

// Malformed reports whether the reader stopped before the end.
func (r *Reader) Malformed() bool { return r.malformed }

// Rest returns the bytes that have not been read.
func (r *Reader) Rest() []byte { return r.rest }

// Next returns the next field, as a scalar or as content. The number is 0 if there is none.
func (r *Reader) Next() (number protowire.Number, layout protowire.Type, scalar uint64, content []byte) {
	b := r.rest
	if len(b) == 0 {
		return 0, 0, 0, nil
	}
	number, layout, n := protowire.ConsumeTag(b)
	if n > 0 {
		switch b = b[n:]; layout {
		case protowire.BytesType:
			content, n = protowire.ConsumeBytes(b)
		case protowire.VarintType:
			scalar, n = protowire.ConsumeVarint(b)
		case protowire.Fixed64Type:
			scalar, n = protowire.ConsumeFixed64(b)
		default:
			n = protowire.ConsumeFieldValue(number, layout, b)
		}
	}
	if n < 0 {
		r.rest, r.malformed = nil, true
		return 0, 0, 0, nil
	}
	r.rest = b[n:]
	return number, layout, scalar, content
}

// NextBytes returns the content of the next length-prefixed field with this
// number, such as an element of an array, and skips all others.
func (r *Reader) NextBytes(want protowire.Number) ([]byte, bool) {
	if content, rest, ok := cutShortField(r.rest, want); ok {
		r.rest = rest
		return content, true
	}
	for {
		number, layout, _, content := r.Next()
		if number == 0 || number == want && layout == protowire.BytesType {
			return content, number != 0
		}
	}
}

// cutShortField is a shortcut for the usual case: b starts with the wanted field,
// and its tag and its length take one byte each.
func cutShortField(b []byte, want protowire.Number) (content, rest []byte, ok bool) {
	if len(b) < 2 || b[0] >= 0x80 || protowire.Number(b[0]) != want<<3|2 || b[1] >= 0x80 || int(b[1]) > len(b)-2 {
		return nil, nil, false
	}
	return b[2 : 2+int(b[1])], b[2+int(b[1]):], true
}

// NextEntry returns the next entry of the map with this field number.
func (r *Reader) NextEntry(number protowire.Number) (key, value []byte, ok bool) {
	content, ok := r.NextBytes(number)
	if key, rest, isShort := cutShortField(content, 1); isShort {
		if value, rest, isShort := cutShortField(rest, 2); isShort && len(rest) == 0 {
			return key, value, true
		}
	}
	entry := NewReader(content)
	for len(entry.rest) > 0 {
		switch part, layout, _, content := entry.Next(); {
		case layout != protowire.BytesType:
		case part == 1:
			key = content
		case part == 2:
			value = content
		}
	}
	if entry.malformed {
		r.rest, r.malformed = nil, true
		return nil, nil, false
	}
	return key, value, ok
}
