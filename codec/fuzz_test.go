package codec_test

import (
	"bytes"
	"errors"
	"net/netip"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/genproto/googleapis/type/latlng"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/codec/testdata/types"
	"github.com/firestorex/firestorex/internal/wire"
)

// everything has a field of each form.
type everything struct {
	ID     string `firestorex:"id"`
	Bool   bool
	Int    int32
	Uint   uint64
	Float  float32
	Text   string
	Bytes  []byte
	Time   time.Time
	Day    *types.Day
	Point  *latlng.LatLng
	Ref    *firestore.DocumentRef
	Vector firestore.Vector32
	Regex  firestore.BSONRegex
	Amount types.Decimal
	Cents  types.Cents
	UUID   types.UUID `firestorex:"text"`
	Pair   [2]int
	Labels map[string]string
	ByInt  map[int8]bool
	ByAddr map[netip.Addr]float64
	Any    any
	Next   *everything
	List   []everything
	*types.Address
}

func newEverything() everything {
	day := types.Day(noon)
	e := everything{
		Bool: true, Int: -3, Uint: 1 << 62, Float: 0.5, Text: "text", Bytes: []byte{1}, Time: noon, Day: &day,
		Point: &latlng.LatLng{Latitude: 1, Longitude: 2}, Ref: docRef, Vector: firestore.Vector32{1, 2}, Regex: firestore.BSONRegex{Pattern: "a"},
		UUID: types.UUID{1, 2, 3, 4}, Pair: [2]int{1, 2}, Labels: map[string]string{"a": "b"}, ByInt: map[int8]bool{-1: true},
		ByAddr: map[netip.Addr]float64{netip.MustParseAddr("::1"): 1}, Any: []any{nil, object{"n": int64(1)}}, Address: &types.Address{City: "Oslo"},
	}
	_, _ = e.Amount.UnmarshalText([]byte("1999")), e.Cents.UnmarshalFirestore(int64(5))
	return e
}

func packed(entries []byte) *pb.Document {
	doc := &pb.Document{Name: docName}
	wire.SetPacked(doc, entries)
	return doc
}

func FuzzUnmarshal(f *testing.F) {
	inner, outer := newEverything(), newEverything()
	outer.Next, outer.List = &inner, []everything{inner}
	for _, v := range []any{inner, outer, object{"int": 1.0, "Amount": object{}, "UUID": []int{1}, "Any": firestore.BSONInt32(1)}} {
		f.Add(wire.Packed(must(defaultCodec.Set(docName, v)).GetUpdate()))
	}
	f.Fuzz(checkDecodesOrFails)
}

// The fuzzer is slow to start, so every run of the tests also damages a document at random.
func TestRandomlyDamagedDocuments(t *testing.T) {
	inner, outer := newEverything(), newEverything()
	outer.Next, outer.List = &inner, []everything{inner}
	whole := wire.Packed(must(defaultCodec.Set(docName, outer)).GetUpdate())
	forEachSeed(t, func(g *generator, _ string) {
		entries := bytes.Clone(whole)
		for range 1 + g.IntN(3) {
			entries[g.IntN(len(entries))] = byte(g.Uint32())
		}
		checkDecodesOrFails(t, entries)
	})
}

func checkDecodesOrFails(t *testing.T, entries []byte) {
	doc := packed(entries)
	var typed everything
	var untyped object
	typedErr, untypedErr := codec.Unmarshal(doc, &typed), codec.Unmarshal(doc, &untyped)
	for _, err := range []error{typedErr, untypedErr} {
		if _, ok := errors.AsType[*codec.DecodeError](err); err != nil && !ok {
			t.Fatalf("the error %v is not a DecodeError", err)
		}
	}
	wire.Field(doc, []string{"Next", "Labels", "a"})
	if typedErr == nil { // what was read can be written again, unless it is too deep for the service
		if _, err := defaultCodec.Set(docName, &typed); err != nil && !strings.Contains(err.Error(), "deep") {
			t.Errorf("cannot store what was read: %v", err)
		}
	}
	if untypedErr == nil { // what was read survives another round trip
		if w, err := defaultCodec.Set(docName, untyped); err == nil {
			var again object
			if err := codec.Unmarshal(w.GetUpdate(), &again); err != nil {
				t.Fatal(err)
			}
			if !reflect.DeepEqual(again, untyped) {
				checkEqual(t, "after a round trip", again, untyped, cmpopts.EquateNaNs(), cmpopts.EquateApproxTime(time.Microsecond))
			}
		}
	}
}

func lengthPrefixed(number protowire.Number, parts ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), slices.Concat(parts...))
}

func entryOf(number protowire.Number, name string, value []byte) []byte {
	return lengthPrefixed(number, lengthPrefixed(1, []byte(name)), lengthPrefixed(2, value))
}

// It is not parallel, since it counts the allocations of the whole process.
func TestHostileBytesFailWithinBoundedMemory(t *testing.T) {
	const mapValue, arrayValue, reference, text, timestamp = 6, 9, 5, 17, 10
	deep := []byte{11 << 3, 0}
	for range 2000 {
		deep = lengthPrefixed(mapValue, entryOf(1, "Next", deep))
	}
	whole := wire.Packed(must(defaultCodec.Set(docName, newEverything())).GetUpdate())
	for name, entries := range map[string][]byte{
		"cut short":         whole[:len(whole)-1],
		"a length of 2^62":  protowire.AppendVarint([]byte{2<<3 | 2}, 1<<62),
		"deep":              entryOf(2, "Next", deep),
		"empty elements":    entryOf(2, "List", lengthPrefixed(arrayValue, bytes.Repeat(lengthPrefixed(1), 200_000))),
		"bad elements":      entryOf(2, "List", lengthPrefixed(arrayValue, bytes.Repeat(lengthPrefixed(1, []byte{0, 0}), 200_000))),
		"empty entries":     entryOf(2, "Labels", lengthPrefixed(mapValue, bytes.Repeat(lengthPrefixed(1), 200_000))),
		"a long reference":  entryOf(2, "Ref", lengthPrefixed(reference, []byte(docName+strings.Repeat("/c/d", 100_000)))),
		"not a reference":   entryOf(2, "Ref", lengthPrefixed(reference, []byte("projects/p/databases/d/documents/c//c/secret"))),
		"not UTF-8":         entryOf(2, "Text", lengthPrefixed(text, []byte("secret\xff"))),
		"no value":          entryOf(2, "Text", nil),
		"an unknown kind":   entryOf(2, "Any", lengthPrefixed(40, []byte("secret"))),
		"the year 100,000":  entryOf(2, "Time", lengthPrefixed(timestamp, protowire.AppendVarint([]byte{1 << 3}, 3e12))),
		"unfinished groups": bytes.Repeat([]byte{3<<3 | 3}, 200_000),
	} {
		t.Run(name, func(t *testing.T) {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			checkError(t, codec.Unmarshal(packed(entries), new(everything)), codes.FailedPrecondition)
			checkError(t, codec.Unmarshal(packed(entries), new(object)), codes.FailedPrecondition)
			runtime.ReadMemStats(&after)
			if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 2<<20 {
				t.Errorf("%d bytes of input made it allocate %d", len(entries), allocated)
			}
		})
	}
}
