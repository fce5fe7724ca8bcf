package unique

import (
	"context"
	"maps"
	"slices"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"golang.org/x/sync/errgroup"

	"github.com/firestorex/firestorex/internal/readtime"
	"github.com/firestorex/firestorex/internal/transport/rpc"
)

// maxParallel is how many queries for holders, or commits of one BatchWrite, run at once.
const maxParallel = 32

// extraWrites go into a commit beside the caller's.
type extraWrites struct {
	locks   []*pb.Write // each fails if a rival has claimed one of its values since the check
	records []*pb.Write // for the fields that have no document in Records yet
}

// check fails with [ErrDuplicate] if another document holds one of the values that c
// claims. Its reads are part of no transaction, so that they lock no range of an index.
func (ch *Checker) check(ctx context.Context, c rpc.Call, claims []claim) (extraWrites, error) {
	c.Own = true
	ctx, helper, database := readtime.With(ctx, nil), rpc.Helper{Next: ch.Next, For: c}, rpc.DatabaseOf(c.Request)
	locks, unrecorded := map[string]bool{}, map[string]*field{}
	for _, claim := range claims {
		if claim.repeated {
			return extraWrites{}, claim.duplicate()
		}
		if locks[claim.lock(database)] = true; !claim.field.recorded.Load() {
			unrecorded[claim.field.recordName(database)] = claim.field
		}
	}
	lockNames := slices.Sorted(maps.Keys(locks))

	// The locks and the holders are read at once, to save a round trip.
	var stored map[string]*pb.Document
	freeAt := make([]time.Time, len(claims))
	var reads errgroup.Group
	reads.SetLimit(maxParallel)
	reads.Go(func() (err error) {
		stored, _, err = helper.Get(ctx, &pb.BatchGetDocumentsRequest{Documents: slices.AppendSeq(slices.Clip(lockNames), maps.Keys(unrecorded))})
		return err
	})
	for i, claim := range claims {
		reads.Go(func() (err error) {
			freeAt[i], err = whenFree(ctx, helper, claim)
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return extraWrites{}, err
	}
	for i, claim := range claims {
		if stored[claim.lock(database)].GetUpdateTime().AsTime().After(freeAt[i]) { // the query did not see the commit that last took the lock
			if _, err := whenFree(ctx, helper, claim); err != nil {
				return extraWrites{}, err
			}
		}
	}

	var extra extraWrites
	for _, name := range lockNames {
		lock, err := takeLock(name, stored[name])
		if err != nil {
			return extraWrites{}, err
		}
		extra.locks = append(extra.locks, lock)
	}
	for name, field := range unrecorded {
		if stored[name] != nil {
			field.recorded.Store(true)
		} else {
			extra.records = append(extra.records, field.record(database))
		}
	}
	return extra, nil
}

// whenFree looks for a document that would still hold the claim's value after the
// commit, and returns the time at which there was none.
func whenFree(ctx context.Context, helper rpc.Helper, c claim) (readTime time.Time, err error) {
	held := false
	for reply, err := range rpc.Replies[*pb.RunQueryResponse](helper.Start(ctx, rpc.RunQuery, c.holders())) {
		if err != nil {
			return readTime, err
		}
		if reply.GetReadTime() != nil {
			readTime = reply.GetReadTime().AsTime()
		}
		held = held || reply.GetDocument() != nil && !c.rewritten[reply.GetDocument().GetName()]
	}
	if held {
		return readTime, c.duplicate()
	}
	return readTime, nil
}
