// Package write is the step of the transport's chain that keeps the write contract.
// A write returns nil if it took effect, ErrOutcomeUnknown if nobody can tell, and
// any other error only if it did not.
//
// A write is never given up in order to send it again, since the first attempt could
// land after later writes. When a reply is lost, the write is sent again only if a
// transaction ID or a receipt stops it from applying twice, or if the history of its
// documents shows that it has not applied so far.
package write

import (
	"context"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/readtime"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/transport/rpc"
)

// A Writer sends every call that may write.
type Writer struct {
	// Next makes one attempt at a write, and brings a read to its end.
	Next   rpc.Handler
	Policy *retry.Policy
	Clock  *readtime.Clock
	Life   *rpc.Lifetime
	Ramps  *Ramps
	// Receipts is the collection for commit receipts, or "" for none.
	Receipts string
}

// Handle is the [rpc.Handler].
func (w *Writer) Handle(ctx context.Context, c rpc.Call) rpc.Stream {
	if c.Method.Is(rpc.Repeatable) {
		return w.Next(ctx, c)
	}
	if c.Write == nil {
		c.Write = &rpc.WriteOptions{}
	}
	switch request := c.Request.(type) {
	case *pb.CommitRequest:
		return rpc.Result(w.commit(ctx, c, request))
	case *pb.BatchWriteRequest:
		if len(request.GetWrites()) > 0 {
			return rpc.Result(w.batchWrite(ctx, c, request))
		}
	case *pb.CreateDocumentRequest, *pb.UpdateDocumentRequest, *pb.DeleteDocumentRequest:
		return rpc.Result(w.writeDocument(ctx, c))
	}
	return w.sendOnce(ctx, c)
}

// helper makes further calls for c. Its commits keep the contract in their turn.
func (w *Writer) helper(c rpc.Call) rpc.Helper {
	c.Timeout, c.ForWrite = 0, true
	return rpc.Helper{Next: w.Handle, For: c}
}
