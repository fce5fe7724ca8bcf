package codec_test

import (
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"
	"net/netip"
	"net/url"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/codec/testdata/types"
	"github.com/firestorex/firestorex/internal/wire"
)

// checkRoundTrip checks what v is stored as, and that it is read back unchanged.
func checkRoundTrip[T any](t *testing.T, c *codec.Codec, v T, stored object) {
	t.Helper()
	_, shapeErr := c.Shape(reflect.TypeFor[T]())
	w, err := c.Set(docName, v)
	if err := errors.Join(shapeErr, err); err != nil {
		t.Error(err)
		return
	}
	checkEqual(t, "stored", dataOf(w), stored)
	checkReads(t, c, w.GetUpdate(), v)
}

func checkReads[T any](t *testing.T, c *codec.Codec, doc *pb.Document, want T) {
	t.Helper()
	var got T
	if err := c.Unmarshal(doc, &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("read %+v, %v; want %+v", got, err, want)
	}
}

type box[T any] struct{ V T }

func boxed[T any](v T) box[T] { return box[T]{v} }

// optional has its methods on the pointer, and stores null when it is not set.
type optional struct {
	n   int64
	set bool
}

func (o *optional) MarshalFirestore() (any, error) {
	if !o.set {
		return nil, nil
	}
	return object{"n": o.n}, nil
}

func (o *optional) UnmarshalFirestore(stored any) error {
	if *o = (optional{}); stored != nil {
		*o = optional{stored.(object)["n"].(int64), true}
	}
	return nil
}

func (*optional) MarshalText() ([]byte, error) { return nil, errors.New("must not be used") }
func (*optional) UnmarshalText([]byte) error   { return errors.New("must not be used") }

// Money has exported and unexported fields, so the SDK would lose half of it.
type Money struct {
	Currency string
	units    int
}

func (m Money) MarshalText() ([]byte, error) { return fmt.Append(nil, m.Currency, " ", m.units), nil }

func (m *Money) UnmarshalText(text []byte) error {
	_, err := fmt.Sscan(string(text), &m.Currency, &m.units)
	return err
}

// colour is a string whose text differs from its value.
type colour string

func (c colour) MarshalText() ([]byte, error) { return []byte("#" + c), nil }

func (c *colour) UnmarshalText(text []byte) error {
	name, ok := strings.CutPrefix(string(text), "#")
	if *c = colour(name); !ok {
		return fmt.Errorf("%s is not a colour", text)
	}
	return nil
}

func TestStoredForms(t *testing.T) {
	t.Parallel()
	c := defaultCodec
	checkRoundTrip(t, c, boxed(uint64(math.MaxInt64)), object{"V": int64(math.MaxInt64)})
	checkRoundTrip(t, c, boxed(big.NewInt(-12)), object{"V": "-12"})
	checkRoundTrip(t, c, boxed((*big.Int)(nil)), object{"V": nil})
	checkRoundTrip(t, c, boxed(netip.Addr{}), object{"V": ""})
	checkRoundTrip(t, c, boxed(types.Day(noon)), object{"V": noon})
	checkRoundTrip(t, c, boxed(Money{"EUR", 5}), object{"V": "EUR 5"})
	checkRoundTrip(t, c, boxed([]optional{{3, true}, {}}), object{"V": []any{object{"n": int64(3)}, nil}})
	checkRoundTrip(t, c, optional{3, true}, object{"n": int64(3)})
	checkRoundTrip(t, c, map[int]map[uint8]bool{-1: {2: true}}, object{"-1": object{"2": true}})
	checkRoundTrip(t, c, map[types.Level]int{2: 3}, object{"L2": int64(3)})

	type wrapper struct{ *big.Int }
	checkRoundTrip(t, c, boxed([]wrapper{{big.NewInt(4)}, {}}), object{"V": []any{"4", nil}})
	type embedding struct {
		*types.Address
		*big.Int // its MarshalText must not stand for the whole struct
		Name     string
	}
	checkRoundTrip(t, c, boxed(embedding{Name: "a"}), object{"V": object{"Int": nil, "Name": "a"}})
	checkRoundTrip(t, c, boxed(embedding{&types.Address{City: "Oslo"}, big.NewInt(1), "a"}), object{"V": object{"city": "Oslo", "Int": "1", "Name": "a"}})
	type shadowing struct {
		types.Cached
		Name int
	}
	checkRoundTrip(t, c, shadowing{Name: 1}, object{"Name": int64(1)})
}

func TestTextTagAndTheFormsBeforeIt(t *testing.T) {
	t.Parallel()
	type plain struct {
		ID     types.UUID
		Levels map[string][]types.Level
		Colour colour
	}
	type tagged struct {
		ID     types.UUID               `firestorex:"text"`
		Levels map[string][]types.Level `firestorex:"text"`
		Colour colour                   `firestorex:"text"`
	}
	v := plain{types.UUID{1, 2, 3, 4}, map[string][]types.Level{"a": {5}}, "red"}
	checkRoundTrip(t, defaultCodec, tagged(v), object{"ID": "01020304", "Levels": object{"a": []any{"L5"}}, "Colour": "#red"})
	checkReads(t, defaultCodec, document(v), tagged(v))
	checkReads(t, defaultCodec, document(object{"ID": "01020304", "Levels": object{"a": []any{"L5"}}, "Colour": "red"}), v)
	checkReads(t, defaultCodec, document(boxed(Money{"EUR", 5})), boxed(Money{Currency: "EUR"}))
}

func TestRegisteredTypes(t *testing.T) {
	t.Parallel()
	urls := codec.Register(func(u *url.URL) (string, error) { return u.String(), nil }, url.Parse)
	c := must(codec.New(&codec.Options{Types: []codec.Conversion{urls, codec.Register(
		func(n big.Int) (int64, error) { return n.Int64(), nil },
		func(n int64) (big.Int, error) { return *big.NewInt(n), nil },
	)}}))
	link := must(url.Parse("https://ada@example.com/a"))
	checkRoundTrip(t, c, boxed([]*url.URL{link, nil}), object{"V": []any{link.String(), nil}})
	checkRoundTrip(t, c, boxed(big.NewInt(5)), object{"V": int64(5)})
	checkEqual(t, "in an interface", dataOf(must(c.Set(docName, object{"V": link}))), object{"V": link.String()})

	// What was stored before the types were registered still opens.
	link.User = nil
	checkReads(t, c, document(boxed(link)), boxed(link))
	checkReads(t, c, document(object{"V": "5"}), boxed(big.NewInt(5)))
	checkReads(t, c, document(boxed(big.NewInt(5))), boxed(new(big.Int)))
	checkError(t, c.Unmarshal(document(object{"V": "::secret"}), new(box[*url.URL])), codes.FailedPrecondition, "field V", "conversion")

	for want, conversions := range map[string][]codec.Conversion{
		"twice":             {urls, urls},
		"from Register":     {codec.Register[url.URL, string](nil, nil)},
		"of its own":        {unused[types.Cents, int]()},
		"built-in":          {unused[string, int]()},
		"itself registered": {unused[url.URL, url.URL]()},
	} {
		_, err := codec.New(&codec.Options{Types: conversions})
		checkError(t, err, codes.InvalidArgument, want)
	}
}

func unused[T, S any]() codec.Conversion {
	return codec.Register(func(T) (s S, err error) { return s, nil }, func(S) (v T, err error) { return v, nil })
}

func TestJSONTags(t *testing.T) {
	t.Parallel()
	type user struct {
		Name  string `json:"name,string"`
		Note  string `json:"note,omitempty"`
		Token string `json:"-"`
		Both  string `json:"-"              firestore:"both"`
	}
	v := user{Name: "a", Both: "b"}
	checkRoundTrip(t, must(codec.New(&codec.Options{JSONTags: true})), v, object{"name": "a", "both": "b"})
	checkRoundTrip(t, defaultCodec, v, object{"Name": "a", "Note": "", "Token": "", "both": "b"})
}

func TestMetadataTags(t *testing.T) {
	t.Parallel()
	type Meta struct {
		Version types.Name `firestorex:"version"`
		Created *time.Time `firestorex:"createTime"`
	}
	type user struct {
		*Meta
		ID      string    `firestorex:"id"`
		Updated types.Day `firestorex:"updateTime"`
		Friend  *user     `firestore:",omitempty"`
	}
	w := must(defaultCodec.Set(docName, &user{Meta: &Meta{"v", &noon}, ID: "x", Friend: &user{ID: "y", Updated: types.Day(noon)}}))
	checkEqual(t, "stored", dataOf(w), object{"Friend": object{"ID": "y", "Updated": noon}})

	doc, later := w.GetUpdate(), noon.Add(time.Hour)
	doc.CreateTime, doc.UpdateTime = timestamppb.New(noon), timestamppb.New(later)
	checkReads(t, defaultCodec, doc, &user{&Meta{types.Name(wire.Version(later)), &noon}, "d", types.Day(later), &user{ID: "y", Updated: types.Day(noon)}})

	var held any = &user{}
	must(0, codec.Unmarshal(doc, &held))
	checkEqual(t, "the ID, through an interface", held.(*user).ID, "d")
}

type (
	hidden       struct{ Name string }
	loop         *loop
	SelfEmbedded struct{ *SelfEmbedded }
	writeOnly    struct{ n int }
)

func (w writeOnly) MarshalFirestore() (any, error) { return w.n, nil }

func TestRefusedTypes(t *testing.T) {
	t.Parallel()
	type A struct{ Name string }
	type B struct{ Name string }
	type unexportedDay time.Time
	type uniqueName struct {
		Name string `firestorex:"unique"`
	}
	tagged := func(tag string, v any) any {
		return reflect.Zero(reflect.StructOf([]reflect.StructField{{Name: "V", Type: reflect.TypeOf(v), Tag: reflect.StructTag(tag)}})).Interface()
	}
	for _, c := range []struct {
		v    any
		want []string
	}{
		{boxed([]map[string]box[*types.Secret]{}), []string{"field V[].*.V", "types.Secret", "MarshalFirestore", "codec.Register"}},
		{boxed(io.Reader(nil)), []string{"field V", "concrete type"}},
		{boxed(loop(nil)), []string{"field V"}},
		{boxed(writeOnly{}), []string{"add UnmarshalFirestore"}},
		{boxed([]uniqueName{}), []string{"V.Name", "unique"}},
		{SelfEmbedded{}, []string{"embeds itself"}},
		{struct{ *hidden }{}, []string{"export the type"}},
		{struct {
			A
			B
		}{}, []string{"two fields named Name"}},
		{struct {
			types.Cents
			Note string
		}{}, []string{"give the embedded field a name"}},
		{struct {
			Money
			Note string
		}{}, []string{"field units of codec_test.Money would be lost"}},
		{struct {
			unexportedDay
			Note string
		}{}, []string{"exported name"}},
		{tagged(`firestorex:"text"`, 1), []string{"field V", "MarshalText"}},
		{tagged(`firestorex:"id"`, 1), []string{"must be a string"}},
		{tagged(`firestorex:"createTime"`, ""), []string{"must be a time.Time"}},
		{tagged(`firestorex:"id,version"`, ""), []string{"both"}},
		{tagged(`firestorex:"id,unique"`, ""), []string{"never stored"}},
		{tagged(`firestorex:"ID"`, ""), []string{`unknown option "ID"`}},
		{tagged(`firestore:"-,omitempty"`, ""), []string{"takes no options"}},
		{1, []string{"cannot be a document"}},
		{noon, []string{"cannot be a document"}},
		{nil, []string{"nil"}},
	} {
		_, err := defaultCodec.Shape(reflect.TypeOf(c.v))
		checkError(t, err, codes.InvalidArgument, c.want...)
	}
	// A type that is refused for writing can still read what the SDK stored for it.
	type partlyLost struct {
		Money
		Note string
	}
	checkReads(t, defaultCodec, document(partlyLost{Money{"EUR", 1}, "n"}), partlyLost{Money{Currency: "EUR"}, "n"})
}

type (
	marshalFunc func() (any, error)
	itself      struct{}
)

func (f marshalFunc) MarshalFirestore() (any, error) { return f() }
func (i itself) MarshalFirestore() (any, error)      { return i, nil }

// folded is a key whose text is the same for different values.
type folded struct{ S string }

func (f folded) MarshalText() ([]byte, error)     { return []byte(strings.ToLower(f.S)), nil }
func (f *folded) UnmarshalText(text []byte) error { f.S = strings.ToLower(string(text)); return nil }

func nested(depth int) any {
	if depth == 0 {
		return 1
	}
	return object{"a": nested(depth - 1)}
}

func TestRefusedValues(t *testing.T) {
	t.Parallel()
	type node struct{ Left, Right *node }
	cyclic, shared := &node{}, any(strings.Repeat("x", 1000))
	cyclic.Left, cyclic.Right = cyclic, cyclic
	cyclicMap, cyclicSlice, cyclicPointer := object{}, []any{nil}, new(any)
	cyclicMap["a"], cyclicSlice[0], *cyclicPointer = cyclicMap, cyclicSlice, cyclicPointer
	for range 18 {
		shared = object{"a": shared, "b": shared, "c": shared, "d": shared}
	}
	errOwn := errors.New("secret is not allowed")
	for _, c := range []struct {
		v    any
		want string
	}{
		{[]any{1, types.NewSecret("secret")}, "field v[1]: types.Secret has no exported fields"},
		{map[string]uint64{"secret@example.com": math.MaxInt64 + 1}, "field v.*: the uint64 is larger"},
		{"secret\xff", "not UTF-8"},
		{object{"secret\xff": 1}, "keys is not UTF-8"},
		{time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC), "years 1 to 9999"},
		{&timestamppb.Timestamp{Nanos: -1}, "not valid"},
		{map[folded]int{{"secret"}: 1, {"SECRET"}: 2}, "same text"},
		{nested(21), "more than 20 deep"},
		{cyclic, "contain itself"},
		{cyclicMap, "contain itself"},
		{cyclicSlice, "contain itself"},
		{cyclicPointer, "leads back to itself"},
		{itself{}, "leads back to itself"},
		{shared, "too large"},
		{marshalFunc(func() (any, error) { panic("secret") }), "MarshalFirestore of codec_test.marshalFunc failed"},
		{firestore.Increment("secret"), "operand"},
		{[]any{object{"at": firestore.ServerTimestamp}}, "field v[0].at"},
	} {
		_, err := defaultCodec.Set(docName, object{"v": c.v})
		checkError(t, err, codes.InvalidArgument, c.want)
	}
	must(defaultCodec.Set(docName, object{"v": nested(20)}))
	if _, err := defaultCodec.Set(docName, boxed(marshalFunc(func() (any, error) { return nil, errOwn }))); !errors.Is(err, errOwn) {
		t.Errorf("the error %v does not wrap the method's own", err)
	}
	for _, v := range []any{nil, (*node)(nil), object(nil), 1, []int{1}, cyclicPointer, firestore.ServerTimestamp} {
		_, err := defaultCodec.Set(docName, v)
		checkError(t, err, codes.InvalidArgument)
	}
	_, err := defaultCodec.Set(docName, cyclicMap, firestore.MergeAll)
	checkError(t, err, codes.InvalidArgument, "contain itself")
}

func TestDecodeErrors(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		stored, into any
		path         string
	}{
		{[]any{object{"V": 1}, object{"V": "secret"}}, new(box[[]box[int]]), "V[1].V"},
		{object{"secret": 1}, new(box[map[string]string]), "V.*"},
		{object{"01": 1}, new(box[map[int]int]), "V.*"},
		{object{"300": 1}, new(box[map[int8]int]), "V.*"},
		{object{"secret": 1, "SECRET": 2}, new(box[map[folded]int]), "V.*"},
		{300, new(box[int8]), "V"},
		{-1, new(box[uint64]), "V"},
		{1.5, new(box[int]), "V"},
		{float64(1 << 63), new(box[int64]), "V"},
		{1<<53 + 1, new(box[float64]), "V"},
		{"secret", new(box[*big.Int]), "V"},
		{"secret", new(box[types.Cents]), "V"},
		{"secret", new(box[optional]), "V"}, // its method panics
		{object{}, new(box[time.Time]), "V"},
		{object{"a": 1}, new(box[types.Decimal]), "V"},
		{object{"a": 1}, new(box[firestore.Vector64]), "V"},
		{object{"Name": "secret"}, new(box[struct{ *hidden }]), "V"},
	} {
		err := codec.Unmarshal(document(object{"V": c.stored}), c.into)
		checkError(t, err, codes.FailedPrecondition, "field "+c.path+":")
		if misfit, ok := errors.AsType[*codec.DecodeError](err); !ok || misfit.Path != c.path {
			t.Errorf("into %T: got %v, want a DecodeError at %s", c.into, err, c.path)
		}
	}
	for _, into := range []any{nil, box[int]{}, (*box[int])(nil)} {
		checkError(t, codec.Unmarshal(document(object{}), into), codes.InvalidArgument, "pointer")
	}
	checkError(t, codec.Unmarshal(nil, new(object)), codes.InvalidArgument, "nil")
}

func TestNamesThatDifferInCaseAreReadInAnyOrderAlike(t *testing.T) {
	t.Parallel()
	for range 20 { // a map's entries are written in random order
		read := func(v object) *pb.Document { return must(defaultCodec.Set(docName, v)).GetUpdate() }
		checkReads(t, defaultCodec, read(object{"name": "a", "NAME": "b", "nAME": 1}), hidden{"b"})
		checkReads(t, defaultCodec, read(object{"name": 1, "NAME": "b", "Name": "c"}), hidden{"c"})
	}
}

func TestResultsShareNoMemory(t *testing.T) {
	t.Parallel()
	v := newEverything()
	w := must(defaultCodec.Set(docName, &v))
	before := proto.CloneOf(w)
	v.Bytes[0]++
	must(defaultCodec.Set(docName, object{"other": strings.Repeat("x", 2000)})) // reuses the buffer
	checkEqual(t, "the write", overTheWire(w), overTheWire(before))

	var typed everything
	var untyped object
	must(0, errors.Join(codec.Unmarshal(w.GetUpdate(), &typed), codec.Unmarshal(w.GetUpdate(), &untyped)))
	clear(wire.Packed(w.GetUpdate()))
	typed.ID = ""
	checkReads(t, defaultCodec, &pb.Document{Fields: overTheWire(before).GetUpdate().GetFields()}, typed)
	checkEqual(t, "the map", untyped, dataOf(before))
}

func TestOneCodecServesManyGoroutines(t *testing.T) {
	t.Parallel()
	c := must(codec.New(nil))
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			v := newEverything()
			v.ID = "d"
			checkReads(t, c, must(c.Set(docName, v)).GetUpdate(), v)
		})
	}
	wg.Wait()
}
