package codec

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// A structPlan lists the fields of a struct, with those of embedded structs among them.
type structPlan struct {
	stored []*field // in the order of their declaration
	byName map[string]*field
	// bySlot holds most of the fields again, since a lookup in byName takes a sixth
	// of the time that a row is decoded in. See [structPlan.named].
	bySlot [128]*field

	hasHiddenData bool // some field is unexported
	// hasOtherPointers tells that a read allocates a pointer outside the stored fields:
	// an embedded one, or one for a time that is filled in.
	hasOtherPointers bool

	// unexportedPointer is the type of an embedded pointer that leads to fields,
	// but that a read cannot allocate. It is nil if there is none.
	unexportedPointer reflect.Type

	// These are set only in the plan of a whole document.
	filled  []*field   // the fields with a metadata tag
	stamped [][]string // the paths of the fields that are tagged updatedAt
}

const unexportedPointerReason = "a read cannot allocate the embedded %v, since it is unexported; export the type, or embed it without a pointer"

// A field is one field of a struct.
type field struct {
	fieldTags
	index []int // the way to it, through embedded structs
	plan  *plan
}

// fillStruct finds the fields of a struct by Go's rules for embedding, as the SDK
// does: of those with one name, the least deeply embedded is stored.
func (pl *planner) fillStruct(p *plan) {
	p.form, p.fields = structForm, &structPlan{byName: map[string]*field{}}
	if isOpaque(p.typ) {
		p.fields = nil
		p.refuse("%v has no exported fields, so its value would be lost; %s", p.typ, remedies)
		return
	}
	found, err := pl.listFields(p, p.typ, nil, nil)
	if err != nil {
		p.fields = nil
		p.refuse("%v: %v", p.typ, err)
		return
	}
	shallowest := map[string]*field{}
	for _, f := range found {
		if other := shallowest[f.name]; other == nil || len(f.index) < len(other.index) {
			shallowest[f.name] = f
		}
	}
	for _, f := range found {
		switch stored := shallowest[f.name]; {
		case len(f.index) > len(stored.index) && p.typ.FieldByIndex(f.index).Name == p.typ.FieldByIndex(stored.index).Name:
			// Go hides this field behind the other too.
		case f != stored:
			p.refuse("%v has two fields named %s, and would lose one; rename it with a firestore tag", p.typ, f.name)
		default:
			p.fields.stored, p.fields.byName[f.name] = append(p.fields.stored, f), f
			p.fields.bySlot[slotOf([]byte(f.name))] = f
		}
	}
	if p.usage == asDocument {
		p.fields.stamped = stampedPaths(p.fields, nil)
	}
}

// listFields returns the fields that t would store. It is p's type, or is embedded
// in that at index, by way of the types in outer. Its errors are about tags. If a
// write would lose a field, it marks p as refused, and goes on so that p can be read.
func (pl *planner) listFields(p *plan, t reflect.Type, index []int, outer []reflect.Type) (found []*field, err error) {
	p.refuseUnexportedData(t)
	for sf := range t.Fields() {
		if !sf.IsExported() && !sf.Anonymous {
			p.fields.hasHiddenData = p.fields.hasHiddenData || holdsData(sf)
			continue
		}
		tags, err := parseTags(sf, pl.jsonTags)
		if err != nil {
			return nil, fmt.Errorf("field %s: %w", sf.Name, err)
		}
		f := &field{fieldTags: tags, index: slices.Concat(index, sf.Index)}
		embedded := withoutPointer(sf.Type)
		switch {
		case tags.metadata != "" && p.usage == asDocument:
			p.fields.filled = append(p.fields.filled, f)
			p.fields.hasOtherPointers = p.fields.hasOtherPointers || embedded != sf.Type
		case tags.skip, sf.Anonymous && !tags.named && isLock(embedded):
		case sf.Anonymous && !tags.named && !tags.text && pl.isFlattened(sf.Type):
			if embedded == t || slices.Contains(outer, embedded) {
				p.refuse("%v embeds itself through %s, whose value would be lost; name that field with a firestore tag", p.typ, sf.Name)
				continue
			}
			filledBefore := len(p.fields.filled)
			inner, err := pl.listFields(p, embedded, f.index, append(outer, t))
			if err != nil {
				return nil, err
			}
			if !sf.IsExported() && sf.Type.Kind() == reflect.Pointer && (len(inner) > 0 || len(p.fields.filled) > filledBefore) {
				p.fields.unexportedPointer = sf.Type
			}
			found = append(found, inner...)
			p.fields.hasOtherPointers = p.fields.hasOtherPointers || embedded != sf.Type
		case !sf.IsExported():
			if tags.named || pl.hasOwnForm(embedded) {
				p.refuse("%v embeds the unexported %v, whose value would be lost; make it a field with an exported name", p.typ, sf.Type)
			} else if embedded.Kind() == reflect.Struct {
				p.refuseUnexportedData(embedded)
			}
			p.fields.hasHiddenData = p.fields.hasHiddenData || holdsData(sf)
		default:
			if f.plan, err = pl.buildField(sf, tags); err != nil {
				return nil, fmt.Errorf("field %s: %w", sf.Name, err)
			}
			// The SDK stores nothing for these, so a struct that has MarshalText is better stored by that.
			p.fields.hasHiddenData = p.fields.hasHiddenData || sf.Anonymous && !tags.named && sf.Type != timeType && isOpaque(embedded)
			found = append(found, f)
		}
	}
	return found, nil
}

func (pl *planner) buildField(sf reflect.StructField, tags fieldTags) (*plan, error) {
	if !tags.text {
		return pl.build(sf.Type, asField), nil
	}
	t := sf.Type
	for range maxIndirections {
		if hasTextMethods(t) {
			return pl.build(sf.Type, asText), nil
		}
		if !slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map}, t.Kind()) {
			break
		}
		t = t.Elem()
	}
	return nil, fmt.Errorf("it is tagged text, so %v needs a MarshalText and an UnmarshalText of its own", sf.Type)
}

// isFlattened reports whether the fields of an embedded t are stored among those
// of the struct that embeds it. Otherwise it is one field, named after its type.
func (pl *planner) isFlattened(t reflect.Type) bool {
	if form, ok := sdkForms[t]; ok && form != bsonForm || pl.conversions[t] != nil {
		return false
	}
	t = withoutPointer(t)
	return t.Kind() == reflect.Struct && !isOpaque(t) && !implements(t, marshalerType) && pl.conversions[t] == nil
}

// hasOwnForm reports whether t says how it is stored, and so is certainly data.
func (pl *planner) hasOwnForm(t reflect.Type) bool {
	return isTime(t) || pl.conversions[t] != nil || implements(t, marshalerType) || implements(t, textMarshalerType)
}

func withoutPointer(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

// stampedPaths returns the paths of the fields that are tagged updatedAt and that
// every document has: those not behind a pointer, or in an array or a map.
func stampedPaths(s *structPlan, prefix []string) (paths [][]string) {
	for _, f := range s.stored {
		path := slices.Concat(prefix, []string{f.name})
		if f.updatedAt {
			paths = append(paths, path)
		} else if f.plan.form == structForm {
			paths = append(paths, stampedPaths(f.plan.fields, path)...)
		}
	}
	return paths
}

// in returns the field of the struct v. It reports false if the way to it leads
// through a nil embedded pointer.
func (f *field) in(v reflect.Value) (reflect.Value, bool) {
	if len(f.index) == 1 {
		return v.Field(f.index[0]), true
	}
	fv, err := v.FieldByIndexErr(f.index)
	return fv, err == nil
}

// settableIn is like in, but allocates embedded pointers. It reports false if one is unexported.
func (f *field) settableIn(v reflect.Value) (reflect.Value, bool) {
	for _, i := range f.index {
		if v.Kind() == reflect.Pointer {
			if v.IsNil() {
				if !v.CanSet() {
					return v, false
				}
				v.Set(reflect.New(v.Type().Elem()))
			}
			v = v.Elem()
		}
		v = v.Field(i)
	}
	return v, true
}

// named returns the field with exactly this stored name, or nil.
func (s *structPlan) named(name []byte) *field {
	if f := s.bySlot[slotOf(name)]; f != nil && f.name == string(name) {
		return f
	}
	return s.byName[string(name)]
}

// slotOf is a quick hash of a field's name, below 128.
func slotOf(name []byte) int {
	if len(name) == 0 {
		return 0
	}
	return (len(name)*31 + int(name[0])*7 + int(name[len(name)-1])) & 127
}

// matchIgnoringCase returns the first field whose name differs from name only in case, or nil.
func (s *structPlan) matchIgnoringCase(name []byte) *field {
	for _, f := range s.stored {
		if strings.EqualFold(f.name, string(name)) {
			return f
		}
	}
	return nil
}
