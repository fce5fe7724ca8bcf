package core

import (
	"context"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/transport/rpc"
)

// CanPatch reports whether [Client.Patch] can make the update w. The RPC behind it
// takes no transforms, and no other write beside it.
func (c *Client) CanPatch(w *pb.Write) bool {
	return !c.IsRouted() && len(w.GetUpdateTransforms()) == 0 && len(w.GetUpdateMask().GetFieldPaths()) > 0 && !c.ClaimsUnique(w)
}

// Patch is [Client.Commit] for one update, and returns the whole document as that left it.
func (c *Client) Patch(ctx context.Context, w *pb.Write) (*pb.Document, error) {
	request := &pb.UpdateDocumentRequest{Document: w.GetUpdate(), UpdateMask: w.GetUpdateMask(), CurrentDocument: w.GetCurrentDocument()}
	doc, err := rpc.OnlyAs[*pb.Document](c.transport.Send(ctx, rpc.Call{Method: rpc.UpdateDocument, Request: request, Own: c.own}))
	return doc, c.explain(ctx, err, w)
}
