package transport

import (
	"context"
	"errors"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/sdk"
	"github.com/firestorex/firestorex/internal/transport/rpc"
	"github.com/firestorex/firestorex/internal/transport/txn"
	"github.com/firestorex/firestorex/internal/wire"
)

// sendForSDK runs a call from the official client. This is the SDK's edge: the only
// place where a request or an error is changed to suit it.
func (t *Transport) sendForSDK(ctx context.Context, c rpc.Call) rpc.Stream {
	next := t.Transactions.Handle
	id := rpc.TransactionOf(c.Request)
	switch {
	case c.Method == rpc.Begin:
		if id := sdk.TakeTxID(ctx); id != nil {
			return rpc.Result(&pb.BeginTransactionResponse{Transaction: id}, nil)
		}
		return next(ctx, c.With(inMicroseconds(c.Request)))
	case c.Method == rpc.BatchWrite:
		c.Write = &rpc.WriteOptions{}
		ctx, c.Write.BeforeSend = sdk.FromBulkWriter(ctx)
		reply, err := rpc.OnlyAs[*pb.BatchWriteResponse](next(ctx, c))
		sdk.MaskForBulkWriter(reply)
		return rpc.Result(reply, err)
	case c.Method == rpc.BatchGet && len(id) == 0:
		_, c.OneReply = rpc.PointRead(c.Request)
		c.SDKRetries = true
		return withErrors(next(ctx, c), sdk.MaskForGet)
	case len(id) == 0 || c.Method == rpc.Rollback:
		return next(ctx, c)
	case c.Method == rpc.Commit:
		return rpc.Result(t.commitForSDK(ctx, c, id))
	case txn.IsAttemptID(id):
		return next(ctx, c)
	default:
		return withErrors(next(ctx, c), expiredAsAborted)
	}
}

// commitForSDK commits a transaction, whether our runner or the SDK's own is running it.
func (t *Transport) commitForSDK(ctx context.Context, c rpc.Call, id []byte) (*pb.CommitResponse, error) {
	notes := sdk.NotesIn(ctx, id)
	if notes != nil && notes.Fresh.Load() != nil {
		c.Write = &rpc.WriteOptions{Fresh: *notes.Fresh.Load()}
	}
	reply, err := rpc.OnlyAs[*pb.CommitResponse](t.Transactions.Handle(ctx, c))
	if err == nil && notes != nil {
		notes.Reply.Store(reply)
	}
	if txn.IsAttemptID(id) {
		return reply, sdk.HideFromRunner(err)
	}
	return reply, expiredAsAborted(err)
}

// withErrors returns s with its error, which may be io.EOF, passed through change.
func withErrors(s rpc.Stream, change func(error) error) rpc.Stream {
	return func() (proto.Message, error) {
		reply, err := s()
		if err != nil {
			return nil, change(err)
		}
		return reply, nil
	}
}

// expiredAsAborted gives a transaction that has expired, and certainly did not commit,
// the one code on which the SDK's own runner starts it again.
func expiredAsAborted(err error) error {
	if status.Code(err) == codes.InvalidArgument && retry.TransactionClosed(err) && !errors.Is(err, retry.ErrOutcomeUnknown) {
		return status.Error(codes.Aborted, status.Convert(err).Message())
	}
	return err
}

// inMicroseconds cuts the read time of a read-only transaction to the precision that
// the service accepts. The SDK does so for every other read.
func inMicroseconds(request proto.Message) proto.Message {
	begin, _ := request.(*pb.BeginTransactionRequest)
	at := begin.GetOptions().GetReadOnly().GetReadTime()
	if at == nil {
		return request
	}
	begin = wire.Shallow(begin)
	begin.Options = rpc.ReadOnlyAt(timestamppb.New(at.AsTime().Truncate(time.Microsecond)))
	return begin
}
