package codec

import (
	"encoding"
	"fmt"
	"math/big"
	"reflect"
)

var (
	marshalerType       = reflect.TypeFor[Marshaler]()
	unmarshalerType     = reflect.TypeFor[Unmarshaler]()
	textMarshalerType   = reflect.TypeFor[encoding.TextMarshaler]()
	textUnmarshalerType = reflect.TypeFor[encoding.TextUnmarshaler]()
)

// implements reports whether a variable of type t has the methods of iface. A
// pointer does not count, since its plan leads to that of what it points to.
func implements(t, iface reflect.Type) bool {
	return t.Kind() != reflect.Pointer && reflect.PointerTo(t).Implements(iface)
}

// mayBePromoted reports whether t may have the methods of iface only through an
// embedded field, although it holds more data than that field.
func mayBePromoted(t, iface reflect.Type) bool {
	if t.Kind() != reflect.Struct {
		return false
	}
	embeds, withData := false, 0
	for f := range t.Fields() {
		embeds = embeds || f.Anonymous && (f.Type.Implements(iface) || implements(f.Type, iface))
		if holdsData(f) {
			withData++
		}
	}
	if embeds && withData == 1 { // a wrapper, which is as good as what it wraps
		for f := range t.Fields() {
			if holdsData(f) && f.Type.Kind() == reflect.Struct {
				return mayBePromoted(f.Type, iface)
			}
		}
	}
	return embeds && withData > 1
}

// hasTextMethods reports whether all of a t can be written as text and read back.
func hasTextMethods(t reflect.Type) bool {
	return implements(t, textMarshalerType) && implements(t, textUnmarshalerType) && !mayBePromoted(t, textMarshalerType)
}

// methods returns v as a value that has the methods of both its type and a
// pointer to its type. It copies v if that is not addressable.
func methods[I any](v reflect.Value) I {
	if !v.CanAddr() {
		addressable := reflect.New(v.Type()).Elem()
		addressable.Set(v)
		v = addressable
	}
	i, _ := reflect.TypeAssert[I](v.Addr())
	return i
}

// callUser runs code that came with a user's type, and returns its panic as an error.
func callUser(f func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v", p)
		}
	}()
	return f()
}

// methodFailed is the reason given when callUser fails. That error's own text often quotes the value.
const methodFailed = "the %s of %v failed (errors.Unwrap gives its error)"

func marshalText(v reflect.Value) (text []byte, err error) {
	err = callUser(func() (err error) {
		text, err = methods[encoding.TextMarshaler](v).MarshalText()
		return err
	})
	return text, err
}

func unmarshalText(text []byte, v reflect.Value) error {
	return callUser(func() error {
		allocateEmbedded(v, textUnmarshalerType)
		if f := methods[*big.Float](v); f != nil { // it would round to 64 bits, and a digit takes less than 4
			f.SetPrec(max(f.Prec(), 64, 4*uint(len(text))))
		}
		return methods[encoding.TextUnmarshaler](v).UnmarshalText(text)
	})
}

// nilEmbedded finds the nil pointer in a struct such as struct{ *big.Int }, which
// has the methods of iface only through that pointer.
func nilEmbedded(v reflect.Value, iface reflect.Type) (reflect.Value, bool) {
	if v.Kind() == reflect.Struct {
		for i := range v.NumField() {
			if f := v.Field(i); f.Kind() == reflect.Pointer && f.IsNil() && f.CanInterface() && v.Type().Field(i).Anonymous && f.Type().Implements(iface) {
				return f, true
			}
		}
	}
	return v, false
}

func allocateEmbedded(v reflect.Value, iface reflect.Type) {
	if pointer, ok := nilEmbedded(v, iface); ok {
		pointer.Set(reflect.New(pointer.Type().Elem()))
	}
}
