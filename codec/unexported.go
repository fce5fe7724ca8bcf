package codec

import (
	"database/sql/driver"
	"encoding"
	"encoding/gob"
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
)

// Reflection cannot store unexported fields. This file decides when that would lose
// data, and when they are only a struct's working state, such as a lock or a cache.

// otherMarshalers are the ways in which a type gives its value to some format.
var otherMarshalers = []reflect.Type{
	textMarshalerType,
	reflect.TypeFor[json.Marshaler](),
	reflect.TypeFor[encoding.BinaryMarshaler](),
	reflect.TypeFor[gob.GobEncoder](),
	reflect.TypeFor[driver.Valuer](),
}

// refuseUnexportedData marks p as refused if the struct t, which is p's type or is
// embedded in it, has an unexported field that is part of its value.
func (p *plan) refuseUnexportedData(t reflect.Type) {
	if implements(t, reflect.TypeFor[proto.Message]()) { // its unexported fields belong to the protobuf runtime
		return
	}
	for f := range t.Fields() {
		if f.IsExported() || f.Anonymous || !holdsData(f) {
			continue
		}
		if sign := signOfData(t, f); sign != "" {
			p.refuse(`the unexported field %s of %v would be lost, and %s shows that it is data; export it, or tag it firestore:"-" `+
				`if it need not be stored, or give the type MarshalFirestore and UnmarshalFirestore or a codec.Register and do not embed it`, f.Name, t, sign)
			return
		}
	}
}

// signOfData returns what shows that the unexported field f is part of t's value, or "".
func signOfData(t reflect.Type, f reflect.StructField) string {
	if jsonTag := f.Tag.Get("json"); f.Tag.Get("firestore") != "" || f.Tag.Get("firestorex") != "" || jsonTag != "" && jsonTag != "-" {
		return "its tag"
	}
	for _, marshaler := range otherMarshalers {
		if implements(t, marshaler) && !mayBePromoted(t, marshaler) {
			return "the method " + marshaler.Method(0).Name
		}
	}
	for method := range reflect.PointerTo(t).Methods() {
		isGetter := method.Type.NumIn() == 1 && method.Type.NumOut() > 0
		for _, prefix := range []string{"", "Get", "Is", "Has"} {
			if isGetter && strings.EqualFold(method.Name, prefix+f.Name) {
				return "the method " + method.Name
			}
		}
	}
	return ""
}

// isOpaque reports whether t is a struct that holds data, none of it in exported fields.
func isOpaque(t reflect.Type) bool {
	if t.Kind() != reflect.Struct || isLock(t) {
		return false
	}
	hidden := false
	for f := range t.Fields() {
		if embedded := withoutPointer(f.Type); f.IsExported() && (!f.Anonymous || !isLock(embedded)) ||
			f.Anonymous && f.Type.Kind() == reflect.Struct && holdsData(f) && !isOpaque(embedded) ||
			f.Anonymous && f.Type.Kind() == reflect.Pointer && hasExportedField(embedded) {
			return false
		}
		hidden = hidden || holdsData(f)
	}
	return hidden
}

func hasExportedField(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && slices.ContainsFunc(reflect.VisibleFields(t), reflect.StructField.IsExported)
}

// holdsData reports whether leaving f out could lose something.
func holdsData(f reflect.StructField) bool {
	optedOut := !f.IsExported() && !f.Anonymous && f.Tag.Get("firestore") == "-"
	return f.Name != "_" && !optedOut && f.Type.Size() > 0 && !isLock(withoutPointer(f.Type))
}

// isLock reports whether t is a mutex or the like, whose state is not data.
func isLock(t reflect.Type) bool {
	return t.PkgPath() == "sync" && slices.Contains([]string{"Mutex", "RWMutex", "Once", "WaitGroup"}, t.Name())
}
