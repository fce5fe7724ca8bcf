package queue

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/googleapis/gax-go/v2"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/subtree"
	"github.com/firestorex/firestorex/internal/wire"
)

const (
	// idleUpkeep is how often a shard gets its upkeep when nothing asks for it.
	idleUpkeep = time.Hour
	// leftoverSample is how many documents of a shard are checked for orphaned subcollections.
	leftoverSample = 25
	// Each document that a search for leftovers has to count delays the next search by
	// this much. So a queue with many scheduled jobs pays no more than one with few.
	searchDelayPerCounted = 100 * time.Millisecond
)

// upkeep is a shard's housekeeping, which needs no lease. It deletes expired receipts,
// so that they do not pile up in a database with no TTL policy, and looks for
// documents that no handler will ever see.
type upkeep struct {
	c         *consumer
	shard     shard
	requested chan struct{}
	purgedTo  *pb.Cursor
	purged    bool

	mu      sync.Mutex
	deleted []string // the last few items that the consumer deleted
}

// noteDeleted has the next search look for subcollections under a deleted item.
func (u *upkeep) noteDeleted(name string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.deleted = append(u.deleted[max(0, len(u.deleted)+1-leftoverSample):], name)
}

// search finds the leftovers of the shard as it was at a time, or as it is if that is zero.
func (u *upkeep) search(ctx context.Context, at time.Time) (leftovers, error) {
	u.mu.Lock()
	deleted := u.deleted
	u.deleted = nil
	u.mu.Unlock()
	return u.c.q.findLeftovers(ctx, u.shard, deleted, at)
}

func newUpkeep(c *consumer, s shard) *upkeep {
	return &upkeep{c: c, shard: s, requested: make(chan struct{}, 1)}
}

func (u *upkeep) request() { signal(u.requested) }

// run does the upkeep for Run until ctx ends. Drain does each part once: it deletes
// receipts beside its first work in the shard, and searches at its very end.
func (u *upkeep) run(ctx context.Context) {
	var nextSearch time.Time
	pace := rate.NewLimiter(rate.Every(u.c.q.opts.Sweep), 2)
	for {
		if time.Now().After(nextSearch) {
			counted := u.reportLeftovers(ctx).counted
			nextSearch = time.Now().Add(time.Duration(counted) * searchDelayPerCounted)
		}
		select {
		case <-u.requested:
		case <-time.After(idleUpkeep):
		case <-ctx.Done():
		}
		if gax.Sleep(ctx, pace.Reserve().Delay()) != nil || ctx.Err() != nil {
			return
		}
		u.purge(ctx)
	}
}

func (u *upkeep) purge(ctx context.Context) {
	var err error
	u.purged = true
	if u.purgedTo, err = u.c.q.purgeReceipts(ctx, u.shard, u.purgedTo); err != nil && ctx.Err() == nil {
		u.c.report(fmt.Errorf("deleting expired receipts: %w", err))
	}
}

// reportLeftovers searches the shard, and tells the user if there is more than last time.
func (u *upkeep) reportLeftovers(ctx context.Context) leftovers {
	a, err := u.search(ctx, time.Time{})
	if err != nil {
		if ctx.Err() == nil {
			u.c.report(fmt.Errorf("looking for stray documents: %w", err))
		}
		return a
	}
	before := u.c.counters.setLeftovers(u.shard, a)
	if a.unordered > before.unordered {
		u.c.report(a.unorderedError())
	}
	if a.orphaned > before.orphaned {
		u.c.report(a.orphanedError())
	}
	return a
}

// leftovers counts what a shard holds that no handler will see: documents without the
// order field, and subcollections of items that are gone. They are reported, never deleted.
type leftovers struct {
	shard     int
	orderBy   string
	unordered int
	orphaned  int
	counted   int64 // the documents that had to be counted to tell
}

func (a leftovers) unorderedError() error {
	if a.unordered == 0 {
		return nil
	}
	return fmt.Errorf("%w %q: %d in shard %d", ErrUnordered, a.orderBy, a.unordered, a.shard)
}

func (a leftovers) orphanedError() error {
	return fmt.Errorf("%w: at least %d in shard %d; bulk.DeleteDocument deletes all that is under a document", ErrOrphaned, a.orphaned, a.shard)
}

// findLeftovers looks at the first documents of a shard. If there are more, as when many jobs
// wait, it also looks under the items that were deleted last.
func (q *Queue) findLeftovers(ctx context.Context, s shard, deleted []string, at time.Time) (leftovers, error) {
	a := leftovers{shard: s.number, orderBy: q.opts.OrderBy}
	docs, err := q.listWithMissing(ctx, s.items, leftoverSample, q.orderOnly(), at)
	if err != nil {
		return a, err
	}
	lacksOrder := false
	for _, doc := range docs {
		if _, ordered := wire.Field(doc, q.field); doc.GetCreateTime() == nil {
			a.orphaned++
		} else if !ordered {
			lacksOrder = true
		}
	}
	if len(docs) == leftoverSample && a.orphaned == 0 {
		if a.orphaned, err = q.countOrphaned(ctx, deleted); err != nil {
			return a, err
		}
	}
	// Counting steps over the whole shard, and a sample of ready items gives no cause to.
	if !lacksOrder && a.orphaned < leftoverSample {
		return a, nil
	}
	if at.IsZero() {
		if at, err = q.readTime(ctx); err != nil {
			return a, err
		}
	}
	counts, err := q.countShard(ctx, s, at)
	a.unordered, a.counted = int(counts.unordered()), counts.all
	return a, err
}

// countOrphaned returns how many of these items are gone and have documents under them.
func (q *Queue) countOrphaned(ctx context.Context, items []string) (int, error) {
	var orphaned atomic.Int32
	var g errgroup.Group
	g.SetLimit(fanOut)
	for _, item := range slices.Compact(slices.Sorted(slices.Values(items))) {
		g.Go(func() error {
			below, err := subtree.Below(item).FirstNames(ctx, q.own, 1)
			if len(below) == 0 {
				return err
			}
			row, err := q.own.GetOne(ctx, item, &core.ReadOptions{Mask: &pb.DocumentMask{}})
			if row.Doc == nil {
				orphaned.Add(1)
			}
			return err
		})
	}
	err := g.Wait()
	return int(orphaned.Load()), err
}

// purgeReceipts deletes the expired receipts after from, and returns how far it got.
func (q *Queue) purgeReceipts(ctx context.Context, s shard, from *pb.Cursor) (*pb.Cursor, error) {
	now, err := q.own.Now(ctx)
	if err != nil {
		return from, err
	}
	sq := selectUntil(s.receipts, core.ReceiptExpiry, now)
	sq.StartAt = from
	for page, err := range q.own.Scan(ctx, path.Dir(s.receipts), sq, &core.ScanOptions{PageSize: batchWrites}) {
		if len(page.Docs) == 0 {
			return from, err
		}
		var writes []*pb.Write
		for _, doc := range page.Docs {
			writes = append(writes, wire.Delete(doc.GetName(), nil))
		}
		if _, err := q.own.Commit(ctx, writes, nil); err != nil {
			return from, err
		}
		from = page.End
	}
	return from, nil
}

// tidyRetiredShards deletes, once a day, the expired receipts of the shards that Run
// does not watch, and then their states. In the end nothing is left of them.
func (c *consumer) tidyRetiredShards(ctx context.Context) {
	for ; ctx.Err() == nil; _ = gax.Sleep(ctx, 24*time.Hour) {
		states, err := c.q.listStates(ctx, time.Time{})
		for n, doc := range states {
			if err == nil && !slices.Contains(c.overview().known, n) {
				err = c.q.tidyShard(ctx, c.q.shard(n), doc)
			}
		}
		if err != nil && ctx.Err() == nil && !errors.Is(err, errFormat) {
			c.report(fmt.Errorf("tidying retired shards: %w", err))
		}
	}
}

func (q *Queue) tidyShard(ctx context.Context, s shard, stateDoc *pb.Document) error {
	if _, err := q.purgeReceipts(ctx, s, nil); err != nil || stateDoc.GetCreateTime() == nil {
		return err
	}
	item, now, err := q.readFirst(ctx, s.items, selectAll(s.items), time.Time{})
	if err != nil || item != nil {
		return err
	}
	if st, err := q.decodeState(s, stateDoc, now); err != nil || st.held() {
		return err
	}
	_, err = q.own.Commit(ctx, []*pb.Write{wire.Delete(s.state, wire.IfUnchanged(stateDoc.GetUpdateTime()))}, nil)
	if core.PreconditionFailed(err) {
		return nil // a consumer has taken the shard, or another has tidied it
	}
	return err
}
