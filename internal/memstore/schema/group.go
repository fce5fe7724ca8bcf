package schema

import (
	"iter"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/indexes"
	"github.com/firestorex/firestorex/internal/memstore/storage"
	"github.com/firestorex/firestorex/internal/memstore/value"
)

// A groupSchema is what has been deployed for one collection ID.
type groupSchema struct {
	overrides  []override
	ttlField   value.Path         // nil without a TTL policy
	composites [][]storage.Column // each starts with a ByParent column, unless it spans the group
}

// An override says whether a field and those inside it have single-field indexes.
type override struct {
	path    value.Path // empty for every field
	indexed bool
}

// groupsOf sorts the contents of an index file by collection ID.
func groupsOf(spec indexes.Spec) map[string]groupSchema {
	groups := map[string]groupSchema{}
	for _, o := range spec.FieldOverrides {
		g := groups[o.CollectionGroup]
		g.overrides = append(g.overrides, override{specPath(o.FieldPath), len(o.Indexes) > 0})
		slices.SortStableFunc(g.overrides, func(a, b override) int { return len(b.path) - len(a.path) })
		if o.TTL {
			g.ttlField = specPath(o.FieldPath)
		}
		groups[o.CollectionGroup] = g
	}
	for _, ix := range spec.Indexes {
		var columns []storage.Column
		if ix.QueryScope != indexes.CollectionGroup {
			columns = append(columns, storage.Column{Kind: storage.ByParent})
		}
		for _, f := range ix.Fields {
			c := storage.Column{Path: specPath(f.FieldPath), Descending: f.Order == indexes.Descending}
			if f.ArrayConfig != "" {
				c.Kind = storage.ByElement
			}
			if len(c.Path) > 0 && !c.Path.IsName() {
				columns = append(columns, c)
			}
		}
		g := groups[ix.CollectionGroup]
		g.composites = append(g.composites, columns)
		groups[ix.CollectionGroup] = g
	}
	return groups
}

// specPath parses a field path of an index file, where odd names may be unquoted.
func specPath(s string) value.Path {
	if s == "*" {
		return nil
	}
	if p, err := value.ParsePath(s); err == nil {
		return p
	}
	return value.Path{s}
}

func (g groupSchema) indexed(p value.Path) bool {
	for _, o := range g.overrides { // most specific first
		if p.Within(o.path) {
			return o.indexed
		}
	}
	return true
}

// indexedFields yields the fields, at any depth, that have single-field indexes.
// A path is valid only until the next.
func (g groupSchema) indexedFields(f value.Fields) iter.Seq2[value.Path, *pb.Value] {
	return func(yield func(value.Path, *pb.Value) bool) {
		g.walk(make(value.Path, 0, 4), f, yield)
	}
}

func (g groupSchema) walk(parent value.Path, f value.Fields, yield func(value.Path, *pb.Value) bool) bool {
	for name, v := range f {
		p := append(parent, name) //nolint:gocritic // each sibling reuses the same backing array
		if g.indexed(p) && !yield(p, v) || !value.IsOpaque(v) && !g.walk(p, v.GetMapValue().GetFields(), yield) {
			return false
		}
	}
	return true
}
