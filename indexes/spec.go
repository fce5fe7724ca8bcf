package indexes

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

const nameField = "__name__"

// Columns returns the fields by which the index is sorted. They end in
// __name__, which Firestore adds in the direction of the last field if the
// definition leaves it out. A vector index ends in its vector instead.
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
	case last.Order == Descending:
		return append(columns, Field{FieldPath: nameField, Order: Descending})
	default:
		return append(columns, Field{FieldPath: nameField, Order: Ascending})
	}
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
	return fmt.Sprintf("%q %q %#v", x.CollectionGroup, x.QueryScope, x.Columns())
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

func (o FieldOverride) field() [2]string {
	return [2]string{o.CollectionGroup, canonicalPath(o.FieldPath)}
}

// checkNames reports an entry that does not say what it is about. It is all
// that is asked of a file, which may use kinds of index unknown to this package.
func (s Spec) checkNames() error {
	for i, x := range s.Indexes {
		unnamed := func(f Field) bool { return f.FieldPath == "" }
		if x.CollectionGroup == "" || len(x.Fields) == 0 || slices.ContainsFunc(x.Fields, unnamed) {
			return fmt.Errorf("indexes[%d] needs a collectionGroup, and fields that each have a fieldPath", i)
		}
	}
	for i, o := range s.FieldOverrides {
		if o.CollectionGroup == "" || o.FieldPath == "" {
			return fmt.Errorf("fieldOverrides[%d] needs a collectionGroup and a fieldPath", i)
		}
	}
	return nil
}

// check reports an entry that could not be deployed.
func (s Spec) check() error {
	for _, x := range s.Indexes {
		for _, f := range x.Fields {
			if err := checkMode(x.QueryScope, f); err != nil {
				return fmt.Errorf("index %v: %w", x, err)
			}
		}
	}
	for _, o := range s.FieldOverrides {
		for _, x := range o.Indexes {
			if err := checkMode(x.QueryScope, Field{Order: x.Order, ArrayConfig: x.ArrayConfig}); err != nil {
				return fmt.Errorf("override of %s in %s: %w", o.FieldPath, o.CollectionGroup, err)
			}
		}
	}
	return s.checkNames()
}

func checkMode(scope Scope, f Field) error {
	if scope != Collection && scope != CollectionGroup {
		return fmt.Errorf("queryScope is %q, want %s or %s", scope, Collection, CollectionGroup)
	}
	f.FieldPath = ""
	switch f {
	case Field{Order: Ascending}, Field{Order: Descending}, Field{ArrayConfig: Contains},
		Field{VectorConfig: VectorConfig{Dimension: max(f.VectorConfig.Dimension, 1)}}:
		return nil
	default:
		return errors.New("each field needs exactly one valid order, arrayConfig or vectorConfig")
	}
}
