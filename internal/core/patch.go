package core

import (
	"context"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
)

// CanPatch reports whether [Client.Patch] can make the update w. The RPC behind it
// takes no transforms, and no other write beside it.
func (c *Client) CanPatch(w *pb.Write) bool {
	return !c.IsRouted() && len(w.GetUpdateTransforms()) == 0 && len(w.GetUpdateMask().GetFieldPaths()) > 0 && !c.ClaimsUnique(w)
}

// Patch is [Client.Commit] for one update, and returns the whole document as that left it.
func (c *Client) Patch(ctx context.Context, w *pb.Write) (*pb.Document, error) {
	doc, err := c.Raw().UpdateDocument(c.marked(ctx), &pb.UpdateDocumentRequest{
		Document: w.GetUpdate(), UpdateMask: w.GetUpdateMask(), CurrentDocument: w.GetCurrentDocument(),
	})
	return doc, c.explain(ctx, err, w)
}
