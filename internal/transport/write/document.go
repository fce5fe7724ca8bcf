package write

import (
	"context"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/internal/transport/rpc"
	"github.com/firestorex/firestorex/internal/wire"
)

// writeDocument keeps the write contract for CreateDocument, UpdateDocument and
// DeleteDocument. They cannot carry a receipt, so with receipts they become Commits.
func (w *Writer) writeDocument(ctx context.Context, c rpc.Call) (proto.Message, error) {
	d := &delivery{}
	if create, ok := c.Request.(*pb.CreateDocumentRequest); ok && create.GetDocumentId() == "" {
		create = wire.Shallow(create)
		create.DocumentId = ids.New() // or else each attempt would make another document
		c = c.With(create)
		d.fresh = wire.Target(rpc.AsWrite(create))
	}
	write := rpc.AsWrite(c.Request)
	if w.receiptCollection(c) != "" && needsReceipt(write) {
		committed, err := w.helper(c).Commit(ctx, write)
		if err != nil {
			return nil, err
		}
		return w.documentReply(ctx, c, write, committed.GetCommitTime().AsTime()), nil
	}
	d.writes = []*pb.Write{write}
	reply, found, err := w.deliver(ctx, c, d)
	if found != nil {
		return w.documentReply(ctx, c, write, found.at), nil
	}
	return reply, err
}

// documentReply returns the reply to c, whose write applied at a known time. If the
// document cannot be read back, the reply holds what was written.
func (w *Writer) documentReply(ctx context.Context, c rpc.Call, write *pb.Write, at time.Time) proto.Message {
	masked, ok := c.Request.(interface{ GetMask() *pb.DocumentMask })
	if !ok {
		return c.Method.NewReply()
	}
	name := wire.Target(write)
	if docs, _, _ := w.helper(c).GetAt(ctx, []string{name}, masked.GetMask(), at); docs[name] != nil {
		return docs[name]
	}
	written := wire.Shallow(write.GetUpdate())
	written.UpdateTime = timestamppb.New(at)
	return written
}
