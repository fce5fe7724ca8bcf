package mutate

import (
	"slices"

	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/internal/wire"
)

// none stands for the origin of an element that is new.
const none = -1

// An arrayChange is the three forms of one array. See [merger].
type arrayChange struct {
	stored, before, after []value
	unknown               []bool // whether each stored element holds unknown fields
	origin                []int  // for each element of after, its index in before, or none
	kept                  []bool // whether each element of before is the origin of one in after
}

// array merges an array. Elements have no names, so it first has to tell which
// stored element each new one stands for.
func (m *merger) array(shape *codec.Shape, stored, before, after value) value {
	unchanged := equal(before, after)
	if shape == nil {
		// The user's code may order or leave out elements as it likes.
		if unchanged {
			return stored
		}
		if slices.ContainsFunc(stored.elements(), func(v value) bool { return v.is(wire.MapKind) }) && holdsUnknown(nil, stored, before) {
			m.refuse(m.where(), "its elements cannot be matched through a custom conversion; add the fields to the type")
		}
		return after
	}
	elem := elemOf(shape)
	a := &arrayChange{stored: stored.elements(), before: before.elements(), after: after.elements()}

	// The lengths differ if a Go array is longer than the stored one, or if the type's own
	// UnmarshalFirestore did not read every element. Those that it did not read remain.
	common := min(len(a.stored), len(a.before))
	beyond := a.stored[common:]
	a.stored = slices.Concat(a.stored[:common], a.before[common:])

	a.unknown, a.kept = make([]bool, len(a.before)), make([]bool, len(a.before))
	a.origin = slices.Repeat([]int{none}, len(a.after))
	for i := range a.before {
		a.unknown[i] = !unchanged && holdsUnknown(elem, a.stored[i], a.before[i])
	}
	if !slices.Contains(a.unknown, true) {
		a.matchInPlace()
	} else if !a.match(shape.Elem()) {
		m.refuse(m.where(), "there is no telling which stored element a changed one stands for; "+
			"tag a field that identifies the elements `firestorex:\"key\"`, or add the fields to the type")
	}

	merged := make([]value, len(a.after))
	for i, from := range a.origin {
		if from == none {
			merged[i] = a.after[i]
			m.noteAdded(elem, a.after[i])
		} else {
			merged[i] = m.value(elem, a.stored[from], a.before[from], a.after[i])
		}
	}
	for i, kept := range a.kept {
		if !kept {
			m.noteRemoved(elem, a.stored[i], a.before[i])
		}
	}
	return arrayOf(append(merged, beyond...))
}

func (a *arrayChange) pair(before, after int) { a.origin[after], a.kept[before] = before, true }

// matchInPlace pairs the elements that neither changed nor moved. With no unknown
// fields at stake, that is enough.
func (a *arrayChange) matchInPlace() {
	for i := range min(len(a.before), len(a.after)) {
		if equal(a.before[i], a.after[i]) {
			a.pair(i, i)
		}
	}
}

// A group is the indexes of the elements that have something in common.
type group struct{ before, after []int }

// groupBy groups the elements that are not yet paired by the text that id gives
// them, and leaves out those for which that is empty.
func (a *arrayChange) groupBy(id func(value) string) map[string]group {
	groups := map[string]group{}
	for i, v := range a.before {
		if !a.kept[i] {
			text := id(v)
			groups[text] = group{before: append(groups[text].before, i)}
		}
	}
	for i, v := range a.after {
		if a.origin[i] == none {
			text := id(v)
			groups[text] = group{groups[text].before, append(groups[text].after, i)}
		}
	}
	delete(groups, "")
	return groups
}

// match pairs elements that have the same value in their key field, if they have
// one, and then those that are equal in every known field. It reports false if
// unknown fields could end up lost, or on another element.
func (a *arrayChange) match(elem *codec.Shape) (certain bool) {
	removed := map[int]bool{} // for certain, since no element has its key any more
	for _, g := range a.groupBy(func(v value) string { return keyOf(elem, v) }) {
		if len(g.before) == 1 && len(g.after) == 1 {
			a.pair(g.before[0], g.after[0])
		}
		for _, i := range g.before {
			removed[i] = len(g.after) == 0
		}
	}

	var byValue []int // elements with unknown fields that were recognised by their known ones
	needsOrder := false
	for _, g := range a.groupBy(value.fingerprint) {
		for i := range min(len(g.before), len(g.after)) {
			a.pair(g.before[i], g.after[i])
		}
		if len(g.after) == 0 || !slices.ContainsFunc(g.before, func(i int) bool { return a.unknown[i] }) {
			continue
		}
		// Where elements look alike to the Go type but are stored differently, only
		// their order tells them apart.
		differ := slices.ContainsFunc(g.before[1:], func(i int) bool { return !equal(a.stored[i], a.stored[g.before[0]]) })
		if len(g.after) > len(g.before) || differ && len(g.after) < len(g.before) {
			return false
		}
		needsOrder, byValue = needsOrder || differ, append(byValue, g.before[:len(g.after)]...)
	}
	paired := slices.DeleteFunc(slices.Clone(a.origin), func(from int) bool { return from == none })
	if needsOrder && !slices.IsSorted(paired) {
		return false
	}

	// An element that is gone and one that is new may be a single one that was edited.
	// An edit may also have made one element look as another did, which then seems to
	// have moved.
	edited := false
	for i, kept := range a.kept {
		if !kept && !removed[i] && len(paired) < len(a.after) {
			if edited = true; a.unknown[i] {
				return false
			}
		}
	}
	return !edited || !slices.ContainsFunc(byValue, func(i int) bool { return i >= len(a.origin) || a.origin[i] != i })
}
