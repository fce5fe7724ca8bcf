package queue

import (
	"context"
	"iter"
	"path"
	"slices"
	"strconv"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/googleapis/gax-go/v2"
	"golang.org/x/sync/errgroup"

	"github.com/firestorex/firestorex/internal/companion"
	"github.com/firestorex/firestorex/internal/listen"
	"github.com/firestorex/firestorex/internal/wire"
	"github.com/firestorex/firestorex/stale"
)

// A producer may use more shards than a consumer was told of. All shards have the
// same collection ID, so one query of that collection group, over a range of names,
// finds an item in any of the shards in that range. It needs no index, and an empty
// shard adds nothing to its cost.

// fanOut is how many shards, or ranges of them, are read at once.
const fanOut = 16

// A shardRange covers the shards whose numbers, as text, are from one up to but not
// including another.
type shardRange struct{ from, to string }

// unknownRanges returns ranges that cover every shard but the known ones. Shard 0 is
// always known, and lies elsewhere.
func unknownRanges(known []int) []shardRange {
	all := make([]string, 0, MaxShards)
	for n := 1; n < MaxShards; n++ {
		all = append(all, strconv.Itoa(n))
	}
	slices.Sort(all)
	all = append(all, ":") // sorts after every digit
	var ranges []shardRange
	for i, id := range all[:len(all)-1] {
		if n, _ := companion.ShardNumber(id); slices.Contains(known, n) {
			continue
		} else if last := len(ranges) - 1; last >= 0 && ranges[last].to == id {
			ranges[last].to = all[i+1]
		} else {
			ranges = append(ranges, shardRange{id, all[i+1]})
		}
	}
	return ranges
}

// selectRange returns the query for the items of the shards in r.
func (q *Queue) selectRange(r shardRange) *pb.StructuredQuery {
	sq := selectAll(q.name)
	sq.From[0].AllDescendants = true
	sq.StartAt, sq.EndAt = q.beforeShard(r.from), q.beforeShard(r.to)
	return sq
}

func (q *Queue) beforeShard(id string) *pb.Cursor {
	return &pb.Cursor{Values: []*pb.Value{wire.Reference(q.name + companion.StateSuffix + "/" + id)}, Before: true}
}

// shardOf returns the number of the shard, other than 0, that a document is an item of.
func (q *Queue) shardOf(doc *pb.Document) (int, bool) {
	collection := path.Dir(doc.GetName())
	n, ok := companion.ShardNumber(path.Base(path.Dir(collection)))
	return n, ok && q.shard(n).items == collection
}

// discover starts a watcher for every unknown shard that holds a document.
func (c *consumer) discover(ctx context.Context, at time.Time) error {
	var g errgroup.Group
	g.SetLimit(fanOut)
	for _, r := range unknownRanges(c.overview().known) {
		g.Go(func() error {
			for sq := c.q.selectRange(r); ; {
				doc, _, err := c.q.readFirst(stale.Strong(ctx), c.q.name, sq, at)
				if doc == nil {
					return err
				}
				if n, ok := c.q.shardOf(doc); ok {
					c.watch(ctx, n)
					sq.StartAt = c.q.beforeShard(strconv.Itoa(n) + "!") // after all that is under n, and before the next number
				} else {
					sq.StartAt = &pb.Cursor{Values: []*pb.Value{wire.Reference(doc.GetName())}}
				}
			}
		})
	}
	return g.Wait()
}

// findShards looks out for unknown shards for as long as Run lasts: with a poll while
// the consumer is busy, and with a listener while it is idle.
func (c *consumer) findShards(ctx context.Context) error {
	for {
		err := c.discover(ctx, time.Time{})
		if !c.canGoOnAfter(ctx, err) {
			return err
		} else if err != nil {
			_ = gax.Sleep(ctx, slowPoll)
			continue
		}
		for polled := time.Now(); !c.awaitShardPoll(ctx, polled); {
			if ctx.Err() != nil {
				return ctx.Err()
			}
		}
	}
}

// awaitShardPoll waits until it is time to look for shards, and reports true, or until
// the consumer's watchers have changed or ctx has ended.
func (c *consumer) awaitShardPoll(ctx context.Context, lastPoll time.Time) bool {
	o := c.overview()
	l := &listener{maxPoll: c.q.opts.Sweep} // hears nothing
	l.working.Store(true)
	if ranges := unknownRanges(o.known); o.awake == 0 && len(ranges) > 0 {
		var queries []*pb.StructuredQuery
		for _, r := range ranges {
			queries = append(queries, onlyFirst(c.q.selectRange(r)))
		}
		l = c.listen(stale.Strong(ctx), func(ctx context.Context) iter.Seq2[listen.Snapshot, error] {
			return listen.Query(ctx, c.q.own, path.Dir(c.q.name), queries...)
		})
		defer l.stop()
		if opened := time.Now(); lastPoll.Before(opened.Add(-pollWithoutListener / 2)) {
			lastPoll = opened // the first snapshot does the work of a poll
		}
	}
	for {
		select {
		case update := <-l.updates:
			if slices.ContainsFunc(update.docs, func(doc *pb.Document) bool { _, isItem := c.q.shardOf(doc); return isItem }) {
				return true
			}
		case <-time.After(l.pollInterval() - time.Since(lastPoll)):
			return true
		case <-l.broken:
		case <-c.changed:
			return false
		case <-ctx.Done():
			return false
		}
	}
}
