package codec

import (
	"math"
	"reflect"
	"time"
	"unicode/utf8"

	"cloud.google.com/go/firestore"
	"google.golang.org/genproto/googleapis/type/latlng"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/firestorex/firestorex/internal/sdk"
	"github.com/firestorex/firestorex/internal/wire"
)

// dynamic decodes a value for which no Go type is given, as DocumentSnapshot.Data does.
func (d *decoder) dynamic(s storedValue) (any, *DecodeError) {
	switch s.Kind {
	case wire.NullKind:
		return nil, nil
	case wire.BoolKind:
		return s.Number != 0, nil
	case wire.IntegerKind:
		return int64(s.Number), nil
	case wire.DoubleKind:
		return math.Float64frombits(s.Number), nil
	case wire.StringKind:
		return d.text(s.Bytes)
	case wire.BytesKind:
		return append([]byte{}, s.Bytes...), nil
	case wire.TimestampKind:
		return parseTime(s.Bytes)
	case wire.GeoPointKind:
		return parseGeoPoint(s.Bytes)
	case wire.ReferenceKind:
		return d.reference(s.Bytes)
	case wire.ArrayKind, wire.MapKind:
		if d.depth++; d.depth > maxDecodeDepth {
			return nil, tooDeep()
		}
		defer func() { d.depth-- }()
		if s.Kind == wire.ArrayKind {
			return d.dynamicArray(s.Bytes)
		}
		return d.dynamicMap(s)
	}
	return nil, misfitf("it is of a type that this release does not know")
}

func (d *decoder) dynamicArray(b []byte) (any, *DecodeError) {
	n, ok := countElements(b)
	if !ok {
		return nil, malformed()
	}
	array, r := make([]any, n), wire.NewReader(b)
	for i := range array {
		element, _ := r.NextBytes(arrayElements)
		raw, ok := wire.ParseValue(element)
		if !ok {
			return nil, malformed()
		}
		var err *DecodeError
		if array[i], err = d.dynamic(storedValue{RawValue: raw}); err != nil {
			return nil, err.inside(step{inArray: true, index: i})
		}
	}
	return array, nil
}

func (d *decoder) dynamicMap(s storedValue) (any, *DecodeError) {
	m := make(map[string]any, countEntries(s))
	if err := d.intoDynamicMap(s, m); err != nil {
		return nil, err
	}
	if name, _ := m[vectorTypeField].(string); name == vectorTypeName {
		var vector firestore.Vector64
		err := intoVector(s, reflect.ValueOf(&vector).Elem())
		return vector, err
	}
	if len(m) == 1 {
		return bsonFromMap(m)
	}
	return m, nil
}

func (d *decoder) intoDynamicMap(s storedValue, m map[string]any) *DecodeError {
	return d.eachEntry(s, false, func(name string, value storedValue) (err *DecodeError) {
		m[name], err = d.dynamic(value)
		return err
	})
}

// text copies a string out of the input. Short strings share small blocks of
// memory, which saves most of a document's allocations, and keeps little alive
// when the caller holds on to only one of them.
func (d *decoder) text(b []byte) (string, *DecodeError) {
	const blockSize, longestShared = 256, 64
	if len(b) >= longString {
		if text, ok := d.known.find(b); ok {
			return text, nil
		}
	}
	if !utf8.Valid(b) {
		return "", misfitf("the string is not UTF-8")
	}
	if len(b) > longestShared || len(b) <= 1 {
		return string(b), nil
	}
	if d.strings.Cap()-d.strings.Len() < len(b) {
		d.strings.Reset()
		d.strings.Grow(min(blockSize, d.inputSize))
	}
	d.strings.Write(b)
	return d.strings.String()[d.strings.Len()-len(b):], nil
}

// knownStrings are long strings that the input is likely to hold, and that need no new copy.
type knownStrings struct {
	ordered []string          // those still expected, in the likely order
	set     map[string]string // the same, once the input has had another order
}

func (k *knownStrings) find(b []byte) (text string, ok bool) {
	if len(k.ordered) > 0 && k.ordered[0] == string(b) {
		text, k.ordered = k.ordered[0], k.ordered[1:]
		return text, true
	}
	if len(k.ordered) > 0 {
		k.set = make(map[string]string, len(k.ordered))
		for _, text := range k.ordered {
			k.set[text] = text
		}
		k.ordered = nil
	}
	text, ok = k.set[string(b)]
	return text, ok
}

// readPair reads a message that holds two numbers, such as a timestamp.
func readPair(b []byte, first, second protowire.Number, want protowire.Type) (x, y uint64, ok bool) {
	for r := wire.NewReader(b); ; {
		switch number, layout, scalar, _ := r.Next(); {
		case number == 0:
			return x, y, !r.Malformed()
		case number == first && layout == want:
			x = scalar
		case number == second && layout == want:
			y = scalar
		}
	}
}

func parseTime(b []byte) (time.Time, *DecodeError) {
	seconds, nanos, ok := readPair(b, timeSeconds, timeNanos, protowire.VarintType)
	if !ok || !isStorableTime(int64(seconds)) || nanos >= uint64(time.Second) {
		return time.Time{}, misfitf("the timestamp is not valid")
	}
	return time.Unix(int64(seconds), int64(nanos)).UTC(), nil
}

func parseGeoPoint(b []byte) (*latlng.LatLng, *DecodeError) {
	latitude, longitude, ok := readPair(b, geoLatitude, geoLongitude, protowire.Fixed64Type)
	if !ok {
		return nil, malformed()
	}
	return &latlng.LatLng{Latitude: math.Float64frombits(latitude), Longitude: math.Float64frombits(longitude)}, nil
}

func (d *decoder) reference(b []byte) (*firestore.DocumentRef, *DecodeError) {
	// The SDK keeps the whole path at each level of a reference, so its memory
	// grows with the square of the name's length.
	const longestName = 8 << 10
	var ref *firestore.DocumentRef
	if len(b) <= longestName && utf8.Valid(b) {
		if d.client != nil {
			ref = d.client.DocFromFullPath(string(b))
		}
		if ref == nil && sdk.Check() == nil {
			ref = sdk.Reference(d.client, string(b))
		}
	}
	if ref == nil {
		return nil, misfitf("the reference is not the name of a document")
	}
	return ref, nil
}

// intoVector fills a firestore.Vector32 or a firestore.Vector64.
func intoVector(s storedValue, v reflect.Value) *DecodeError {
	notAVector := func() *DecodeError { return misfitf("the map is not a vector of doubles") }
	typeBytes, _ := wire.FindEntry(s.Bytes, s.entriesNumber(), vectorTypeField)
	arrayBytes, _ := wire.FindEntry(s.Bytes, s.entriesNumber(), vectorValueField)
	typeName, hasType := wire.ParseValue(typeBytes)
	array, hasArray := wire.ParseValue(arrayBytes)
	n, ok := countElements(array.Bytes)
	if !hasType || !hasArray || !ok || typeName.Kind != wire.StringKind || string(typeName.Bytes) != vectorTypeName || array.Kind != wire.ArrayKind {
		return notAVector()
	}
	v.Set(reflect.MakeSlice(v.Type(), n, n))
	r := wire.NewReader(array.Bytes)
	for i := range n {
		element, _ := r.NextBytes(arrayElements)
		number, ok := wire.ParseValue(element)
		if !ok || number.Kind != wire.DoubleKind {
			return notAVector()
		}
		v.Index(i).SetFloat(math.Float64frombits(number.Number))
	}
	return nil
}
