package codec

import (
	"reflect"
	"unicode/utf8"

	"cloud.google.com/go/firestore"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/firestorex/firestorex/internal/wire"
)

// checkLimits is called before each map and each array.
func (e *encoder) checkLimits() error {
	if len(e.path) > maxDepth {
		return e.refusef("maps and arrays nest more than %d deep, which Firestore does not allow; does the value contain itself?", maxDepth)
	}
	return e.checkSize()
}

func (e *encoder) checkSize() error {
	if e.sizeSince(position{})+e.otherBytes > maxEncodedSize {
		return invalidf("the document is too large: it takes more than %d MiB", maxEncodedSize>>20)
	}
	return nil
}

func (e *encoder) array(p *plan, v reflect.Value) error {
	if err := e.checkLimits(); err != nil {
		return err
	}
	start, last := e.openKind(wire.ArrayKind), len(e.path)
	e.path = append(e.path, step{inArray: true})
	for i := range v.Len() {
		e.path[last].index = i
		element := e.open(arrayElements)
		if err := e.value(p.elem, v.Index(i)); err != nil {
			return err
		}
		if e.close(element); i == 0 {
			e.expect(v.Len()-1, start)
		}
		if err := e.checkSize(); err != nil {
			return err
		}
	}
	e.path = e.path[:last]
	e.close(start)
	return nil
}

// A vector is stored as a map with these two fields.
const (
	vectorTypeField  = "__type__"
	vectorTypeName   = "__vector__"
	vectorValueField = "value"
)

func (e *encoder) vector(v reflect.Value) error {
	return e.mapOf(func() error {
		entry := e.openEntry(vectorTypeField)
		e.stringField(protowire.Number(wire.StringKind), vectorTypeName)
		e.closeEntry(entry)

		entry = e.openEntry(vectorValueField)
		array := e.openKind(wire.ArrayKind)
		for i := range v.Len() {
			element := e.open(arrayElements)
			e.double(v.Index(i).Float())
			if e.close(element); i == 0 {
				e.expect(v.Len()-1, array)
			}
		}
		e.close(array)
		e.closeEntry(entry)
		return nil
	})
}

// mapOf writes the map whose entries writeEntries writes. Like the SDK, it leaves
// out a map that holds nothing but transforms, since those create it.
func (e *encoder) mapOf(writeEntries func() error) error {
	if err := e.checkLimits(); err != nil {
		return err
	}
	before, transformsBefore := e.position(), len(e.transforms)
	start := e.openKind(wire.MapKind)
	if err := writeEntries(); err != nil {
		return err
	}
	if e.sizeSince(start) == 0 && len(e.transforms) > transformsBefore {
		e.rewind(before)
	} else {
		e.close(start)
	}
	return nil
}

// entry writes one entry of a map, whose value writeValue writes.
func (e *encoder) entry(s step, writeValue func() error) error {
	e.path = append(e.path, s)
	entry := e.openEntry(s.name)
	if err := writeValue(); err != nil {
		return err
	}
	e.closeEntry(entry)
	e.path = e.path[:len(e.path)-1]
	return e.checkSize()
}

// keyedEntry is entry for a name that comes from a value, and so needs checking.
func (e *encoder) keyedEntry(s step, writeValue func() error) error {
	if !utf8.ValidString(s.name) {
		return e.refusef("one of its keys is not UTF-8")
	}
	return e.entry(s, writeValue)
}

// hasPrivateKeys reports whether errors must not show the keys of p's map. Those
// of a document, or of a map of any, are names of fields. Others may be data.
func (p *plan) hasPrivateKeys() bool { return p.usage != asDocument && p.elem.form != interfaceForm }

func (e *encoder) mapEntries(p *plan, v reflect.Value) error {
	if p.typ == anyMapType { // the commonest map needs no reflection
		m, _ := reflect.TypeAssert[map[string]any](v)
		for name, value := range m {
			if err := e.keyedEntry(step{name: name}, func() error { return e.dynamic(value, p.elem.usage) }); err != nil {
				return err
			}
		}
		return nil
	}
	var taken map[string]bool // only MarshalText can give two keys one name
	if p.keys == textKeys {
		taken = make(map[string]bool, v.Len())
	}
	key, value := reflect.New(p.typ.Key()).Elem(), reflect.New(p.typ.Elem()).Elem()
	for iter := v.MapRange(); iter.Next(); {
		key.SetIterKey(iter)
		value.SetIterValue(iter)
		name, err := p.keys.format(key)
		if err != nil {
			return e.methodFailed("MarshalText", key.Type(), err)
		}
		if taken != nil {
			if taken[name] {
				return e.refusef("two of its keys have the same text, so one would be lost")
			}
			taken[name] = true
		}
		if err := e.keyedEntry(step{name: name, private: p.hasPrivateKeys()}, func() error { return e.value(p.elem, value) }); err != nil {
			return err
		}
	}
	return nil
}

func (e *encoder) structEntries(s *structPlan, v reflect.Value) error {
	for _, f := range s.stored {
		if fv, ok := f.in(v); ok {
			if err := e.entry(step{name: f.name}, func() error { return e.field(f, fv) }); err != nil {
				return err
			}
		}
	}
	return nil
}

// field writes v, which is the value of f, unless f's tags say otherwise.
func (e *encoder) field(f *field, v reflect.Value) error {
	switch {
	case f.updatedAt && e.atStampedPath():
		return nil // the write stamps it at the end
	case f.serverTimestamp && isUnsetTime(v):
		return e.operation(firestore.ServerTimestamp)
	case f.omitEmpty && isEmpty(v):
		return nil
	case f.omitZero:
		if zero, err := isZero(v); err != nil {
			return e.methodFailed("IsZero", v.Type(), err)
		} else if zero {
			return nil
		}
	}
	return e.value(f.plan, v)
}

func isUnsetTime(v reflect.Value) bool { return isNil(v) || timeOf(reflect.Indirect(v)).IsZero() }
