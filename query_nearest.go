package firestorex

import (
	"context"
	"math"
	"slices"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/firestorex/firestorex/internal/checked"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
)

// The service's limits on a vector search.
const (
	maxNeighbors  = 1000
	maxDimensions = 2048
)

// A Neighbor is a result of [Query.Nearest].
type Neighbor[T any] struct {
	Doc[T]
	// Distance is by the search's measure. A greater dot product is nearer.
	Distance float64
}

// NearestOptions adjust [Query.Nearest].
type NearestOptions struct {
	// Threshold, if set, leaves out the documents that are farther than this.
	Threshold *float64
}

// Nearest returns the limit results whose vectors at path are nearest to vector,
// nearest first. The limit is from 1 to 1,000, and opts may be nil. The field needs a
// vector index, and q must have no order, Limit or cursor.
//
// Documents that do not fit T are left out, as in [Query.List].
func (q Query[T]) Nearest(ctx context.Context, path string, vector []float64, limit int, measure firestore.DistanceMeasure, opts *NearestOptions) ([]Neighbor[T], error) {
	p, field, err := q.planWithField(path, checked.Query.Vector)
	if err != nil {
		return nil, err
	}
	if err := checkVectorSearch(vector, limit, measure); err != nil {
		return nil, q.repo.queryError(err)
	}
	search := &pb.StructuredQuery_FindNearest{
		VectorField: field, Limit: wrapperspb.Int32(int32(limit)), DistanceMeasure: pb.StructuredQuery_FindNearest_DistanceMeasure(measure),
	}
	if search.QueryVector, err = q.repo.core.Codec().MarshalValue(firestore.Vector64(vector)); err != nil {
		return nil, q.repo.queryError(err)
	}
	if opts != nil && opts.Threshold != nil {
		search.DistanceThreshold = wrapperspb.Double(*opts.Threshold)
	}
	found, err := p.Nearest(ctx, search)
	if err != nil {
		return nil, q.repo.queryError(err)
	}
	neighbors := make([]Neighbor[T], 0, len(found))
	var misfits decodeErrors
	for _, n := range found {
		if doc, err := q.repo.decodeResult(p, core.Row{Doc: n.Doc}); err != nil {
			misfits = append(misfits, err)
		} else {
			neighbors = append(neighbors, Neighbor[T]{doc, n.Distance})
		}
	}
	return neighbors, misfits.orNil()
}

func checkVectorSearch(vector []float64, limit int, measure firestore.DistanceMeasure) error {
	switch {
	case len(vector) < 1 || len(vector) > maxDimensions:
		return errs.Invalid("Nearest: the vector must have from 1 to %d dimensions, and has %d", maxDimensions, len(vector))
	case slices.ContainsFunc(vector, math.IsNaN):
		return errs.Invalid("Nearest: the vector holds NaN")
	case limit < 1 || limit > maxNeighbors:
		return errs.Invalid("Nearest: the limit must be from 1 to %d, and is %d", maxNeighbors, limit)
	case measure != firestore.DistanceMeasureEuclidean && measure != firestore.DistanceMeasureCosine && measure != firestore.DistanceMeasureDotProduct:
		return errs.Invalid("Nearest: the measure must be one of firestore's DistanceMeasure constants")
	}
	return nil
}
