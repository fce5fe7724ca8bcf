package mutate

import (
	"bytes"
	"encoding/binary"
	"maps"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/firestorex/firestorex/internal/wire"
)

// The changes of one commit run one after another, so the time that each takes
// bounds a document's rate. They therefore work on wire bytes, and take apart only
// the maps and arrays that they must look into.

// A value is the wire form of a pb.Value. nil stands for a field that is absent.
type value []byte

// fields are the fields of a document or of a map.
type fields map[string]value

// The numbers of the protobuf fields that package wire does not name.
const (
	arrayElements protowire.Number = 1 // ArrayValue.values
	entryKey      protowire.Number = 1
	entryValue    protowire.Number = 2
)

func fieldsOf(doc *pb.Document) fields { return parseFields(wire.Packed(doc), wire.DocumentEntries) }

// parseFields stops at malformed bytes. The codec has refused those by then.
func parseFields(entries []byte, number protowire.Number) fields {
	parsed := fields{}
	for r := wire.NewReader(entries); ; {
		name, v, ok := r.NextEntry(number)
		if !ok {
			return parsed
		}
		parsed[string(name)] = v
	}
}

func (v value) parse() wire.RawValue {
	parsed, _ := wire.ParseValue(v)
	return parsed
}

func (v value) is(kind wire.Kind) bool { return v.parse().Kind == kind }

// fields returns the fields of v, or none if it is not a map.
func (v value) fields() fields {
	if parsed := v.parse(); parsed.Kind == wire.MapKind {
		return parseFields(parsed.Bytes, wire.MapEntries)
	}
	return fields{}
}

// elements returns the elements of v, or none if it is not an array.
func (v value) elements() (elements []value) {
	parsed := v.parse()
	if parsed.Kind != wire.ArrayKind {
		return nil
	}
	for r := wire.NewReader(parsed.Bytes); ; {
		element, ok := r.NextBytes(arrayElements)
		if !ok {
			return elements
		}
		elements = append(elements, element)
	}
}

func appendField(b []byte, number protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(b, number, protowire.BytesType), content)
}

// pack returns f as the entries of the protobuf map with this number.
func (f fields) pack(number protowire.Number) []byte {
	const entryOverhead = 12 // three tags, and three lengths of up to 2 MB
	size := 0
	for name, v := range f {
		size += len(name) + len(v) + entryOverhead
	}
	b := make([]byte, 0, size)
	for name, v := range f {
		b = protowire.AppendTag(b, number, protowire.BytesType)
		b = protowire.AppendVarint(b, uint64(2+protowire.SizeBytes(len(name))+protowire.SizeBytes(len(v))))
		b = protowire.AppendString(protowire.AppendTag(b, entryKey, protowire.BytesType), name)
		b = appendField(b, entryValue, v)
	}
	return b
}

func mapOf(f fields) value {
	return appendField(nil, protowire.Number(wire.MapKind), f.pack(wire.MapEntries))
}

func arrayOf(elements []value) value {
	var content []byte
	for _, element := range elements {
		content = appendField(content, arrayElements, element)
	}
	return appendField(nil, protowire.Number(wire.ArrayKind), content)
}

// at returns the value at path.
func (f fields) at(path []string) value {
	v := f[path[0]]
	for _, name := range path[1:] {
		v = v.fields()[name]
	}
	return v
}

// set stores v at path and makes the maps that lead there. A nil v deletes the field.
func (f fields) set(path []string, v value) {
	switch name := path[0]; {
	case len(path) > 1:
		if v != nil || f[name].is(wire.MapKind) {
			inner := f[name].fields()
			inner.set(path[1:], v)
			f[name] = mapOf(inner)
		}
	case v == nil:
		delete(f, name)
	default:
		f[name] = v
	}
}

// equal reports whether a and b hold the same. Their bytes may differ all the same,
// since the entries of a map come in any order.
func equal(a, b value) bool {
	if bytes.Equal(a, b) {
		return true
	}
	switch x, y := a.parse(), b.parse(); {
	case x.Kind != y.Kind:
		return false
	case x.Kind == wire.MapKind:
		return maps.EqualFunc(a.fields(), b.fields(), equal)
	case x.Kind == wire.ArrayKind:
		return slices.EqualFunc(a.elements(), b.elements(), equal)
	default:
		return x.Number == y.Number && bytes.Equal(x.Bytes, y.Bytes)
	}
}

// fingerprint returns text that two values have in common exactly if they are [equal].
func (v value) fingerprint() string { return string(v.appendFingerprint(nil)) }

func (v value) appendFingerprint(b []byte) []byte {
	parsed := v.parse()
	b = append(b, byte(parsed.Kind))
	switch parsed.Kind {
	case wire.MapKind:
		f := v.fields()
		b = binary.AppendUvarint(b, uint64(len(f)))
		for _, name := range slices.Sorted(maps.Keys(f)) {
			b = f[name].appendFingerprint(protowire.AppendString(b, name))
		}
	case wire.ArrayKind:
		elements := v.elements()
		b = binary.AppendUvarint(b, uint64(len(elements)))
		for _, element := range elements {
			b = element.appendFingerprint(b)
		}
	default:
		b = protowire.AppendBytes(binary.AppendUvarint(b, parsed.Number), parsed.Bytes)
	}
	return b
}
