package queue

import (
	"context"
	"errors"
	"sync"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/wire"
	"github.com/firestorex/firestorex/stale"
)

// Checking that the queue is empty makes the server step over every item that was deleted
// lately, and a producer with a slow clock can make check after check find something. So
// each deleted item delays the next check by this much, or by ten times as much while
// some shard is still busy.
const checkDelayPerDeleted = 20 * time.Microsecond

// awaitEmpty returns when Drain is done. It checks the idle shards as soon as all are
// idle, and now and then before that.
func (c *consumer) awaitEmpty(ctx context.Context) error {
	waits := growingWaits(min(c.q.opts.MaxPoll, pollWithoutListener))
	last, lastStats := time.Now(), Stats{}
	var rest time.Duration // after the last check, if all shards are idle
	var lastHeard time.Time
	for {
		o, stats := c.overview(), c.counters.snapshot()
		delay := time.Duration(stats.Handled+stats.Dead) * checkDelayPerDeleted
		wait := max(slowPoll, 10*delay)
		if stats.Sweeps = 0; o.awake == 0 && stats == lastStats {
			wait = rest
		} else if o.awake == 0 {
			wait = time.Duration(lastStats.Handled+lastStats.Dead) * checkDelayPerDeleted
			waits.Reset()
		}
		if wait -= time.Since(last); wait > 0 {
			select {
			case <-c.changed:
			case <-time.After(wait):
			case <-ctx.Done():
				return ctx.Err()
			}
			continue
		}
		// If the last watcher has only just gone idle, the time that it heard is after all
		// of the consumer's work. Using it spares a round trip to learn the time.
		var at time.Time
		if o.awake == 0 && o.lastHeard.After(lastHeard) {
			at = o.lastHeard
		}
		lastHeard = o.lastHeard
		done, untilDue, err := c.checkEmpty(ctx, o, at)
		if !done && status.Code(err) == codes.FailedPrecondition {
			// The snapshot may have grown too old while the process was suspended.
			done, untilDue, err = c.checkEmpty(ctx, c.overview(), time.Time{})
		}
		if done || err != nil {
			return err
		}
		last, lastStats, rest = time.Now(), stats, min(untilDue, max(delay, waits.NextBackOff()))
	}
}

// checkEmpty looks at the whole of each idle shard, and wakes the watchers of those with
// work. It reports whether Drain is done, and otherwise how long until an item is due.
//
// It reads one snapshot, or an item could slip from a shard yet to be read into one
// that has been. at is the time of that snapshot, or zero for now.
func (c *consumer) checkEmpty(ctx context.Context, o overview, at time.Time) (done bool, untilDue time.Duration, err error) {
	reads := stale.Strong(ctx)
	if at.IsZero() {
		if at, err = c.q.readTime(reads); err != nil {
			return false, 0, err
		}
	}
	var mu sync.Mutex
	var awaited bool
	var withDocuments []*watcher
	untilDue = never

	var g errgroup.Group
	g.SetLimit(fanOut)
	g.Go(func() error { return c.discover(ctx, at) })
	for _, w := range o.idle {
		g.Go(func() error {
			docs, err := c.q.listWithMissing(reads, w.shard.items, 1, &pb.DocumentMask{}, at)
			if len(docs) == 0 {
				c.counters.setLeftovers(w.shard, leftovers{})
				return err
			}
			found, err := c.q.readFront(reads, w.shard, nil, at)
			if err != nil {
				return err
			} else if found.hasWork() {
				c.setIdle(w, false)
				w.wake <- found
				return nil
			}
			waiting := false
			if found.record != nil {
				waiting, err = c.q.hasAwaitedItem(reads, w.shard, at)
			}
			mu.Lock()
			defer mu.Unlock()
			awaited, untilDue, withDocuments = awaited || waiting, min(untilDue, found.untilWork()), append(withDocuments, w)
			return err
		})
	}
	if err := g.Wait(); err != nil || o.awake > 0 {
		return false, untilDue, err
	}
	c.counters.add(func(s *Stats) { s.Sweeps++ })
	if awaited || c.overview().wakings != o.wakings {
		return false, untilDue, nil
	}
	var unordered []error
	for _, w := range withDocuments {
		a, err := w.upkeep.search(reads, at)
		if err != nil {
			return false, 0, err
		}
		if c.counters.setLeftovers(w.shard, a); a.orphaned > 0 {
			c.report(a.orphanedError())
		}
		unordered = append(unordered, a.unorderedError())
	}
	return true, 0, errors.Join(unordered...)
}

// hasAwaitedItem reports whether a shard holds an item that is snoozed or to be
// retried. On the way it deletes the records whose items are gone.
func (q *Queue) hasAwaitedItem(ctx context.Context, s shard, at time.Time) (bool, error) {
	sq := selectAll(s.waits)
	sq.Where = query.Comparison(query.Field(awaitedField), pb.StructuredQuery_FieldFilter_EQUAL, wire.Bool(true))
	for limit := 1; ; limit = min(4*limit, batchWrites) {
		page, err := q.readPage(ctx, s.waits, sq, limit, at)
		if len(page.Docs) == 0 {
			return false, err
		}
		var names []string
		opts := loadOptions{ReadOptions: core.ReadOptions{At: at, Mask: q.orderOnly()}, records: map[string]*pb.Document{}}
		for _, record := range page.Docs {
			name := s.itemName(record)
			names, opts.records[name] = append(names, name), record
		}
		entries, err := q.load(ctx, names, opts)
		if err != nil {
			return false, err
		}
		var deletes []*pb.Write
		for _, e := range entries {
			if e.exists() {
				return true, nil
			}
			deletes = append(deletes, e.deleteWrites()...)
		}
		if _, err := q.own.Commit(ctx, deletes, nil); err != nil && !core.PreconditionFailed(err) && !errors.Is(err, firestorex.ErrOutcomeUnknown) {
			return false, err
		}
		if sq.StartAt = page.End; !page.More {
			return false, nil
		}
	}
}
