package queue

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"golang.org/x/sync/errgroup"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/internal/companion"
	"github.com/firestorex/firestorex/stale"
)

// Status describes a queue at one moment.
type Status struct {
	// Ready counts the jobs that can run now or are running.
	Ready int64
	// Scheduled counts the jobs that are not due yet: scheduled, snoozed or to be retried.
	Scheduled int64
	// Dead counts the dead letters.
	Dead int64
	// Unordered counts the documents that lack the order field. See [ErrUnordered].
	Unordered int64
	// OldestAge is how long the job at the front has been ready, in the shard where
	// that is longest. It is zero if no job is ready.
	OldestAge time.Duration
	// Paused reports whether the queue is paused.
	Paused bool
	// Exists reports whether anything of the queue is stored. If not, the collection's
	// name may be misspelt.
	Exists bool
	// Shards describes each shard, by rising number.
	Shards []ShardStatus
}

// ShardStatus is the part of a [Status] that is about one shard.
type ShardStatus struct {
	Number           int
	Ready, Scheduled int64
	Unordered        int64
	OldestAge        time.Duration
	// Holder is the random ID of the consumer that holds the lease, or "" if none
	// does, as when the shard is idle.
	Holder string
	// LeaseExpires is when the holder's lease runs out unless it is renewed.
	LeaseExpires time.Time
}

// OpenStored is [Open] for a tool that has none of the application's options. It
// learns the order field from the queue's stored state, and writes nothing. Use the
// result to look at the queue, pause it, and deal with its dead letters.
//
// The order field is stored once a consumer has handled an item. Until then
// [Queue.Status] counts every document that is not scheduled as ready, and gives no age.
func OpenStored(ctx context.Context, c *firestorex.Client, coll *firestore.CollectionRef) (*Queue, error) {
	q, err := Open(c, coll, nil)
	if err != nil {
		return nil, err
	}
	states, err := q.listStates(stale.Strong(ctx), time.Time{})
	if err != nil {
		return nil, q.wrap(err)
	}
	var orderBy string
	var latest time.Time
	for _, doc := range states {
		if field, updated := doc.GetFields()["orderBy"].GetStringValue(), doc.GetUpdateTime().AsTime(); field != "" && updated.After(latest) {
			orderBy, latest = field, updated
		}
	}
	if orderBy == "" {
		q.orderUnknown = true
		return q, nil
	}
	return Open(c, coll, &Options{OrderBy: orderBy})
}

// Status reads the state of the queue from one snapshot, and writes nothing. It costs
// about 3 reads, 2 more for an empty shard and up to 8 for another, and 2 for each
// 1,000 jobs.
func (q *Queue) Status(ctx context.Context) (Status, error) {
	status, err := q.status(stale.Strong(ctx))
	if err != nil {
		return Status{}, q.wrap(fmt.Errorf("reading the status: %w", err))
	}
	return status, nil
}

func (q *Queue) status(ctx context.Context) (Status, error) {
	paused, at, err := q.readPaused(ctx)
	if err != nil {
		return Status{}, err
	}
	states, err := q.listStates(ctx, at)
	if err != nil {
		return Status{}, err
	}
	status := Status{Paused: paused, Exists: paused || len(states) > 0}
	for n := range q.opts.Shards {
		if states[n] == nil {
			states[n] = &pb.Document{}
		}
	}
	status.Shards = make([]ShardStatus, len(states))

	var g errgroup.Group
	g.SetLimit(fanOut)
	g.Go(func() (err error) {
		status.Dead, err = q.count(ctx, q.name+companion.DeadSuffix, selectAll(q.name+companion.DeadSuffix), at)
		return err
	})
	for i, n := range slices.Sorted(maps.Keys(states)) {
		g.Go(func() (err error) {
			status.Shards[i], err = q.shardStatus(ctx, q.shard(n), states[n], at)
			return err
		})
	}
	err = g.Wait()
	for _, s := range status.Shards {
		status.Ready += s.Ready
		status.Scheduled += s.Scheduled
		status.Unordered += s.Unordered
		status.OldestAge = max(status.OldestAge, s.OldestAge)
	}
	status.Exists = status.Exists || status.Ready+status.Scheduled+status.Dead+status.Unordered > 0
	return status, err
}

func (q *Queue) shardStatus(ctx context.Context, s shard, stateDoc *pb.Document, at time.Time) (ShardStatus, error) {
	status := ShardStatus{Number: s.number}
	st, err := q.decodeState(s, stateDoc, at)
	if err != nil {
		return status, err
	}
	if st.held() {
		status.Holder, status.LeaseExpires = st.owner, st.updateTime.AsTime().Add(st.term)
	}
	counts, err := q.countShard(ctx, s, at)
	if err != nil || counts.all == 0 {
		return status, err
	}
	status.Ready, status.Scheduled, status.Unordered = counts.ordered, counts.waiting(), counts.unordered()

	if st.oldWaits {
		// In version 1 an item that waits stays in the order, and its due time has no index.
		old, err := q.count(ctx, s.oldWaits, selectAll(s.oldWaits), at)
		if err != nil {
			return status, err
		}
		old = min(old, status.Ready)
		status.Ready, status.Scheduled = status.Ready-old, status.Scheduled+old
	}
	if status.Ready > 0 && !q.orderUnknown {
		first, _, err := q.readFirst(ctx, s.items, selectFrom(s.items, q.opts.OrderBy), at)
		if err != nil {
			return status, err
		}
		status.OldestAge = at.Sub(first.GetCreateTime().AsTime())
	}
	if counts.waiting() == 0 {
		return status, nil
	}
	first, _, err := q.readFirst(ctx, s.waits, selectUntil(s.waits, dueField, at), at)
	if first == nil {
		return status, err
	}
	due, err := q.count(ctx, s.waits, selectUntil(s.waits, dueField, at), at)
	// A record that applies to no item is most often that of a requeued dead letter, and so is due.
	if due = max(0, due-(counts.records-counts.waiting())); due > 0 {
		status.Ready, status.Scheduled = status.Ready+due, status.Scheduled-due
		status.OldestAge = max(status.OldestAge, at.Sub(decodeWait(first).due))
	}
	return status, err
}

// shardCounts counts the documents of a shard, those with the order field, and the wait records.
type shardCounts struct{ all, ordered, records int64 }

// waiting leaves out the records whose items have been deleted.
func (c shardCounts) waiting() int64   { return min(c.records, c.all-c.ordered) }
func (c shardCounts) unordered() int64 { return c.all - c.ordered - c.waiting() }

func (q *Queue) countShard(ctx context.Context, s shard, at time.Time) (c shardCounts, err error) {
	if c.all, err = q.count(ctx, s.items, selectAll(s.items), at); c.all == 0 {
		return c, err
	}
	if !q.orderUnknown {
		if c.ordered, err = q.count(ctx, s.items, selectFrom(s.items, q.opts.OrderBy), at); err != nil || c.ordered == c.all {
			return c, err
		}
	}
	if c.records, err = q.count(ctx, s.waits, selectAll(s.waits), at); q.orderUnknown {
		c.ordered = max(0, c.all-c.records)
	}
	return c, err
}
