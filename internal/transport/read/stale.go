package read

import (
	"cmp"
	"context"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/readtime"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/transport/rpc"
	"github.com/firestorex/firestorex/internal/wire"
)

// A Pinner gives the snapshot of a stale context to every read and read-only
// transaction that has not chosen one.
type Pinner struct {
	next   rpc.Handler
	clock  *readtime.Clock
	asking *semaphore.Weighted // one call at a time asks the server's time
}

// NewPinner returns a Pinner that counts ages on clock.
func NewPinner(next rpc.Handler, clock *readtime.Clock) *Pinner {
	return &Pinner{next, clock, semaphore.NewWeighted(1)}
}

// Handle is the [rpc.Handler].
func (p *Pinner) Handle(ctx context.Context, c rpc.Call) rpc.Stream {
	pin := readtime.From(ctx)
	if pin == nil || !takesReadTime(c) {
		return p.next(ctx, c)
	}
	at, err := pin.Resolve(func() (time.Time, error) { return p.Now(ctx, c) })
	if err != nil {
		return rpc.Result(nil, err)
	}
	return p.next(ctx, c.With(atTime(c.Request, timestamppb.New(at))))
}

// Now returns the server's time. If no recent reply has told it, it makes a read for c.
func (p *Pinner) Now(ctx context.Context, c rpc.Call) (time.Time, error) {
	if now, ok := p.clock.Now(); ok {
		return now, nil
	}
	if p.asking.Acquire(ctx, 1) != nil {
		return time.Time{}, retry.Ended(ctx, nil)
	}
	defer p.asking.Release(1)
	if _, ok := p.clock.Now(); !ok {
		c.Own = true
		if err := (rpc.Helper{Next: p.next, For: c}).Ping(ctx); err != nil {
			return time.Time{}, err
		}
	}
	now, ok := p.clock.Now()
	if !ok {
		return now, errs.Errorf(codes.Internal, "firestorex: the server's reply did not tell its time")
	}
	return now, nil
}

// takesReadTime reports whether c should be given the context's snapshot.
func takesReadTime(c rpc.Call) bool {
	if rpc.BeginsReadOnly(c.Request) {
		begin, _ := c.Request.(*pb.BeginTransactionRequest)
		return cmp.Or(begin.GetOptions(), rpc.NewTransactionOf(c.Request)).GetReadOnly().GetReadTime() == nil
	}
	return c.Method.Is(rpc.Reads) && rpc.Strong(c.Request) && !rpc.PipelineWrites(c.Request)
}

// atTime returns a copy of a read, or of the beginning of a read-only transaction,
// that sees the snapshot at this time.
func atTime(request proto.Message, at *timestamppb.Timestamp) proto.Message {
	if begin, ok := request.(*pb.BeginTransactionRequest); ok {
		begin = wire.Shallow(begin)
		begin.Options = rpc.ReadOnlyAt(at)
		return begin
	}
	if rpc.BeginsReadOnly(request) {
		return rpc.WithNewTransaction(request, rpc.ReadOnlyAt(at))
	}
	return rpc.WithReadTime(request, at)
}
