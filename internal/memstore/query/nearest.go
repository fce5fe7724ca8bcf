package query

import (
	"cmp"
	"iter"
	"math"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/memstore/storage"
	"github.com/firestorex/firestorex/internal/memstore/value"
)

const maxNeighbors = 1000

// nearest is the vector search that follows the rest of a query.
type nearest struct {
	*pb.StructuredQuery_FindNearest
	field  value.Path
	result value.Path // where to put the distance, if anywhere
}

func (p *Plan) setNearest(q *pb.StructuredQuery) (err error) {
	if q.FindNearest == nil {
		return nil
	}
	n := &nearest{StructuredQuery_FindNearest: q.FindNearest}
	switch limit := n.Limit.GetValue(); {
	case limit < 1 || limit > maxNeighbors:
		return errs.Invalid("FindNearest.limit must be a positive integer of no more than %d.", maxNeighbors)
	case n.DistanceMeasure < pb.StructuredQuery_FindNearest_EUCLIDEAN || n.DistanceMeasure > pb.StructuredQuery_FindNearest_DOT_PRODUCT:
		return errs.Invalid("Unknown distance measure.")
	case q.Limit != nil || q.Offset != 0 || q.StartAt != nil || q.EndAt != nil:
		return errs.Invalid("A query limit, offset or cursor cannot be used with FindNearest.")
	case !value.IsVector(n.QueryVector):
		return errs.Invalid("FindNearest.query_vector must be a vector.")
	}
	if n.field, err = value.ParseDataPath(n.VectorField.GetFieldPath()); err != nil {
		return err
	}
	if n.DistanceResultField != "" {
		if n.result, err = value.ParseDataPath(n.DistanceResultField); err != nil {
			return err
		}
	}
	p.nearest = n
	return value.CheckVector(n.QueryVector)
}

// rank yields the nearest of the candidates, nearest first.
func (n *nearest) rank(candidates iter.Seq[*storage.Version]) iter.Seq[*storage.Version] {
	type neighbor struct {
		*storage.Version
		distance float64
	}
	sign := 1.0
	if n.DistanceMeasure == pb.StructuredQuery_FindNearest_DOT_PRODUCT {
		sign = -1 // greater is nearer
	}
	return func(yield func(*storage.Version) bool) {
		var found []neighbor
		for v := range candidates {
			d := n.distance(v.Lookup(n.field))
			if !math.IsNaN(d) && (n.DistanceThreshold == nil || sign*d <= sign*n.DistanceThreshold.Value) {
				found = append(found, neighbor{v, d})
			}
		}
		slices.SortStableFunc(found, func(a, b neighbor) int { return cmp.Compare(sign*a.distance, sign*b.distance) })
		for _, nb := range found[:min(len(found), int(n.Limit.Value))] {
			if !yield(n.annotate(nb.Version, nb.distance)) {
				return
			}
		}
	}
}

func (n *nearest) annotate(v *storage.Version, distance float64) *storage.Version {
	if n.result == nil {
		return v
	}
	f := v.Fields()
	n.result.Set(f, value.Double(distance))
	return &storage.Version{Name: v.Name, Data: storage.EncodeFields(f), Created: v.Created, Updated: v.Updated}
}

// distance returns NaN for a value that cannot be compared with the query vector.
func (n *nearest) distance(v *pb.Value) float64 {
	xs, ys := value.VectorElements(v), value.VectorElements(n.QueryVector)
	if !value.IsVector(v) || len(xs) != len(ys) {
		return math.NaN()
	}
	var dot, xx, yy, squares float64
	for i := range xs {
		x, y := xs[i].GetDoubleValue(), ys[i].GetDoubleValue()
		dot, xx, yy, squares = dot+x*y, xx+x*x, yy+y*y, squares+(x-y)*(x-y)
	}
	switch n.DistanceMeasure {
	case pb.StructuredQuery_FindNearest_EUCLIDEAN:
		return math.Sqrt(squares)
	case pb.StructuredQuery_FindNearest_COSINE:
		return 1 - dot/(math.Sqrt(xx)*math.Sqrt(yy))
	default:
		return dot
	}
}
