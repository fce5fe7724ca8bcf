package memstore

import (
	"math"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	maxComponents = 100
	unlimited     = math.MaxInt
)

var errComponents = invalid("The query may not have more than %d filters, sort orders and parents in total.", maxComponents)

// A plan is a checked query. A document's position is its key in the columns of
// the order, the last of which is its name.
type plan struct {
	group         groupKey
	scope         conjunction   // says where in the database to look
	disjuncts     []conjunction // a document must meet one
	order         []column
	bounds        span // of positions
	offset, limit int
	projection    mask
	nearest       *nearest
	shuffle       *shuffle // of results that tie on all but the name; nil keeps them in order of name
}

// newPlan returns a plan for all documents of a collection, in order of name.
// An empty collectionID means any collection.
func newPlan(parent resource, collectionID string, allDescendants bool) *plan {
	p := &plan{
		group:     groupKey{parent.database, collectionID},
		disjuncts: []conjunction{nil},
		order:     []column{{path: namePath}},
		bounds:    everything,
		limit:     unlimited,
	}
	if !allDescendants {
		p.scope = conjunction{{column{kind: byParent}, opEqual, []string{pathKey(parent.path)}}}
	} else if parent.path != "" {
		p.scope = conjunction{
			{p.order[0], opGreater, []string{pathKey(parent.path)}},
			{p.order[0], opLess, []string{subtree(parent.path).hi}},
		}
	}
	return p
}

// compile checks a query, with the aggregations that are to run over it, and
// returns its plan.
func (s *Store) compile(parentName string, q *pb.StructuredQuery, aggregates []*aggregate) (*plan, error) {
	parent, err := parseParent(parentName)
	if err != nil {
		return nil, err
	}
	from, err := parseFrom(q)
	if err != nil {
		return nil, err
	}
	p := newPlan(parent, from.GetCollectionId(), from.GetAllDescendants())
	f, err := parseFilter(parent.database, q.Where)
	if err != nil {
		return nil, err
	}
	p.disjuncts = f.disjuncts
	orderedByName := slices.ContainsFunc(q.OrderBy, ordersByName)
	implicitOrder := f.inequalities
	if s.enterprise {
		implicitOrder = nil
		if !orderedByName {
			p.shuffle = &shuffle{s.seed, s.shuffles.Add(1)}
		}
	}
	if p.order, err = compileOrder(q.OrderBy, implicitOrder); err != nil {
		return nil, err
	}
	underDocument := from.GetAllDescendants() && parent.path != "" // which amounts to a filter on the name
	if from.GetCollectionId() == "" || underDocument {
		if err := p.checkUsesOnlyName(f, underDocument); err != nil {
			return nil, err
		}
	}
	if err := p.addAggregatedFields(q, aggregates, orderedByName || f.onName || underDocument); err != nil {
		return nil, err
	}
	for _, step := range []func(*pb.StructuredQuery) error{p.setBounds, p.setOffsetAndLimit, p.setProjection, p.setNearest, p.checkComponents} {
		if err := step(q); err != nil {
			return nil, err
		}
	}
	if underDocument && p.order[0].descending { // any invalid argument is reported first
		return nil, status.Error(codes.FailedPrecondition, "A query on the descendants of a document can order only by __name__ ascending.")
	}
	if !s.requireIndexes {
		return p, nil
	}
	var aggregations []*pb.StructuredAggregationQuery_Aggregation
	for _, a := range aggregates {
		aggregations = append(aggregations, a.spec)
	}
	return p, s.deployed.Load().checkServes(q, aggregations)
}

// checkUsesOnlyName checks a query with no collection ID, or one on the descendants
// of a document. The service has no index for those, only the order of names.
func (p *plan) checkUsesOnlyName(f filter, underDocument bool) error {
	switch usesFields := f.onFields || len(p.order) > 1; {
	case usesFields && underDocument:
		return invalid("collection group queries are only allowed at the root parent")
	case usesFields || p.order[0].descending && p.group.id == "":
		return invalid("A query with no collection ID can filter only on __name__ and order only by __name__ ascending.")
	}
	return nil
}

func ordersByName(o *pb.StructuredQuery_Order) bool {
	p, _ := parseFieldPath(o.GetField().GetFieldPath())
	return p.isName()
}

// addAggregatedFields adds the fields of sums and averages to the order, ahead of
// the name. The service reads them from an index, so a document counts only if it
// has them all. No such index can exist if the query itself uses the name.
func (p *plan) addAggregatedFields(q *pb.StructuredQuery, aggregates []*aggregate, usesName bool) error {
	var paths []fieldPath
	for _, a := range aggregates {
		if a.field != nil {
			paths = append(paths, a.field)
		}
	}
	if len(paths) > 0 && q.Select != nil {
		return invalid("Cannot apply property masks when aggregation fields are present.")
	}
	for _, path := range sortedSet(paths) {
		if hasColumn(p.order, path) {
			continue
		}
		if usesName {
			return invalid("This query requires an index that has field %s after __name__, and Firestore does not support such an index.", path)
		}
		last := len(p.order) - 1
		p.order = slices.Insert(p.order, last, column{path: path, descending: p.order[last].descending})
	}
	return nil
}

func hasColumn(order []column, path fieldPath) bool {
	return slices.ContainsFunc(order, func(c column) bool { return slices.Equal(c.path, path) })
}

func sortedSet(paths []fieldPath) []fieldPath {
	slices.SortFunc(paths, slices.Compare)
	return slices.CompactFunc(paths, slices.Equal)
}

// parseFrom returns the query's selector, which is nil for any collection.
func parseFrom(q *pb.StructuredQuery) (*pb.StructuredQuery_CollectionSelector, error) {
	switch {
	case q == nil:
		return nil, invalid("The request has no query.")
	case len(q.From) == 0:
		return nil, nil
	case len(q.From) > 1:
		return nil, invalid("StructuredQuery.from cannot have more than one collection selector.")
	case q.From[0].GetCollectionId() == "":
		return q.From[0], nil
	}
	return q.From[0], checkID(q.From[0].CollectionId)
}

// compileOrder completes the explicit order with the other inequality fields and
// the name, in the direction of its last column.
func compileOrder(explicit []*pb.StructuredQuery_Order, inequalities []fieldPath) ([]column, error) {
	if len(explicit) > maxComponents {
		return nil, errComponents
	}
	var order []column
	descending := false
	for _, o := range explicit {
		path, err := parseFieldPath(o.GetField().GetFieldPath())
		if err != nil {
			return nil, err
		}
		if hasColumn(order, path) {
			return nil, invalid("order by clause cannot contain duplicate fields %s", path)
		}
		descending = o.GetDirection() == pb.StructuredQuery_DESCENDING
		order = append(order, column{path: path, descending: descending})
	}
	for _, path := range append(slices.DeleteFunc(inequalities, fieldPath.isName), namePath) {
		if !hasColumn(order, path) {
			order = append(order, column{path: path, descending: descending})
		}
	}
	if !order[len(order)-1].path.isName() {
		return nil, invalid("order by clause cannot contain more fields after the key")
	}
	return order, nil
}

func (p *plan) setBounds(q *pb.StructuredQuery) (err error) {
	if max(len(q.StartAt.GetValues()), len(q.EndAt.GetValues())) > len(q.OrderBy) {
		return invalid("Cursor has too many values.")
	}
	if q.StartAt != nil {
		if p.bounds.lo, err = p.cursorKey(q.StartAt); err != nil {
			return err
		}
	}
	if q.EndAt != nil {
		p.bounds.hi, err = p.cursorKey(q.EndAt)
	}
	return err
}

// cursorKey returns the least position that lies after the cursor.
func (p *plan) cursorKey(c *pb.Cursor) (string, error) {
	var position []byte
	for i, v := range c.Values {
		key, err := operandKey(p.group.database, p.order[i].path, v)
		if err != nil {
			return "", err
		}
		position = append(position, p.order[i].directed(key)...)
	}
	if !c.Before {
		position = append(position, above...)
	}
	return string(position), nil
}

func (p *plan) setOffsetAndLimit(q *pb.StructuredQuery) error {
	if q.Offset < 0 || q.Limit.GetValue() < 0 {
		return invalid("The offset and the limit must not be negative.")
	}
	p.offset = int(q.Offset)
	if q.Limit != nil {
		p.limit = int(q.Limit.Value)
	}
	return nil
}

func (p *plan) setProjection(q *pb.StructuredQuery) error {
	if q.Select != nil {
		p.projection = mask{}
	}
	for _, f := range q.Select.GetFields() {
		path, err := parseFieldPath(f.GetFieldPath())
		if err != nil {
			return err
		}
		p.projection = append(p.projection, path)
	}
	return nil
}

func (p *plan) checkComponents(q *pb.StructuredQuery) error {
	for _, disjunct := range p.disjuncts {
		if len(disjunct)+len(q.OrderBy)+min(len(p.scope), 1) > maxComponents {
			return errComponents
		}
	}
	return nil
}

// matches reports whether v is in the query's range, whatever its offset and limit.
func (p *plan) matches(v *version) bool {
	if v == nil {
		return false
	}
	if g := groupOf(v.name); g.database != p.group.database || p.group.id != "" && g.id != p.group.id {
		return false
	}
	return p.scope.matches(v) &&
		slices.ContainsFunc(p.disjuncts, func(disjunct conjunction) bool { return disjunct.matches(v) }) &&
		slices.ContainsFunc(entryKeys(p.order, v), p.bounds.contains)
}

// affectedBy reports whether a change touches the query's range.
func (p *plan) affectedBy(c *change) bool { return p.matches(c.before) || p.matches(c.after) }
