package rpc

import (
	"context"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// A Helper makes extra RPCs for one call. They have that call's metadata and
// options, and their cost is added to its own.
type Helper struct {
	Next Handler
	For  Call
}

// Start makes one such RPC.
func (h Helper) Start(ctx context.Context, m *Method, request proto.Message) Stream {
	return h.Next(WithHeaders(ctx, request, "", false),
		Call{
			Method: m, Request: request, Options: h.For.Options, Own: h.For.Own, Tally: h.For.Tally,
			Caller: h.For.Caller, Timeout: h.For.Timeout, ForWrite: h.For.ForWrite,
		})
}

// Get reads documents. It returns those that exist by name, and the read time.
func (h Helper) Get(ctx context.Context, request *pb.BatchGetDocumentsRequest) (map[string]*pb.Document, time.Time, error) {
	request.Database = DatabaseOf(h.For.Request)
	return Documents(h.Start(ctx, BatchGet, request))
}

// Documents returns the documents that a get has found, by name, and its read time.
func Documents(s Stream) (found map[string]*pb.Document, readTime time.Time, err error) {
	found = map[string]*pb.Document{}
	for reply, err := range Replies[*pb.BatchGetDocumentsResponse](s) {
		if err != nil {
			return nil, time.Time{}, err
		}
		if doc := reply.GetFound(); doc != nil {
			found[doc.GetName()] = doc
		}
		if at := reply.GetReadTime(); at != nil && at.AsTime().After(readTime) {
			readTime = at.AsTime()
		}
	}
	return found, readTime, nil
}

// GetAt is [Helper.Get] at a past time, or of the latest data if at is zero.
func (h Helper) GetAt(ctx context.Context, names []string, mask *pb.DocumentMask, at time.Time) (map[string]*pb.Document, time.Time, error) {
	request := &pb.BatchGetDocumentsRequest{Documents: names, Mask: mask}
	if !at.IsZero() {
		request.ConsistencySelector = &pb.BatchGetDocumentsRequest_ReadTime{ReadTime: timestamppb.New(at.Truncate(time.Microsecond))}
	}
	return h.Get(ctx, request)
}

// Ping returns once the server has answered a strong read, which tells its time.
// The document need not exist.
func (h Helper) Ping(ctx context.Context) error {
	_, _, err := h.GetAt(ctx, []string{DatabaseOf(h.For.Request) + "/documents/firestorex/ping"}, &pb.DocumentMask{}, time.Time{})
	return err
}

// Begin begins a transaction, and returns its ID.
func (h Helper) Begin(ctx context.Context, options *pb.TransactionOptions) ([]byte, error) {
	request := &pb.BeginTransactionRequest{Database: DatabaseOf(h.For.Request), Options: options}
	reply, err := OnlyAs[*pb.BeginTransactionResponse](h.Start(ctx, Begin, request))
	return reply.GetTransaction(), err
}

// Commit applies one write.
func (h Helper) Commit(ctx context.Context, w *pb.Write) (*pb.CommitResponse, error) {
	request := &pb.CommitRequest{Database: DatabaseOf(h.For.Request), Writes: []*pb.Write{w}}
	return OnlyAs[*pb.CommitResponse](h.Start(ctx, Commit, request))
}
