package storage

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/memstore/value"
)

// A version's fields are kept in protobuf's wire format, with each map in order of
// name, so that equal documents have equal bytes. Package proto takes several times
// as long over maps and oneofs, so the common types are encoded and decoded here.

// Field numbers, from Firestore's document.proto.
const (
	documentFields = 2 // of pb.Document
	mapFields      = 1 // of pb.MapValue
	arrayValues    = 1 // of pb.ArrayValue

	entryName, entryValue = 1, 2 // of one entry of a map

	// Those of pb.Value.
	booleanValue = 1
	integerValue = 2
	doubleValue  = 3
	mapValue     = 6
	arrayValue   = 9
	stringValue  = 17
	bytesValue   = 18
)

// EncodeFields returns the [Version.Data] of a document that has the fields f.
func EncodeFields(f value.Fields) []byte {
	// The copy has no spare capacity, which the budget for history would not count.
	return bytes.Clone(appendFields(make([]byte, 0, 512), documentFields, f))
}

func appendFields(b []byte, number protowire.Number, f value.Fields) []byte {
	names := slices.AppendSeq(make([]string, 0, 16), maps.Keys(f))
	slices.Sort(names)
	for _, name := range names {
		b = appendTag(b, number)
		start := len(b)
		b = protowire.AppendString(appendTag(b, entryName), name)
		b = insertLength(appendValue(b, entryValue, f[name]), start)
	}
	return b
}

// appendValue appends v as the field of the given number.
func appendValue(b []byte, number protowire.Number, v *pb.Value) []byte {
	b = appendTag(b, number)
	start := len(b)
	switch x := v.GetValueType().(type) {
	case *pb.Value_BooleanValue:
		b = protowire.AppendVarint(protowire.AppendTag(b, booleanValue, protowire.VarintType), protowire.EncodeBool(x.BooleanValue))
	case *pb.Value_IntegerValue:
		b = protowire.AppendVarint(protowire.AppendTag(b, integerValue, protowire.VarintType), uint64(x.IntegerValue))
	case *pb.Value_DoubleValue:
		b = protowire.AppendFixed64(protowire.AppendTag(b, doubleValue, protowire.Fixed64Type), math.Float64bits(x.DoubleValue))
	case *pb.Value_StringValue:
		b = protowire.AppendString(appendTag(b, stringValue), x.StringValue)
	case *pb.Value_BytesValue:
		b = protowire.AppendBytes(appendTag(b, bytesValue), x.BytesValue)
	case *pb.Value_MapValue:
		b = appendTag(b, mapValue)
		inner := len(b)
		b = insertLength(appendFields(b, mapFields, x.MapValue.GetFields()), inner)
	case *pb.Value_ArrayValue:
		b = appendTag(b, arrayValue)
		inner := len(b)
		for _, e := range x.ArrayValue.GetValues() {
			b = appendValue(b, arrayValues, e)
		}
		b = insertLength(b, inner)
	default:
		other, err := proto.Marshal(v)
		if err != nil {
			panic(fmt.Sprintf("memstore: encoding a value that came off the wire: %v", err))
		}
		b = append(b, other...)
	}
	return insertLength(b, start)
}

// appendTag appends the tag of a length-delimited field.
func appendTag(b []byte, number protowire.Number) []byte {
	return protowire.AppendTag(b, number, protowire.BytesType)
}

// insertLength puts the length of b[start:] before it.
func insertLength(b []byte, start int) []byte {
	return slices.Insert(b, start, protowire.AppendVarint(make([]byte, 0, 10), uint64(len(b)-start))...)
}

// decodeFields decodes a run of map entries.
func decodeFields(entries []byte) value.Fields {
	f := value.Fields{}
	for len(entries) > 0 {
		var name, data []byte
		name, data, entries = nextEntry(entries)
		f[string(name)] = decodeValue(data)
	}
	return f
}

func decodeValue(data []byte) *pb.Value {
	number, _, n := protowire.ConsumeTag(data)
	switch number {
	case booleanValue:
		return &pb.Value{ValueType: &pb.Value_BooleanValue{BooleanValue: data[n] != 0}}
	case integerValue:
		bits, _ := protowire.ConsumeVarint(data[n:])
		return value.Integer(int64(bits))
	case doubleValue:
		bits, _ := protowire.ConsumeFixed64(data[n:])
		return value.Double(math.Float64frombits(bits))
	case stringValue:
		text, _ := nextField(data)
		return &pb.Value{ValueType: &pb.Value_StringValue{StringValue: string(text)}}
	case mapValue:
		entries, _ := nextField(data)
		return value.Map(decodeFields(entries))
	case arrayValue:
		var elements []*pb.Value
		for rest, _ := nextField(data); len(rest) > 0; {
			data, rest = nextField(rest)
			elements = append(elements, decodeValue(data))
		}
		return value.Array(elements)
	}
	v := &pb.Value{}
	if err := proto.Unmarshal(data, v); err != nil {
		panic(fmt.Sprintf("memstore: decoding a stored value: %v", err))
	}
	return v
}

// findValue returns the encoded value at p in a run of map entries, or nil.
func findValue(entries []byte, p value.Path) []byte {
	for len(entries) > 0 {
		var name, data []byte
		if name, data, entries = nextEntry(entries); string(name) != p[0] {
			continue
		}
		if len(p) == 1 {
			return data
		}
		if number, _, _ := protowire.ConsumeTag(data); number != mapValue {
			return nil
		}
		inner, _ := nextField(data)
		return findValue(inner, p[1:])
	}
	return nil
}

// nextEntry splits off the first of a run of map entries.
func nextEntry(entries []byte) (name, data, rest []byte) {
	entry, rest := nextField(entries)
	name, entry = nextField(entry)
	data, _ = nextField(entry)
	return name, data, rest
}

// nextField splits off a length-delimited field.
func nextField(data []byte) (contents, rest []byte) {
	_, _, tagLength := protowire.ConsumeTag(data)
	contents, n := protowire.ConsumeBytes(data[tagLength:])
	return contents, data[tagLength+n:]
}
