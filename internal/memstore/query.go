package memstore

import (
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
)

// A queryRequest is the request of RunQuery or of RunAggregationQuery.
type queryRequest interface {
	readRequest
	GetParent() string
	GetExplainOptions() *pb.ExplainOptions
}

// startQuery checks a query and takes the snapshot that it reads. If the request
// begins a transaction, startQuery sends its ID with sendID.
func (s *Store) startQuery(req queryRequest, q *pb.StructuredQuery, aggregates []*aggregate, sendID func([]byte) error) (*scan, error) {
	if req.GetExplainOptions() != nil {
		return nil, errExplain
	}
	p, err := s.compile(req.GetParent(), q, aggregates)
	if err != nil {
		return nil, err
	}
	sc, v, err := s.startScan(p, req)
	if err != nil {
		return nil, err
	}
	return sc, v.sendNewID(sendID)
}

// RunQuery implements [pb.FirestoreServer]. Like production, it reports the
// results that an offset skipped in a message that holds no document.
func (s *Store) RunQuery(req *pb.RunQueryRequest, stream pb.Firestore_RunQueryServer) error {
	sc, err := s.startQuery(req, req.GetStructuredQuery(), nil, func(id []byte) error {
		return stream.Send(&pb.RunQueryResponse{Transaction: id})
	})
	if err != nil {
		return err
	}
	readTime, found := sc.at.proto(), false
	sendSkipped := func() error {
		return stream.Send(&pb.RunQueryResponse{ReadTime: readTime, SkippedResults: int32(sc.skipped)})
	}
	for doc := range sc.results() {
		if !found && sc.skipped > 0 {
			if err := sendSkipped(); err != nil {
				return err
			}
		}
		found = true
		if err := stream.Send(&pb.RunQueryResponse{Document: doc.document(sc.projection), ReadTime: readTime}); err != nil {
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
	aggregates, err := parseAggregations(q.GetAggregations())
	if err != nil {
		return err
	}
	sc, err := s.startQuery(req, q.GetStructuredQuery(), aggregates, func(id []byte) error {
		return stream.Send(&pb.RunAggregationQueryResponse{Transaction: id})
	})
	if err != nil {
		return err
	}
	for doc := range sc.results() {
		for _, a := range aggregates {
			a.add(doc)
		}
		if !slices.ContainsFunc(aggregates, (*aggregate).wantsMore) {
			break
		}
	}
	result := &pb.AggregationResult{AggregateFields: fields{}}
	for _, a := range aggregates {
		result.AggregateFields[a.alias] = a.value()
	}
	return stream.Send(&pb.RunAggregationQueryResponse{Result: result, ReadTime: sc.at.proto()})
}
