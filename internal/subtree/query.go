package subtree

import pb "cloud.google.com/go/firestore/apiv1/firestorepb"

// Query returns the query for these fields of the documents in r, or for all
// fields if that is nil, and the name that it runs under. It has no order yet.
func (r Range) Query(fields *pb.StructuredQuery_Projection) (parent string, q *pb.StructuredQuery) {
	return r.parent, &pb.StructuredQuery{
		Select:  fields,
		From:    []*pb.StructuredQuery_CollectionSelector{{AllDescendants: true}},
		StartAt: r.from,
		EndAt:   r.to,
	}
}
