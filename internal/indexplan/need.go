// Package indexplan works out which indexes a query needs, and whether a
// database has them, by the rules of Firestore's Standard edition.
package indexplan

import (
	"cmp"
	"slices"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/indexes"
	"github.com/firestorex/firestorex/internal/query"
)

// A Need is what a query asks of the indexes. A query with OR filters has one for
// each of its disjunctions, and runs only if all of them are served.
type Need struct {
	Collection string
	Scope      indexes.Scope
	// Equal are the fields of equality and array-contains filters. Any number of
	// indexes may cover them between them, in any order and direction.
	Equal []indexes.Field
	// Sort are the fields that must follow those in each index, in exactly this
	// order and direction: the query's orders, its inequalities, and the fields
	// that it sums or averages.
	Sort []indexes.Field
	// NameOrder is the direction of __name__, which ends each index. It is "" for
	// a nearest-neighbour query, whose index ends in the vector.
	NameOrder indexes.Order
	// pinned are the fields of Sort that also have an equality filter. An index
	// may have them among its leading fields as well, but need not.
	pinned []indexes.Field
}

// Needs returns what q needs, with the aggregations that are run over it.
func Needs(q *pb.StructuredQuery, aggregations []*pb.StructuredAggregationQuery_Aggregation) []Need {
	if len(q.GetFrom()) != 1 || q.GetFrom()[0].GetCollectionId() == "" {
		return nil
	}
	var needs []Need
	for _, filters := range disjunctions(q.GetWhere()) {
		n := Need{Collection: q.GetFrom()[0].GetCollectionId(), Scope: indexes.Collection}
		if q.GetFrom()[0].GetAllDescendants() {
			n.Scope = indexes.CollectionGroup
		}
		n.arrange(q, filters, aggregatedFields(aggregations))
		needs = append(needs, n)
	}
	return needs
}

// NeedOf returns the need that only the required index meets.
func NeedOf(r indexes.RequiredIndex) Need {
	n := Need{Collection: r.CollectionGroup, Scope: r.Index.QueryScope, NameOrder: cmp.Or(r.Index.Order, indexes.Ascending)}
	fields := []indexes.Field{{FieldPath: query.CanonicalPath(r.FieldPath), Order: r.Index.Order, ArrayConfig: r.Index.ArrayConfig}}
	if r.Index.Order == "" {
		n.Equal = fields
	} else {
		n.Sort = fields
	}
	return n
}

// disjunctions returns the equalities of each branch of f's normal form, or
// nothing if there are more branches than the service would run.
func disjunctions(f *pb.StructuredQuery_Filter) [][]indexes.Field {
	if f.GetCompositeFilter().GetOp() == pb.StructuredQuery_CompositeFilter_OR {
		var branches [][]indexes.Field
		for _, child := range f.GetCompositeFilter().GetFilters() {
			branches = append(branches, disjunctions(child)...)
		}
		return branches
	}
	branches := [][]indexes.Field{equalities(f)}
	for _, child := range f.GetCompositeFilter().GetFilters() {
		var product [][]indexes.Field
		for _, right := range disjunctions(child) {
			for _, left := range branches {
				product = append(product, slices.Concat(left, right))
			}
		}
		if branches = product; len(branches) > query.MaxDisjunctions {
			return nil
		}
	}
	return branches
}

// equalities returns the field of f if f is a filter that an index answers from
// its leading fields.
func equalities(f *pb.StructuredQuery_Filter) []indexes.Field {
	path := f.GetFieldFilter().GetField().GetFieldPath()
	switch f.GetFieldFilter().GetOp() {
	case pb.StructuredQuery_FieldFilter_EQUAL, pb.StructuredQuery_FieldFilter_IN:
		return []indexes.Field{ordered(path, indexes.Ascending)}
	case pb.StructuredQuery_FieldFilter_ARRAY_CONTAINS, pb.StructuredQuery_FieldFilter_ARRAY_CONTAINS_ANY:
		return []indexes.Field{{FieldPath: query.CanonicalPath(path), ArrayConfig: indexes.Contains}}
	}
	switch f.GetUnaryFilter().GetOp() {
	case pb.StructuredQuery_UnaryFilter_IS_NULL, pb.StructuredQuery_UnaryFilter_IS_NAN:
		return []indexes.Field{ordered(f.GetUnaryFilter().GetField().GetFieldPath(), indexes.Ascending)}
	}
	return nil
}

// arrange puts each field that q uses into Sort if the results are ordered by
// it, and into Equal otherwise. An equality does not take a field out of the
// order: production asks for the index (a, d) for "a == 1 && d == 10 ORDER BY d".
func (n *Need) arrange(q *pb.StructuredQuery, equalities []indexes.Field, aggregated []string) {
	for _, o := range query.Order(q) {
		f := ordered(o.GetField().GetFieldPath(), indexes.Order(o.GetDirection().String()))
		if f.FieldPath == firestore.DocumentID {
			n.NameOrder = f.Order
			break
		}
		n.Sort = append(n.Sort, f)
	}
	// A sum or an average reads its field from the index, as if it were the last order.
	for _, path := range aggregated {
		if !hasPath(n.Sort, path) {
			n.Sort = append(n.Sort, ordered(path, n.NameOrder))
		}
	}
	for _, f := range equalities {
		switch {
		case f.FieldPath == firestore.DocumentID, slices.Contains(n.Equal, f):
		case f.ArrayConfig == "" && hasPath(n.Sort, f.FieldPath):
			n.pinned = append(n.pinned, f)
		default:
			n.Equal = append(n.Equal, f)
		}
	}
	slices.SortFunc(n.Equal, func(a, b indexes.Field) int {
		return cmp.Or(cmp.Compare(b.ArrayConfig, a.ArrayConfig), cmp.Compare(a.FieldPath, b.FieldPath))
	})
	if nearest := q.GetFindNearest(); nearest != nil {
		n.Sort = append(n.Sort, indexes.Field{
			FieldPath:    query.CanonicalPath(nearest.GetVectorField().GetFieldPath()),
			VectorConfig: indexes.VectorConfig{Dimension: max(Dimension(nearest), 1)},
		})
		n.NameOrder = ""
	}
}

// Dimension returns the length of the vector that a nearest-neighbour query looks for.
func Dimension(nearest *pb.StructuredQuery_FindNearest) int {
	return len(nearest.GetQueryVector().GetMapValue().GetFields()["value"].GetArrayValue().GetValues())
}

// aggregatedFields returns the paths of the fields that are summed or averaged, sorted.
func aggregatedFields(aggregations []*pb.StructuredAggregationQuery_Aggregation) []string {
	var paths []string
	for _, a := range aggregations {
		if path := cmp.Or(a.GetSum().GetField().GetFieldPath(), a.GetAvg().GetField().GetFieldPath()); path != "" {
			paths = append(paths, query.CanonicalPath(path))
		}
	}
	slices.Sort(paths)
	return paths
}

// Fields returns every field that the query uses, in the order of its index.
func (n Need) Fields() []indexes.Field { return slices.Concat(n.Equal, n.Sort) }

// Index returns the one index that would serve the need alone. It names
// __name__ only if the service would not add it in the right direction.
func (n Need) Index() indexes.Index {
	x := indexes.Index{CollectionGroup: n.Collection, QueryScope: n.Scope, Fields: n.Fields()}
	name := ordered(firestore.DocumentID, n.NameOrder)
	if n.NameOrder != "" && !slices.Contains(x.Columns(), name) {
		x.Fields = append(x.Fields, name)
	}
	return x
}

// Reversed returns the need of the same query read backwards, as a previous
// page is.
func (n Need) Reversed() Need {
	opposite := map[indexes.Order]indexes.Order{indexes.Ascending: indexes.Descending, indexes.Descending: indexes.Ascending}
	n.Sort, n.NameOrder = slices.Clone(n.Sort), opposite[n.NameOrder]
	for i, f := range n.Sort {
		n.Sort[i].Order = opposite[f.Order]
	}
	return n
}

func ordered(path string, order indexes.Order) indexes.Field {
	return indexes.Field{FieldPath: query.CanonicalPath(path), Order: order}
}

func hasPath(fields []indexes.Field, path string) bool {
	return slices.ContainsFunc(fields, func(f indexes.Field) bool { return f.FieldPath == path })
}
