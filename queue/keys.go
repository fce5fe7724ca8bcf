package queue

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex/internal/companion"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/wire"
	"github.com/firestorex/firestorex/stale"
)

// A key decides the ID of its job's document. So the key is taken for exactly as
// long as the document exists, whoever deletes it.
const keyPrefix = "key-"

func (q *Queue) keyedName(key string) (string, error) {
	if key == "" {
		return "", errs.Invalid("the key is empty")
	}
	sum := sha256.Sum256([]byte(key))
	return q.name + "/" + keyPrefix + hex.EncodeToString(sum[:20]), nil
}

func hasKey(item string) bool { return strings.HasPrefix(path.Base(item), keyPrefix) }

func creates(writes []*pb.Write, name string) bool {
	return slices.ContainsFunc(writes, func(w *pb.Write) bool { return w.GetUpdate().GetName() == name })
}

// checkKeyIsFree returns [ErrDuplicate] if the named item exists, or if one of
// the writes that its own would join creates it. tx may be nil.
func (q *Queue) checkKeyIsFree(ctx context.Context, name string, writes []*pb.Write, tx *core.Tx) error {
	if creates(writes, name) {
		return ErrDuplicate
	}
	row, err := q.own.GetOne(stale.Strong(ctx), name, &core.ReadOptions{Tx: tx, Mask: &pb.DocumentMask{}})
	if row.Doc != nil {
		return ErrDuplicate
	}
	return err
}

// Cancel deletes the job with this [Key]. If its handler has started, that runs
// to its end, but its attached writes are dropped and it is not tried again. The
// error is [firestorex.ErrNotFound] if no such job waits or runs.
func (q *Queue) Cancel(ctx context.Context, key string) error {
	name, err := q.keyedName(key)
	if err == nil {
		err = commitOnce(ctx, q.client, q.shard(0), wire.Delete(name, wire.IfExists(true)), wire.Delete(companion.WaitRecord(name), nil))
	}
	if err != nil {
		return q.wrap(fmt.Errorf("cancelling a job: %w", err))
	}
	return nil
}

// Reschedule makes the job with this [Key] wait until t, which may be sooner or
// later than before. The job keeps its count of failures. If its handler has
// started, that attempt's result is dropped and the job runs again at t. The
// error is [firestorex.ErrNotFound] if no such job waits or runs.
func (q *Queue) Reschedule(ctx context.Context, key string, t time.Time) error {
	name, err := q.keyedName(key)
	if err == nil {
		err = checkDue(t)
	}
	if err == nil {
		err = q.reschedule(stale.Strong(ctx), name, t)
	}
	if err != nil {
		return q.wrap(fmt.Errorf("rescheduling a job: %w", err))
	}
	return nil
}

var errKeptChanging = errs.Errorf(codes.Aborted, "the job kept changing")

// reschedule starts again whenever the job changes between its read and its commit.
func (q *Queue) reschedule(ctx context.Context, name string, due time.Time) error {
	for loop := q.client.Backoff(); ; {
		now, err := q.readTime(ctx)
		if err != nil {
			return err
		}
		e, err := q.loadOne(ctx, name, now)
		if err != nil {
			return err
		} else if !e.exists() {
			return core.ErrNotFound
		}
		w := wait{due: due, failures: e.failures, crashes: e.crashes}
		if due.Before(now) {
			w.due = now // a busy consumer has read past earlier times
		}
		if err = commitOnce(ctx, q.client, q.shard(0), q.waitWrites(e, w)...); !core.PreconditionFailed(err) {
			return err
		}
		if err := loop.Wait(ctx, errKeptChanging); err != nil {
			return err
		}
	}
}
