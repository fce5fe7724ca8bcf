package check

import (
	"context"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	apiv1 "cloud.google.com/go/firestore/apiv1"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/wire"
)

// A scratch makes single RPCs in the scratch collection, and remembers what to clean up.
//
// Each trial works under a document of its own, which is never created. The
// subcollections have the scratch collection's ID too, so that no collection group
// query, index setting or trigger of the application applies to them.
type scratch struct {
	api      *apiv1.Client
	database string
	id       string
	trial    string // the name of the assumption that is being tried

	mu           sync.Mutex
	written      map[string]bool // the full name of each document that may exist
	transactions [][]byte        // the ID of each that may be open
}

// parent returns the full name of the document under which the trial works.
func (s *scratch) parent() string { return s.database + "/documents/" + s.id + "/" + s.trial }

// name returns the full name of a document in the trial's collection.
func (s *scratch) name(id string) string { return s.parent() + "/" + s.id + "/" + id }

// field is the one field that most documents have.
const field = "n"

// set returns the write that stores n in a document of the trial's collection.
func (s *scratch) set(id string, n int, condition *pb.Precondition) *pb.Write {
	return wire.Set(s.name(id), map[string]*pb.Value{field: wire.Int(n)}, condition)
}

// number returns what [scratch.set] stored in doc, or absent.
func number(doc *pb.Document) int {
	if doc == nil {
		return absent
	}
	return int(doc.GetFields()[field].GetIntegerValue())
}

const absent = -1

func (s *scratch) commit(ctx context.Context, writes ...*pb.Write) (*pb.CommitResponse, error) {
	return s.commitIn(ctx, nil, writes...)
}

func (s *scratch) commitIn(ctx context.Context, transaction []byte, writes ...*pb.Write) (*pb.CommitResponse, error) {
	s.noteWrites(writes)
	return s.api.Commit(ctx, &pb.CommitRequest{Database: s.database, Transaction: transaction, Writes: writes})
}

func (s *scratch) noteWrites(writes []*pb.Write) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range writes {
		if w.GetDelete() == "" {
			s.written[wire.Target(w)] = true
		}
	}
}

func (s *scratch) noteTransaction(id []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(id) > 0 {
		s.transactions = append(s.transactions, id)
	}
}

func (s *scratch) begin(ctx context.Context) ([]byte, error) {
	reply, err := s.api.BeginTransaction(ctx, &pb.BeginTransactionRequest{Database: s.database})
	s.noteTransaction(reply.GetTransaction())
	return reply.GetTransaction(), err
}

func (s *scratch) rollback(ctx context.Context, transaction []byte) error {
	return s.api.Rollback(ctx, &pb.RollbackRequest{Database: s.database, Transaction: transaction})
}

// get reads a document of the trial's collection, at a past time unless at is zero.
func (s *scratch) get(ctx context.Context, id string, at time.Time) (*pb.BatchGetDocumentsResponse, error) {
	request := &pb.BatchGetDocumentsRequest{Database: s.database, Documents: []string{s.name(id)}}
	if !at.IsZero() {
		request.ConsistencySelector = &pb.BatchGetDocumentsRequest_ReadTime{ReadTime: timestamppb.New(at)}
	}
	replies, err := collect[pb.BatchGetDocumentsResponse](s.api.BatchGetDocuments(ctx, request))
	if err != nil {
		return nil, err
	}
	return replies[len(replies)-1], nil
}

// expect returns a violation, with this text, unless a document now holds want.
func (s *scratch) expect(ctx context.Context, id string, want int, otherwise string) error {
	reply, err := s.get(ctx, id, time.Time{})
	if err == nil && number(reply.GetFound()) != want {
		return violation(otherwise)
	}
	return err
}

// selectAll returns a query for the trial's collection, ordered by these fields.
func (s *scratch) selectAll(orderBy ...string) *pb.StructuredQuery {
	q := query.Collection(s.id)
	for _, path := range orderBy {
		q.OrderBy = append(q.OrderBy, &pb.StructuredQuery_Order{Field: query.Field(path), Direction: pb.StructuredQuery_ASCENDING})
	}
	return q
}

// query runs q under parent, at a past time unless at is nil.
func (s *scratch) query(ctx context.Context, parent string, q *pb.StructuredQuery, at *timestamppb.Timestamp) (docs []*pb.Document, readTime *timestamppb.Timestamp, err error) {
	request := &pb.RunQueryRequest{Parent: parent, QueryType: &pb.RunQueryRequest_StructuredQuery{StructuredQuery: q}}
	if at != nil {
		request.ConsistencySelector = &pb.RunQueryRequest_ReadTime{ReadTime: at}
	}
	replies, err := collect[pb.RunQueryResponse](s.api.RunQuery(ctx, request))
	for _, reply := range replies {
		if reply.GetDocument() != nil {
			docs, readTime = append(docs, reply.GetDocument()), reply.GetReadTime()
		}
	}
	return docs, readTime, err
}

// collect returns the messages of a streaming call. Without an error there is at least one.
func collect[R any](stream interface{ Recv() (*R, error) }, err error) ([]*R, error) {
	var replies []*R
	for err == nil {
		var reply *R
		if reply, err = stream.Recv(); err == nil {
			replies = append(replies, reply)
		}
	}
	if err != io.EOF { //nolint:errorlint // only the bare value ends a stream; a wrapped one is a broken connection
		return replies, err
	}
	if len(replies) == 0 {
		return nil, violation("a read ended without any reply")
	}
	return replies, nil
}

// lastIDs returns the ID of each document.
func lastIDs(docs []*pb.Document) []string {
	ids := make([]string, len(docs))
	for i, doc := range docs {
		ids[i] = doc.GetName()[strings.LastIndexByte(doc.GetName(), '/')+1:]
	}
	return ids
}

// isRefusal reports whether err is the server's own verdict on a request, and not
// a passing failure that says nothing about how the server behaves.
func isRefusal(err error) bool {
	return slices.Contains([]codes.Code{
		codes.InvalidArgument, codes.FailedPrecondition, codes.NotFound, codes.AlreadyExists,
		codes.Unimplemented, codes.PermissionDenied, codes.OutOfRange,
	}, status.Code(err))
}

// remove ends the transactions, and deletes each document that was written. It goes
// by their names, so it depends on none of the assumptions about queries.
func (s *scratch) remove(ctx context.Context) error {
	for _, id := range s.transactions {
		_ = s.rollback(ctx, id) // most have ended already
	}
	var deletes []*pb.Write
	for name := range s.written {
		deletes = append(deletes, wire.Delete(name, nil))
	}
	if len(deletes) == 0 {
		return nil
	}
	for loop := retry.NewPolicy(0, nil).Loop(); ; {
		if _, err := s.commit(ctx, deletes...); err == nil || isRefusal(err) || loop.Wait(ctx, err) != nil {
			return err
		}
	}
}
