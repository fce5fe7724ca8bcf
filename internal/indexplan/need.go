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

// maxDisjunctions is the most that the service accepts in a query.
const maxDisjunctions = 30

// A Need is what one disjunction of a query asks of the indexes.
type Need struct {
	Collection string
	Scope      indexes.Scope
	// Equal are the fields of equality and array-contains filters. Any number of
	// indexes may cover them between them, in any order and direction.
	Equal []indexes.Field
	// Sort are the fields that must follow those in each index, exactly.
	Sort []indexes.Field
	// Aggregated are the fields of sums and averages, which come after Sort.
	Aggregated []indexes.Field
	// NameOrder is the direction of __name__, or "" if either will do.
	NameOrder indexes.Order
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
		n.arrange(q, filters)
		n.aggregate(aggregations)
		needs = append(needs, n)
	}
	return needs
}

// NeedOf returns the need that only the required index meets.
func NeedOf(r indexes.RequiredIndex) Need {
	n := Need{Collection: r.CollectionGroup, Scope: r.Index.QueryScope, NameOrder: r.Index.Order}
	fields := []indexes.Field{{FieldPath: canonical(r.FieldPath), Order: r.Index.Order, ArrayConfig: r.Index.ArrayConfig}}
	if r.Index.Order == "" {
		n.Equal = fields
	} else {
		n.Sort = fields
	}
	return n
}

// An equality is a filter that an index answers from its leading fields.
type equality struct {
	field indexes.Field
	// several is set for "in", whose results can still be ordered by the field.
	several bool
}

// disjunctions returns the equalities of each branch of f's normal form, or
// nothing if there are more branches than the service would run.
func disjunctions(f *pb.StructuredQuery_Filter) [][]equality {
	if f.GetCompositeFilter().GetOp() == pb.StructuredQuery_CompositeFilter_OR {
		var branches [][]equality
		for _, child := range f.GetCompositeFilter().GetFilters() {
			branches = append(branches, disjunctions(child)...)
		}
		return branches
	}
	branches := [][]equality{equalities(f)}
	for _, child := range f.GetCompositeFilter().GetFilters() {
		var product [][]equality
		for _, right := range disjunctions(child) {
			for _, left := range branches {
				product = append(product, slices.Concat(left, right))
			}
		}
		if branches = product; len(branches) > maxDisjunctions {
			return nil
		}
	}
	return branches
}

func equalities(f *pb.StructuredQuery_Filter) []equality {
	path := f.GetFieldFilter().GetField().GetFieldPath()
	switch op := f.GetFieldFilter().GetOp(); op {
	case pb.StructuredQuery_FieldFilter_EQUAL, pb.StructuredQuery_FieldFilter_IN:
		return []equality{{ordered(path, indexes.Ascending), op == pb.StructuredQuery_FieldFilter_IN}}
	case pb.StructuredQuery_FieldFilter_ARRAY_CONTAINS, pb.StructuredQuery_FieldFilter_ARRAY_CONTAINS_ANY:
		return []equality{{field: indexes.Field{FieldPath: canonical(path), ArrayConfig: indexes.Contains}}}
	}
	switch f.GetUnaryFilter().GetOp() {
	case pb.StructuredQuery_UnaryFilter_IS_NULL, pb.StructuredQuery_UnaryFilter_IS_NAN:
		return []equality{{field: ordered(f.GetUnaryFilter().GetField().GetFieldPath(), indexes.Ascending)}}
	}
	return nil
}

// arrange shares the fields of q out between Equal and Sort.
func (n *Need) arrange(q *pb.StructuredQuery, filters []equality) {
	for _, o := range query.Order(q) {
		path := canonical(o.GetField().GetFieldPath())
		direction := indexes.Order(o.GetDirection().String())
		if path == firestore.DocumentID {
			n.NameOrder = direction
			break
		}
		if !slices.Contains(filters, equality{field: ordered(path, indexes.Ascending)}) {
			n.Sort = append(n.Sort, ordered(path, direction))
		}
	}
	for _, f := range filters {
		sorted := f.several && hasPath(n.Sort, f.field.FieldPath)
		if !sorted && f.field.FieldPath != firestore.DocumentID && !slices.Contains(n.Equal, f.field) {
			n.Equal = append(n.Equal, f.field)
		}
	}
	slices.SortFunc(n.Equal, func(a, b indexes.Field) int {
		return cmp.Or(cmp.Compare(b.ArrayConfig, a.ArrayConfig), cmp.Compare(a.FieldPath, b.FieldPath))
	})
	if nearest := q.GetFindNearest(); nearest != nil {
		vector := nearest.GetQueryVector().GetMapValue().GetFields()["value"].GetArrayValue().GetValues()
		n.Sort = append(n.Sort, indexes.Field{
			FieldPath:    canonical(nearest.GetVectorField().GetFieldPath()),
			VectorConfig: indexes.VectorConfig{Dimension: max(len(vector), 1)},
		})
		n.NameOrder = ""
	}
	if len(n.Sort) == 0 && len(n.Equal) > 0 {
		n.NameOrder = ""
	}
}

func (n *Need) aggregate(aggregations []*pb.StructuredAggregationQuery_Aggregation) {
	for _, a := range aggregations {
		path := canonical(cmp.Or(a.GetSum().GetField().GetFieldPath(), a.GetAvg().GetField().GetFieldPath()))
		if path != "" && !hasPath(n.Fields(), path) {
			n.Aggregated = append(n.Aggregated, ordered(path, cmp.Or(n.NameOrder, indexes.Ascending)))
		}
	}
	if len(n.Aggregated) > 0 {
		slices.SortFunc(n.Aggregated, func(a, b indexes.Field) int { return cmp.Compare(a.FieldPath, b.FieldPath) })
		n.NameOrder = ""
	}
}

// Fields returns every field that the query uses, in the order of its index.
func (n Need) Fields() []indexes.Field { return slices.Concat(n.Equal, n.Sort, n.Aggregated) }

// Index returns the one index that would serve the need alone.
func (n Need) Index() indexes.Index {
	x := indexes.Index{CollectionGroup: n.Collection, QueryScope: n.Scope, Fields: n.Fields()}
	if n.NameOrder != "" && (len(n.Sort) == 0 || n.Sort[len(n.Sort)-1].Order != n.NameOrder) {
		x.Fields = append(x.Fields, ordered(firestore.DocumentID, n.NameOrder))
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
	return indexes.Field{FieldPath: canonical(path), Order: order}
}

func hasPath(fields []indexes.Field, path string) bool {
	return slices.ContainsFunc(fields, func(f indexes.Field) bool { return f.FieldPath == path })
}

// canonical gives the spellings of a field path one form.
func canonical(path string) string {
	names, err := query.SplitPath(path)
	if err != nil || path == wildcard {
		return path
	}
	return query.JoinPath(names...)
}
