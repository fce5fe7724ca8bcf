package memstore

import (
	"iter"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/indexes"
)

const maxIndexEntries = 40_000

// A schema is the indexes that production would maintain, by collection ID. The
// store's own indexes, which serve its queries, do not depend on it.
type schema map[string]groupSchema

type groupSchema struct {
	overrides  []override
	ttlField   fieldPath  // nil without a TTL policy
	composites [][]column // each starts with byParent, unless it spans the group
}

// An override says whether a field and those inside it have single-field indexes.
type override struct {
	path    fieldPath // empty for every field
	indexed bool
}

func newSchema(spec indexes.Spec) schema {
	sch := schema{}
	for _, o := range spec.FieldOverrides {
		g := sch[o.CollectionGroup]
		g.overrides = append(g.overrides, override{specPath(o.FieldPath), len(o.Indexes) > 0})
		slices.SortStableFunc(g.overrides, func(a, b override) int { return len(b.path) - len(a.path) })
		if o.TTL {
			g.ttlField = specPath(o.FieldPath)
		}
		sch[o.CollectionGroup] = g
	}
	for _, ix := range spec.Indexes {
		var columns []column
		if ix.QueryScope != indexes.CollectionGroup {
			columns = append(columns, column{kind: byParent})
		}
		for _, f := range ix.Fields {
			c := column{path: specPath(f.FieldPath), descending: f.Order == indexes.Descending}
			if f.ArrayConfig != "" {
				c.kind = byElement
			}
			if len(c.path) > 0 && !c.path.isName() {
				columns = append(columns, c)
			}
		}
		g := sch[ix.CollectionGroup]
		g.composites = append(g.composites, columns)
		sch[ix.CollectionGroup] = g
	}
	return sch
}

func (sch schema) hasTTL() bool {
	for _, g := range sch {
		if g.ttlField != nil {
			return true
		}
	}
	return false
}

// specPath parses a field path of an index file, where odd names may be unquoted.
func specPath(s string) fieldPath {
	if s == "*" {
		return nil
	}
	if p, err := parseFieldPath(s); err == nil {
		return p
	}
	return fieldPath{s}
}

func (g groupSchema) indexed(p fieldPath) bool {
	for _, o := range g.overrides { // most specific first
		if p.within(o.path) {
			return o.indexed
		}
	}
	return true
}

// indexedFields yields the fields, at any depth, that have single-field indexes.
// A path is valid only until the next.
func (g groupSchema) indexedFields(f fields) iter.Seq2[fieldPath, *pb.Value] {
	return func(yield func(fieldPath, *pb.Value) bool) {
		g.walk(make(fieldPath, 0, 4), f, yield)
	}
}

func (g groupSchema) walk(parent fieldPath, f fields, yield func(fieldPath, *pb.Value) bool) bool {
	for name, v := range f {
		p := append(parent, name) //nolint:gocritic // each sibling reuses the same backing array
		if g.indexed(p) && !yield(p, v) || !isOpaque(v) && !g.walk(p, v.GetMapValue().GetFields(), yield) {
			return false
		}
	}
	return true
}

// checkEntries counts two entries for each field and for each distinct array
// element, which is what production was seen to do.
func (sch schema) checkEntries(name string, f fields) error {
	entries := 0
	for _, v := range sch[groupOf(name).id].indexedFields(f) {
		entries += 2
		if elements := v.GetArrayValue().GetValues(); len(elements) > 0 {
			entries += 2 * len(keySet(elements))
		}
	}
	if entries > maxIndexEntries {
		return invalid("too many index entries for entity %s", name)
	}
	return nil
}
