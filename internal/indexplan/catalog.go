package indexplan

import (
	"slices"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/indexes"
)

// wildcard is the field path of an override for a whole collection group.
const wildcard = "*"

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
		x.Fields = x.Columns()
		for i, f := range x.Fields {
			x.Fields[i].FieldPath = canonical(f.FieldPath)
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
		return canonical(o.FieldPath) == path
	})
}

// Leads reports whether some index is sorted by the field first.
func (c *Catalog) Leads(collection, path string) bool {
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
			x := indexes.Index{QueryScope: single.QueryScope, Fields: []indexes.Field{
				{FieldPath: f.FieldPath, Order: single.Order, ArrayConfig: single.ArrayConfig},
			}}
			x.Fields = x.Columns()
			list = append(list, x)
		}
	}
	return list
}

// fits reports whether x can take part in the query, and which equalities it answers.
func (n Need) fits(x indexes.Index) (lead []indexes.Field, ok bool) {
	columns, nameOrder := x.Fields, indexes.Order("")
	if last := len(columns) - 1; last >= 0 && columns[last].FieldPath == firestore.DocumentID {
		columns, nameOrder = columns[:last], columns[last].Order
	}
	cut := len(columns) - len(n.Sort) - len(n.Aggregated)
	if x.QueryScope != n.Scope || cut < 0 || n.NameOrder != "" && n.NameOrder != nameOrder {
		return nil, false
	}
	lead, sorted, rest := columns[:cut], columns[cut:cut+len(n.Sort)], columns[cut+len(n.Sort):]
	return lead, subset(lead, n.Equal) && slices.Equal(sorted, n.Sort) && subset(n.Aggregated, rest)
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
	x := n.Index()
	single := len(x.Fields) == 1 && len(n.Fields()) == 1 && x.Fields[0].VectorConfig.Dimension == 0
	if !single && (len(n.Equal) == 0 || len(n.Equal) < len(x.Fields)) {
		return indexes.Spec{Indexes: []indexes.Index{x}}
	}
	var spec indexes.Spec
	for _, f := range x.Fields {
		if !single && c.Serves(Need{Collection: n.Collection, Scope: n.Scope, Equal: []indexes.Field{f}}) {
			continue
		}
		// An override replaces the field's indexes, so it repeats those that there are.
		list := append(slices.Clone(c.FieldIndexes(n.Collection, f.FieldPath)),
			indexes.FieldIndex{QueryScope: n.Scope, Order: f.Order, ArrayConfig: f.ArrayConfig})
		spec.FieldOverrides = append(spec.FieldOverrides,
			indexes.FieldOverride{CollectionGroup: n.Collection, FieldPath: f.FieldPath, Indexes: list})
	}
	return spec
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
