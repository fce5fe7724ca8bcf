package codec

import (
	"maps"
	"reflect"
)

// Unshare replaces the pointers, slices and maps in *v with copies, so that *v shares no
// memory that can change with the value it was assigned from. That is several times quicker
// than decoding a document again. s is the shape of T, and *v must be as [Codec.Unmarshal]
// left a zero T.
//
// It reports false if *v holds a reference, or a value with pointers that the type's own
// code made, such as a decimal. Only decoding can make another of those.
func Unshare[T any](s *Shape, v *T) bool {
	return s.selfContained || (*plan)(s).unshare(reflect.ValueOf(v).Elem())
}

// isSelfContained reports whether assigning a value of type t copies all of it that can change.
func isSelfContained(t reflect.Type) bool {
	switch kind := t.Kind(); {
	case kind == reflect.Array:
		return isSelfContained(t.Elem())
	case kind == reflect.Struct && !isTime(t):
		for f := range t.Fields() {
			if !isSelfContained(f.Type) {
				return false
			}
		}
	}
	return !isNullable(t.Kind()) && t.Kind() != reflect.Chan && t.Kind() != reflect.Func && t.Kind() != reflect.UnsafePointer
}

// unshare replaces the pointers, slices and maps in v with copies. It reports false if it cannot.
func (p *plan) unshare(v reflect.Value) bool {
	switch {
	case p.selfContained || isNil(v):
		return true
	case p.readsItself || p.readsText:
		return false
	}
	switch p.form {
	case pointerForm:
		copied := reflect.New(p.typ.Elem())
		copied.Elem().Set(v.Elem())
		v.Set(copied)
		return p.elem.unshare(copied.Elem())
	case interfaceForm:
		held := p.planner.planFor(v.Elem().Type(), asField)
		if held.selfContained {
			return true
		}
		copied := reflect.New(held.typ).Elem()
		copied.Set(v.Elem())
		ok := held.unshare(copied)
		v.Set(copied)
		return ok
	case arrayForm, bytesForm, vectorForm:
		return p.unshareElements(v)
	case mapForm:
		return p.unshareEntries(v)
	case structForm:
		return !p.fields.hasOtherPointers && p.unshareFields(v)
	}
	return false
}

func (p *plan) unshareFields(v reflect.Value) bool {
	for _, f := range p.fields.stored {
		if !f.plan.selfContained && !f.plan.unshare(v.FieldByIndex(f.index)) {
			return false
		}
	}
	return true
}

func (p *plan) unshareElements(v reflect.Value) bool {
	if v.Kind() == reflect.Slice {
		copied := reflect.MakeSlice(p.typ, v.Len(), v.Len())
		reflect.Copy(copied, v)
		v.Set(copied)
	}
	for i := 0; p.elem != nil && !p.elem.selfContained && i < v.Len(); i++ {
		if !p.elem.unshare(v.Index(i)) {
			return false
		}
	}
	return true
}

func (p *plan) unshareEntries(v reflect.Value) bool {
	if m, ok := reflect.TypeAssert[map[string]string](v); ok { // a common map that needs no reflection
		v.Set(reflect.ValueOf(maps.Clone(m)))
		return true
	}
	copied := reflect.MakeMapWithSize(p.typ, v.Len())
	key, value := reflect.New(p.typ.Key()).Elem(), reflect.New(p.typ.Elem()).Elem()
	for entry := v.MapRange(); entry.Next(); {
		key.SetIterKey(entry)
		if value.SetIterValue(entry); !p.elem.unshare(value) {
			return false
		}
		copied.SetMapIndex(key, value)
	}
	v.Set(copied)
	return isSelfContained(p.typ.Key())
}
