package core

import (
	"context"
	"errors"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/readtime"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/transport/rpc"
	"github.com/firestorex/firestorex/internal/transport/write"
	"github.com/firestorex/firestorex/internal/wire"
)

// ReceiptExpiry is the field of a receipt on which its TTL policy is set.
const ReceiptExpiry = write.ReceiptExpiry

// The root package exports these two, and documents them.
var (
	ErrNotFound = errs.Errorf(codes.NotFound, "firestorex: document not found")
	ErrConflict = errs.Errorf(codes.FailedPrecondition, "firestorex: another write came first")
)

// CommitOptions tell the transport what the caller knows about a commit.
type CommitOptions struct {
	// Fresh is the full name of a document that the commit creates and that nobody
	// else can, because its ID was just drawn at random. If the reply is lost,
	// finding that document proves that the commit applied.
	Fresh string
	// Receipts is the relative path of a collection in which to write a receipt, if
	// the client has none of its own. A receipt settles any lost reply.
	Receipts string
	// ReturnAborts is set by a caller that answers an abort by writing elsewhere.
	// The commit is then not sent again.
	ReturnAborts bool
}

// Commit applies writes, all or nothing, under the write contract. They may be
// packed. The error matches [ErrNotFound] or [ErrConflict] if, and only if, the
// commit certainly failed on the precondition of a document.
//
// Unless c is routed, nothing refers to the writes once Commit has returned.
func (c *Client) Commit(ctx context.Context, writes []*pb.Write, opts *CommitOptions) (*pb.CommitResponse, error) {
	if c.route != nil {
		return c.route.Commit(ctx, writes, opts)
	}
	call := rpc.Call{Method: rpc.Commit, Request: &pb.CommitRequest{Database: c.database, Writes: writes}, Own: c.own}
	if opts != nil {
		call.Write = &rpc.WriteOptions{Fresh: opts.Fresh, Receipts: opts.Receipts, ReturnAborts: opts.ReturnAborts}
	}
	reply, err := rpc.OnlyAs[*pb.CommitResponse](c.transport.Send(ctx, call))
	return reply, c.explain(ctx, err, writes...)
}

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

// An Outcome is what became of one write of [Client.BatchWrite].
type Outcome struct {
	Result *pb.WriteResult
	Err    error
}

// BatchWrite applies writes to distinct documents, each on its own and in no
// order. It waits on the ramp, retries, lets a bad write fail alone, and returns
// when every write has its outcome, with errors as [Client.Commit] gives them.
func (c *Client) BatchWrite(ctx context.Context, writes []*pb.Write) []Outcome {
	if len(writes) == 0 {
		return nil
	}
	options := &rpc.WriteOptions{Errors: make([]error, len(writes))}
	call := rpc.Call{Method: rpc.BatchWrite, Request: &pb.BatchWriteRequest{Database: c.database, Writes: writes}, Own: c.own, Write: options}
	reply, _ := rpc.OnlyAs[*pb.BatchWriteResponse](c.transport.Send(ctx, call)) // its error is also each write's
	outcomes := make([]Outcome, len(writes))
	for i, err := range options.Errors {
		if err != nil {
			outcomes[i].Err = c.explain(ctx, err, writes[i])
		} else {
			outcomes[i].Result = reply.GetWriteResults()[i]
		}
	}
	return outcomes
}

// PreconditionFailed reports whether a write certainly failed, and because a
// document was not as its precondition demanded.
func PreconditionFailed(err error) bool {
	return errors.Is(err, ErrNotFound) || errors.Is(err, ErrConflict)
}

// explain lets the error of writes match [ErrNotFound] or [ErrConflict] if it is
// about a document. The code alone does not tell: a missing database is NOT_FOUND
// too. Where the server's words are not ones that we know, a read decides.
func (c *Client) explain(ctx context.Context, err error, writes ...*pb.Write) error {
	code := status.Code(err)
	if code != codes.NotFound && code != codes.AlreadyExists && code != codes.FailedPrecondition || errors.Is(err, ErrDuplicate) {
		return err
	}
	guarded := slices.DeleteFunc(slices.Clone(writes), func(w *pb.Write) bool { return w.GetCurrentDocument() == nil })
	if len(guarded) == 0 || !retry.AboutDocument(err) && !c.failsNow(ctx, guarded) {
		return err
	}
	if code == codes.NotFound && slices.ContainsFunc(guarded, func(w *pb.Write) bool { return w.GetCurrentDocument().GetExists() }) {
		return errs.Also(err, ErrNotFound)
	}
	return errs.Also(err, ErrConflict)
}

// failsNow reports whether the precondition of one of writes can be seen not to hold.
func (c *Client) failsNow(ctx context.Context, writes []*pb.Write) bool {
	names := make([]string, len(writes))
	for i, w := range writes {
		names[i] = wire.Target(w)
	}
	rows, _ := c.Own().Get(readtime.With(ctx, nil), names, &ReadOptions{Mask: &pb.DocumentMask{}})
	for i, row := range rows {
		if !wire.Holds(writes[i].GetCurrentDocument(), row.Doc) {
			return true
		}
	}
	return false
}
