package txn

import (
	"cmp"
	"context"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/internal/transport/rpc"
	"github.com/firestorex/firestorex/internal/wire"
)

// rollbackTimeout bounds a Rollback, which goes out even after the caller's context has ended.
const rollbackTimeout = 5 * time.Second

// commit sends the attempt's writes under the server's ID.
func (a *Attempt) commit(ctx context.Context, c rpc.Call) (_ proto.Message, err error) {
	defer func() { err = a.noteFailure(ctx, err) }()
	if err := a.failed(); err != nil { // before waiting for a first read that may never end
		return nil, err
	}
	if err := a.lockBeginning(ctx); err != nil {
		return nil, err
	}
	defer a.unlockBeginning()
	if err := a.failed(); err != nil {
		return nil, err
	}
	request, _ := wire.Shallow(c.Request).(*pb.CommitRequest)
	options := *cmp.Or(c.Write, &rpc.WriteOptions{})
	options.Transaction, options.NoReads = true, a.begun() == nil
	if a.options.ReadOnly || options.NoReads && len(request.GetWrites()) == 0 {
		return a.nothingToCommit(), nil
	}
	// Only an ID or a receipt makes sure that the writes apply once after a lost reply.
	if options.NoReads && !a.runner.HasReceipts && options.Receipts == "" {
		if err := a.beginSeparately(ctx, c); err != nil {
			return nil, err
		}
	}
	rewritten := a.rewritten(request.GetWrites())
	if !a.runner.locks.beginCommit(&a.holder, rewritten, !a.isLast()) {
		return nil, errGaveWay
	}
	request.Transaction, c.Write = a.begun(), &options
	reply, err := rpc.Only(a.runner.Next(ctx, c.With(request)))
	if status.Code(err) == codes.Aborted {
		a.runner.locks.markContended(rewritten)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.committed = err == nil
	return reply, err
}

// nothingToCommit returns the reply for a transaction that holds no locks.
func (a *Attempt) nothingToCommit() *pb.CommitResponse {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.readTime != nil {
		return &pb.CommitResponse{CommitTime: a.readTime}
	}
	return &pb.CommitResponse{CommitTime: timestamppb.New(a.runner.Clock.NowOrLocal())}
}

// end releases what the attempt holds. The last attempt waits for its Rollback,
// since the process may exit next; an earlier one lets it overlap the retry.
func (a *Attempt) end(ctx context.Context, last bool) {
	if _, running := a.runner.attempts.LoadAndDelete(a.id); !running {
		return
	}
	close(a.over)
	var read []string
	if last {
		a.mu.Lock()
		read = a.touched
		a.mu.Unlock()
	}
	a.runner.locks.release(&a.holder, read)
	if a.runner.Synchronous {
		a.rollBack(ctx)
		return
	}
	if len(a.beginning) == 0 && !a.holdsLocks() || a.options.ReadOnly {
		return
	}
	done := make(chan struct{})
	a.runner.Life.Go(func() {
		defer close(done)
		a.rollBack(ctx)
	})
	if !last {
		return
	}
	wait := rollbackTimeout
	if ctx.Err() != nil {
		wait = min(wait, max(4*a.runner.Policy.RoundTrip(), 100*time.Millisecond))
	}
	select {
	case <-done:
	case <-time.After(wait):
	}
}

func (a *Attempt) holdsLocks() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.serverID != nil && !a.committed && !a.options.ReadOnly
}

func (a *Attempt) rollBack(ctx context.Context) {
	a.beginning <- struct{}{} // a first read may be about to tell us the ID
	if !a.holdsLocks() {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), rollbackTimeout)
	defer cancel()
	request := &pb.RollbackRequest{Database: a.options.Database, Transaction: a.begun()}
	_, _ = rpc.Only(a.runner.Send(ctx, rpc.Call{Method: rpc.Rollback, Request: request, Own: a.options.Own})) // failing that, the server expires it
}
