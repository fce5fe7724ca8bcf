package memstore

import (
	"context"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/memstore/clock"
	"github.com/firestorex/firestorex/internal/memstore/query"
)

// A queryRequest is the request of RunQuery or of RunAggregationQuery.
type queryRequest interface {
	readRequest
	GetParent() string
	GetExplainOptions() *pb.ExplainOptions
}

// startQuery checks a query and returns its scan and read time. If the request begins
// a transaction, startQuery sends its ID with sendID.
func (s *Store) startQuery(req queryRequest, q *pb.StructuredQuery, aggregates []*query.Aggregate, sendID func([]byte) error) (*query.Scan, clock.Instant, error) {
	if req.GetExplainOptions() != nil {
		return nil, 0, unsupported("Query explain")
	}
	p, err := s.compiler.Compile(req.GetParent(), q, aggregates)
	if err != nil {
		return nil, 0, err
	}
	sc, v, err := s.startScan(p, req)
	if err != nil {
		return nil, 0, err
	}
	return sc, v.at, v.sendNewID(sendID)
}

// RunQuery implements [pb.FirestoreServer]. Like production, it reports the
// results that an offset skipped in a message that holds no document.
func (s *Store) RunQuery(req *pb.RunQueryRequest, stream pb.Firestore_RunQueryServer) error {
	sc, at, err := s.startQuery(req, req.GetStructuredQuery(), nil, func(id []byte) error {
		return stream.Send(&pb.RunQueryResponse{Transaction: id})
	})
	if err != nil {
		return err
	}
	readTime, found := at.Proto(), false
	sendSkipped := func() error {
		return stream.Send(&pb.RunQueryResponse{ReadTime: readTime, SkippedResults: int32(sc.Skipped)})
	}
	for doc := range sc.Results() {
		if !found && sc.Skipped > 0 {
			if err := sendSkipped(); err != nil {
				return err
			}
		}
		found = true
		if err := stream.Send(&pb.RunQueryResponse{Document: doc.Document(sc.Projection), ReadTime: readTime}); err != nil {
			return err
		}
	}
	if !found {
		return sendSkipped() // even if none were, so that the client learns the read time
	}
	return nil
}

// RunAggregationQuery implements [pb.FirestoreServer].
func (s *Store) RunAggregationQuery(req *pb.RunAggregationQueryRequest, stream pb.Firestore_RunAggregationQueryServer) error {
	q := req.GetStructuredAggregationQuery()
	aggregates, err := query.ParseAggregations(q.GetAggregations())
	if err != nil {
		return err
	}
	sc, at, err := s.startQuery(req, q.GetStructuredQuery(), aggregates, func(id []byte) error {
		return stream.Send(&pb.RunAggregationQueryResponse{Transaction: id})
	})
	if err != nil {
		return err
	}
	result := &pb.AggregationResult{AggregateFields: sc.Aggregate(aggregates)}
	return stream.Send(&pb.RunAggregationQueryResponse{Result: result, ReadTime: at.Proto()})
}

// ExecutePipeline answers UNIMPLEMENTED.
func (*Store) ExecutePipeline(*pb.ExecutePipelineRequest, pb.Firestore_ExecutePipelineServer) error {
	return unsupported("Running a pipeline")
}

// PartitionQuery implements [pb.FirestoreServer].
func (s *Store) PartitionQuery(_ context.Context, req *pb.PartitionQueryRequest) (*pb.PartitionQueryResponse, error) {
	p, err := s.compiler.CompilePartitionQuery(req)
	if err != nil {
		return nil, err
	}
	sc, _, err := s.startScan(p, req)
	if err != nil {
		return nil, err
	}
	return sc.Partition(req)
}
