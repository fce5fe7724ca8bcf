package queue

import (
	"context"
	"errors"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/wire"
)

// minPatience is the least time that a commit is given, however short the lease.
const minPatience = 2 * time.Second

var errLeaseLost = errors.New("another consumer took the lease")

// A refusal is the error of a commit that failed because of one of its writes.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// A lease is a consumer's knowledge of a shard's state.
//
// Every commit that a consumer makes for the shard also rewrites the state, on
// condition that nobody else has. That is the fence: a consumer that lost the
// lease cannot commit, and no commit can apply twice.
type lease struct {
	q      *Queue
	shard  shard
	stored state
}

// commit applies writes and stores next, all or nothing, and returns the lease
// as it then stands. It finds out what became of a commit whose reply was lost.
func (l lease) commit(ctx context.Context, next state, writes ...*pb.Write) (lease, error) {
	next.term, next.token = l.q.opts.Lease, ids.New()
	// A commit that hangs would cost the lease, so the first is cut short in time for another.
	first, cancel := context.WithTimeout(ctx, max(next.term/3, minPatience))
	defer cancel()
	for attempt, start := first, time.Now(); ; attempt = ctx {
		fence := wire.Set(l.shard.state, l.q.encodeState(next), wire.IfUnchanged(l.stored.updateTime))
		res, err := l.q.own.Commit(attempt, append([]*pb.Write{fence}, writes...), nil)
		if err == nil {
			next.updateTime, next.readTime = res.GetWriteResults()[0].GetUpdateTime(), res.GetCommitTime().AsTime()
			l.stored = next
			return l, nil
		}
		unknown := errors.Is(err, firestorex.ErrOutcomeUnknown) || attempt == first && first.Err() != nil
		if !unknown && !core.PreconditionFailed(err) && !retry.Rejected(err) {
			return l, err
		}

		states, readErr := l.q.readStates(ctx, l.shard)
		if readErr != nil {
			return l, readErr
		}
		before := l.stored
		l.stored = states[0]
		switch {
		case l.stored.token == next.token:
			return l, nil
		case l.stored.token != before.token:
			return l, errLeaseLost
		case !l.stored.updateTime.AsTime().Equal(before.updateTime.AsTime()):
			next.wantedBy = l.stored.wantedBy // a request for the shard got in first
		case !unknown:
			return l, refusal{err}
		case time.Since(start) > l.q.own.Timeout():
			return l, err
		}
	}
}

// request asks the holder of a shard to give it up to a consumer. It does not
// matter if the request is lost or comes too late.
func (q *Queue) request(ctx context.Context, s shard, consumer string) error {
	w := wire.Set(s.state, map[string]*pb.Value{"wantedBy": wire.String(consumer)}, wire.IfExists(true))
	w.UpdateMask = &pb.DocumentMask{FieldPaths: []string{"wantedBy"}}
	if _, err := q.own.Commit(ctx, []*pb.Write{w}, nil); !core.PreconditionFailed(err) && !errors.Is(err, firestorex.ErrOutcomeUnknown) {
		return err
	}
	return nil
}
