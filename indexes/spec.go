package indexes

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/firestorex/firestorex/internal/query"
)

const nameField = "__name__"

// Columns returns the fields by which the index is sorted. They end in
// __name__. If the definition leaves that out, Firestore adds it in the direction
// of the last field that has one. A vector index ends in its vector instead.
func (x Index) Columns() []Field {
	if len(x.Fields) == 0 {
		return nil
	}
	columns := slices.Clone(x.Fields)
	switch last := columns[len(columns)-1]; {
	case last.VectorConfig.Dimension > 0:
		return slices.DeleteFunc(columns, func(f Field) bool { return f.FieldPath == nameField })
	case last.FieldPath == nameField:
		return columns
	}
	order := Ascending
	for _, f := range columns {
		order = cmp.Or(f.Order, order)
	}
	return append(columns, Field{FieldPath: nameField, Order: order})
}

// String describes the index on one line, as in "orders (status ASCENDING, total DESCENDING)".
func (x Index) String() string {
	fields := make([]string, len(x.Fields))
	for i, f := range x.Fields {
		fields[i] = f.FieldPath + " " + string(f.Order) + string(f.ArrayConfig)
		if f.VectorConfig.Dimension > 0 {
			fields[i] += fmt.Sprintf("VECTOR %d", f.VectorConfig.Dimension)
		}
	}
	text := fmt.Sprintf("%s (%s)", x.CollectionGroup, strings.Join(fields, ", "))
	if x.QueryScope == CollectionGroup {
		return "collection group " + text
	}
	return text
}

// identity is equal for two definitions of the same index.
func (x Index) identity() string {
	columns := x.Columns()
	for i, f := range columns {
		columns[i].FieldPath = query.CanonicalPath(f.FieldPath)
	}
	return fmt.Sprintf("%q %q %q %#v", x.CollectionGroup, x.QueryScope, x.APIScope, columns)
}

// Union returns a spec with everything in specs, once and in the order of first
// mention. Overrides of one field become one that has all of their indexes, so
// an index that one spec needs outweighs an exemption in another.
func Union(specs ...Spec) Spec {
	union := Spec{Indexes: []Index{}, FieldOverrides: []FieldOverride{}}
	seen := map[string]bool{}
	position := map[[2]string]int{}
	for _, spec := range specs {
		for _, x := range spec.Indexes {
			if id := x.identity(); !seen[id] {
				seen[id] = true
				union.Indexes = append(union.Indexes, x)
			}
		}
		for _, r := range spec.Required {
			if !slices.Contains(union.Required, r) {
				union.Required = append(union.Required, r)
			}
		}
		for _, o := range spec.FieldOverrides {
			if _, ok := position[o.field()]; !ok {
				position[o.field()] = len(union.FieldOverrides)
				union.FieldOverrides = append(union.FieldOverrides,
					FieldOverride{CollectionGroup: o.CollectionGroup, FieldPath: o.FieldPath, Indexes: []FieldIndex{}})
			}
			merged := &union.FieldOverrides[position[o.field()]]
			merged.TTL = merged.TTL || o.TTL
			for _, x := range o.Indexes {
				if !slices.Contains(merged.Indexes, x) {
					merged.Indexes = append(merged.Indexes, x)
				}
			}
		}
	}
	return union
}

// field is equal for two overrides of the same field.
func (o FieldOverride) field() [2]string {
	return [2]string{o.CollectionGroup, query.CanonicalPath(o.FieldPath)}
}
