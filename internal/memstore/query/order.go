package query

import (
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/memstore/storage"
	"github.com/firestorex/firestorex/internal/memstore/value"
)

// compileOrder completes the explicit order with the other inequality fields and
// the name, in the direction of its last column.
func compileOrder(explicit []*pb.StructuredQuery_Order, inequalities []value.Path) ([]storage.Column, error) {
	if len(explicit) > maxComponents {
		return nil, errComponents
	}
	var order []storage.Column
	descending := false
	for _, o := range explicit {
		path, err := value.ParsePath(o.GetField().GetFieldPath())
		if err != nil {
			return nil, err
		}
		if hasColumn(order, path) {
			return nil, errs.Invalid("order by clause cannot contain duplicate fields %s", path)
		}
		descending = o.GetDirection() == pb.StructuredQuery_DESCENDING
		order = append(order, storage.Column{Path: path, Descending: descending})
	}
	for _, path := range append(slices.DeleteFunc(inequalities, value.Path.IsName), value.NamePath) {
		if !hasColumn(order, path) {
			order = append(order, storage.Column{Path: path, Descending: descending})
		}
	}
	if !order[len(order)-1].Path.IsName() {
		return nil, errs.Invalid("order by clause cannot contain more fields after the key")
	}
	return order, nil
}

func ordersByName(o *pb.StructuredQuery_Order) bool {
	p, _ := value.ParsePath(o.GetField().GetFieldPath())
	return p.IsName()
}

// addAggregatedFields adds the fields of sums and averages to the order, ahead of
// the name. The service reads them from an index, so a document counts only if it
// has them all. No such index can exist if the query itself uses the name.
func (p *Plan) addAggregatedFields(q *pb.StructuredQuery, aggregates []*Aggregate, usesName bool) error {
	var paths []value.Path
	for _, a := range aggregates {
		if a.field != nil {
			paths = append(paths, a.field)
		}
	}
	if len(paths) > 0 && q.Select != nil {
		return errs.Invalid("Cannot apply property masks when aggregation fields are present.")
	}
	for _, path := range sortedSet(paths) {
		if hasColumn(p.order, path) {
			continue
		}
		if usesName {
			return errs.Invalid("This query requires an index that has field %s after __name__, and Firestore does not support such an index.", path)
		}
		last := len(p.order) - 1
		p.order = slices.Insert(p.order, last, storage.Column{Path: path, Descending: p.order[last].Descending})
	}
	return nil
}

func hasColumn(order []storage.Column, path value.Path) bool {
	return slices.ContainsFunc(order, func(c storage.Column) bool { return slices.Equal(c.Path, path) })
}

func sortedSet(paths []value.Path) []value.Path {
	slices.SortFunc(paths, slices.Compare)
	return slices.CompactFunc(paths, slices.Equal)
}

func (p *Plan) setBounds(q *pb.StructuredQuery) (err error) {
	if max(len(q.StartAt.GetValues()), len(q.EndAt.GetValues())) > len(q.OrderBy) {
		return errs.Invalid("Cursor has too many values.")
	}
	if q.StartAt != nil {
		if p.bounds.Lo, err = p.cursorKey(q.StartAt); err != nil {
			return err
		}
	}
	if q.EndAt != nil {
		p.bounds.Hi, err = p.cursorKey(q.EndAt)
	}
	return err
}

// cursorKey returns the least position that lies after the cursor.
func (p *Plan) cursorKey(c *pb.Cursor) (string, error) {
	var position []byte
	for i, v := range c.Values {
		key, err := operandKey(p.group.Database, p.order[i].Path, v)
		if err != nil {
			return "", err
		}
		position = append(position, p.order[i].Directed(key)...)
	}
	if !c.Before {
		position = append(position, value.Above...)
	}
	return string(position), nil
}
