package memstore_test

import (
	"fmt"
	"math"
	"testing"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/firestorex/firestorex/internal/memstore"
)

// partitionRequest asks for three points in the collection group c.
func (b *backend) partitionRequest() (*pb.PartitionQueryRequest, *pb.StructuredQuery) {
	q := from("c", "__name__")
	q.From[0].AllDescendants = true
	return &pb.PartitionQueryRequest{Parent: b.name(""), QueryType: &pb.PartitionQueryRequest_StructuredQuery{StructuredQuery: q}, PartitionCount: 3}, q
}

func TestPartitionPoints(t *testing.T) {
	t.Parallel()
	b := start(t, memstore.Options{})
	b.write(repeat(8, func(i int) *pb.Write { return b.set(fmt.Sprintf("p/%d/c/a", i)) })...)
	req, q := b.partitionRequest()
	points := func() (paths []string) {
		for {
			res, err := b.PartitionQuery(b.ctx, req)
			b.ok(err)
			for _, c := range res.Partitions {
				paths = append(paths, b.path(c.Values[0].GetReferenceValue()))
			}
			if req.PageToken = res.NextPageToken; req.PageToken == "" {
				return paths
			}
		}
	}
	equal(t, fmt.Sprint(points()), "[p/2/c/a p/4/c/a p/6/c/a]")
	req.PageSize = 2
	equal(t, fmt.Sprint(points()), "[p/4/c/a p/6/c/a p/2/c/a]")
	req.PartitionCount = math.MaxInt64
	equal(t, len(points()), 7)
	q.Where = where("__name__", pb.StructuredQuery_FieldFilter_GREATER_THAN_OR_EQUAL, reference(b.name("p/6/c/a")))
	equal(t, fmt.Sprint(points()), "[p/7/c/a]")
	q.Where, q.From[0].CollectionId = nil, "empty"
	equal(t, len(points()), 0)
	q.OrderBy, q.From[0].CollectionId = nil, "c"
	equal(t, len(points()), 0)
}

func TestPartitionRefusals(t *testing.T) {
	t.Parallel()
	b := start(t, memstore.Options{})
	b.write(b.set("c/a"), b.set("c/b"), b.set("c/c"))
	type change func(*pb.PartitionQueryRequest, *pb.StructuredQuery)
	cursor := &pb.Cursor{Values: []*pb.Value{reference(b.name("c/a"))}}
	for code, cases := range map[codes.Code]map[string]change{
		codes.InvalidArgument: {
			"count must be greater than zero": func(r *pb.PartitionQueryRequest, _ *pb.StructuredQuery) { r.PartitionCount = 0 },
			"Query is required":               func(r *pb.PartitionQueryRequest, _ *pb.StructuredQuery) { r.QueryType = nil },
			"Ancestor queries":                func(r *pb.PartitionQueryRequest, _ *pb.StructuredQuery) { r.Parent = b.name("c/a") },
			"Page size":                       func(r *pb.PartitionQueryRequest, _ *pb.StructuredQuery) { r.PageSize = -1 },
			"page token":                      func(r *pb.PartitionQueryRequest, _ *pb.StructuredQuery) { r.PageToken = "garbage" },
			"Invalid page token": func(r *pb.PartitionQueryRequest, _ *pb.StructuredQuery) {
				r.PageSize = 1
				first, err := b.PartitionQuery(b.ctx, r)
				b.ok(err)
				r.PageToken, r.PartitionCount = first.NextPageToken, 5
			},
			"all descendant collections": func(_ *pb.PartitionQueryRequest, q *pb.StructuredQuery) { q.From[0].AllDescendants = false },
			"limit":                      func(_ *pb.PartitionQueryRequest, q *pb.StructuredQuery) { q.Limit = wrapperspb.Int32(10) },
			"offset":                     func(_ *pb.PartitionQueryRequest, q *pb.StructuredQuery) { q.Offset = 1 },
			"start cursors":              func(_ *pb.PartitionQueryRequest, q *pb.StructuredQuery) { q.StartAt = cursor },
			"end cursors":                func(_ *pb.PartitionQueryRequest, q *pb.StructuredQuery) { q.EndAt = cursor },
			"Property masks":             func(_ *pb.PartitionQueryRequest, q *pb.StructuredQuery) { q.Select = &pb.StructuredQuery_Projection{} },
			"more fields after the key": func(_ *pb.PartitionQueryRequest, q *pb.StructuredQuery) {
				q.Where = where("a", pb.StructuredQuery_FieldFilter_GREATER_THAN, 1)
			},
		},
		codes.FailedPrecondition: {
			"requires an index": func(_ *pb.PartitionQueryRequest, q *pb.StructuredQuery) { q.OrderBy = from("c", "-__name__").OrderBy },
			"COLLECTION_GROUP_ASC index for collection c and field a": func(_ *pb.PartitionQueryRequest, q *pb.StructuredQuery) {
				q.Where = where("a", pb.StructuredQuery_FieldFilter_EQUAL, 1)
			},
		},
	} {
		for text, change := range cases {
			req, q := b.partitionRequest()
			change(req, q)
			b.fails(errOf(b.PartitionQuery(b.ctx, req)), code, text)
		}
	}
}
