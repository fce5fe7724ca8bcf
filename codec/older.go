package codec

import (
	"reflect"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/query"
)

// A field that is tagged text, or whose type is registered, may have been stored in the
// SDK's form before that. Reads accept both forms, so comparisons must look for both.

// OlderForms returns the values that the SDK would have stored for operands, which come
// from [Shape.Operand]. It has only those that differ from their operand, and that a read
// takes for the same Go value.
//
// It returns an error if an operand has several parts with an older form, such as an
// array of UUIDs, since a document may hold any mixture of the forms.
func (s *Shape) OlderForms(operands ...*pb.Value) (older []*pb.Value, err error) {
	p := (*plan)(s)
	if !p.holdsOlderForm(map[*plan]bool{}) {
		return nil, nil
	}
	for _, operand := range operands {
		v, ok := p.read(operand)
		if !ok {
			continue
		}
		form, parts := p.store(v, true)
		if form == nil || query.Compare(form, operand) == 0 {
			continue
		}
		if parts > 1 {
			return nil, invalidf("the value has several parts that are tagged text or registered, and a document may hold each " +
				"of them in its present form or in the SDK's; compare one field or one element at a time")
		}
		if v, ok = p.read(form); ok {
			if again, _ := p.store(v, false); again != nil && query.Compare(again, operand) == 0 {
				older = append(older, form)
			}
		}
	}
	return older, nil
}

// OlderElements is [Shape.OlderForms] for the elements of an array, of which s is the shape.
// The service stores no array directly inside another, so that is never among the results.
func (s *Shape) OlderElements(operands ...*pb.Value) ([]*pb.Value, error) {
	older, err := s.OlderForms(operands...)
	return slices.DeleteFunc(older, func(v *pb.Value) bool { return v.GetArrayValue() != nil }), err
}

// hasOlderForm reports whether p has replaced a form in which the SDK stores the whole value.
func (p *plan) hasOlderForm() bool {
	return (p.form == textForm || p.form == convertedForm && (*Shape)(p).Kind() != Any) && !p.plain.losesData()
}

// holdsOlderForm reports whether p, or any part of it, has an older form.
func (p *plan) holdsOlderForm(seen map[*plan]bool) bool {
	if seen[p] {
		return false
	}
	seen[p] = true
	switch p.form {
	case pointerForm, arrayForm, mapForm:
		return p.elem.holdsOlderForm(seen)
	case structForm:
		return slices.ContainsFunc(p.fields.stored, func(f *field) bool { return f.plan.holdsOlderForm(seen) })
	}
	return p.hasOlderForm()
}

// read returns the Go value for a stored one, and false if that does not fit.
func (p *plan) read(stored *pb.Value) (reflect.Value, bool) {
	b, err := proto.Marshal(stored)
	d, v := decoder{inputSize: len(b)}, reflect.New(p.typ).Elem()
	return v, err == nil && d.message(p, b, v) == nil
}

// store returns what a field stores for v, or nil if it cannot store v. With older set it
// uses the older form of each part that has one, and counts those parts.
func (p *plan) store(v reflect.Value, older bool) (_ *pb.Value, olderParts int) {
	e := newEncoder(p.planner)
	defer e.release()
	e.older, e.path = older, append(e.path, step{}) // as deep as a top-level field
	if e.value(p, v) != nil || e.sizeSince(position{}) == 0 {
		return nil, 0
	}
	stored, _ := parseValue(e.since(position{}))
	return stored, e.olderParts
}

// olderPlan returns the plan by which the value in hand was stored before p, or else p.
// It follows [Shape.OlderElements] about arrays inside arrays.
func (e *encoder) olderPlan(p *plan) *plan {
	if !p.hasOlderForm() || p.plain.form == arrayForm && e.path[len(e.path)-1].inArray {
		return p
	}
	e.olderParts++
	return p.plain
}
