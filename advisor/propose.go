package advisor

import (
	"cmp"
	"slices"
	"strings"

	"github.com/firestorex/firestorex/indexes"
	"github.com/firestorex/firestorex/internal/indexplan"
	"github.com/firestorex/firestorex/internal/query"
)

// maxOverrides is how many fields a database without billing can configure.
const maxOverrides = 200

const reasonUnused = "is not queried, so it needs no descending or array index"

// A Proposal is what to add to an index file with [indexes.MergeFile].
type Proposal struct {
	// Needed is what the queries seen, and the features named, cannot do without.
	Needed indexes.Spec
	// Exemptions would make writes cheaper. They are based on the traffic seen, and
	// would break a query that only other programs, or rarer code, send.
	Exemptions []Exemption
	// Incomplete says that there were more shapes of query than an Advisor
	// remembers: 300 for a collection, or a few thousand in all. Needed may then
	// lack some, and the collections concerned have no exemptions.
	Incomplete bool
}

// An Exemption takes some or all of the automatic indexes from a field that no
// query, sum or average was seen to use.
type Exemption struct {
	indexes.FieldOverride
	// Reason says why, as the rest of a sentence that begins with "The field".
	Reason string
}

// WithExemptions returns Needed together with Exemptions.
func (p Proposal) WithExemptions() indexes.Spec {
	var exempt indexes.Spec
	for _, e := range p.Exemptions {
		exempt.FieldOverrides = append(exempt.FieldOverrides, e.FieldOverride)
	}
	return indexes.Union(p.Needed, exempt)
}

// Propose returns what to add to an index file that now holds have, for the
// traffic so far. features are the results of the Indexes methods of the clients,
// counters and queues in use, and go into Needed. No exemption takes away an index
// that a feature requires, whether it is passed here or was only opened on a
// client that has this Advisor among its observers. Nothing is proposed for a
// name that looks personal.
func (a *Advisor) Propose(have indexes.Spec, features ...indexes.Spec) Proposal {
	a.mu.Lock()
	needs, complete := a.queries.needs()
	a.mu.Unlock()
	p := Proposal{Incomplete: !complete}
	// Small indexes go first, since merging them may serve the larger queries.
	slices.SortStableFunc(needs, func(x, y indexplan.Need) int { return cmp.Compare(len(x.Equal), len(y.Equal)) })

	needed := slices.Clone(features)
	catalog := indexplan.NewCatalog(have, indexes.Union(features...))
	for _, need := range needs {
		lacking := catalog.Lacks(need)
		catalog.Add(lacking)
		needed = append(needed, lacking)
	}
	p.Needed = indexes.Union(needed...)

	room := maxOverrides - len(indexes.Union(have, p.Needed).Resolve().FieldOverrides)
	p.Exemptions = a.exemptions(catalog, p.Needed.Required)
	p.Exemptions = p.Exemptions[:min(len(p.Exemptions), max(room, 0))]
	return p
}

// exemptions returns the exemptions that the traffic allows, the best first.
func (a *Advisor) exemptions(catalog *indexplan.Catalog, required []indexes.RequiredIndex) []Exemption {
	a.mu.Lock()
	defer a.mu.Unlock()
	var list []Exemption
	for _, coll := range a.collections.Values() {
		used, complete := a.queries.fields(coll.name)
		if !coll.nameIsID || !complete {
			continue
		}
		// An index in the file stands for a query that may not have run.
		for _, x := range catalog.Composites(coll.name) {
			used = appendPaths(used, x.Fields)
		}
		for _, r := range required {
			if r.CollectionGroup == coll.name {
				used = append(used, query.CanonicalPath(r.FieldPath))
			}
		}
		list = exemptionFinder{catalog, coll.name, used}.walk(list, nil, coll.fields)
	}
	slices.SortFunc(list, func(x, y Exemption) int {
		return cmp.Or(cmp.Compare(len(x.Indexes), len(y.Indexes)),
			cmp.Compare(x.CollectionGroup, y.CollectionGroup), cmp.Compare(x.FieldPath, y.FieldPath))
	})
	return list
}

// An exemptionFinder walks over the tracked fields of one collection. used has the
// paths of the fields that must keep their indexes.
type exemptionFinder struct {
	catalog    *indexplan.Catalog
	collection string
	used       []string
}

func (x exemptionFinder) walk(list []Exemption, parent []string, fields map[string]*field) []Exemption {
	for name, f := range fields {
		names := append(slices.Clip(parent), name)
		e := Exemption{Reason: f.costReason, FieldOverride: indexes.FieldOverride{
			CollectionGroup: x.collection, FieldPath: query.JoinPath(names...), Indexes: []indexes.FieldIndex{},
		}}
		has := x.catalog.FieldIndexes(x.collection, e.FieldPath)
		ascending := indexes.FieldIndex{QueryScope: indexes.Collection, Order: indexes.Ascending}
		switch {
		case !x.isUnused(e.FieldPath, has):
		case f.costReason != "":
			list = append(list, e)
			continue // the fields of a map inherit it
		case len(parent) == 0 && len(has) > 1 && slices.Contains(has, ascending):
			e.Reason, e.Indexes = reasonUnused, append(e.Indexes, ascending)
			list = append(list, e)
		}
		list = x.walk(list, names, f.children)
	}
	return list
}

// isUnused reports whether a field has indexes, and nothing is known to need them:
// no query, no feature and no entry in the index file.
func (x exemptionFinder) isUnused(path string, has []indexes.FieldIndex) bool {
	related := func(used string) bool {
		return used == allFields || used == path || strings.HasPrefix(used, path+".") || strings.HasPrefix(path, used+".")
	}
	deliberate := func(index indexes.FieldIndex) bool { return index.QueryScope == indexes.CollectionGroup }
	return len(has) > 0 && !x.catalog.Overridden(x.collection, path) &&
		!slices.ContainsFunc(has, deliberate) && !slices.ContainsFunc(x.used, related)
}
