package codec

import (
	"bytes"
	"reflect"
	"slices"

	"github.com/firestorex/firestorex/internal/wire"
)

func (d *decoder) intoStruct(p *plan, s storedValue, v reflect.Value) *DecodeError {
	var inexact []inexactMatch
	r := wire.NewReader(s.Bytes)
	for {
		name, value, ok := r.NextEntry(s.entriesNumber())
		if !ok {
			break
		}
		if f := p.fields.named(name); f != nil {
			if err := d.intoField(p, f, value, v); err != nil {
				return err
			}
		} else if d.strict {
			return misfitf("%v has no such field", p.typ).inside(step{name: string(name)})
		} else if f := p.fields.matchIgnoringCase(name); f != nil {
			inexact = keepBestMatch(inexact, inexactMatch{f, name, value})
		}
	}
	if r.Malformed() {
		return malformed()
	}
	for _, m := range inexact {
		if _, exact := wire.FindEntry(s.Bytes, s.entriesNumber(), m.field.name); !exact {
			if err := d.intoField(p, m.field, m.value, v); err != nil {
				return err
			}
		}
	}
	return nil
}

// An inexactMatch is a stored field whose name differs from a struct field's in
// case. As in the SDK, it is used unless another has exactly that name.
type inexactMatch struct {
	field       *field
	name, value []byte
}

// keepBestMatch keeps, for each field, the match whose name sorts first, so that
// the result does not depend on the order in which fields arrive.
func keepBestMatch(matches []inexactMatch, m inexactMatch) []inexactMatch {
	i := slices.IndexFunc(matches, func(other inexactMatch) bool { return other.field == m.field })
	if i < 0 {
		return append(matches, m)
	}
	if bytes.Compare(m.name, matches[i].name) <= 0 {
		matches[i] = m
	}
	return matches
}

func (d *decoder) intoField(p *plan, f *field, value []byte, v reflect.Value) *DecodeError {
	target, ok := f.settableIn(v)
	if !ok {
		return misfitf(unexportedPointerReason, p.fields.unexportedPointer)
	}
	if err := d.message(f.plan, value, target); err != nil {
		return err.inside(step{name: f.name})
	}
	return nil
}

// intoArray fills a slice or an array. As in the SDK, an empty stored array leaves a nil
// slice nil. The SDK drops the elements that a Go array has no room for, and a later
// write then loses them, so here they are an error.
func (d *decoder) intoArray(p *plan, b []byte, v reflect.Value) *DecodeError {
	n, ok := countElements(b)
	switch {
	case !ok:
		return malformed()
	case v.Kind() == reflect.Array && n > v.Len():
		return misfitf("%d elements do not fit %v; use a slice, or a longer array", n, p.typ)
	case v.Kind() == reflect.Array:
		for i := n; i < v.Len(); i++ {
			v.Index(i).SetZero()
		}
	case n > v.Len():
		v.SetZero()
		v.Grow(n)
		fallthrough
	default:
		v.SetLen(n)
	}
	r := wire.NewReader(b)
	for i := range n {
		element, _ := r.NextBytes(arrayElements)
		if err := d.message(p.elem, element, v.Index(i)); err != nil {
			return err.inside(step{inArray: true, index: i})
		}
	}
	return nil
}

// countElements counts the elements of an array. It reports false if one is not a
// value, so that no memory is set aside for such bytes.
func countElements(b []byte) (n int, ok bool) {
	for r := wire.NewReader(b); ; n++ {
		element, more := r.NextBytes(arrayElements)
		if _, isValue := wire.ParseValue(element); !isValue {
			return n, !more && !r.Malformed()
		}
	}
}

// countEntries returns a size for the Go map that is to hold the entries of s.
// It is capped, since hostile bytes can repeat one short entry many times.
func countEntries(s storedValue) (n int) {
	const largestHint = 1024
	for r := wire.NewReader(s.Bytes); n < largestHint; n++ {
		if _, more := r.NextBytes(s.entriesNumber()); !more {
			break
		}
	}
	return n
}

func (d *decoder) intoMap(p *plan, s storedValue, v reflect.Value) *DecodeError {
	if v.IsNil() {
		v.Set(reflect.MakeMapWithSize(p.typ, countEntries(s)))
	}
	switch p.typ { // the commonest maps need no reflection
	case anyMapType:
		m, _ := reflect.TypeAssert[map[string]any](v)
		return d.intoDynamicMap(s, m)
	case stringMapType:
		m, _ := reflect.TypeAssert[map[string]string](v)
		return d.eachEntry(s, p.hasPrivateKeys(), func(name string, value storedValue) (err *DecodeError) {
			if value.Kind != wire.StringKind && value.Kind != wire.NullKind {
				return wrongKind(p.elem, value)
			}
			m[name], err = d.text(value.Bytes)
			return err
		})
	}
	var taken map[any]bool // only UnmarshalText can give two names one key
	if p.keys == textKeys {
		taken = map[any]bool{}
	}
	key, element := reflect.New(p.typ.Key()).Elem(), reflect.New(p.typ.Elem()).Elem()
	return d.eachEntry(s, p.hasPrivateKeys(), func(name string, value storedValue) *DecodeError {
		if err := p.keys.parse(name, key); err != nil || taken != nil && (!key.Comparable() || taken[key.Interface()]) {
			misfit := misfitf("its name is not a key of type %v, or is the same key as another name", key.Type())
			misfit.cause = err
			return misfit
		}
		if taken != nil {
			taken[key.Interface()] = true
		}
		element.SetZero()
		if err := d.value(p.elem, value, element); err != nil {
			return err
		}
		v.SetMapIndex(key, element)
		return nil
	})
}

// eachEntry calls visit for the entries of a map, and adds their names to its errors.
func (d *decoder) eachEntry(s storedValue, privateKeys bool, visit func(name string, value storedValue) *DecodeError) *DecodeError {
	r := wire.NewReader(s.Bytes)
	for {
		key, value, more := r.NextEntry(s.entriesNumber())
		if !more && !r.Malformed() {
			return nil
		}
		name, err := d.text(key)
		raw, ok := wire.ParseValue(value)
		if err != nil || !ok {
			return malformed()
		}
		if err := visit(name, storedValue{RawValue: raw}); err != nil {
			return err.inside(step{name: name, private: privateKeys})
		}
	}
}
