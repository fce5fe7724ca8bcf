package codec

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/firestorex/firestorex/internal/wire"
)

// A Shape describes how a Go type, or a part of one, is stored. It lets field
// paths and operands be checked before anything is sent. A pointer has the shape
// of what it points to.
type Shape plan

// A Kind is the type of value that a field stores. Any field may also hold null.
type Kind int

// The kinds. A Struct and a Map are both stored as maps, but a Struct has fixed fields.
const (
	Any Kind = iota // an interface, or a type with MarshalFirestore
	Bool
	Integer
	Double
	Timestamp
	String
	Bytes
	Reference
	GeoPoint
	Vector
	Array
	Map
	Struct
)

// Shape returns the shape of documents of type t, which is a struct or a map, or
// a pointer to one. It returns an error if some value of t could not be stored
// and read back whole. What an interface holds is checked only by each write.
func (c *Codec) Shape(t reflect.Type) (*Shape, error) {
	if t == nil {
		return nil, invalidf("the type is nil")
	}
	p := c.plans.planFor(t, asDocument)
	if path, reason := p.findRefusal(map[*plan]bool{}); reason != "" && path != "" {
		return nil, invalidf("cannot store field %s of %v: %s", path, t, reason)
	} else if reason != "" {
		return nil, invalidf("cannot store %v: %s", t, reason)
	}
	s := (*Shape)(p)
	if stored := s.stored(); stored.form != structForm && stored.form != mapForm && stored.form != marshalerForm {
		return nil, invalidf(notADocument, t)
	}
	if path := findUniqueInCollection(p, false, map[planVisit]bool{}); path != "" {
		return nil, invalidf("field %s of %v is tagged unique, which cannot be enforced inside an array or a map", path, t)
	}
	return s, nil
}

func (pl *planner) anyShape() *Shape { return (*Shape)(pl.planFor(anyType, asField)) }

// stored returns the plan that decides the stored form, past pointers and conversions.
func (s *Shape) stored() *plan {
	p := (*plan)(s)
	for range maxIndirections {
		if p.form != pointerForm && p.form != convertedForm {
			break
		}
		p = p.elem
	}
	return p
}

var formKinds = [...]Kind{
	boolForm: Bool, intForm: Integer, uintForm: Integer, floatForm: Double, stringForm: String, textForm: String,
	bytesForm: Bytes, timeForm: Timestamp, protoTimeForm: Timestamp, geoPointForm: GeoPoint, referenceForm: Reference,
	vectorForm: Vector, arrayForm: Array, mapForm: Map, structForm: Struct, convertedForm: Any,
}

var wireKinds = [...]wire.Kind{
	Bool: wire.BoolKind, Integer: wire.IntegerKind, Double: wire.DoubleKind, Timestamp: wire.TimestampKind,
	String: wire.StringKind, Bytes: wire.BytesKind, Reference: wire.ReferenceKind, GeoPoint: wire.GeoPointKind,
	Vector: wire.MapKind, Array: wire.ArrayKind, Map: wire.MapKind, Struct: wire.MapKind,
}

// Kind returns the type of value that is stored.
func (s *Shape) Kind() Kind { return formKinds[s.stored().form] }

// IsText reports whether the value is stored through MarshalText. Such strings
// need not sort as the values do: "10" comes before "9".
func (s *Shape) IsText() bool { return s.stored().form == textForm }

// IsCustom reports whether the value is stored by MarshalFirestore or a [Conversion].
func (s *Shape) IsCustom() bool {
	p := (*plan)(s)
	for p.form == pointerForm {
		p = p.elem
	}
	return p.form == marshalerForm || p.form == convertedForm
}

// Nullable reports whether the Go type can be nil: a pointer, a slice, a map or an interface.
func (s *Shape) Nullable() bool { return isNullable(s.typ.Kind()) }

// accepts reports whether a stored value of this kind could be of this shape.
func (s *Shape) accepts(stored wire.Kind) bool {
	kind := s.Kind()
	return kind == Any || wireKinds[kind] == stored || isNumber(wireKinds[kind]) && isNumber(stored)
}

func isNumber(k wire.Kind) bool { return k == wire.IntegerKind || k == wire.DoubleKind }

// describe names the stored form for an error.
func (s *Shape) describe() string {
	switch kind := s.Kind(); {
	case s.IsText():
		return "text"
	case kind == Vector:
		return "a vector"
	case kind == Any:
		return "a value of its own choice"
	default:
		return kindNames[wireKinds[kind]]
	}
}

// Field returns the shape of the field with this stored name, and whether the type
// knows it. An Any knows every name, and a Map every name that can be its key.
func (s *Shape) Field(name string) (*Shape, bool) {
	switch p := s.stored(); s.Kind() {
	case Struct:
		if f := p.fields.byName[name]; f != nil {
			return (*Shape)(f.plan), true
		}
	case Map:
		if p.keys == stringKeys || p.keys.parse(name, reflect.New(p.typ.Key()).Elem()) == nil {
			return (*Shape)(p.elem), true
		}
	case Any:
		return s.planner.anyShape(), true
	}
	return nil, false
}

// FieldNames returns the stored names of a Struct's fields, and nil for any other kind.
func (s *Shape) FieldNames() (names []string) {
	if s.Kind() == Struct {
		for _, f := range s.stored().fields.stored {
			names = append(names, f.name)
		}
	}
	return names
}

// At returns the shape of the field at path, or an error if the type has none.
func (s *Shape) At(path []string) (*Shape, error) {
	at, steps := s, make([]step, 0, 8)
	for _, name := range path {
		outer := at.stored()
		steps = append(steps, step{name: name, private: outer.form == mapForm && outer.hasPrivateKeys()})
		var ok bool
		if at, ok = at.Field(name); !ok {
			return nil, invalidf("%v has no stored field %s%s", s.typ, showSteps(steps), hintAt(outer, name))
		}
	}
	return at, nil
}

// hintAt says why outer has no field with this name.
func hintAt(outer *plan, name string) string {
	switch outer.form {
	case mapForm:
		return fmt.Sprintf(": the name is not a key of type %v", outer.typ.Key())
	case structForm:
		for _, f := range outer.fields.stored {
			if f == outer.fields.matchIgnoringCase([]byte(name)) || outer.typ.FieldByIndex(f.index).Name == name {
				return fmt.Sprintf("; did you mean %s?", f.name)
			}
		}
		return ""
	}
	return fmt.Sprintf(": a path cannot lead into %v, which is stored as %s", outer.typ, (*Shape)(outer).describe())
}

// Elem returns the shape of an Array's elements or of a Map's values. For an Any
// it is an Any, and for other kinds nil.
func (s *Shape) Elem() *Shape {
	switch s.Kind() {
	case Array, Map:
		return (*Shape)(s.stored().elem)
	case Any:
		return s.planner.anyShape()
	}
	return nil
}

// Key returns the stored name of a Struct's field that is tagged key, and whether there is one.
func (s *Shape) Key() (name string, ok bool) {
	if s.Kind() == Struct {
		for _, f := range s.stored().fields.stored {
			if f.key {
				return f.name, true
			}
		}
	}
	return "", false
}

// Stamped returns the paths of a document's fields that every write sets to the
// server's time. The caller must not change them.
func (s *Shape) Stamped() [][]string {
	if p := s.stored(); p.form == structForm {
		return p.fields.stamped
	}
	return nil
}

// Unique returns the paths of the fields that are tagged unique, in a Struct and
// in the structs nested in it.
func (s *Shape) Unique() [][]string { return uniquePaths(s.stored(), nil, nil) }

func uniquePaths(p *plan, prefix []string, outer []reflect.Type) (paths [][]string) {
	if p.form != structForm || slices.Contains(outer, p.typ) {
		return nil
	}
	for _, f := range p.fields.stored {
		path := slices.Concat(prefix, []string{f.name})
		if f.unique {
			paths = append(paths, path)
		} else {
			paths = append(paths, uniquePaths((*Shape)(f.plan).stored(), path, append(outer, p.typ))...)
		}
	}
	return paths
}

type planVisit struct {
	plan         *plan
	inCollection bool
}

// findUniqueInCollection returns the path of a field that is tagged unique and is
// inside an array or a map, or "" if there is none.
func findUniqueInCollection(p *plan, inCollection bool, seen map[planVisit]bool) string {
	p = (*Shape)(p).stored()
	if seen[planVisit{p, inCollection}] {
		return ""
	}
	seen[planVisit{p, inCollection}] = true
	switch p.form {
	case arrayForm, mapForm:
		return findUniqueInCollection(p.elem, true, seen)
	case structForm:
		for _, f := range p.fields.stored {
			if inner := findUniqueInCollection(f.plan, inCollection, seen); inner != "" || f.unique && inCollection {
				return joinShown(f.name, inner)
			}
		}
	}
	return ""
}
