package mutate

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/wire"
)

// A merger carries a change made to a Go value over to the stored document, which
// may hold fields that the Go type does not know. Its methods work on three forms
// of one value:
//
//   - stored is what the database holds;
//   - before is stored, decoded into the Go type and encoded again;
//   - after is the encoding of the Go value once it was changed.
//
// They also take the shape of the value's Go type. A nil shape stands for a value
// that the user's own code converts, whose known fields are those that before has.
type merger struct {
	document *codec.Shape

	path []string // of the value in hand, for errors; "*" is any key of a map
	err  error    // the first refusal

	// unsure is set if something was kept that the Go type may read after all, so
	// that the result has to be decoded to see that it means the same as after.
	unsure bool

	moves
}

// merge returns stored with the changes that lead from before to after, and with
// the fields of structs that stored lacks. See [merger] for unsure.
func merge(shape *codec.Shape, stored, before, after fields) (merged fields, unsure bool, err error) {
	m := merger{document: shape}
	merged = m.fields(visible(shape), stored, before, after)
	m.refuseMoves()
	return merged, m.unsure, m.err
}

// visible returns shape, or nil if the user's code decides the stored form.
func visible(shape *codec.Shape) *codec.Shape {
	if shape == nil || shape.IsCustom() {
		return nil
	}
	return shape
}

// mayBe reports whether a value of this shape is taken apart as one of kinds.
func mayBe(shape *codec.Shape, kinds ...codec.Kind) bool {
	return shape == nil || slices.Contains(kinds, shape.Kind())
}

func isStruct(shape *codec.Shape) bool { return shape != nil && shape.Kind() == codec.Struct }

// elemOf returns the shape of the elements of an array, or of the values of a map.
func elemOf(shape *codec.Shape) *codec.Shape {
	if shape == nil {
		return nil
	}
	return visible(shape.Elem())
}

// structField returns the field of a struct that a stored name is decoded into,
// which may be spelled in another case.
func structField(shape *codec.Shape, stored string) (name string, field *codec.Shape, ok bool) {
	if field, ok := shape.Field(stored); ok {
		return stored, visible(field), true
	}
	for _, name := range shape.FieldNames() {
		if strings.EqualFold(name, stored) {
			return structField(shape, name)
		}
	}
	return "", nil, false
}

func (m *merger) value(shape *codec.Shape, stored, before, after value) value {
	switch {
	case after == nil && before != nil && isStruct(shape) && !shape.Nullable() && holdsUnknown(shape, stored, before):
		// The struct is still there, and was left out only because it is now zero.
		m.unsure = true
		return mapOf(m.fields(shape, stored.fields(), before.fields(), nil))
	case bytes.Equal(stored, after) && equal(before, after):
		return stored
	case stored.is(wire.MapKind) && after.is(wire.MapKind) && mayBe(shape, codec.Struct, codec.Map) && !m.isReplaced(shape, stored, before, after):
		return mapOf(m.fields(shape, stored.fields(), before.fields(), after.fields()))
	case stored.is(wire.ArrayKind) && after.is(wire.ArrayKind) && mayBe(shape, codec.Array):
		return m.array(shape, stored, before, after)
	case !equal(before, after):
		m.noteRemoved(shape, stored, before)
		m.noteAdded(shape, after)
		return after
	case stored == nil:
		return after
	default:
		return stored
	}
}

func (m *merger) fields(shape *codec.Shape, stored, before, after fields) fields {
	merged := make(fields, max(len(stored), len(after)))
	maps.Copy(merged, stored)
	mergeField := func(field *codec.Shape, label, storedName, name string) {
		m.path = append(m.path, label)
		merged.set([]string{storedName}, m.value(field, stored[storedName], before[name], after[name]))
		m.path = m.path[:len(m.path)-1]
	}
	if isStruct(shape) {
		// A change goes back under the spelling that the document has for the field. A
		// unique field also gets the type's own, since only that one is checked.
		present := make(map[string]bool, len(stored))
		for storedName := range stored {
			name, field, known := structField(shape, storedName)
			if known && (name == storedName || stored[name] == nil || after[name] == nil) {
				mergeField(field, name, storedName, name)
				present[name] = name == storedName || !m.isUnique(name)
			}
		}
		for name := range after {
			if !present[name] {
				_, field, _ := structField(shape, name)
				mergeField(field, name, name, name)
			}
		}
		return merged
	}

	changed := !maps.EqualFunc(before, after, equal)
	for name := range stored {
		if before[name] == nil && after[name] == nil {
			m.unsure = m.unsure || changed // it may be another spelling of a key that changed
		} else if after[name] == nil {
			m.noteRemoved(elemOf(shape), stored[name], before[name])
			delete(merged, name)
		}
	}
	for name := range after {
		if changed || stored[name] != nil {
			mergeField(elemOf(shape), "*", name, name)
		}
	}
	return merged
}

// isUnique reports whether the field with this name, in the struct in hand, is unique.
func (m *merger) isUnique(name string) bool {
	path := append(slices.Clone(m.path), name)
	return slices.ContainsFunc(m.document.Unique(), func(unique []string) bool { return slices.Equal(unique, path) })
}

// holdsUnknown reports whether stored holds anything, at any depth, that its Go
// value does not.
func holdsUnknown(shape *codec.Shape, stored, before value) bool {
	switch {
	case stored.is(wire.MapKind) && isStruct(shape):
		all, known := stored.fields(), before.fields()
		for storedName, v := range all {
			name, field, ok := structField(shape, storedName)
			if secondSpelling := name != storedName && all[name] != nil; !ok || secondSpelling || holdsUnknown(field, v, known[name]) {
				return true
			}
		}
	case stored.is(wire.MapKind) && before.is(wire.MapKind) && mayBe(shape, codec.Map):
		known := before.fields()
		for name, v := range stored.fields() {
			if known[name] == nil || holdsUnknown(elemOf(shape), v, known[name]) {
				return true
			}
		}
	case stored.is(wire.ArrayKind) && before.is(wire.ArrayKind) && mayBe(shape, codec.Array):
		known := before.elements()
		for i, v := range stored.elements() {
			if i >= len(known) || holdsUnknown(elemOf(shape), v, known[i]) {
				return true
			}
		}
	}
	return false
}

// where returns the path of the value in hand.
func (m *merger) where() string { return strings.Join(m.path, ".") }

func (m *merger) refuse(path, reason string) {
	if m.err == nil {
		m.err = refusal(path, reason)
	}
}

func refusal(path, reason string) error {
	where := "the document"
	if path != "" {
		where = "field " + path
	}
	return errs.Errorf(codes.FailedPrecondition, "firestorex: %s holds fields that the Go type does not know, and %s", where, reason)
}
