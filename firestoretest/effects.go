package firestoretest

import (
	"context"
	"slices"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// An effect is what a fault does to a call that it matches. It asks in.tryHit
// when it is about to act, so that only real hits count.
type effect func(in *Injection, c rpc, next handler) error

func reject(in *Injection, c rpc, next handler) error {
	if !in.tryHit() {
		return next(c)
	}
	// When the service aborts a Commit, the transaction is over.
	if id := transactionIn(c.request); id != nil && c.method.name == Commit && in.answer.Code() == codes.Aborted {
		rollBack(in.server.backend.serve, databaseNameOf(c.request), id)
	}
	return in.answer.Err()
}

func stall(d time.Duration) effect {
	return func(in *Injection, c rpc, next handler) error {
		if in.tryHit() {
			if err := sleep(c.ctx, d, in.removed); err != nil {
				return err
			}
		}
		return next(c)
	}
}

func loseReply(in *Injection, c rpc, next handler) error {
	if c.method.duplex { // it has no last reply to lose, so it is cut before its first
		return cut(0)(in, c, next)
	}
	// The hit is taken after the call is served, so that a test that waits for
	// it finds the write applied.
	send := c.send
	var decided, lost bool
	lose := func() bool {
		if !decided {
			decided, lost = true, in.tryHit()
		}
		return lost
	}
	c.send = func(m proto.Message) error {
		if lose() {
			return nil
		}
		return send(m)
	}
	if err := next(c); !lose() {
		return err
	}
	return in.answer.Err()
}

func cut(n int) effect {
	return func(in *Injection, c rpc, next handler) error {
		if !c.method.streams {
			return next(c)
		}
		var sent int
		var broken error
		cutIfDue := func() error {
			if sent == n && broken == nil && in.tryHit() {
				broken = in.answer.Err()
			}
			return broken
		}
		send := c.send
		c.send = func(m proto.Message) error {
			if broken != nil || sent == 0 && cutIfDue() != nil {
				return broken
			}
			if err := send(m); err != nil {
				return err
			}
			sent++
			return cutIfDue()
		}
		if err := next(c); broken == nil {
			return err
		}
		return broken
	}
}

func failWrites(in *Injection, c rpc, next handler) error {
	request, ok := c.request.(*pb.BatchWriteRequest)
	if !ok {
		return next(c)
	}
	with := func(writes ...*pb.Write) *pb.BatchWriteRequest {
		return &pb.BatchWriteRequest{Database: request.GetDatabase(), Labels: request.GetLabels(), Writes: writes}
	}
	var kept []*pb.Write
	var failed []int
	single := c.describe()
	for i, w := range request.GetWrites() {
		if single.Request = with(w); in.fault.matches(single) && in.tryHit() {
			failed = append(failed, i)
		} else {
			kept = append(kept, w)
		}
	}
	if len(failed) == 0 {
		return next(c)
	}
	send := c.send
	c.request = with(kept...)
	c.send = func(m proto.Message) error {
		r := m.(*pb.BatchWriteResponse)
		for _, i := range failed {
			r.Status = slices.Insert(r.Status, i, in.answer.Proto())
			r.WriteResults = slices.Insert(r.WriteResults, i, &pb.WriteResult{})
		}
		return send(r)
	}
	if len(kept) == 0 {
		return c.send(&pb.BatchWriteResponse{})
	}
	return next(c)
}

// sleep waits for d, or until release is closed. It fails if ctx ends first.
func sleep(ctx context.Context, d time.Duration, release <-chan struct{}) error {
	if d <= 0 {
		return nil
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-release:
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
	return nil
}
