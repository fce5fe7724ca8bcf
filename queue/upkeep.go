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
	// auditSample is how many documents of a shard are checked for orphaned subcollections.
	auditSample = 25
	// Each document that an audit has to count puts the next audit off by this much,
	// so that many scheduled jobs cost no more than a few.
	auditDelayPerCounted = 100 * time.Millisecond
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

// noteDeleted offers an item to the next audit.
func (u *upkeep) noteDeleted(name string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.deleted = append(u.deleted[max(0, len(u.deleted)+1-auditSample):], name)
}

// inspect audits the shard as it was at a time, or as it is if that is zero.
func (u *upkeep) inspect(ctx context.Context, at time.Time) (audit, error) {
	u.mu.Lock()
	deleted := u.deleted
	u.deleted = nil
	u.mu.Unlock()
	return u.c.q.audit(ctx, u.shard, deleted, at)
}

func newUpkeep(c *consumer, s shard) *upkeep {
	return &upkeep{c: c, shard: s, requested: make(chan struct{}, 1)}
}

func (u *upkeep) request() { signal(u.requested) }

// run does the upkeep for Run until ctx ends. Drain does each part once: it deletes
// receipts beside its first work in the shard, and audits at its very end.
func (u *upkeep) run(ctx context.Context) {
	var nextAudit time.Time
	pace := rate.NewLimiter(rate.Every(u.c.q.opts.Sweep), 2)
	for {
		if time.Now().After(nextAudit) {
			counted := u.audit(ctx).counted
			nextAudit = time.Now().Add(time.Duration(counted) * auditDelayPerCounted)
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

// audit reports what has newly been left in the shard.
func (u *upkeep) audit(ctx context.Context) audit {
	a, err := u.inspect(ctx, time.Time{})
	if err != nil {
		if ctx.Err() == nil {
			u.c.report(fmt.Errorf("looking for stray documents: %w", err))
		}
		return a
	}
	before := u.c.tally.setAudit(u.shard, a)
	if a.unordered > before.unordered {
		u.c.report(a.unorderedError())
	}
	if a.orphaned > before.orphaned {
		u.c.report(a.orphanedError())
	}
	return a
}

// An audit counts what a shard holds that no handler will see.
type audit struct {
	shard     int
	orderBy   string
	unordered int
	orphaned  int
	counted   int64 // the documents that had to be counted to tell
}

func (a audit) unorderedError() error {
	if a.unordered == 0 {
		return nil
	}
	return fmt.Errorf("%w %q: %d in shard %d", ErrUnordered, a.orderBy, a.unordered, a.shard)
}

func (a audit) orphanedError() error {
	return fmt.Errorf("%w: at least %d in shard %d; bulk.DeleteDocument deletes all that is under a document", ErrOrphaned, a.orphaned, a.shard)
}

// audit looks at the first documents of a shard. If there are more, as when many jobs
// wait, it also looks under the items that were deleted last.
func (q *Queue) audit(ctx context.Context, s shard, deleted []string, at time.Time) (audit, error) {
	a := audit{shard: s.number, orderBy: q.opts.OrderBy}
	docs, err := q.listWithMissing(ctx, s.items, auditSample, q.orderOnly(), at)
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
	if len(docs) == auditSample && a.orphaned == 0 {
		if a.orphaned, err = q.countOrphaned(ctx, deleted); err != nil {
			return a, err
		}
	}
	// Counting steps over the whole shard, and a sample of ready items gives no cause to.
	if !lacksOrder && a.orphaned < auditSample {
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
