package codec

import (
	"cmp"
	"reflect"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/wire"
)

// This file tells when a document that was stored whole can lack a field of its type.

// Omitted reports whether a write can leave out the field of a Struct with this stored
// name. If the cause is omitempty or omitzero, zero is what would have been stored for the
// value that a read then gives. If it is only a nil embedded pointer, zero is nil.
func (s *Shape) Omitted(name string) (zero *pb.Value, ok bool) {
	p := s.stored()
	if p.form != structForm || p.fields.byName[name] == nil {
		return nil, false
	}
	f := p.fields.byName[name]
	if !f.omitsZero() {
		return nil, f.isBehindPointer(p.typ)
	}
	if zero, _ = f.plan.store(reflect.Zero(f.plan.typ), false); zero == nil { // such as an enum whose 0 has no text
		zero, _ = f.plan.store(reflect.Zero(f.plan.typ), true)
	}
	return cmp.Or(zero, wire.Map(nil)), true
}

// EmbeddedWith returns the stored names of the fields of a Struct that lie behind the same
// embedded pointer as the named one. A document that lacks it for that reason lacks them all.
func (s *Shape) EmbeddedWith(name string) (names []string) {
	p := s.stored()
	if p.form != structForm || p.fields.byName[name] == nil {
		return nil
	}
	index := p.fields.byName[name].index
	depth := len(index) - 1 // of the innermost embedded pointer
	for depth > 0 && p.typ.FieldByIndex(index[:depth]).Type.Kind() != reflect.Pointer {
		depth--
	}
	for _, f := range p.fields.stored {
		if depth > 0 && len(f.index) > depth && slices.Equal(f.index[:depth], index[:depth]) {
			names = append(names, f.name)
		}
	}
	return names
}

// omitsZero reports whether f's tags leave it out of a write while it is zero.
func (f *field) omitsZero() bool {
	return !f.serverTimestamp && (f.omitZero || f.omitEmpty && isEmpty(reflect.Zero(f.plan.typ)))
}

// isBehindPointer reports whether the way to f in the struct t leads through an embedded pointer.
func (f *field) isBehindPointer(t reflect.Type) bool {
	_, reached := f.in(reflect.Zero(t))
	return !reached
}

// IsPart reports whether doc lacks a field that every write of this shape stores, in
// itself or in a nested struct. It then comes from a query that selects some fields, or
// was written before the type had that field.
func (s *Shape) IsPart(doc *pb.Document) bool {
	return s.lacksField(storedValue{wire.RawValue{Kind: wire.MapKind, Bytes: wire.Packed(doc)}, true})
}

func (s *Shape) lacksField(stored storedValue) bool {
	p := s.stored()
	if p.form != structForm || stored.Kind != wire.MapKind {
		return false
	}
	present := map[*field]bool{}
	for r := wire.NewReader(stored.Bytes); ; {
		name, value, ok := r.NextEntry(stored.entriesNumber())
		if !ok {
			break
		}
		f := p.fields.named(name)
		if f == nil {
			f = p.fields.matchIgnoringCase(name)
		}
		if raw, _ := wire.ParseValue(value); f != nil && (*Shape)(f.plan).lacksField(storedValue{RawValue: raw}) {
			return true
		}
		present[f] = true
	}
	return slices.ContainsFunc(p.fields.stored, func(f *field) bool { return !present[f] && !f.omitsZero() && !f.isBehindPointer(p.typ) })
}
