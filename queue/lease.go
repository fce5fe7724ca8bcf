package queue

import (
	"context"
	"errors"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/wire"
)

// stuckAfter is the least time that a commit is given before it is taken to be stuck.
const stuckAfter = 2 * time.Second

var errLeaseLost = errors.New("another consumer took the lease")

// A lease is a consumer's knowledge of a shard's state.
//
// The lease keeps two consumers from running the same item. It is written in
// commits of its own, so that no item's writes can delay it. What makes a result
// apply only once is not the lease, but the precondition on the result's item.
type lease struct {
	q      *Queue
	shard  shard
	stored state
}

// store writes next, on condition that no other consumer has taken the lease, and
// returns the lease as it then stands. It finds out what became of a write whose
// reply was lost.
func (l lease) store(ctx context.Context, next state) (lease, error) {
	next.term, next.token, next.version = l.q.opts.Lease, ids.New(), formatVersion
	// A write that hangs would cost the lease, so the first is cut short in time for another.
	first, cancel := context.WithTimeout(ctx, max(next.term/3, stuckAfter))
	defer cancel()
	for attempt, start := first, time.Now(); ; attempt = ctx {
		write := wire.Set(l.shard.state, l.q.encodeState(next), wire.IfUnchanged(l.stored.updateTime))
		res, err := l.q.own.Commit(attempt, []*pb.Write{write}, nil)
		if err == nil {
			next.updateTime, next.readTime = res.GetWriteResults()[0].GetUpdateTime(), res.GetCommitTime().AsTime()
			l.stored = next
			return l, nil
		}
		unknown := errors.Is(err, firestorex.ErrOutcomeUnknown) || attempt == first && first.Err() != nil
		if !unknown && !core.PreconditionFailed(err) {
			return l, err
		}

		current, readErr := l.q.readState(ctx, l.shard)
		if readErr != nil {
			return l, readErr
		}
		before := l.stored
		l.stored = current
		switch {
		case current.token == next.token:
			return l, nil
		case current.token != before.token:
			return l, errLeaseLost
		case !sameTime(current.updateTime, before.updateTime):
			next.wantedBy = current.wantedBy // a request for the shard got in first
		case !unknown || time.Since(start) > l.q.own.Timeout():
			return l, err
		}
	}
}

// requestShard asks the holder of a shard to give it up to a consumer. It does
// not matter if the request is lost or comes too late.
func (q *Queue) requestShard(ctx context.Context, s shard, seen state, consumer string) error {
	w := wire.Set(s.state, map[string]*pb.Value{"wantedBy": wire.String(consumer)}, wire.IfUnchanged(seen.updateTime))
	if seen.version == 1 {
		w.CurrentDocument = wire.IfExists(true) // such a holder writes the state with every batch
	}
	w.UpdateMask = &pb.DocumentMask{FieldPaths: []string{"wantedBy"}}
	_, err := q.own.Commit(ctx, []*pb.Write{w}, nil)
	if core.PreconditionFailed(err) || errors.Is(err, firestorex.ErrOutcomeUnknown) {
		return nil
	}
	return err
}

// minHandOverTime is the least time that running handlers get to finish in a hand-over.
const minHandOverTime = time.Second

// A handOver decides when a shard worker stops starting handlers, so that it can give
// its shard to a consumer that has asked for it.
//
// The shard can change hands only once no handler is running, and nothing starts
// in the meantime. So a hand-over is tried only while the running handlers are
// likely to finish soon, and is called off if they do not.
type handOver struct {
	usual    time.Duration // a moving average of the time that handlers take
	deadline time.Time     // of the try that is under way, or zero
	nextTry  time.Time
}

func (h *handOver) noteHandler(took time.Duration) { h.usual += (took - h.usual) / 8 }

// underWay reports whether no handler should start now. oldest is when the
// longest-running handler started.
func (h *handOver) underWay(now, oldest time.Time) bool {
	allowed := max(minHandOverTime, 3*h.usual)
	switch {
	case !h.deadline.IsZero() && now.After(h.deadline):
		h.deadline, h.nextTry = time.Time{}, now.Add(10*allowed)
	case h.deadline.IsZero() && now.After(h.nextTry) && now.Sub(oldest) < allowed:
		h.deadline = now.Add(allowed)
	}
	return !h.deadline.IsZero()
}

// A leaseKeeper takes and renews a shard worker's lease, with one write at a time.
type leaseKeeper struct {
	lease    lease
	loop     *eventLoop
	oldWaits bool // wait records of version 1 are still to be converted
	urgent   bool // the state is to be written now, whether or not the lease needs it
	renewing bool
	renewed  time.Time // when the last write that succeeded was sent
}

func (k *leaseKeeper) taken() bool { return !k.renewed.IsZero() }

// held reports whether the lease is sure not to have run out. It keeps a consumer
// that was suspended from starting items that another may have by now.
func (k *leaseKeeper) held(now time.Time) bool { return now.Sub(k.renewed) < k.lease.q.opts.Lease }

func (k *leaseKeeper) wantedByOther(consumer string) bool {
	wanted := k.lease.stored.wantedBy
	return k.taken() && wanted != "" && wanted != consumer
}

func (k *leaseKeeper) untilRenewal(now time.Time) time.Duration {
	switch {
	case k.renewing:
		return never
	case k.urgent:
		return 0
	default:
		return k.renewed.Add(k.lease.q.opts.Lease / 3).Sub(now)
	}
}

// next returns the state that a consumer should write to make owner the holder.
func (k *leaseKeeper) next(owner, consumer string, checkpoint *pb.Cursor) state {
	next := state{owner: owner, checkpoint: checkpoint, oldWaits: k.oldWaits}
	if k.wantedByOther(consumer) {
		next.wantedBy = k.lease.stored.wantedBy
	}
	return next
}

// renew starts to write next, and calls done on the shard worker's goroutine.
func (k *leaseKeeper) renew(ctx context.Context, next state, done func(error)) {
	k.renewing = true
	before, sent := k.lease, time.Now()
	k.loop.spawn(func() func() {
		after, err := before.store(ctx, next)
		return func() {
			if k.lease, k.renewing, k.urgent = after, false, false; err == nil {
				k.renewed = sent
			}
			done(err)
		}
	})
}
