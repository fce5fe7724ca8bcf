package codec

import (
	"math"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/firestorex/firestorex/internal/wire"
)

// The field numbers inside the messages that a Value holds.
const (
	entryKey      protowire.Number = 1 // of a map's entry
	entryValue    protowire.Number = 2
	arrayElements protowire.Number = 1 // ArrayValue.values
	timeSeconds   protowire.Number = 1 // of a Timestamp
	timeNanos     protowire.Number = 2
	geoLatitude   protowire.Number = 1 // of a LatLng
	geoLongitude  protowire.Number = 2
)

// A buffer holds protobuf wire bytes as they are written. The methods that are
// named after a kind of value append the content of one Value message.
type buffer struct{ bytes []byte }

// open starts a field that holds a message, and returns where the message starts.
// Its length is not yet known, so one byte is left for it. The number is below 16.
func (b *buffer) open(number protowire.Number) int {
	b.bytes = append(b.bytes, byte(protowire.EncodeTag(number, protowire.BytesType)), 0)
	return len(b.bytes)
}

// close fills in the length of the message at start, and moves the message along
// if its length takes more than the one byte.
func (b *buffer) close(start int) {
	if length := len(b.bytes) - start; length < 0x80 {
		b.bytes[start-1] = byte(length)
	} else {
		b.closeLong(start)
	}
}

func (b *buffer) closeLong(start int) {
	length := len(b.bytes) - start
	extra := protowire.SizeVarint(uint64(length)) - 1
	b.bytes = append(b.bytes, make([]byte, extra)...)
	copy(b.bytes[start+extra:], b.bytes[start:])
	protowire.AppendVarint(b.bytes[:start-1], uint64(length))
}

func (b *buffer) openKind(kind wire.Kind) int { return b.open(protowire.Number(kind)) }

// An openEntry is a map's entry whose value is being written.
type openEntry struct{ before, entry, value int }

func (b *buffer) openEntry(name string) openEntry {
	before, entry := len(b.bytes), b.open(wire.MapEntries)
	key := b.open(entryKey)
	b.bytes = append(b.bytes, name...)
	b.close(key)
	return openEntry{before, entry, b.open(entryValue)}
}

// closeEntry takes the entry back if no value was written, as for a transform.
func (b *buffer) closeEntry(e openEntry) {
	if len(b.bytes) == e.value {
		b.bytes = b.bytes[:e.before]
		return
	}
	b.close(e.value)
	b.close(e.entry)
}

func (b *buffer) varintField(number protowire.Number, n uint64) {
	b.bytes = protowire.AppendVarint(protowire.AppendTag(b.bytes, number, protowire.VarintType), n)
}

func (b *buffer) doubleField(number protowire.Number, f float64) {
	b.bytes = protowire.AppendFixed64(protowire.AppendTag(b.bytes, number, protowire.Fixed64Type), math.Float64bits(f))
}

func (b *buffer) stringField(number protowire.Number, s string) {
	b.bytes = protowire.AppendString(protowire.AppendTag(b.bytes, number, protowire.BytesType), s)
}

func (b *buffer) bytesField(number protowire.Number, content []byte) {
	b.bytes = protowire.AppendBytes(protowire.AppendTag(b.bytes, number, protowire.BytesType), content)
}

func (b *buffer) null() { b.varintField(protowire.Number(wire.NullKind), 0) }
func (b *buffer) boolean(v bool) {
	b.varintField(protowire.Number(wire.BoolKind), protowire.EncodeBool(v))
}
func (b *buffer) integer(n int64)  { b.varintField(protowire.Number(wire.IntegerKind), uint64(n)) }
func (b *buffer) double(f float64) { b.doubleField(protowire.Number(wire.DoubleKind), f) }

func (b *buffer) blob(kind wire.Kind, content []byte) { b.bytesField(protowire.Number(kind), content) }

// timestamp rounds t down to a microsecond, as the server does.
func (b *buffer) timestamp(t time.Time) {
	start := b.openKind(wire.TimestampKind)
	if seconds := t.Unix(); seconds != 0 {
		b.varintField(timeSeconds, uint64(seconds))
	}
	if nanos := t.Nanosecond() / 1000 * 1000; nanos != 0 {
		b.varintField(timeNanos, uint64(nanos))
	}
	b.close(start)
}

func (b *buffer) geoPoint(latitude, longitude float64) {
	start := b.openKind(wire.GeoPointKind)
	b.doubleField(geoLatitude, latitude)
	b.doubleField(geoLongitude, longitude)
	b.close(start)
}

// isStorableTime reports whether a time in seconds since 1970 is in the years 1 to 9999.
func isStorableTime(seconds int64) bool { return -62135596800 <= seconds && seconds < 253402300800 }
