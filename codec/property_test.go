package codec_test

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/genproto/googleapis/type/latlng"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/codec/testdata/types"
)

var propertyCases = flag.Int("cases", 500, "how many random types each property is tried on")

// A generator makes random types that the SDK stores without loss, and values of them.
type generator struct {
	*rand.Rand
	names int
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

// leaves holds a few values of each type that has no parts of its own.
var leaves = [][]any{
	{false, true}, {0, -1, math.MaxInt}, {int8(0), int8(-128)}, {int32(0), int32(300)}, {int64(0), int64(math.MinInt64), int64(1<<53 + 1)},
	{uint8(0), uint8(255)}, {uint32(0), uint32(math.MaxUint32)}, {float32(0), float32(0.1), float32(3)},
	{0.0, math.Copysign(0, -1), 2.0, -1e300, math.Inf(1), math.NaN()},
	{"", "a", "żółć ✓", strings.Repeat("long ", 25), strings.Repeat("x", 17000)}, {types.Name(""), types.Name("n")},
	{[]byte(nil), []byte{}, []byte{0, 255}}, {time.Duration(0), time.Hour}, {types.Level(0), types.Level(3)}, {types.UUID{}, types.UUID{1, 2, 3, 4}},
	{time.Time{}, noon, time.Unix(0, 0), time.Unix(-5, 1000), noon.In(time.FixedZone("east", 3600))},
	{(*timestamppb.Timestamp)(nil), timestamppb.New(noon)}, {(*latlng.LatLng)(nil), &latlng.LatLng{}, &latlng.LatLng{Latitude: -3.5, Longitude: 9}},
	{(*firestore.DocumentRef)(nil), docRef}, {firestore.Vector32(nil), firestore.Vector32{0.5, 1}}, {firestore.Vector64{}, firestore.Vector64{0.1}},
	{firestore.BSONObjectID("ab")}, {firestore.BSONRegex{Pattern: "a+", Options: "i"}}, {firestore.BSONTimestamp{Seconds: 1, Increment: 2}},
	{firestore.BSONDecimal128("1.5")}, {firestore.BSONMinKey{}}, {firestore.BSONMaxKey{}}, {firestore.BSONBinary{Subtype: 2, Data: []byte{1}}}, {firestore.BSONInt32(7)},
}

func (g *generator) anyType(depth int) reflect.Type {
	if depth > 0 {
		switch g.IntN(10) {
		case 0:
			return reflect.PointerTo(g.anyType(depth - 1))
		case 1:
			return reflect.SliceOf(g.anyType(depth - 1))
		case 2:
			return reflect.ArrayOf(g.IntN(3), g.anyType(depth-1))
		case 3:
			return reflect.MapOf(reflect.TypeFor[string](), g.anyType(depth-1))
		case 4:
			return g.structType(depth - 1)
		case 5:
			return pick(g, reflect.TypeFor[any](), reflect.TypeFor[object](), reflect.TypeFor[[]any](), reflect.TypeFor[map[string]string]())
		}
	}
	return reflect.TypeOf(pick(g, leaves...)[0])
}

func (g *generator) structType(depth int) reflect.Type {
	fields := make([]reflect.StructField, g.IntN(6))
	for i := range fields {
		g.names++
		f := reflect.StructField{Name: fmt.Sprint("F", g.names), Type: g.anyType(depth)}
		name := pick(g, "", "", strings.ToLower(f.Name), "a.b `"+f.Name)
		switch tag := pick(g, name, name, name, name+",omitempty", name+",omitzero", "-", "embedded"); {
		case tag == "embedded" && depth > 0:
			f.Type, f.Anonymous = g.structType(depth-1), true
		case tag != "embedded":
			f.Tag = reflect.StructTag(fmt.Sprintf("firestore:%q", tag))
		}
		fields[i] = f
	}
	return reflect.StructOf(fields)
}

func (g *generator) value(t reflect.Type) reflect.Value {
	v := reflect.New(t).Elem()
	for _, values := range leaves {
		if reflect.TypeOf(values[0]) == t {
			leaf := pick(g, values...)
			if message, ok := leaf.(proto.Message); ok { // marshalling writes to a message, and tests run side by side
				leaf = proto.Clone(message)
			}
			v.Set(reflect.ValueOf(leaf))
			return v
		}
	}
	if t.Kind() != reflect.Struct && t.Kind() != reflect.Array && g.IntN(5) == 0 {
		return v
	}
	switch t.Kind() {
	case reflect.Pointer:
		v.Set(g.value(t.Elem()).Addr())
	case reflect.Interface:
		v.Set(g.value(g.anyType(g.IntN(2))))
	case reflect.Slice:
		n := g.IntN(4)
		v.Set(reflect.MakeSlice(t, n, n))
		fallthrough
	case reflect.Array:
		for _, element := range v.Seq2() {
			element.Set(g.value(t.Elem()))
		}
	case reflect.Map:
		v.Set(reflect.MakeMap(t))
		for range g.IntN(4) {
			v.SetMapIndex(reflect.ValueOf(pick(g, "k", "K", "x.y", "é", "1")), g.value(t.Elem()))
		}
	case reflect.Struct:
		for f, field := range v.Fields() {
			field.Set(g.value(f.Type))
		}
	}
	return v
}

// forEachSeed runs a property. A failure names its seed.
func forEachSeed(t *testing.T, property func(g *generator, label string)) {
	t.Parallel()
	for seed := range uint64(*propertyCases) {
		if property(&generator{Rand: rand.New(rand.NewPCG(seed, 1))}, fmt.Sprint("seed ", seed)); t.Failed() {
			return
		}
	}
}

// checkSameWrite fails unless the codec and the SDK made the same write, or both refused.
func checkSameWrite(t *testing.T, label string, ours *pb.Write, ourErr error, theirs *pb.Write, theirErr error) {
	t.Helper()
	if (ourErr == nil) != (theirErr == nil) {
		t.Errorf("%s: the codec's error is %v, and the SDK's is %v", label, ourErr, theirErr)
	} else if ourErr == nil && !proto.Equal(overTheWire(ours), theirs) {
		checkEqual(t, label, overTheWire(ours), theirs, cmpopts.EquateNaNs())
	}
}

// checkSameRead decodes doc into two values that newTarget makes, one each way.
func checkSameRead(t *testing.T, label string, doc *pb.Document, newTarget func() reflect.Value) {
	t.Helper()
	ours, theirs := newTarget().Addr().Interface(), newTarget().Addr().Interface()
	ourErr, theirErr := codec.Unmarshal(doc, ours), sdkDecode(doc, theirs)
	if theirErr == nil && ourErr != nil {
		t.Errorf("%s: the SDK reads it, and the codec says: %v", label, ourErr)
	} else if theirErr == nil && !reflect.DeepEqual(ours, theirs) {
		checkEqual(t, label, ours, theirs, cmpopts.EquateNaNs())
	}
}

func TestRandomValuesAreStoredAndReadAsByTheSDK(t *testing.T) {
	forEachSeed(t, func(g *generator, label string) {
		typ := g.structType(3)
		if _, err := defaultCodec.Shape(typ); err != nil {
			t.Errorf("%s: %v", label, err)
		}
		v := g.value(typ).Interface()
		ours, theirs := must(defaultCodec.Set(docName, v)), must(sdkSet(v))
		checkSameWrite(t, label, ours, nil, theirs, nil)
		if err := sdkDecode(ours.GetUpdate(), reflect.New(typ).Interface()); err != nil {
			t.Errorf("%s: the SDK cannot read what the codec stored: %v", label, err)
		}
		for _, doc := range []*pb.Document{ours.GetUpdate(), theirs.GetUpdate()} {
			checkSameRead(t, label+", into the type", doc, func() reflect.Value { return reflect.New(typ).Elem() })
		}
		checkSameRead(t, label+", into a map", ours.GetUpdate(), func() reflect.Value { return reflect.ValueOf(new(object)).Elem() })
	})
}

// A document of one type is read into another that already holds a value.
func TestRandomConversionsAreAsInTheSDK(t *testing.T) {
	forEachSeed(t, func(g *generator, label string) {
		for range 10 {
			doc := document(object{"v": g.value(g.anyType(1)).Interface()})
			field := g.anyType(1)
			if strings.Contains(field.String(), "interface") { // the SDK would write through the shared pointers in leaves
				continue
			}
			typ, seed := reflect.StructOf([]reflect.StructField{{Name: "V", Type: field}}), g.Uint64()
			if err := codec.Unmarshal(doc, reflect.New(typ).Interface()); err != nil && strings.Contains(err.Error(), "or a longer array") {
				continue // the SDK drops the elements that do not fit
			}
			checkSameRead(t, label, doc, func() reflect.Value { return (&generator{Rand: rand.New(rand.NewPCG(seed, 2))}).value(typ) })
		}
	})
}

func (g *generator) fieldValue(depth int) any {
	switch g.IntN(8) {
	case 0:
		return pick[any](g, firestore.ServerTimestamp, firestore.Delete, firestore.ArrayUnion(1, "a", object{"b": noon}), firestore.ArrayRemove())
	case 1, 2, 3:
		if m := (object{}); depth > 0 {
			for range g.IntN(4) {
				m[pick(g, "a", "b", "c d")] = g.fieldValue(depth - 1)
			}
			return m
		}
	}
	return g.value(g.anyType(1)).Interface()
}

func (g *generator) path() (path firestore.FieldPath) {
	for range 1 + g.IntN(3) {
		path = append(path, pick(g, "a", "b", "c d"))
	}
	return path
}

func TestRandomPartialWritesAreAsInTheSDK(t *testing.T) {
	forEachSeed(t, func(g *generator, label string) {
		data := object{"a": g.fieldValue(2), "b": g.fieldValue(2), "c d": g.fieldValue(2)}
		for _, opts := range [][]firestore.SetOption{nil, {firestore.MergeAll}, {firestore.Merge(g.path())}, {firestore.Merge(g.path()[:1], g.path())}} {
			ours, ourErr := defaultCodec.Set(docName, data, opts...)
			if ourErr != nil && strings.Contains(ourErr.Error(), "not one of the merged paths") {
				continue // the conformance files ask for this error, and the SDK lacks it
			}
			theirs, theirErr := sdkSet(data, opts...)
			checkSameWrite(t, fmt.Sprint(label, opts), ours, ourErr, theirs, theirErr)
		}
		updates := []firestore.Update{{FieldPath: g.path(), Value: pick[any](g, firestore.Increment(2), firestore.FieldTransformMinimum(0.5), 1)}}
		for range g.IntN(3) {
			updates = append(updates, firestore.Update{FieldPath: g.path(), Value: g.fieldValue(2)})
		}
		ours, ourErr := defaultCodec.Update(docName, updates)
		theirs, theirErr := sdkWrite(func(tx *firestore.Transaction) error { return tx.Update(docRef, updates) })
		checkSameWrite(t, label+", update", ours, ourErr, theirs, theirErr)
	})
}

// scribble changes everything that can be reached from v through exported fields.
func scribble(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		scribble(v.Elem())
	case reflect.Slice, reflect.Array, reflect.Map:
		for _, element := range v.Seq2() {
			scribble(element)
		}
		if v.Kind() == reflect.Map {
			v.Clear()
		}
	case reflect.Struct:
		for f, field := range v.Fields() {
			if f.IsExported() {
				scribble(field)
			}
		}
	}
	if v.CanSet() {
		v.SetZero()
	}
}

func TestAnUnsharedCopySharesNothing(t *testing.T) {
	var copies, attempts int
	check := func(label string, doc *pb.Document, typ reflect.Type) {
		shape, original, want := must(defaultCodec.Shape(reflect.TypeFor[box[any]]())), reflect.New(typ), reflect.New(typ)
		must(0, errors.Join(codec.Unmarshal(doc, original.Interface()), codec.Unmarshal(doc, want.Interface())))
		copied := boxed(original.Interface())
		if attempts++; codec.Unshare(shape, &copied) {
			copies++
			checkEqual(t, label+", the copy", copied.V, want.Interface(), cmpopts.EquateNaNs())
			scribble(reflect.ValueOf(copied.V))
			checkEqual(t, label+", the original", original.Interface(), want.Interface(), cmpopts.EquateNaNs())
		}
	}
	for seed := range uint64(100) {
		g := &generator{Rand: rand.New(rand.NewPCG(seed, 3))}
		typ := g.structType(3)
		doc := must(defaultCodec.Set(docName, g.value(typ).Interface())).GetUpdate()
		check(fmt.Sprint("seed ", seed), doc, typ)
		check(fmt.Sprint("seed ", seed, " as a map"), doc, reflect.TypeFor[object]())
	}
	if copies < attempts/2 {
		t.Errorf("only %d of %d values could be copied", copies, attempts)
	}
}
