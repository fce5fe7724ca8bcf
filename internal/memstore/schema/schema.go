// Package schema models the indexes, exemptions and TTL policies that a user has
// deployed. They decide which queries production would serve, and which index entries
// a write would add there. The store's own indexes, in package storage, do not depend
// on them.
package schema

import (
	"slices"

	"github.com/firestorex/firestorex/indexes"
	"github.com/firestorex/firestorex/internal/indexplan"
	"github.com/firestorex/firestorex/internal/memstore/value"
)

// A Schema is what has been deployed to the store's databases. It never changes.
type Schema struct {
	spec    indexes.Spec
	groups  map[string]groupSchema // by collection ID
	catalog *indexplan.Catalog
}

// New returns the schema that deploying spec gives.
func New(spec indexes.Spec) *Schema {
	spec = indexes.Union(spec)
	return &Schema{spec, groupsOf(spec.Resolve()), indexplan.NewCatalog(spec)}
}

// With returns the schema that merging specs into the index file and deploying that gives.
func (s *Schema) With(specs ...indexes.Spec) *Schema {
	return New(indexes.Union(s.spec, indexes.Union(specs...)))
}

// TTLField returns the field of a collection ID's TTL policy, or nil.
func (s *Schema) TTLField(collectionID string) value.Path { return s.groups[collectionID].ttlField }

// HasTTL reports whether there is any TTL policy.
func (s *Schema) HasTTL() bool {
	return slices.ContainsFunc(s.spec.FieldOverrides, func(o indexes.FieldOverride) bool { return o.TTL })
}
