package write

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/transform"
	"github.com/firestorex/firestorex/internal/transport/rpc"
	"github.com/firestorex/firestorex/internal/wire"
)

// commit keeps the write contract for Commit.
func (w *Writer) commit(ctx context.Context, c rpc.Call, request *pb.CommitRequest) (*pb.CommitResponse, error) {
	options, hasID := c.Write, len(request.GetTransaction()) > 0
	d := &delivery{writes: request.GetWrites(), hasID: hasID, afterReads: hasID && !options.NoReads, returnsAborts: options.Transaction || options.ReturnAborts}
	if d.lock = options.Lock; d.lock == "" && options.Fresh != "" && slices.ContainsFunc(d.writes, func(w *pb.Write) bool { return creates(w) && wire.Target(w) == options.Fresh }) {
		d.fresh = options.Fresh
	}
	if collection := w.receiptCollection(c); collection != "" && len(d.writes) > 0 && (hasID || options.Transaction || needsReceipt(d.writes...)) {
		d.receipt = newReceiptName(request.GetDatabase(), collection)
		request = wire.Shallow(request)
		request.Writes = append(slices.Clip(d.writes), w.receiptWrite(d.receipt, false))
	}
	reply, found, err := w.deliver(ctx, c.With(request), d)
	if found != nil {
		return w.recoverReply(ctx, c, d.writes, found), nil
	}
	committed, _ := reply.(*pb.CommitResponse)
	if len(committed.GetWriteResults()) > len(d.writes) {
		committed.WriteResults = committed.GetWriteResults()[:len(d.writes)]
	}
	return committed, err
}

// deliver sends c until it has a reply, or has found the writes applied though the
// reply was lost, or has an error that keeps the write contract.
func (w *Writer) deliver(ctx context.Context, c rpc.Call, d *delivery) (proto.Message, *applied, error) {
	if err := w.awaitService(ctx, c, d.mayResend()); err != nil {
		return nil, nil, err
	}
	for loop := w.Policy.Loop(); ; c.Tally.Add(rpc.Retries, 1) {
		c.Timeout = loop.AttemptTimeout(ctx)
		sent := w.Clock.Mark()
		reply, err := w.attempt(ctx, c, d)
		if err == nil {
			return reply, nil, nil
		}
		if retry.Throttled(err) && len(d.writes) > 0 {
			w.Ramps.pushBack(wire.CollectionID(wire.Target(d.writes[0])))
		}
		var mayRetry bool
		switch mayRetry, err = d.failed(err, sent, w.Clock); {
		case errors.Is(err, errChanged):
			err = nil
		case mayRetry:
			err = loop.Wait(ctx, err)
		default:
			err = loop.Final(ctx, err)
		}
		if err != nil {
			found, err := w.settle(ctx, c, d, err)
			return nil, found, err
		}
		if d.mustLook() {
			if f := w.look(ctx, c, d)[0]; f.applied != nil {
				return nil, f.applied, nil
			} else if f.unclear != nil {
				return nil, nil, unknown(ctx, c, f.unclear)
			}
		}
	}
}

// attempt sends c once. Only a commit with a receipt leaves a silent connection,
// since only its outcome can be settled whatever the abandoned attempt does.
func (w *Writer) attempt(ctx context.Context, c rpc.Call, d *delivery) (proto.Message, error) {
	if d.guarded != nil {
		c.Request = withWrites(c.Request, d.guarded)
	}
	if d.receipt == "" {
		return rpc.Only(w.Next(ctx, c))
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	c.OnSilence = func() { cancel(rpc.ErrSilent) }
	reply, err := rpc.Only(w.Next(ctx, c))
	if err != nil && errors.Is(context.Cause(ctx), rpc.ErrSilent) {
		err = rpc.ErrSilent
	}
	return reply, err
}

// withWrites returns a copy of request for writes that differ from its own only in their preconditions.
func withWrites(request proto.Message, writes []*pb.Write) proto.Message {
	request = wire.Shallow(request)
	switch r := request.(type) {
	case *pb.CommitRequest:
		r.Writes = writes
	case *pb.UpdateDocumentRequest:
		r.CurrentDocument = writes[0].GetCurrentDocument()
	case *pb.DeleteDocumentRequest:
		r.CurrentDocument = writes[0].GetCurrentDocument()
	}
	return request
}

// awaitService holds back a write whose failure would leave it in doubt for
// nothing: one whose context has ended, or that cannot be resent during an outage.
func (w *Writer) awaitService(ctx context.Context, c rpc.Call, mayResend bool) error {
	if ctx.Err() != nil {
		return retry.Ended(ctx, nil)
	}
	if !mayResend && w.Policy.Down() {
		if err := w.helper(c).Ping(ctx); err != nil && (ctx.Err() != nil || status.Code(err) == codes.Unavailable) {
			return err
		}
	}
	return nil
}

// settle gives the outcome of writes whose attempts have ended with cause. It returns
// how they applied, or cause if they did not and never will, or else ErrOutcomeUnknown.
func (w *Writer) settle(ctx context.Context, c rpc.Call, d *delivery, cause error) (*applied, error) {
	if d.doubt == nil {
		return nil, cause
	}
	var f finding
	switch {
	case d.receipt != "":
		f = w.readReceipt(ctx, c, d.receipt)
	case retry.Expired(ctx) || retry.TimedOut(cause) || !d.mayResend() && d.fresh == "":
		f.unclear = cause
	default:
		if f = w.look(ctx, c, d)[0]; !d.alsoRefusesEarlierAttempts(cause) || d.hasID && f.sampled {
			f.unclear = cause
		}
		if f.applied == nil && d.fresh != "" && len(d.writes) == 1 && status.Code(cause) == codes.AlreadyExists {
			f.applied = &applied{at: w.Clock.NowOrLocal().Truncate(time.Microsecond)} // it was there a moment ago
		}
	}
	switch {
	case f.applied != nil:
		return f.applied, nil
	case f.unclear != nil:
		return nil, unknown(ctx, c, cause)
	default:
		return nil, cause
	}
}

// unknown returns the error for writes that are left in doubt.
func unknown(ctx context.Context, c rpc.Call, cause error) error {
	c.Tally.Add(rpc.Unknowns, 1)
	if ctx.Err() != nil {
		cause = retry.Ended(ctx, cause)
	}
	return retry.Unknown(cause)
}

// recoverReply rebuilds the lost reply of a commit that applied. If its documents
// cannot be read, every write is given the time of the commit.
func (w *Writer) recoverReply(ctx context.Context, c rpc.Call, writes []*pb.Write, found *applied) *pb.CommitResponse {
	docs := found.docs
	if docs == nil {
		docs, _, _ = w.helper(c).GetAt(ctx, rpc.Targets(writes), maskFor(writes), found.at)
	}
	reply := &pb.CommitResponse{CommitTime: timestamppb.New(found.at)}
	for _, write := range writes {
		doc, result := docs[wire.Target(write)], &pb.WriteResult{}
		if write.GetDelete() == "" {
			result.UpdateTime = cmp.Or(doc.GetUpdateTime(), reply.GetCommitTime())
		}
		for _, t := range transformsOf(write) {
			value, _ := query.Lookup(doc.GetFields(), t.GetFieldPath())
			result.TransformResults = append(result.TransformResults, transform.Reported(value))
		}
		reply.WriteResults = append(reply.WriteResults, result)
	}
	return reply
}
