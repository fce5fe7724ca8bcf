package transport

import (
	"context"
	"slices"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/firestorex/firestorex/internal/hint"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// rollbackTimeout bounds a Rollback, which goes out even after the caller's context has ended.
const rollbackTimeout = 5 * time.Second

// commit sends the attempt's writes under the server's ID, or with none if that is safe.
func (a *Attempt) commit(ctx context.Context, c call) (proto.Message, error) {
	request, _ := c.request.(*pb.CommitRequest)
	reply, err := a.sendCommit(ctx, c, shallow(request))
	a.Reply, _ = reply.(*pb.CommitResponse)
	if a.check(ctx, err) != nil && a.underSDK {
		return nil, opaque{err}
	}
	return reply, err
}

func (a *Attempt) sendCommit(ctx context.Context, c call, request *pb.CommitRequest) (proto.Message, error) {
	if err := a.lock(ctx); err != nil {
		return nil, err
	}
	defer a.unlock()
	if err := a.failed(); err != nil {
		return nil, err
	}
	writes := request.GetWrites()
	if a.options.ReadOnly || len(writes) == 0 && a.begun() == nil {
		return a.nothingToCommit(), nil
	}
	// Without an ID, a resend could count twice or bring back a deleted document.
	if a.begun() == nil && a.t.receiptCollection(ctx) == "" && (!safeToRepeat(writes) || slices.ContainsFunc(writes, creates)) {
		if err := a.beginApart(ctx, c); err != nil {
			return nil, err
		}
	}
	a.mu.Lock()
	written := writtenTurns(writes, a.rows)
	a.touched = append(a.touched, written...)
	request.Transaction = a.serverID
	if a.fresh != "" {
		ctx = hint.Fresh(ctx, a.fresh)
	}
	a.mu.Unlock()
	a.t.turns.wrote(&a.holder, written)
	c.transactional = true
	reply, err := only(a.t.attempts.next(ctx, c.with(request)))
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
	return &pb.CommitResponse{CommitTime: timestamppb.New(a.t.serverTime())}
}

// end releases what the attempt holds. The last attempt waits for its Rollback,
// since the process may exit next; an earlier one lets it overlap the retry.
func (a *Attempt) end(ctx context.Context, last bool) {
	if _, running := a.t.attempts.byID.LoadAndDelete(a.id); !running {
		return
	}
	close(a.over)
	defer a.t.turns.release(&a.holder)
	if a.t.overREST {
		a.rollBack(ctx)
		return
	}
	if len(a.opening) == 0 && !a.holdsLocks() || a.options.ReadOnly {
		return
	}
	done := make(chan struct{})
	a.t.spawn(func() {
		defer close(done)
		a.rollBack(ctx)
	})
	if !last {
		return
	}
	wait := rollbackTimeout
	if ctx.Err() != nil {
		wait = max(4*a.t.policy.RoundTrip(), 100*time.Millisecond)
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
	a.opening <- struct{}{} // a first read may be about to tell us the ID
	if !a.holdsLocks() {
		return
	}
	ctx, cancel := context.WithTimeout(transactionHeaders(context.WithoutCancel(ctx), a.options.Database), rollbackTimeout)
	defer cancel()
	request := &pb.RollbackRequest{Database: a.options.Database, Transaction: a.begun()}
	_, _ = only(aside(ctx, a.t.attempts.next, call{}, rollback, request)) // failing that, the server expires it
}
