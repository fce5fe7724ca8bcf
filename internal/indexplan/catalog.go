package indexplan

import (
	"slices"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/indexes"
	"github.com/firestorex/firestorex/internal/query"
)

// A Catalog is the indexes that a database has: the automatic ones, and those
// of the specs added. Only Add changes it.
type Catalog struct {
	composites map[string][]indexes.Index
	overrides  map[string]indexes.Spec // by collection ID, holding FieldOverrides only
}

// NewCatalog returns the catalog of a database to which specs were deployed together.
func NewCatalog(specs ...indexes.Spec) *Catalog {
	c := &Catalog{map[string][]indexes.Index{}, map[string]indexes.Spec{}}
	c.Add(indexes.Union(specs...))
	return c
}

// Add has the effect of merging spec into the index file.
func (c *Catalog) Add(spec indexes.Spec) {
	for _, x := range spec.Indexes {
		if x.APIScope != "" {
			continue // it serves another API
		}
		x.Fields = x.Columns()
		for i, f := range x.Fields {
			x.Fields[i].FieldPath = query.CanonicalPath(f.FieldPath)
		}
		c.composites[x.CollectionGroup] = append(c.composites[x.CollectionGroup], x)
	}
	for _, o := range spec.FieldOverrides {
		c.override(o.CollectionGroup, indexes.Spec{FieldOverrides: []indexes.FieldOverride{o}})
	}
	for _, r := range spec.Required {
		c.override(r.CollectionGroup, indexes.Spec{Required: []indexes.RequiredIndex{r}})
	}
}

func (c *Catalog) override(collection string, spec indexes.Spec) {
	all := c.overrides[collection]
	all.FieldOverrides, all.Required = append(all.FieldOverrides, spec.FieldOverrides...), spec.Required
	if len(all.Required) > 0 {
		all = all.Resolve()
	}
	c.overrides[collection] = all
}

// FieldIndexes returns the single-field indexes of a field.
func (c *Catalog) FieldIndexes(collection, path string) []indexes.FieldIndex {
	return c.overrides[collection].FieldIndexes(collection, path)
}

// Overridden reports whether the field has an override of its own.
func (c *Catalog) Overridden(collection, path string) bool {
	return slices.ContainsFunc(c.overrides[collection].FieldOverrides, func(o indexes.FieldOverride) bool {
		return query.CanonicalPath(o.FieldPath) == path
	})
}

// LeadsAnIndex reports whether some index is sorted by the field first.
func (c *Catalog) LeadsAnIndex(collection, path string) bool {
	first := func(x indexes.Index) bool { return len(x.Fields) > 0 && x.Fields[0].FieldPath == path }
	return len(c.FieldIndexes(collection, path)) > 0 || slices.ContainsFunc(c.composites[collection], first)
}

// Composites returns the composite indexes of a collection group.
func (c *Catalog) Composites(collection string) []indexes.Index { return c.composites[collection] }

// Serves reports whether the query can run, on one index or by merging several.
func (c *Catalog) Serves(n Need) bool {
	if len(n.Fields()) == 0 && n.NameOrder != indexes.Descending {
		return true // documents are stored in order of name
	}
	var usable bool
	var covered []indexes.Field
	for _, x := range slices.Concat(c.composites[n.Collection], c.singles(n)) {
		if lead, ok := n.fits(x); ok {
			if n.NameOrder == "" && !subset(n.Equal, lead) {
				continue // nothing says that vector indexes can be merged
			}
			usable, covered = true, append(covered, lead...)
		}
	}
	return usable && subset(n.Equal, covered)
}

// singles returns the single-field indexes of the fields that n uses.
func (c *Catalog) singles(n Need) []indexes.Index {
	var list []indexes.Index
	for _, f := range n.Fields() {
		for _, single := range c.FieldIndexes(n.Collection, f.FieldPath) {
			if single.APIScope != "" {
				continue
			}
			x := indexes.Index{QueryScope: single.QueryScope, Fields: []indexes.Field{
				{FieldPath: f.FieldPath, Order: single.Order, ArrayConfig: single.ArrayConfig},
			}}
			x.Fields = x.Columns()
			list = append(list, x)
		}
	}
	return list
}

// fits reports whether x can take part in the query, and which equalities it
// answers. An index is read forwards only, so the directions have to match.
func (n Need) fits(x indexes.Index) (lead []indexes.Field, ok bool) {
	columns, nameOrder := x.Fields, indexes.Order("")
	if last := len(columns) - 1; last >= 0 && columns[last].FieldPath == firestore.DocumentID {
		columns, nameOrder = columns[:last], columns[last].Order
	}
	cut := len(columns) - len(n.Sort)
	if x.QueryScope != n.Scope || cut < 0 || n.NameOrder != nameOrder {
		return nil, false
	}
	lead = columns[:cut]
	return lead, subset(lead, slices.Concat(n.Equal, n.pinned)) && slices.Equal(columns[cut:], n.Sort)
}

// subset reports whether all holds each field of some, in either direction.
func subset(some, all []indexes.Field) bool {
	for _, f := range some {
		same := func(g indexes.Field) bool {
			return f.FieldPath == g.FieldPath && (f.Order == "") == (g.Order == "") && f.ArrayConfig == g.ArrayConfig
		}
		if !slices.ContainsFunc(all, same) {
			return false
		}
	}
	return true
}

// Lacks returns what has to be added for the query to run, if anything.
func (c *Catalog) Lacks(n Need) indexes.Spec {
	if c.Serves(n) {
		return indexes.Spec{}
	}
	if !n.fitsSingleFieldIndexes() {
		return indexes.Spec{Indexes: []indexes.Index{n.Index()}}
	}
	var spec indexes.Spec
	for _, f := range n.Fields() {
		if len(n.Sort) == 0 && c.Serves(Need{Collection: n.Collection, Scope: n.Scope, Equal: []indexes.Field{f}, NameOrder: n.NameOrder}) {
			continue
		}
		index := indexes.FieldIndex{QueryScope: n.Scope, Order: n.NameOrder}
		if f.ArrayConfig != "" {
			index.Order, index.ArrayConfig = "", f.ArrayConfig
		}
		// An override replaces the field's indexes, so it repeats those that there are.
		spec.FieldOverrides = append(spec.FieldOverrides, indexes.FieldOverride{
			CollectionGroup: n.Collection, FieldPath: f.FieldPath, Indexes: append(c.FieldIndexes(n.Collection, f.FieldPath), index),
		})
	}
	return spec
}

// fitsSingleFieldIndexes reports whether the need can be met without a composite
// index. A single-field index has __name__ in its field's direction, and
// ascending if it is for an array.
func (n Need) fitsSingleFieldIndexes() bool {
	if len(n.Sort) > 0 {
		return len(n.Fields()) == 1 && n.NameOrder != "" && n.Sort[0].Order == n.NameOrder
	}
	isArray := func(f indexes.Field) bool { return f.ArrayConfig != "" }
	return len(n.Equal) > 0 && (n.NameOrder == indexes.Ascending || !slices.ContainsFunc(n.Equal, isArray))
}

// Missing returns what has to be added for q to run with these aggregations,
// which may be nil, and whether that is anything at all.
func (c *Catalog) Missing(q *pb.StructuredQuery, aggregations []*pb.StructuredAggregationQuery_Aggregation) (indexes.Spec, bool) {
	var missing []indexes.Spec
	for _, n := range Needs(q, aggregations) {
		missing = append(missing, c.Lacks(n))
	}
	spec := indexes.Union(missing...)
	return spec, len(spec.Indexes)+len(spec.FieldOverrides) > 0
}
