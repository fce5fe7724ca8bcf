package mutate

import (
	"bytes"
	"strings"

	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/internal/wire"
)

// Unknown fields stay in their place, unless that is an element of an array. So a value
// that the change moves to another place would leave its own behind, and could take on
// those of the value that was there. This file finds such moves, so that they are refused.

// moves records which values a change took out of their places, and which it put in.
type moves struct {
	// withUnknown has the path of each value that was taken out and had unknown fields,
	// under each of its [identities].
	withUnknown map[string]string
	removed     []placed
	added       []placed
	// rewritten are the structs whose text changed. Each was either edited, or had another
	// value put in its place.
	rewritten []rewrite
}

// A placed value is one with the shape that its place has.
type placed struct {
	shape *codec.Shape
	value value
}

type rewrite struct {
	path                  string
	shape                 *codec.Shape
	stored, before, after value
}

// noteAdded records a value that the change put where it was not before.
func (m *merger) noteAdded(shape *codec.Shape, after value) {
	m.added = append(m.added, placed{shape, after})
}

// noteRemoved records a value that the change took out, along with its unknown fields.
func (m *merger) noteRemoved(shape *codec.Shape, stored, before value) {
	m.removed = append(m.removed, placed{shape, before})
	m.noteUnknown(shape, stored, before)
}

func (m *merger) noteUnknown(shape *codec.Shape, stored, before value) {
	if !holdsUnknown(shape, stored, before) {
		return
	}
	m.markUnknown(m.where(), placed{shape, before})
	if !isStruct(shape) { // a part of it may be what was moved
		parts := before.fields()
		for name, v := range stored.fields() {
			m.noteUnknown(elemOf(shape), v, parts[name])
		}
		elements := before.elements()
		for i, v := range stored.elements() {
			if i < len(elements) {
				m.noteUnknown(elemOf(shape), v, elements[i])
			}
		}
	}
}

func (m *merger) markUnknown(path string, p placed) {
	if m.withUnknown == nil {
		m.withUnknown = map[string]string{}
	}
	for _, id := range p.identities() {
		m.withUnknown[id] = path
	}
}

// isReplaced reports whether the key of a struct shows that after is another value than
// before. If there is no key to tell, a change of its text is noted as a possible move. A
// change of only numbers, booleans and times is an edit, since those often coincide.
func (m *merger) isReplaced(shape *codec.Shape, stored, before, after value) bool {
	if was, is := keyOf(shape, before), keyOf(shape, after); was != "" && is != "" {
		return was != is
	}
	if mayBe(shape, codec.Struct) && !sameText(before, after) {
		m.rewritten = append(m.rewritten, rewrite{m.where(), shape, stored, before, after})
	}
	return false
}

// refuseMoves refuses the change if it seems to have moved a value that had unknown
// fields, or to have moved a value to a place that has some.
func (m *merger) refuseMoves() {
	if len(m.added)+len(m.rewritten) == 0 || len(m.removed)+len(m.rewritten) == 0 {
		return
	}
	var keepUnknown []rewrite
	for _, r := range m.rewritten {
		if holdsUnknown(r.shape, r.stored, r.before) {
			keepUnknown = append(keepUnknown, r)
			m.markUnknown(r.path, placed{r.shape, r.before})
		}
	}
	if len(m.withUnknown) == 0 {
		return
	}
	const remedy = "; add them to the type, or tag a field that identifies the value `firestorex:\"key\"`"
	refuseIfItHadUnknown := func(p placed) {
		for _, id := range p.identities() {
			if path, moved := m.withUnknown[id]; moved {
				m.refuse(path, "a value seems to have been moved to another place, where they would be lost"+remedy)
			}
		}
	}
	for _, p := range m.added {
		p.walk(refuseIfItHadUnknown)
	}
	gone := map[string]bool{}
	for _, r := range m.rewritten {
		refuseIfItHadUnknown(placed{r.shape, r.after})
		gone[r.before.fingerprint()] = true
	}
	for _, p := range m.removed {
		p.walk(func(part placed) { gone[part.value.fingerprint()] = true })
	}
	for _, r := range keepUnknown {
		if gone[r.after.fingerprint()] {
			m.refuse(r.path, "another value seems to have been moved there, which would take them on"+remedy)
		}
	}
}

// identities returns the texts by which p is recognised in another place: that of its
// known fields and, if it has a key, that of its type and key.
func (p placed) identities() []string {
	if key := keyOf(p.shape, p.value); key != "" {
		return []string{p.value.fingerprint(), strings.Join(p.shape.FieldNames(), "\x00") + key}
	}
	return []string{p.value.fingerprint()}
}

// walk calls visit for p and each of its parts, as far as they are maps or arrays.
func (p placed) walk(visit func(placed)) {
	if !p.value.is(wire.MapKind) && !p.value.is(wire.ArrayKind) {
		return
	}
	visit(p)
	for _, element := range p.value.elements() {
		placed{elemOf(p.shape), element}.walk(visit)
	}
	for name, v := range p.value.fields() {
		part := elemOf(p.shape)
		if isStruct(p.shape) {
			_, part, _ = structField(p.shape, name)
		}
		placed{part, v}.walk(visit)
	}
}

// keyOf returns the fingerprint of a struct's key, or "" if it has none or that is zero.
func keyOf(shape *codec.Shape, v value) string {
	if !isStruct(shape) {
		return ""
	}
	name, ok := shape.Key()
	if !ok {
		return ""
	}
	key := v.fields()[name]
	if parsed := key.parse(); parsed.Number == 0 && len(parsed.Bytes) == 0 {
		return ""
	}
	return key.fingerprint()
}

// sameText reports whether a and b have the same strings, bytes and references, outside arrays.
func sameText(a, b value) bool {
	if bytes.Equal(a, b) {
		return true
	}
	if !a.is(wire.MapKind) && !b.is(wire.MapKind) {
		return bytes.Equal(a.text(), b.text())
	}
	x, y := a.fields(), b.fields()
	for name, v := range x {
		if !sameText(v, y[name]) {
			return false
		}
	}
	for name, v := range y {
		if x[name] == nil && !sameText(nil, v) {
			return false
		}
	}
	return true
}

func (v value) text() []byte {
	if parsed := v.parse(); parsed.Kind == wire.StringKind || parsed.Kind == wire.BytesKind || parsed.Kind == wire.ReferenceKind {
		return parsed.Bytes
	}
	return nil
}
