package plan

import (
	"cmp"
	"context"
	"slices"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/wire"
)

// distanceField is where the server is asked to put a result's distance. It is
// removed before the document goes any further.
const distanceField = "firestorex_vector_distance"

// A Neighbor is a result of a vector search.
type Neighbor struct {
	Doc      *pb.Document
	Distance float64
}

// Nearest runs a vector search among the documents that the filter matches, and
// returns them nearest first.
func (p *Plan) Nearest(ctx context.Context, search *pb.StructuredQuery_FindNearest) ([]Neighbor, error) {
	if p.explicit > 0 || p.Query.GetLimit() != nil || p.Query.GetStartAt() != nil || p.Query.GetEndAt() != nil {
		return nil, errs.Invalid("a vector search has its own order and limit, so the query must have no OrderBy, Limit or cursor")
	}
	search = wire.Shallow(search)
	search.DistanceResultField = distanceField
	parts := p.Parts()
	found := make([][]Neighbor, len(parts))
	_, err := p.eachPart(ctx, len(parts), func(ctx context.Context, i int, opts core.ReadOptions) (at time.Time, err error) {
		part := parts[i]
		part.OrderBy, part.FindNearest, opts.Packed = nil, search, false
		if selection := part.GetSelect(); selection != nil {
			part.Select = &pb.StructuredQuery_Projection{Fields: append(slices.Clip(selection.GetFields()), query.Field(distanceField))}
		}
		for row, err := range p.Client.Query(ctx, p.Parent, part, &opts) {
			if err != nil {
				return at, err
			}
			if at = row.ReadTime; row.Doc != nil {
				found[i] = append(found[i], Neighbor{row.Doc, row.Doc.GetFields()[distanceField].GetDoubleValue()})
				delete(row.Doc.GetFields(), distanceField)
			}
		}
		return at, nil
	})
	if err != nil {
		return nil, Explain(ctx, err)
	}
	all := slices.Concat(found...)
	slices.SortFunc(all, func(a, b Neighbor) int {
		nearer := cmp.Compare(a.Distance, b.Distance)
		if search.GetDistanceMeasure() == pb.StructuredQuery_FindNearest_DOT_PRODUCT {
			nearer = -nearer
		}
		return cmp.Or(nearer, query.CompareNames(a.Doc.GetName(), b.Doc.GetName()))
	})
	all = slices.CompactFunc(all, func(a, b Neighbor) bool { return a.Doc.GetName() == b.Doc.GetName() })
	return all[:min(len(all), int(search.GetLimit().GetValue()))], nil
}
