package advisor

import (
	"fmt"
	"maps"
	"slices"

	"github.com/firestorex/firestorex/indexes"
	"github.com/firestorex/firestorex/internal/indexplan"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/redact"
)

// The query log holds a few thousand shapes, far more than a database can index.
const (
	maxLogBytes         = 3 << 20
	maxCollectionShapes = 300
)

// allFields is the field path with which a feature requires the indexes of every
// field of a collection.
const allFields = "*"

// A queryLog remembers what queries have asked of the indexes. It evicts
// nothing, because a forgotten query could lose its index to an exemption.
type queryLog struct {
	byCollection map[string]*queryUse
	bytes        int
	// full says that there was no room for some collection, so its use is unknown.
	full bool
}

// A queryUse is the part of a queryLog for one collection ID.
type queryUse struct {
	needs map[string]indexplan.Need
	// keep has top-level fields that get no exemption, though no index is proposed
	// for them: those of a query with a name that looks personal, or allFields.
	keep map[string]bool
	// full says that there was no room for some of the queries.
	full bool
}

// checkIndexes records which indexes a query needs, and reports those that are
// missing. refused says that the server refused the query for lack of one.
func (a *Advisor) checkIndexes(q queryCall, refused bool) {
	for _, need := range indexplan.Needs(q.query, q.aggregations) {
		need.Collection = q.collectionID()
		a.queries.add(need)
		shown := need.Index()
		shown.CollectionGroup = redact.Name(need.Collection)
		for i, f := range shown.Fields {
			names := query.Segments(f.FieldPath)
			shown.Fields[i].FieldPath = showField(names)
			for j := range names {
				if !q.Own {
					contentCheck{Advisor: a, call: q.call, collection: need.Collection}.checkName(names[:j+1])
				}
			}
		}
		const fix = "Add it with Advisor.Propose and indexes.MergeFile, and deploy the file before the code."
		switch lacking := !a.catalog.Serves(need); {
		case lacking && a.hasFile && a.catalog.Serves(need.Reversed()):
			a.report(RuleMissingIndex, shown.String(), fix,
				"The index file serves this query in the opposite direction only. Previous pages and LimitToLast need the reversed index too.")
		case lacking && a.hasFile:
			a.report(RuleMissingIndex, shown.String(), fix, "The index file lacks this index, so production would refuse the query.")
		case refused:
			a.report(RuleMissingIndex, shown.String(), fix, "The server refused a query because it lacks this index.")
		}
	}
}

// ObserveIndexes implements [indexes.Observer]. Each index that a feature
// requires counts as a query that was seen, so no exemption takes it away even
// if the query itself runs in another process.
func (a *Advisor) ObserveIndexes(feature indexes.Spec) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, r := range feature.Required {
		a.queries.add(indexplan.NeedOf(r))
	}
}

func (l *queryLog) add(need indexplan.Need) {
	id := redact.Name(need.Collection)
	if id != need.Collection || redact.IsPlaceholder(id) {
		return // nothing is proposed for it
	}
	need.Collection = id
	// The index alone is no key: "a == 1 ORDER BY b" needs (a, b), and "a == 1 && b == 1" does not.
	key := fmt.Sprint(need.Index(), len(need.Equal))
	size := 500 + 2*len(key) + 100*len(need.Fields())
	use := l.byCollection[id]
	if use == nil {
		if l.bytes+size > maxLogBytes {
			l.full = true
			return
		}
		use = &queryUse{needs: map[string]indexplan.Need{}, keep: map[string]bool{}}
		l.byCollection[id] = use
		l.bytes += 1000
	}
	if _, known := use.needs[key]; known {
		return
	}
	roots, personal := topLevelFields(need)
	keepOnly := personal
	if fields := need.Fields(); len(fields) == 1 && fields[0].FieldPath == allFields {
		roots, keepOnly = []string{allFields}, true
	}
	if keepOnly && !slices.ContainsFunc(roots, func(root string) bool { return !use.keep[root] }) {
		return
	}
	if l.bytes+size > maxLogBytes || len(use.needs) >= maxCollectionShapes {
		use.full = true
		return
	}
	l.bytes += size
	if !keepOnly {
		use.needs[key] = need
		return
	}
	for _, root := range roots {
		use.keep[root] = true
	}
}

// topLevelFields returns the top-level fields that need uses, and whether any of
// its field paths looks personal. The fields are for keeping exemptions away from
// them, and are never shown.
func topLevelFields(need indexplan.Need) (roots []string, personal bool) {
	for _, f := range need.Fields() {
		names := query.Segments(f.FieldPath)
		roots = append(roots, query.JoinPath(redact.Name(names[0])))
		personal = personal || redact.SplitField(names) != "" ||
			slices.ContainsFunc(names, func(name string) bool { return redact.Name(name) != name })
	}
	return roots, personal
}

// needs returns what has been recorded, in a fixed order, and whether that is all.
func (l *queryLog) needs() (list []indexplan.Need, complete bool) {
	complete = !l.full
	for _, id := range slices.Sorted(maps.Keys(l.byCollection)) {
		use := l.byCollection[id]
		complete = complete && !use.full
		for _, key := range slices.Sorted(maps.Keys(use.needs)) {
			list = append(list, use.needs[key])
		}
	}
	return list, complete
}

// fields returns the paths that queries are known to use, and whether that is all of them.
func (l *queryLog) fields(collection string) (paths []string, complete bool) {
	use := l.byCollection[collection]
	if use == nil {
		return nil, !l.full
	}
	for root := range use.keep {
		paths = append(paths, root)
	}
	for _, need := range use.needs {
		paths = appendPaths(paths, need.Fields())
	}
	return paths, !use.full && !l.full
}

func appendPaths(paths []string, fields []indexes.Field) []string {
	for _, f := range fields {
		paths = append(paths, f.FieldPath)
	}
	return paths
}
