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

// Reflection cannot store unexported fields. A type that shows one of them to be data is
// refused outright. Any other is refused when a write finds a value in such a field, unless
// a tag says that the field is only working state, such as a cache.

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
	if isProtoMessage(t) {
		return
	}
	for f := range t.Fields() {
		if f.IsExported() || f.Anonymous || !holdsData(f) {
			continue
		}
		if sign := signOfData(t, f); sign != "" {
			p.refuse(`the unexported field %s of %v would be lost, and %s shows that it is data; %s`, f.Name, t, sign, unexportedRemedies)
			return
		}
	}
}

const unexportedRemedies = `export it, or tag it firestore:"-" if it need not be stored, ` +
	`or give the type MarshalFirestore and UnmarshalFirestore or a codec.Register and do not embed it`

// isProtoMessage reports whether the unexported fields of t belong to the protobuf runtime.
func isProtoMessage(t reflect.Type) bool { return implements(t, reflect.TypeFor[proto.Message]()) }

// noteUnexported records the unexported field f of t, which is the struct itself or is
// embedded in it at index. A function or a channel is never data.
func (s *structPlan) noteUnexported(t reflect.Type, f reflect.StructField, index []int) {
	if !holdsData(f) {
		return
	}
	s.hasHiddenData = true
	if kind := f.Type.Kind(); kind != reflect.Func && kind != reflect.Chan && !isProtoMessage(t) {
		s.mustBeZero = append(s.mustBeZero, slices.Concat(index, f.Index))
	}
}

// checkUnexported returns an error if storing the struct v would lose the value of an unexported field.
func (e *encoder) checkUnexported(s *structPlan, v reflect.Value) error {
	for _, index := range s.mustBeZero {
		if value, err := v.FieldByIndexErr(index); err == nil && !value.IsZero() {
			return e.refusef("the unexported field %s of %v holds a value, which would be lost; %s", v.Type().FieldByIndex(index).Name, v.Type(), unexportedRemedies)
		}
	}
	return nil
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
