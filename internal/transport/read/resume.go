package read

import (
	"cmp"
	"context"
	"hash/maphash"
	"io"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/transport/rpc"
	"github.com/firestorex/firestorex/internal/wire"
)

// A resumeState records which results a read has delivered, so that a retry asks only
// for the rest. A copy of it can be used while the original advances.
type resumeState struct {
	request     proto.Message
	started     bool                   // a result has been delivered
	snapshot    *timestamppb.Timestamp // the results so far all hold at this time
	transaction []byte                 // the read began this transaction

	// For a get, whose results come in any order:
	answered []string

	// For a query:
	rows    int32
	last    string // the name of the last row
	names   uint64 // a hash of the rows' names in turn
	ordered bool   // the rows are known to come in the query's full order
	done    bool
	offset  rpc.Offset
}

func newResumeState(request proto.Message) resumeState {
	return resumeState{request: request, offset: rpc.OffsetOf(request)}
}

// awaitsTransaction reports whether the read begins a transaction whose ID has not come.
func (s *resumeState) awaitsTransaction() bool {
	return s.transaction == nil && rpc.NewTransactionOf(s.request) != nil
}

var nameSeed = maphash.MakeSeed()

func hashNext(names uint64, name string) uint64 { return names*31 + maphash.String(nameSeed, name) }

// advance notes a reply, and reports whether it holds a result.
func (s *resumeState) advance(reply proto.Message) (progress bool) {
	if id := rpc.TransactionOf(reply); len(id) > 0 {
		s.transaction = id
	}
	switch reply := reply.(type) {
	case *pb.BatchGetDocumentsResponse:
		name := cmp.Or(reply.GetFound().GetName(), reply.GetMissing())
		if progress = name != ""; progress {
			s.answered = append(s.answered, name)
		}
	case *pb.RunQueryResponse:
		if reply.GetSkippedResults() > 0 {
			reply.SkippedResults = s.offset.Take(reply)
		}
		s.done = reply.GetDone()
		if progress = reply.GetDocument() != nil; progress {
			s.rows++
			s.last = reply.GetDocument().GetName()
			s.names = hashNext(s.names, s.last)
		}
	case *pb.RunAggregationQueryResponse:
		progress = reply.GetResult() != nil
	default:
		progress = true
	}
	if progress {
		s.started, s.snapshot = true, rpc.ReadTimeOf(reply)
	}
	return progress
}

// complete reports whether every result has come. With ended set, the server has
// said so, and complete reports whether that can be believed.
func (s *resumeState) complete(ended bool) bool {
	switch request := s.request.(type) {
	case *pb.BatchGetDocumentsRequest:
		wanted := len(request.GetDocuments())
		if len(s.answered) >= wanted {
			return ended || wanted > 0
		}
		return ended && len(s.outstanding(request)) == 0 // the server answers a repeated name once
	case *pb.RunQueryRequest:
		limit := request.GetStructuredQuery().GetLimit()
		return ended || !explained(request) && (s.done || s.rows > 0 && s.rows == limit.GetValue())
	default:
		return ended || s.started && !explained(request)
	}
}

// explained reports whether a query's last reply carries its plan or statistics.
func explained(request proto.Message) bool {
	q, ok := request.(interface{ GetExplainOptions() *pb.ExplainOptions })
	return ok && q.GetExplainOptions() != nil
}

func (s *resumeState) outstanding(request *pb.BatchGetDocumentsRequest) []string {
	answered := slices.Sorted(slices.Values(s.answered))
	return slices.DeleteFunc(slices.Clone(request.GetDocuments()), func(name string) bool {
		_, found := slices.BinarySearch(answered, name)
		return found
	})
}

// rest returns the request for what has not come, or nil if none would be exact.
// The error is io.EOF if nothing is left.
func (s *resumeState) rest(ctx context.Context, helper rpc.Helper) (proto.Message, error) {
	if !s.started {
		return s.sameSnapshot(s.request), nil
	}
	if s.snapshot == nil && rpc.Strong(s.request) {
		return nil, nil
	}
	switch request := s.request.(type) {
	case *pb.BatchGetDocumentsRequest:
		rest := wire.Shallow(request)
		if rest.Documents = s.outstanding(request); len(rest.GetDocuments()) == 0 {
			return nil, io.EOF
		}
		return s.sameSnapshot(rest), nil
	case *pb.RunQueryRequest:
		return s.restOfQuery(ctx, helper, request)
	default:
		return nil, nil
	}
}

// sameSnapshot makes request see what the results so far have seen.
func (s *resumeState) sameSnapshot(request proto.Message) proto.Message {
	switch id, at := rpc.TransactionOf(s.request), cmp.Or(rpc.ReadTimeOf(s.request), s.snapshot); {
	case s.transaction != nil:
		return rpc.WithTransaction(request, s.transaction)
	case len(id) > 0:
		return rpc.WithTransaction(request, id)
	case at != nil:
		return rpc.WithReadTime(request, at)
	default:
		return request
	}
}

func (s *resumeState) restOfQuery(ctx context.Context, helper rpc.Helper, request *pb.RunQueryRequest) (proto.Message, error) {
	original := request.GetStructuredQuery()
	if original.GetFindNearest() != nil || explained(request) {
		return nil, nil // no cursor orders by distance, and statistics do not add up
	}
	q := query.Copy(original)
	q.OrderBy = query.Order(original)
	var last *pb.Document
	var err error
	if s.ordered || len(q.GetOrderBy()) == len(original.GetOrderBy()) {
		last, err = s.lastRow(ctx, helper, q)
	} else {
		last, err = s.confirmOrder(ctx, helper, request, q)
	}
	if last == nil {
		return nil, err
	}
	position, ok := query.Position(q.GetOrderBy(), last)
	if !ok {
		return nil, nil
	}
	q.StartAt, q.Offset = &pb.Cursor{Values: position}, 0
	if q.GetLimit() != nil {
		q.Limit = wrapperspb.Int32(q.GetLimit().GetValue() - s.rows)
	}
	return s.withQuery(request, q), nil
}

func (s *resumeState) withQuery(request *pb.RunQueryRequest, q *pb.StructuredQuery) proto.Message {
	request = wire.Shallow(request)
	request.QueryType = &pb.RunQueryRequest_StructuredQuery{StructuredQuery: q}
	return s.sameSnapshot(request)
}

// lastRow returns the last row with its order fields. It reads them again, since a
// projection may have left them out and the caller may have changed the row.
func (s *resumeState) lastRow(ctx context.Context, helper rpc.Helper, q *pb.StructuredQuery) (*pb.Document, error) {
	if len(q.GetOrderBy()) == 1 && q.GetOrderBy()[0].GetField().GetFieldPath() == "__name__" {
		return &pb.Document{Name: s.last}, nil
	}
	request, _ := s.sameSnapshot(&pb.BatchGetDocumentsRequest{Documents: []string{s.last}}).(*pb.BatchGetDocumentsRequest)
	found, _, err := helper.Get(ctx, request)
	return found[s.last], err
}

// confirmOrder is [resumeState.lastRow] for a query that left part of its order
// unsaid. The Standard edition then uses the order of q, but the Enterprise edition
// may use any, and a cursor would lose and repeat rows. So it asks for the names of as
// many rows in the order of q, and returns nil unless they are the ones delivered.
func (s *resumeState) confirmOrder(ctx context.Context, helper rpc.Helper, request *pb.RunQueryRequest, q *pb.StructuredQuery) (*pb.Document, error) {
	head := query.Copy(q)
	head.Select, head.Limit = &pb.StructuredQuery_Projection{}, wrapperspb.Int32(s.rows)
	for _, o := range q.GetOrderBy() {
		head.Select.Fields = append(head.Select.Fields, o.GetField())
	}
	var names uint64
	var last *pb.Document
	for reply, err := range rpc.Replies[*pb.RunQueryResponse](helper.Start(ctx, rpc.RunQuery, s.withQuery(request, head))) {
		if err != nil {
			return nil, err
		}
		if doc := reply.GetDocument(); doc != nil {
			names, last = hashNext(names, doc.GetName()), doc
		}
	}
	if s.ordered = names == s.names && last.GetName() == s.last; !s.ordered {
		return nil, nil
	}
	return last, nil
}
