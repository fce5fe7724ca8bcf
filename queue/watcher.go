package queue

import (
	"context"
	"errors"
	"iter"
	"path"
	"sync"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/cenkalti/backoff/v4"
	"github.com/googleapis/gax-go/v2"
	"golang.org/x/sync/errgroup"

	"github.com/firestorex/firestorex/internal/listen"
	"github.com/firestorex/firestorex/stale"
)

// drainPoll is the longest that Drain waits before it looks again at a shard that
// another consumer holds. Someone is waiting for its answer.
const drainPoll = 500 * time.Millisecond

// A watcher looks after one shard for a consumer. While the shard has work, it runs a
// worker, or stands by for the consumer that does. While it has none, the watcher is
// idle: it holds no lease, and waits on a listener or, in Drain, to be woken.
type watcher struct {
	c      *consumer
	q      *Queue
	shard  shard
	upkeep *upkeep
	waits  *backoff.ExponentialBackOff

	// lastHeard is the server's time when the shard was last read, or its lease given up.
	// Others read it only while the watcher is idle.
	lastHeard time.Time

	idle bool            // guarded by the consumer's lock
	wake chan shardFront // ends the idle wait of Drain
}

func newWatcher(c *consumer, s shard) *watcher {
	longest := c.q.opts.Lease / 3
	if c.drain {
		longest = min(longest, drainPoll)
	}
	return &watcher{c: c, q: c.q, shard: s, upkeep: newUpkeep(c, s), waits: growingWaits(longest), wake: make(chan shardFront, 1)}
}

// A shardFront is the next work that a shard had at one moment.
type shardFront struct {
	item       *pb.Document // the first ready item, or nil
	record     *pb.Document // the wait record that is due first, or nil
	readTime   time.Time
	seen       time.Time // readTime, on the local clock
	wholeShard bool      // no ready item lies before item
}

// untilWork returns how long until there is something to do, which may be negative.
func (f shardFront) untilWork() time.Duration {
	switch {
	case f.item != nil:
		return 0
	case f.record == nil:
		return 1<<63 - 1
	default:
		return decodeWait(f.record).due.Sub(f.readTime)
	}
}

func (f shardFront) hasWork() bool { return f.untilWork() <= 0 }

func (f shardFront) hasDueRecord() bool {
	return f.record != nil && !decodeWait(f.record).due.After(f.readTime)
}

// start returns where a shard worker should begin to read, or nil if no item was found.
func (f shardFront) start(q *Queue) *pb.Cursor {
	if f.item == nil {
		return nil
	}
	return q.position(f.item, true)
}

// readFront reads the first ready item from a position on, and the first wait record.
func (q *Queue) readFront(ctx context.Context, s shard, from *pb.Cursor, at time.Time) (shardFront, error) {
	f := shardFront{wholeShard: from == nil}
	var g errgroup.Group
	g.Go(func() (err error) {
		sq := selectFrom(s.items, q.opts.OrderBy)
		sq.StartAt = from
		f.item, _, err = q.readFirst(ctx, s.items, sq, at)
		return err
	})
	g.Go(func() (err error) {
		f.record, f.readTime, err = q.readFirst(ctx, s.waits, selectFrom(s.waits, dueField), at)
		return err
	})
	err := g.Wait()
	f.seen = time.Now()
	return f, err
}

// errRetired says that an empty shard beyond Options.Shards needs no watcher.
var errRetired = errors.New("the shard is retired")

// run returns nil if the shard is retired, and otherwise why it cannot go on.
func (w *watcher) run(ctx context.Context) error {
	if !w.c.drain {
		var upkeep sync.WaitGroup
		ctx, stop := context.WithCancel(stale.Strong(ctx))
		upkeep.Go(func() { w.upkeep.run(ctx) })
		defer upkeep.Wait()
		defer stop()
	}
	var found shardFront
	for {
		idle, err := w.step(ctx, found)
		if found = (shardFront{}); idle && err == nil {
			found, err = w.awaitWork(stale.Strong(ctx))
		}
		switch {
		case errors.Is(err, errRetired):
			return nil
		case ctx.Err() != nil:
			if errors.Is(err, errUnsaved) {
				w.c.report(err)
			}
			return ctx.Err()
		case !w.c.canGoOnAfter(ctx, err):
			return err
		case err != nil:
			_ = gax.Sleep(ctx, w.waits.NextBackOff())
		}
	}
}

// step serves the shard if it has work and its lease is free, and reports whether it
// has nothing more to do. found is the work that ended an idle wait, if one just ended.
func (w *watcher) step(ctx context.Context, found shardFront) (idle bool, err error) {
	reads := stale.Strong(ctx)
	st, paused, err := w.q.readStateAndPause(reads, w.shard)
	if err != nil {
		return false, err
	}
	open := st.openTo(w.c.id)
	if !found.hasWork() && (open || w.c.drain) {
		from := st.checkpoint
		if open && st.owner != "" {
			from = nil // the item that ended the last holder may lie anywhere
		}
		if found, err = w.q.readFront(reads, w.shard, from, time.Time{}); err != nil || !found.hasWork() {
			w.lastHeard = found.readTime
			return true, err
		}
	}
	switch {
	case paused && w.c.drain:
		return false, ErrPaused
	case !open:
		return false, w.standBy(reads, st)
	case paused:
		return false, w.awaitResume(reads)
	}

	w.c.setHolder(w.shard, w.c.id)
	worker := newShardWorker(w.c, w.shard, w.upkeep, st, found)
	if w.c.drain && !w.upkeep.purged {
		var purge sync.WaitGroup
		purge.Go(func() { w.upkeep.purge(reads) })
		defer purge.Wait()
	}
	err = worker.run(ctx)
	w.c.setHolder(w.shard, "")
	if w.lastHeard = worker.keeper.lease.stored.readTime; worker.exhausted && err == nil {
		w.waits.Reset()
		w.upkeep.request()
	}
	return worker.exhausted, err
}

// standBy waits a while for another consumer's lease, and asks for it if that would
// even out the shards.
func (w *watcher) standBy(ctx context.Context, st state) error {
	wait := w.q.opts.Lease / 3
	if w.c.shouldRequest(w.shard, st) {
		if err := w.q.requestShard(ctx, w.shard, st, w.c.id); err != nil {
			return err
		}
		st.wantedBy = w.c.id
	}
	if w.c.drain {
		wait = w.waits.NextBackOff()
	} else if st.wantedBy == w.c.id {
		wait = min(wait, slowPoll)
	}
	return gax.Sleep(ctx, wait)
}

// awaitWork is the idle wait. It returns what it has found to do.
func (w *watcher) awaitWork(ctx context.Context) (shardFront, error) {
	if w.c.drain {
		w.c.setIdle(w, true) // whoever wakes the watcher takes this back
		select {
		case found := <-w.wake:
			return found, nil
		case <-ctx.Done():
			return shardFront{}, ctx.Err()
		}
	}
	if err := w.retireIfEmpty(ctx); err != nil {
		return shardFront{}, err
	}
	w.c.setIdle(w, true)
	defer w.c.setIdle(w, false)

	l := w.c.listen(ctx, func(ctx context.Context) iter.Seq2[listen.Snapshot, error] {
		return listen.Query(ctx, w.q.own, path.Dir(w.shard.items),
			onlyFirst(selectFrom(w.shard.items, w.q.opts.OrderBy)), onlyFirst(selectFrom(w.shard.waits, dueField)))
	})
	defer l.stop()
	found := shardFront{seen: time.Now()}
	for !found.hasWork() {
		select {
		case update := <-l.updates:
			if found = w.frontOf(update); found.record == nil && !found.hasWork() && update.removed {
				if err := w.retireIfEmpty(ctx); err != nil {
					return shardFront{}, err
				}
			}
		case <-time.After(min(l.pollInterval(), found.untilWork()) - time.Since(found.seen)):
			var err error
			if found, err = w.q.readFront(ctx, w.shard, nil, time.Time{}); err != nil {
				return shardFront{}, err
			}
		case <-l.broken:
		case <-ctx.Done():
			return shardFront{}, ctx.Err()
		}
	}
	return found, nil
}

func (w *watcher) frontOf(n listenerUpdate) shardFront {
	f := shardFront{readTime: n.readTime, seen: time.Now(), wholeShard: true}
	for _, doc := range n.docs {
		if path.Dir(doc.GetName()) == w.shard.items {
			f.item = doc
		} else {
			f.record = doc
		}
	}
	return f
}

// retireIfEmpty returns errRetired if the shard is beyond Options.Shards and holds no
// document. The consumer finds it again when it does.
func (w *watcher) retireIfEmpty(ctx context.Context) error {
	if w.shard.number < w.q.opts.Shards {
		return nil
	}
	doc, _, err := w.q.readFirst(ctx, w.shard.items, selectAll(w.shard.items), time.Time{})
	if err != nil || doc != nil {
		return err
	}
	w.upkeep.reportLeftovers(ctx)
	return errRetired
}

// awaitResume returns when the queue may have been resumed.
func (w *watcher) awaitResume(ctx context.Context) error {
	l := w.c.listen(ctx, func(ctx context.Context) iter.Seq2[listen.Snapshot, error] {
		return listen.Document(ctx, w.q.own, w.q.pauseName())
	})
	defer l.stop()
	for {
		select {
		case update := <-l.updates:
			if len(update.docs) == 0 {
				return nil
			}
		case <-time.After(l.pollInterval()):
			return nil
		case <-l.broken:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
