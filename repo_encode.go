package firestorex

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/mutate"
	"github.com/firestorex/firestorex/internal/sdk"
	"github.com/firestorex/firestorex/internal/wire"
)

// encodeValue returns the write that stores v, whole, at ref.
func encodeValue[T any](ref *firestore.DocumentRef, v T) (*pb.Write, error) {
	write, err := sdk.Encode(func(tx *firestore.Transaction) error { return tx.Set(ref, v) })
	if err != nil {
		return nil, unencodable(ref.Parent.ID, err)
	}
	for _, s := range droppedStamps(reflect.ValueOf(v), nil) {
		setField(write.GetUpdate(), s.path, wire.Time(s.time))
	}
	return write, nil
}

func encodeUpdate(ref *firestore.DocumentRef, updates []firestore.Update) (*pb.Write, error) {
	write, err := sdk.Encode(func(tx *firestore.Transaction) error { return tx.Update(ref, updates) })
	if err != nil {
		return nil, unencodable(ref.Parent.ID, err)
	}
	return write, nil
}

// decodeCopy returns doc, which is nil if there is none, sharing no memory with it.
func (r *Repo[T]) decodeCopy(ref *firestore.DocumentRef, doc *pb.Document) (Doc[T], error) {
	return r.Decode(sdk.Snapshot(r.client.Client, ref, mutate.Detach(doc), time.Time{}))
}

// A stamp is a field that is tagged serverTimestamp and holds a time. The SDK
// leaves it out of a write, so saving what was just read would erase it.
type stamp struct {
	path []string
	time time.Time
}

func droppedStamps(v reflect.Value, path []string) (stamps []stamp) {
	switch v = reflect.Indirect(v); v.Kind() {
	case reflect.Map:
		if !mayHoldStamps(v.Type().Elem()) {
			return nil
		}
		for key, elem := range v.Seq2() {
			stamps = append(stamps, droppedStamps(elem, append(path, key.String()))...)
		}
	case reflect.Struct:
		for i := range v.NumField() {
			if value := v.Field(i); mayHoldStamps(value.Type()) {
				stamps = append(stamps, fieldStamps(v.Type().Field(i), value, path)...)
			}
		}
	}
	return stamps
}

func fieldStamps(field reflect.StructField, v reflect.Value, path []string) []stamp {
	tag := field.Tag.Get("firestore")
	name, options, _ := strings.Cut(tag, ",")
	switch v = reflect.Indirect(v); {
	case tag == "-" || !v.IsValid() || !field.IsExported() && !field.Anonymous:
		return nil
	case v.Type() == reflect.TypeFor[time.Time]():
		if t, _ := reflect.TypeAssert[time.Time](v); !t.IsZero() && strings.Contains(options, "serverTimestamp") {
			return []stamp{{append(slices.Clone(path), cmp.Or(name, field.Name)), t}}
		}
		return nil
	case field.Anonymous && name == "" && v.Kind() == reflect.Struct:
		return droppedStamps(v, path)
	default:
		return droppedStamps(v, append(path, cmp.Or(name, field.Name)))
	}
}

// mayHoldStamps leaves out arrays, where the SDK refuses the tag, interfaces,
// which are never read back as structs, and references, which are not encoded
// field by field.
func mayHoldStamps(t reflect.Type) bool {
	kind := t.Kind()
	return (kind == reflect.Struct || kind == reflect.Map || kind == reflect.Pointer) && t != reflect.TypeFor[*firestore.DocumentRef]()
}

// setField stores v at path, and makes the maps that lead there.
func setField(doc *pb.Document, path []string, v *pb.Value) {
	doc.Fields = withField(doc.GetFields(), path, v)
}

func withField(fields map[string]*pb.Value, path []string, v *pb.Value) map[string]*pb.Value {
	if fields == nil {
		fields = map[string]*pb.Value{}
	}
	if len(path) > 1 {
		v = wire.Map(withField(fields[path[0]].GetMapValue().GetFields(), path[1:], v))
	}
	fields[path[0]] = v
	return fields
}
