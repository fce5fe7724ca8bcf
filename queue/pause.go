package queue

import (
	"context"
	"fmt"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex/internal/companion"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/wire"
	"github.com/firestorex/firestorex/stale"
)

// pauseName returns the name of the document that exists while the queue is paused.
func (q *Queue) pauseName() string { return q.name + companion.StateSuffix + "/" + companion.PauseID }

// Pause stops every consumer of the queue, in any process, from starting handlers
// until [Queue.Resume]. Running handlers finish, and items can still be added. Items
// that a consumer has already read can start for about a second more; one that is
// added after Pause returns does not.
//
// Consumers of release 0.1.0 know no pause. If one holds a shard, the pause is
// stored for the others, and the error, with the code FAILED_PRECONDITION, says so.
func (q *Queue) Pause(ctx context.Context) error {
	ctx = stale.Strong(ctx)
	marker := wire.Set(q.pauseName(), map[string]*pb.Value{"version": wire.Int(formatVersion)}, wire.IfExists(false))
	if err := commitOnce(ctx, q.client, q.shard(0), marker); err != nil && !core.PreconditionFailed(err) {
		return q.wrap(fmt.Errorf("pausing: %w", err))
	}
	now, err := q.readTime(ctx)
	if err != nil {
		return q.wrap(err)
	}
	docs, err := q.listStates(ctx, now)
	for n, doc := range docs {
		if st, _ := q.decodeState(q.shard(n), doc, now); st.version == 1 && st.held() {
			err = errs.Errorf(codes.FailedPrecondition, "the pause is stored, but shard %d is held by a consumer of release 0.1.0, which ignores it", n)
		}
	}
	return q.wrap(err)
}

// Resume ends a [Queue.Pause]. It does nothing to a queue that is not paused.
func (q *Queue) Resume(ctx context.Context) error {
	ctx = stale.Strong(ctx)
	paused, _, err := q.readPaused(ctx)
	if paused && err == nil {
		err = commitOnce(ctx, q.client, q.shard(0), wire.Delete(q.pauseName(), nil))
	}
	if err != nil {
		return q.wrap(fmt.Errorf("resuming: %w", err))
	}
	return nil
}

// readTime returns the time of a snapshot that shows all that was written before the
// call. The client's estimate of the server's clock errs early, so this makes a read.
func (q *Queue) readTime(ctx context.Context) (time.Time, error) {
	_, at, err := q.readPaused(ctx)
	return at, err
}

func (q *Queue) readPaused(ctx context.Context) (paused bool, readTime time.Time, err error) {
	row, err := q.own.GetOne(ctx, q.pauseName(), nil)
	if row.Doc != nil {
		err = checkFormat(row.Doc, formatVersion)
	}
	return row.Doc != nil, row.ReadTime, err
}

func (q *Queue) readStateAndPause(ctx context.Context, s shard) (st state, paused bool, err error) {
	rows, err := q.own.Get(ctx, []string{s.state, q.pauseName()}, nil)
	if err != nil {
		return st, false, err
	}
	st, err = q.decodeState(s, rows[0].Doc, rows[0].ReadTime)
	return st, rows[1].Doc != nil, err
}
