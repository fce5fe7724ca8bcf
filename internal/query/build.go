package query

import (
	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
)

// Collection returns the query for every document of the collection with this ID.
func Collection(id string) *pb.StructuredQuery {
	return &pb.StructuredQuery{From: []*pb.StructuredQuery_CollectionSelector{{CollectionId: id}}}
}

// Select returns the projection of the fields at paths.
func Select(paths ...string) *pb.StructuredQuery_Projection {
	projection := &pb.StructuredQuery_Projection{}
	for _, path := range paths {
		projection.Fields = append(projection.Fields, Field(path))
	}
	return projection
}

// NamesOnly returns the projection that leaves out every field.
func NamesOnly() *pb.StructuredQuery_Projection { return Select(firestore.DocumentID) }

// An Aggregation is a count, a sum or an average.
type Aggregation = pb.StructuredAggregationQuery_Aggregation

// Count returns the aggregation that counts a query's results.
func Count() *Aggregation {
	return &Aggregation{Operator: &pb.StructuredAggregationQuery_Aggregation_Count_{
		Count: &pb.StructuredAggregationQuery_Aggregation_Count{},
	}}
}

// Sum returns the aggregation that adds up a field.
func Sum(field *pb.StructuredQuery_FieldReference) *Aggregation {
	return &Aggregation{Operator: &pb.StructuredAggregationQuery_Aggregation_Sum_{
		Sum: &pb.StructuredAggregationQuery_Aggregation_Sum{Field: field},
	}}
}

// Avg returns the aggregation that takes the mean of a field.
func Avg(field *pb.StructuredQuery_FieldReference) *Aggregation {
	return &Aggregation{Operator: &pb.StructuredAggregationQuery_Aggregation_Avg_{
		Avg: &pb.StructuredAggregationQuery_Aggregation_Avg{Field: field},
	}}
}
