package schema

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/indexes"
)

// CheckServes refuses a query that the deployed indexes do not serve. The message
// begins as production's does, and ends with the JSON to add in place of
// production's link to its console.
func (s *Schema) CheckServes(q *pb.StructuredQuery, aggregations []*pb.StructuredAggregationQuery_Aggregation) error {
	missing, lacking := s.catalog.Missing(q, aggregations)
	if !lacking {
		return nil
	}
	var oneLine bytes.Buffer
	file, err := indexes.Merge(nil, missing)
	if err == nil {
		err = json.Compact(&oneLine, file)
	}
	if err != nil {
		return status.Errorf(codes.FailedPrecondition, "The query requires an index, and no index file can declare it: %v", err)
	}
	return status.Errorf(codes.FailedPrecondition, "%s Add this to firestore.indexes.json: %s", s.describeMissing(q, missing), &oneLine)
}

// describeMissing returns the first sentence of production's refusal.
func (s *Schema) describeMissing(q *pb.StructuredQuery, missing indexes.Spec) string {
	if q.FindNearest != nil {
		return "Missing vector index configuration."
	}
	if len(missing.Indexes)+len(missing.FieldOverrides) > 1 {
		return "The query requires multiple indexes."
	}
	for _, o := range missing.FieldOverrides {
		existing := s.catalog.FieldIndexes(o.CollectionGroup, o.FieldPath)
		for _, x := range o.Indexes {
			if !slices.Contains(existing, x) {
				kind := map[indexes.Order]string{indexes.Ascending: "ASC", indexes.Descending: "DESC", "": "CONTAINS"}[x.Order]
				return fmt.Sprintf("The query requires a %s_%s index for collection %s and field %s.", x.QueryScope, kind, o.CollectionGroup, o.FieldPath)
			}
		}
	}
	return "The query requires an index."
}
