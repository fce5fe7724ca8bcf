// Package query checks the queries of the in-memory Firestore, and runs them.
//
// A [Compiler] turns a query into a [Plan]. [Plan.Scan] takes snapshots of the indexes
// that the plan needs, and the resulting [Scan] reads one range of an index for each
// branch of the filter. Only Plan.Scan needs the store's mutex, so reading results
// never blocks a writer.
package query

import (
	"slices"

	"github.com/firestorex/firestorex/internal/memstore/resource"
	"github.com/firestorex/firestorex/internal/memstore/storage"
	"github.com/firestorex/firestorex/internal/memstore/value"
)

// A Plan is a checked query. A document's position is its key in the columns of
// the order, the last of which is its name.
type Plan struct {
	group         storage.GroupKey
	scope         conjunction   // says where in the database to look
	disjuncts     []conjunction // a document must meet one
	order         []storage.Column
	bounds        value.Span // of positions
	offset, limit int
	Projection    value.Mask
	nearest       *nearest
	shuffle       *shuffle // of results that tie on all but the name; nil keeps them in order of name
}

// newPlan returns a plan for all documents of a collection, in order of name.
// An empty collectionID means any collection.
func newPlan(parent resource.Name, collectionID string, allDescendants bool) *Plan {
	p := &Plan{
		group:     storage.GroupKey{Database: parent.Database, CollectionID: collectionID},
		disjuncts: []conjunction{nil},
		order:     []storage.Column{{Path: value.NamePath}},
		bounds:    value.Everything,
		limit:     unlimited,
	}
	if !allDescendants {
		p.scope = conjunction{{storage.Column{Kind: storage.ByParent}, opEqual, []string{value.PathKey(parent.Path)}}}
	} else if parent.Path != "" {
		p.scope = conjunction{
			{p.order[0], opGreater, []string{value.PathKey(parent.Path)}},
			{p.order[0], opLess, []string{value.Subtree(parent.Path).Hi}},
		}
	}
	return p
}

// Matches reports whether v is in the query's range, whatever its offset and limit.
func (p *Plan) Matches(v *storage.Version) bool {
	if v == nil {
		return false
	}
	if g := storage.GroupOf(v.Name); g.Database != p.group.Database || p.group.CollectionID != "" && g.CollectionID != p.group.CollectionID {
		return false
	}
	return p.scope.matches(v) &&
		slices.ContainsFunc(p.disjuncts, func(disjunct conjunction) bool { return disjunct.matches(v) }) &&
		slices.ContainsFunc(storage.EntryKeys(p.order, v), p.bounds.Contains)
}

// AffectedBy reports whether a change touches the query's range.
func (p *Plan) AffectedBy(c *storage.Change) bool { return p.Matches(c.Before) || p.Matches(c.After) }

// Database returns the name of the database that the query reads.
func (p *Plan) Database() string { return p.group.Database }

// HasWindow reports whether the results are only a part of the range, because of a
// limit, an offset or a vector search. A change to one document can then move others
// in or out.
func (p *Plan) HasWindow() bool { return p.limit != unlimited || p.offset > 0 || p.nearest != nil }
