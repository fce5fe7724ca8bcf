package codec_test

import (
	"encoding"
	"errors"
	"fmt"
	"net/url"
	"os"
	"reflect"
	"regexp"
	"testing"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/codec/testdata/types"
)

// tableVariables lets the test find each variable of the table by its name.
var tableVariables = map[string]any{
	"Bool": &types.Bool, "Int": &types.Int, "Int8": &types.Int8, "Uint32": &types.Uint32, "Float32": &types.Float32,
	"String": &types.String, "Bytes": &types.Bytes, "Time": &types.Time, "TimePtr": &types.TimePtr,
	"Duration": &types.Duration, "Reference": &types.Reference, "Vector32": &types.Vector32, "Vector64": &types.Vector64,
	"ObjectID": &types.ObjectID, "Regex": &types.Regex, "Any": &types.Any, "Uint": &types.Uint, "Uint64": &types.Uint64,
	"Uintptr": &types.Uintptr, "Complex": &types.Complex, "Channel": &types.Channel, "Function": &types.Function,
	"Stringer": &types.Stringer, "Strings": &types.Strings, "Array": &types.Array, "RawJSON": &types.RawJSON,
	"Map": &types.Map, "AnyMap": &types.AnyMap, "Set": &types.Set, "NamedKeys": &types.NamedKeys, "IntKeys": &types.IntKeys,
	"TextKeys": &types.TextKeys, "FloatKeys": &types.FloatKeys, "Uint64s": &types.Uint64s, "Decimals": &types.Decimals,
	"DecimalsByID": &types.DecimalsByID, "Secrets": &types.Secrets, "ID": &types.ID, "Enum": &types.Enum, "IP": &types.IP,
	"Amount": &types.Amount, "AmountPtr": &types.AmountPtr, "BigInt": &types.BigInt, "BigRat": &types.BigRat,
	"Addr": &types.Addr, "Prefix": &types.Prefix, "NamedTime": &types.NamedTime, "Custom": &types.Custom,
	"Opaque": &types.Opaque, "Buffer": &types.Buffer, "Counter": &types.Counter, "URL": &types.URL, "Struct": &types.Struct,
	"NullString": &types.NullString, "SomeUnexported": &types.SomeUnexported, "Skipped": &types.Skipped,
	"Embedded": &types.Embedded, "EmbeddedTime": &types.EmbeddedTime, "EmbeddedMutex": &types.EmbeddedMutex,
	"EmbeddedDecimal": &types.EmbeddedDecimal, "Nested": &types.Nested, "UnknownOption": &types.UnknownOption,
	"StampOnString": &types.StampOnString,
}

func TestTableOfTypes(t *testing.T) {
	source := must(os.ReadFile("testdata/types/types.go"))
	rows := regexp.MustCompile(`(?m)^\t(\w+) .*// sdk: (\w+); codec: (\w+)$`).FindAllStringSubmatch(string(source), -1)
	if len(rows) != len(tableVariables) {
		t.Fatalf("the table has %d rows, and tableVariables has %d", len(rows), len(tableVariables))
	}
	for _, row := range rows {
		t.Run(row[1], func(t *testing.T) {
			holder := reflect.StructOf([]reflect.StructField{{Name: "V", Type: reflect.TypeOf(tableVariables[row[1]]).Elem()}})
			v := reflect.New(holder)
			fill(v.Elem())
			theirs, sdkOutcome := storeWithSDK(v)
			checkEqual(t, "with the SDK", sdkOutcome, row[2])
			checkEqual(t, "with the codec", storeWithCodec(t, v, theirs), row[3])
			if theirs != nil {
				if err := codec.Unmarshal(theirs.GetUpdate(), reflect.New(holder).Interface()); err != nil {
					t.Errorf("what the SDK stored does not open: %v", err)
				}
			}
		})
	}
}

func storeWithSDK(v reflect.Value) (*pb.Write, string) {
	w, err := sdkSet(v.Interface())
	if errors.As(err, &panicError{}) {
		return nil, "panics"
	} else if err != nil {
		return nil, "refused"
	}
	back := reflect.New(v.Type().Elem())
	if sdkDecode(w.GetUpdate(), back.Interface()) != nil || !reflect.DeepEqual(back.Interface(), v.Interface()) {
		return w, "empty"
	}
	return w, "kept"
}

func storeWithCodec(t *testing.T, v reflect.Value, theirs *pb.Write) string {
	shape, shapeErr := defaultCodec.Shape(v.Type())
	w, err := defaultCodec.Set(docName, v.Interface())
	if shapeErr != nil || err != nil {
		if shapeErr == nil || err == nil {
			t.Errorf("Shape and Set disagree: %v, and %v", shapeErr, err)
		}
		return "refused"
	}
	back := reflect.New(v.Type().Elem())
	if err := codec.Unmarshal(w.GetUpdate(), back.Interface()); err != nil || !reflect.DeepEqual(back.Interface(), v.Interface()) {
		return fmt.Sprintf("read back as %+v, %v", back, err)
	}
	switch field, _ := shape.Field("V"); {
	case proto.Equal(overTheWire(w), theirs):
		return "same"
	case field.Kind() == codec.Timestamp:
		return "timestamp"
	case hasText(field):
		return "text"
	}
	return "kept"
}

func hasText(s *codec.Shape) bool {
	for _, name := range s.FieldNames() {
		if field, _ := s.Field(name); hasText(field) {
			return true
		}
	}
	return s.IsText() || (s.Kind() == codec.Array || s.Kind() == codec.Map) && hasText(s.Elem())
}

// fill gives every part of v that it can reach a value other than zero.
func fill(v reflect.Value) {
	switch x := v.Addr().Interface().(type) {
	case *time.Time, *types.Day:
		v.Set(reflect.ValueOf(noon).Convert(v.Type()))
		return
	case *types.Secret:
		*x = types.NewSecret("hidden")
	case *url.Userinfo:
		*x = *url.User("ada")
	case interface{ Store(int64) }:
		x.Store(7)
	case interface{ WriteByte(byte) error }:
		_ = x.WriteByte(7)
	case codec.Unmarshaler:
		_ = x.UnmarshalFirestore(int64(7))
	case encoding.TextUnmarshaler:
		for _, text := range []string{"10.0.0.1", "10.0.0.0/8", "7"} {
			if v.Kind() != reflect.Struct || x.UnmarshalText([]byte(text)) == nil {
				break
			}
		}
	}
	switch kind := v.Kind(); {
	case v.Type() == reflect.TypeOf(docRef):
		v.Set(reflect.ValueOf(docRef))
	case kind == reflect.Bool:
		v.SetBool(true)
	case v.CanInt() || v.CanUint() || v.CanFloat():
		v.Set(reflect.ValueOf(7).Convert(v.Type()))
	case kind == reflect.String || kind == reflect.Interface && v.NumMethod() == 0:
		v.Set(reflect.ValueOf("x").Convert(v.Type()))
	case kind == reflect.Interface:
		v.Set(reflect.ValueOf(time.Second))
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem())
	case kind == reflect.Slice || kind == reflect.Array:
		if kind == reflect.Slice {
			v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		}
		for _, element := range v.Seq2() {
			fill(element)
		}
	case kind == reflect.Map:
		key, element := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		fill(key)
		fill(element)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, element)
	case kind == reflect.Struct:
		for f, value := range v.Fields() {
			if f.IsExported() && f.Tag.Get("firestore") != "-" {
				fill(value)
			}
		}
	}
}
