package queue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/internal/companion"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/redact"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/transport/rpc"
	"github.com/firestorex/firestorex/internal/wire"
)

const (
	// One item's writes can pass these limits, in a commit of their own.
	batchWrites = 500
	batchBytes  = 2 << 20
	// batchInterval is the least time between two commits that could wait for more results.
	batchInterval = 100 * time.Millisecond
)

// A batcher holds results, oldest first, and cuts them into commits.
type batcher struct {
	results []weighed
	total   weight
	overdue bool // some of the results missed the last commit
}

type weight struct{ writes, bytes int }

type weighed struct {
	*result
	weight
}

func (b *batcher) add(r *result) {
	w := weight{writes: 1 + len(r.attached.writes), bytes: len(r.name)}
	for _, write := range r.attached.writes {
		w.bytes += proto.Size(write)
	}
	if r.outcome != handled || r.record != nil {
		w.writes++
	}
	if r.outcome == dead {
		w.bytes += proto.Size(r.doc) + maxErrorBytes
	}
	b.results = append(b.results, weighed{r, w})
	b.total = weight{b.total.writes + w.writes, b.total.bytes + w.bytes}
}

// urgent reports whether nothing is to be gained by waiting for more results.
func (b *batcher) urgent() bool {
	return b.overdue || b.total.writes >= batchWrites || b.total.bytes >= batchBytes
}

// take returns the oldest results that can share a commit.
func (b *batcher) take() (batch []*result) {
	var taken weight
	written := map[string]bool{}
	// Whether a precondition sees the earlier writes of its own commit is not
	// documented. If it did not, two items could both win the same version.
	contends := func(w *pb.Write) bool {
		only := w.GetCurrentDocument()
		return only != nil && !only.GetExists() && written[wire.Target(w)]
	}
	for _, r := range b.results {
		next := weight{taken.writes + r.writes, taken.bytes + r.bytes}
		fits := next.writes <= batchWrites && next.bytes <= batchBytes
		if len(batch) > 0 && !fits || written[r.name] || slices.ContainsFunc(r.attached.writes, contends) {
			break
		}
		batch, taken, written[r.name] = append(batch, r.result), next, true
		for _, w := range r.attached.writes {
			written[wire.Target(w)] = true
		}
	}
	b.results = slices.Delete(b.results, 0, len(batch))
	b.total = weight{b.total.writes - taken.writes, b.total.bytes - taken.bytes}
	b.overdue = len(b.results) > 0
	return batch
}

// maxSingleCommits is how many results a shard worker commits on their own at once,
// not counting those that have proved to be blocked.
const maxSingleCommits = 32

// A resultWriter commits results, and keeps one item's trouble from the others.
//
// Each result's writes are conditional on the version of its item. So a result
// applies at most once, however often and by whichever consumer it is sent.
type resultWriter struct {
	q      *Queue
	policy *retryPolicy
	// background runs a function on a goroutine that the shard worker waits for.
	background func(func())
	// done is given results that have their verdict, or else why they cannot be stored.
	done func([]*result, error)

	singles *semaphore.Weighted
	// roundTrip is how long the last write of the lease took. That waits on no lock,
	// so it tells a slow service from a blocked commit.
	roundTrip atomic.Int64
	// batchTime is how long a batch is expected to take. It grows when one is cut short,
	// in case that was only slow, and is cleared when a result proves to be blocked.
	batchTime atomic.Int64
}

// storeBatch commits results together. If that is refused, it finds the results at
// fault and commits the rest. If it is slow, as when a write waits on a lock, each
// result goes on by itself in the background, and the next batch need not wait.
func (w *resultWriter) storeBatch(ctx context.Context, batch []*result) {
	send := func(part []*result) error {
		start, limit := time.Now(), max(stuckAfter, 4*time.Duration(max(w.roundTrip.Load(), w.batchTime.Load())))
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		err := w.send(ctx, part)
		if len(part) > 1 {
			w.batchTime.Store(int64(min(time.Since(start), limit/2, w.q.own.Timeout()/4)))
		}
		return err
	}
	finish := func(part []*result, err error) {
		if err == nil || ctx.Err() != nil || !isRefusal(err) && !isOutage(err) {
			w.done(part, err)
			return
		}
		for _, r := range part {
			w.background(func() { w.storeSingle(ctx, r) })
		}
	}

	err := send(batch)
	if !isRefusal(err) || len(batch) == 1 {
		finish(batch, err)
		return
	}
	// Most refusals are of items that have changed, and one read finds all of those.
	entries, err := w.reload(ctx, batch)
	if err != nil {
		w.done(batch, err)
		return
	}
	var decided, rest []*result
	for _, r := range batch {
		if current := entries[r.name]; !r.sameVersion(current) && r.reconcile(current) {
			decided = append(decided, r)
		} else {
			rest = append(rest, r)
		}
	}
	if w.done(decided, nil); len(rest) > 0 {
		retry.Isolate(rest, isRefusal, send, finish)
	}
}

func (w *resultWriter) storeSingle(ctx context.Context, r *result) {
	err := w.singles.Acquire(ctx, 1)
	if err == nil {
		// A commit that is blocked gives up its place, or enough of them would block the rest.
		release := sync.OnceFunc(func() { w.singles.Release(1) })
		blocked := time.AfterFunc(stuckAfter, func() {
			w.batchTime.Store(0)
			release()
		})
		err = w.store(ctx, r)
		blocked.Stop()
		release()
	}
	w.done([]*result{r}, err)
}

// store commits one result, and gives it its verdict unless it returns an error.
func (w *resultWriter) store(ctx context.Context, r *result) error {
	for start, changes := time.Now(), 0; ; {
		err := w.send(ctx, []*result{r})
		if err == nil || ctx.Err() != nil {
			return err
		}
		unknown := errors.Is(err, firestorex.ErrOutcomeUnknown)
		if unknown || isRefusal(err) {
			current, readErr := w.q.loadOne(ctx, r.name, time.Time{})
			if readErr != nil {
				return readErr
			}
			if !r.sameVersion(current) {
				if r.reconcile(current) {
					return nil
				}
				if changes++; changes == maxRewrites { // it changes faster than a round trip
					r.verdict, r.current = rewritten, current
					return nil
				}
				continue
			}
			if dropped, err := w.dropDuplicates(ctx, r); err != nil {
				return err
			} else if dropped {
				continue
			}
		}

		blocked := isOutage(err) && !retry.Overloaded(err) && !retry.WasUnsent(err)
		switch {
		case unknown && time.Since(start) < w.q.own.Timeout():
		case len(r.attached.writes) > 0 && (isRefusal(err) || blocked):
			w.policy.fail(r, fmt.Errorf("an attached write was refused: %w", redact.WithoutIDs(err, rpc.Targets(r.attached.writes)...)))
			start = time.Now()
		case status.Code(err) == codes.Aborted:
			// A transaction holds the item itself. Only this result waits for it.
		case retry.Rejected(err) && r.outcome.waits():
			w.policy.giveUp(r, fmt.Errorf("the item's wait could not be stored: %w", errors.Join(r.cause, err)))
		case isRefusal(err) && r.outcome == dead && !r.packed:
			r.packed = true
		default:
			return err
		}
	}
}

// send makes one commit of results.
func (w *resultWriter) send(ctx context.Context, results []*result) (err error) {
	var now time.Time
	if slices.ContainsFunc(results, func(r *result) bool { return r.outcome.waits() || r.outcome == dead }) {
		if now, err = w.q.own.Now(ctx); err != nil {
			return err
		}
	}
	var writes []*pb.Write
	for _, r := range results {
		writes = append(writes, w.q.writes(r, now)...)
	}
	if _, err = w.q.own.Commit(ctx, writes, nil); errors.Is(err, firestorex.ErrOutcomeUnknown) {
		for _, r := range results {
			r.uncertain = true
		}
	}
	return err
}

func (w *resultWriter) reload(ctx context.Context, results []*result) (map[string]entry, error) {
	names := make([]string, len(results))
	for i, r := range results {
		names[i] = r.name
	}
	return w.q.load(ctx, names, loadOptions{})
}

// reconcile deals with a result whose item is no longer in the version that it
// is for. It either gives r its verdict and reports true, or applies r's outcome to
// the current version, to be sent again.
func (r *result) reconcile(current entry) (decided bool) {
	r.current = current
	switch gone := !r.sameItem(current); {
	case r.outcome == obsolete || r.outcome == putBack:
		r.verdict = skipped
	case r.uncertain && r.outcome.waits() && current.waiting && current.due.Equal(r.due):
		r.verdict, r.current = stored, entry{}
	case r.uncertain && gone:
		r.verdict = stored // or else somebody deleted it at that very time, which only Stats could tell
	case gone:
		r.verdict = vanished
	case r.outcome.waits() && r.outcome != starting && current.ordered && !current.early, r.outcome == dead && r.final:
		current.wait = r.wait
		r.entry, r.current = current, entry{}
		return false
	default:
		r.verdict = rewritten
	}
	return true
}

// dropDuplicates takes out of r the new jobs whose keys have been taken since the
// handler attached them, and reports whether there were any.
func (w *resultWriter) dropDuplicates(ctx context.Context, r *result) (bool, error) {
	rows, err := w.q.own.Get(ctx, r.attached.keyed, &core.ReadOptions{Mask: &pb.DocumentMask{}})
	before := len(r.attached.writes)
	for _, row := range rows {
		if row.Doc != nil {
			r.attached.writes = slices.DeleteFunc(r.attached.writes, func(w *pb.Write) bool {
				return wire.Target(w) == row.Name || wire.Target(w) == companion.WaitRecord(row.Name)
			})
		}
	}
	return len(r.attached.writes) < before, err
}
