package codec

import (
	"math"
	"slices"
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

// longString is the length from which a string is worth the trouble of not copying it.
const longString = 256

// A buffer holds protobuf wire bytes as they are written. The methods that are
// named after a kind of value append the content of one Value message.
//
// A message's length comes before it, but is known only after it. To make room for
// a long length would move a large document once for each level that it nests. So
// long lengths, and long strings too, wait in a list until [buffer.since] copies
// everything to its place, once.
type buffer struct {
	bytes      []byte
	insertions []insertion // in the order of their places
	inserted   int         // how many bytes the insertions add
}

// An insertion is a length of 128 or more, which replaces the byte at an index of
// the buffer. If it is the length of a long string, that string follows it.
type insertion struct {
	at, length int
	text       string
}

func (in insertion) addedBytes() int {
	return protowire.SizeVarint(uint64(in.length)) - 1 + len(in.text)
}

// A position is a point in a buffer.
type position struct{ bytes, insertions, inserted int }

func (b *buffer) position() position { return position{len(b.bytes), len(b.insertions), b.inserted} }

// sizeSince returns how many wire bytes were written after p.
func (b *buffer) sizeSince(p position) int { return len(b.bytes) - p.bytes + b.inserted - p.inserted }

// since returns a copy of the wire bytes that were written after p. Every message
// that was opened after p must be closed.
func (b *buffer) since(p position) []byte { return b.copySince(p, nil) }

// copySince is [buffer.since] that uses the memory of room, if that is large enough.
func (b *buffer) copySince(p position, room []byte) []byte {
	out, from := slices.Grow(room[:0], b.sizeSince(p)), p.bytes
	for _, in := range b.insertions[p.insertions:] {
		out = append(out, b.bytes[from:in.at]...)
		out = append(protowire.AppendVarint(out, uint64(in.length)), in.text...)
		from = in.at + 1
	}
	return append(out, b.bytes[from:]...)
}

// longStrings returns the long strings that were written, in order.
func (b *buffer) longStrings() []string {
	found := make([]string, 0, len(b.insertions)/2) // the Value around each has a long length too
	for _, in := range b.insertions {
		if in.text != "" {
			found = append(found, in.text)
		}
	}
	return found
}

// expect makes room for n more elements of an array, each as large as what was written
// after p. Left to append, the buffer would be copied more often the longer the array is.
func (b *buffer) expect(n int, p position) {
	b.bytes = slices.Grow(b.bytes, min(n*(len(b.bytes)-p.bytes), largestKeptBuffer/2))
}

// rewind takes back what was written after p.
func (b *buffer) rewind(p position) {
	clear(b.insertions[p.insertions:]) // so that a pooled buffer keeps no string alive
	b.bytes, b.insertions, b.inserted = b.bytes[:p.bytes], b.insertions[:p.insertions], p.inserted
}

// insert adds an insertion that lies before everything written after p.
func (b *buffer) insert(p position, in insertion) {
	b.insertions = slices.Insert(b.insertions, p.insertions, in)
	b.inserted += in.addedBytes()
}

// open starts a field that holds a message, leaves one byte for its length, and
// returns where the message starts. The number is below 16.
func (b *buffer) open(number protowire.Number) position {
	b.bytes = append(b.bytes, byte(protowire.EncodeTag(number, protowire.BytesType)), 0)
	return b.position()
}

// close fills in the length of the message at start.
func (b *buffer) close(start position) {
	if length := b.sizeSince(start); length < 0x80 {
		b.bytes[start.bytes-1] = byte(length)
	} else {
		b.insert(start, insertion{at: start.bytes - 1, length: length})
	}
}

func (b *buffer) openKind(kind wire.Kind) position { return b.open(protowire.Number(kind)) }

// An openEntry is a map's entry whose value is being written.
type openEntry struct{ before, entry, value position }

func (b *buffer) openEntry(name string) openEntry {
	before, entry := b.position(), b.open(wire.MapEntries)
	b.stringField(entryKey, name)
	return openEntry{before, entry, b.open(entryValue)}
}

// closeEntry takes the entry back if no value was written, as for a transform.
func (b *buffer) closeEntry(e openEntry) {
	if b.sizeSince(e.value) == 0 {
		b.rewind(e.before)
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
	b.bytes = protowire.AppendTag(b.bytes, number, protowire.BytesType)
	if len(s) < longString {
		b.bytes = protowire.AppendString(b.bytes, s)
		return
	}
	b.insert(b.position(), insertion{len(b.bytes), len(s), s})
	b.bytes = append(b.bytes, 0)
}

func (b *buffer) null() { b.varintField(protowire.Number(wire.NullKind), 0) }
func (b *buffer) boolean(v bool) {
	b.varintField(protowire.Number(wire.BoolKind), protowire.EncodeBool(v))
}
func (b *buffer) integer(n int64)  { b.varintField(protowire.Number(wire.IntegerKind), uint64(n)) }
func (b *buffer) double(f float64) { b.doubleField(protowire.Number(wire.DoubleKind), f) }

func (b *buffer) blob(kind wire.Kind, content []byte) {
	b.bytes = protowire.AppendBytes(protowire.AppendTag(b.bytes, protowire.Number(kind), protowire.BytesType), content)
}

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
