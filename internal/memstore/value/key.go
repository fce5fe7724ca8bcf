package value

import (
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/memstore/resource"
)

// Values are compared through keys: byte strings that sort as the service sorts
// the values, and are equal when the values are equivalent, as 1 and 1.0 are.
// No key is a prefix of another, so keys can be joined, and inverting the bytes
// of one reverses its order. The first byte of a key is one of these tags.
const (
	tagEnd byte = iota + 1 // closes a path, an array or a map
	tagNull
	tagMinKey
	tagBool
	tagNaN
	tagNumber
	tagTimestamp
	tagBSONTimestamp
	tagString
	tagBytes
	tagBSONBinary
	tagReference
	tagObjectID
	tagGeoPoint
	tagRegex
	tagArray
	tagVector
	tagMap
	tagMaxKey
)

// The keys of null and of NaN.
const (
	NullKey = string(tagNull)
	NaNKey  = string(tagNaN)
)

// MaxIndexedBytes is how much of a value a query can see.
const MaxIndexedBytes = 1500

// Key returns a string that sorts as v does, and is the same for equivalent values.
func Key(v *pb.Value) string { return string(appendKey(make([]byte, 0, 64), v)) }

// IndexKey is [Key] for the part of v that an index holds.
func IndexKey(v *pb.Value) string { return Key(truncate(v, MaxIndexedBytes)) }

// AppendIndexKey appends the [IndexKey] of v.
func AppendIndexKey(b []byte, v *pb.Value) []byte { return appendKey(b, truncate(v, MaxIndexedBytes)) }

// truncate returns the part of v that fits in about room bytes.
func truncate(v *pb.Value, room int) *pb.Value {
	if Size(v) <= room || IsOpaque(v) {
		return v
	}
	room = max(room, 0)
	switch x := v.ValueType.(type) {
	case *pb.Value_StringValue:
		return &pb.Value{ValueType: &pb.Value_StringValue{StringValue: x.StringValue[:room]}}
	case *pb.Value_BytesValue:
		return &pb.Value{ValueType: &pb.Value_BytesValue{BytesValue: x.BytesValue[:room]}}
	case *pb.Value_ArrayValue:
		var kept []*pb.Value
		for _, e := range x.ArrayValue.GetValues() {
			if room > 0 {
				kept, room = append(kept, truncate(e, room)), room-Size(e)
			}
		}
		return Array(kept)
	case *pb.Value_MapValue:
		kept, f := Fields{}, x.MapValue.GetFields()
		for _, name := range slices.Sorted(maps.Keys(f)) {
			if room > 0 {
				room -= len(name) + 1
				kept[name], room = truncate(f[name], room), room-Size(f[name])
			}
		}
		return Map(kept)
	}
	return v
}

func appendKey(b []byte, v *pb.Value) []byte {
	switch x := v.GetValueType().(type) {
	case *pb.Value_BooleanValue:
		if x.BooleanValue {
			return append(b, tagBool, 1)
		}
		return append(b, tagBool, 0)
	case *pb.Value_IntegerValue:
		if n := x.IntegerValue; n < -1<<53 || n > 1<<53 { // a double may not hold it exactly
			d, _ := parseDecimal(strconv.FormatInt(n, 10))
			return d.appendKey(b)
		}
		return appendNumber(b, float64(x.IntegerValue), 0)
	case *pb.Value_DoubleValue:
		return appendNumber(b, x.DoubleValue, 0)
	case *pb.Value_TimestampValue:
		b = appendInt(append(b, tagTimestamp), x.TimestampValue.GetSeconds())
		return binary.BigEndian.AppendUint32(b, uint32(x.TimestampValue.GetNanos()))
	case *pb.Value_StringValue:
		return appendText(b, tagString, x.StringValue)
	case *pb.Value_BytesValue:
		return appendText(b, tagBytes, string(x.BytesValue))
	case *pb.Value_ReferenceValue:
		return append(appendSegments(b, x.ReferenceValue), tagEnd)
	case *pb.Value_GeoPointValue:
		b = appendNumber(append(b, tagGeoPoint), x.GeoPointValue.GetLatitude(), 0)
		return appendNumber(b, x.GeoPointValue.GetLongitude(), 0)
	case *pb.Value_ArrayValue:
		return appendElements(append(b, tagArray), x.ArrayValue.GetValues())
	case *pb.Value_MapValue:
		if bson, ok := asBSON(v); ok {
			return bson.appendKey(b)
		}
		if IsVector(v) {
			elements := VectorElements(v)
			return appendElements(appendInt(append(b, tagVector), int64(len(elements))), elements)
		}
		b = append(b, tagMap)
		f := x.MapValue.GetFields()
		for _, name := range slices.Sorted(maps.Keys(f)) {
			b = appendKey(appendText(b, tagString, name), f[name])
		}
		return append(b, tagEnd)
	}
	return append(b, tagNull)
}

func appendElements(b []byte, elements []*pb.Value) []byte {
	for _, e := range elements {
		b = appendKey(b, e)
	}
	return append(b, tagEnd)
}

// appendNumber encodes a number that is exactly f if side is 0, or else just below
// (-1) or just above (1) it.
func appendNumber(b []byte, f float64, side int) []byte {
	if math.IsNaN(f) {
		return append(b, tagNaN)
	}
	bits := math.Float64bits(f) | 1<<63
	if f < 0 {
		bits = ^bits
	}
	b = binary.BigEndian.AppendUint64(append(b, tagNumber), bits)
	return append(b, byte(side+1))
}

func appendInt(b []byte, n int64) []byte {
	return binary.BigEndian.AppendUint64(b, uint64(n)^1<<63)
}

func appendText(b []byte, tag byte, s string) []byte {
	b = append(append(b, tag), strings.ReplaceAll(s, "\x00", "\x00\xff")...)
	return append(b, 0, 1)
}

// appendSegments encodes a path but leaves it open, which makes it a prefix of
// the keys of all that lies under the path.
func appendSegments(b []byte, path string) []byte {
	b = append(b, tagReference)
	if path == "" {
		return b
	}
	for id := range strings.SplitSeq(path, "/") {
		if n, ok := resource.NumericID(id); ok {
			b = appendInt(append(b, tagNumber), n)
		} else {
			b = appendText(b, tagString, id)
		}
	}
	return b
}

// PathKey is the key of a document's path within its database.
func PathKey(path string) string { return string(AppendPathKey(make([]byte, 0, 128), path)) }

// AppendPathKey appends the [PathKey] of path.
func AppendPathKey(b []byte, path string) []byte { return append(appendSegments(b, path), tagEnd) }

// Invert returns a key that sorts in the opposite direction.
func Invert(key string) string {
	b := []byte(key)
	InvertBytes(b)
	return string(b)
}

// InvertBytes is [Invert] in place.
func InvertBytes(key []byte) {
	for i := range key {
		key[i] = ^key[i]
	}
}

// KeySet returns the distinct keys of values.
func KeySet(values []*pb.Value) map[string]bool {
	set := make(map[string]bool, len(values))
	for _, v := range values {
		set[Key(v)] = true
	}
	return set
}
