package check_test

import (
	"context"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/internal/check"
	"github.com/firestorex/firestorex/internal/memstore"
)

// A breakage makes the embedded store misbehave in one way.
type breakage struct {
	what string
	// request may change a request before it is served, or refuse it.
	request func(proto.Message) error
	// reply may change a copy of a reply.
	reply func(proto.Message)
	// failure may replace the error of a call with a single reply.
	failure func(error) error
	// seen is part of the detail that the report must give.
	seen string
}

func onRequest[M proto.Message](change func(M)) func(proto.Message) error {
	return func(m proto.Message) error {
		onReply(change)(m)
		return nil
	}
}

func onReply[M proto.Message](change func(M)) func(proto.Message) {
	return func(m proto.Message) {
		if m, ok := m.(M); ok {
			change(m)
		}
	}
}

func refuse[M proto.Message](code codes.Code, when func(M) bool) func(proto.Message) error {
	return func(m proto.Message) error {
		if m, ok := m.(M); ok && when(m) {
			return status.Error(code, "refused")
		}
		return nil
	}
}

func always[M proto.Message](M) bool { return true }

func reword(from, to string) func(error) error {
	return func(err error) error {
		if strings.Contains(status.Convert(err).Message(), from) {
			return status.Error(status.Code(err), to)
		}
		return err
	}
}

func onWrite(change func(*pb.Write)) func(proto.Message) error {
	return onRequest(func(r *pb.CommitRequest) {
		for _, w := range r.GetWrites() {
			change(w)
		}
	})
}

func onQuery(change func(*pb.StructuredQuery)) func(proto.Message) error {
	return onRequest(func(r *pb.RunQueryRequest) { change(r.GetStructuredQuery()) })
}

func shifted(t *timestamppb.Timestamp, by time.Duration) *timestamppb.Timestamp {
	return timestamppb.New(t.AsTime().Add(by))
}

// breakages returns, for each line of the report, servers that break its assumption.
func breakages() map[string][]breakage {
	ignoresTransactionIDs := onRequest(func(r *pb.CommitRequest) { r.Transaction = nil })
	return map[string][]breakage{
		"permissions": {
			{what: "no get", seen: "entities.get", request: refuse(codes.PermissionDenied, always[*pb.BatchGetDocumentsRequest])},
			{what: "no list", seen: "entities.list", request: refuse(codes.PermissionDenied, always[*pb.RunQueryRequest])},
			{what: "no transactions", seen: "databases.get", request: refuse(codes.PermissionDenied, always[*pb.BeginTransactionRequest])},
			{what: "no update", seen: "entities.update", request: refuse(codes.PermissionDenied, func(r *pb.CommitRequest) bool {
				return r.GetWrites()[0].GetCurrentDocument().GetExists()
			})},
			{what: "no database", seen: "NotFound", request: refuse(codes.NotFound, always[proto.Message])},
		},
		"commit-times": {
			{what: "later commit time", seen: "differs", reply: onReply(func(r *pb.CommitResponse) { r.CommitTime = shifted(r.GetCommitTime(), time.Microsecond) })},
			{what: "early read time", seen: "before", reply: onReply(func(r *pb.BatchGetDocumentsResponse) { r.ReadTime = shifted(r.GetReadTime(), -time.Hour) })},
			{what: "late read time", seen: "not after", reply: onReply(func(r *pb.BatchGetDocumentsResponse) { r.ReadTime = shifted(r.GetReadTime(), time.Hour) })},
		},
		"preconditions": {
			{what: "ignores versions", seen: "old version was accepted", request: onWrite(func(w *pb.Write) {
				if w.GetCurrentDocument().GetUpdateTime() != nil {
					w.CurrentDocument = nil
				}
			})},
			{what: "takes an empty mask for none", seen: "only checks changed", request: onWrite(func(w *pb.Write) { w.UpdateMask = nil })},
		},
		"transforms": {
			{what: "no results", seen: "the reply holds []", reply: onReply(func(r *pb.CommitResponse) { r.WriteResults[0].TransformResults = nil })},
		},
		"resent-commit": {
			{what: "applies twice", seen: "did not count once", request: ignoresTransactionIDs},
		},
		"begin-with-read": {
			{what: "no ID from a query", seen: "a query holds no", reply: onReply(func(r *pb.RunQueryResponse) { r.Transaction = nil })},
			{what: "refuses an aggregation", seen: "an aggregation", request: refuse(codes.Unimplemented, always[*pb.RunAggregationQueryRequest])},
		},
		"isolation": {
			{what: "forgets the first read", seen: "another write had changed", request: ignoresTransactionIDs},
		},
		"history": {
			{what: "reads the present", seen: "write 1 of 4", request: onRequest(func(r *pb.BatchGetDocumentsRequest) {
				if r.GetReadTime() != nil {
					r.ConsistencySelector = nil
				}
			})},
			{what: "keeps whole seconds", seen: "do not show", request: onRequest(func(r *pb.BatchGetDocumentsRequest) {
				if r.GetReadTime() != nil {
					r.GetReadTime().Nanos = 0
				}
			})},
		},
		"resume-order": {
			{what: "repeats the cursor's row", seen: "went on with [9 ", request: onQuery(func(q *pb.StructuredQuery) {
				if q.GetStartAt() != nil {
					q.StartAt.Before = true
				}
			})},
			{what: "changes snapshot", seen: "late", request: onRequest(func(r *pb.RunQueryRequest) {
				if r.GetReadTime() != nil {
					r.ConsistencySelector = nil
				}
			})},
			{what: "sorts otherwise", seen: "began with", request: onQuery(func(q *pb.StructuredQuery) {
				if len(q.GetOrderBy()) == 2 {
					q.OrderBy[1].Direction = pb.StructuredQuery_DESCENDING
				}
			})},
		},
		"descendants": {
			{what: "ignores the end cursor", seen: "gave 5", request: onQuery(func(q *pb.StructuredQuery) { q.EndAt = nil })},
			{what: "ignores the start cursor", seen: "gave 5", request: onQuery(func(q *pb.StructuredQuery) { q.StartAt = nil })},
			{what: "refuses at the root", seen: "refused", request: refuse(codes.InvalidArgument, func(r *pb.RunQueryRequest) bool {
				return strings.HasSuffix(r.GetParent(), "/documents")
			})},
		},
		"aggregations": {
			{what: "counts the present", seen: "not 2", request: onRequest(func(r *pb.RunAggregationQueryRequest) {
				if r.GetReadTime() != nil {
					r.ConsistencySelector = nil
				}
			})},
		},
		"batch-write": {
			{what: "statuses out of order", seen: "write 1 of 3", reply: onReply(func(r *pb.BatchWriteResponse) { slices.Reverse(r.GetStatus()[:2]) })},
			{what: "too few statuses", seen: "for each write", reply: onReply(func(r *pb.BatchWriteResponse) { r.Status = r.GetStatus()[:1] })},
		},
		"listeners": {
			{what: "hides deletions", seen: "after resuming", reply: onReply(func(r *pb.ListenResponse) {
				if r.GetDocumentDelete() != nil || r.GetDocumentRemove() != nil || r.GetFilter() != nil || r.GetTargetChange().GetTargetChangeType() == pb.TargetChange_RESET {
					r.ResponseType = nil
				}
			})},
			{what: "gives no token", seen: "no resume token", reply: onReply(func(r *pb.ListenResponse) {
				if change := r.GetTargetChange(); change != nil {
					change.ResumeToken = nil
				}
			})},
		},
		"transaction-errors": {{what: "other words", seen: "gone", failure: reword("transaction has expired", "gone")}},
		"document-errors":    {{what: "other words", seen: "outdated", failure: reword("base version", "outdated")}},
		"edition":            {{what: "enterprise", seen: "Enterprise"}},
	}
}

// brokenStream applies a breakage to the messages of a streaming call.
type brokenStream struct {
	grpc.ServerStream

	breakage breakage
}

func (s brokenStream) RecvMsg(m any) error {
	if err := s.ServerStream.RecvMsg(m); err != nil || s.breakage.request == nil {
		return err
	}
	return s.breakage.request(m.(proto.Message))
}

func (s brokenStream) SendMsg(m any) error { return s.ServerStream.SendMsg(s.breakage.changed(m)) }

func (b breakage) changed(reply any) any {
	if b.reply == nil {
		return reply
	}
	clone := proto.Clone(reply.(proto.Message))
	b.reply(clone)
	return clone
}

// serve starts a broken server on loopback, and returns the option that connects to it.
// Its transactions are optimistic, so that no trial has to wait for a lock.
func (b breakage) serve(t *testing.T) option.ClientOption {
	t.Helper()
	server := grpc.NewServer(
		grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			if b.request != nil {
				if err := b.request(request.(proto.Message)); err != nil {
					return nil, err
				}
			}
			reply, err := handle(ctx, request)
			if err == nil {
				return b.changed(reply), nil
			}
			if b.failure != nil {
				err = b.failure(err)
			}
			return nil, err
		}),
		grpc.StreamInterceptor(func(store any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
			return handle(store, brokenStream{stream, b})
		}))
	pb.RegisterFirestoreServer(server, memstore.New(memstore.Options{Enterprise: true}))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient("passthrough:///"+listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		t.Fatal(err)
	}
	return option.WithGRPCConn(conn)
}

func TestEachLineFailsOnAServerThatBreaksIt(t *testing.T) {
	t.Parallel()
	for line, servers := range breakages() {
		for _, b := range servers {
			t.Run(line+"/"+b.what, func(t *testing.T) {
				t.Parallel()
				results, _, err := run(t.Context(), t, "broken", b.serve(t))
				if r := results[line]; err != nil || r.Outcome != check.Failed || !strings.Contains(r.Detail, b.seen) {
					t.Errorf("got %q, %q, want a failure with %q; %v", r.Outcome, r.Detail, b.seen, err)
				}
			})
		}
	}
}

func TestManualListsEachLine(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/command-line.md")
	if err != nil {
		t.Fatal(err)
	}
	for line := range breakages() {
		if !strings.Contains(string(page), "| `"+line+"`") {
			t.Errorf("the manual lacks %s", line)
		}
	}
}
