package queue

import (
	"context"
	"errors"
	"fmt"
	"path"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/googleapis/gax-go/v2"
	"golang.org/x/sync/errgroup"

	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/wire"
	"github.com/firestorex/firestorex/stale"
)

// ErrUnordered reports documents that lack the order field. No ordered query
// returns them, so they are neither handled nor deleted.
var ErrUnordered = errors.New("documents lack the order field")

const (
	// sampleSize is how many documents of a shard are checked for the order field.
	sampleSize = 100
	// A producer with a slow clock can make sweep after sweep find something.
	// They are spaced by what they step over, so that it cannot keep them going
	// back to back.
	finishDelayPerDeleted = 20 * time.Microsecond
)

// finish sweeps every shard, and reports whether none holds an item. It reads
// one snapshot, or an item could slip from a shard yet to be swept into one
// that has been.
func (c *consumer) finish(ctx context.Context) (done bool, err error) {
	_ = gax.Sleep(ctx, time.Until(c.nextFinish))
	defer c.tally.add(func(s *Stats) {
		s.Sweeps++
		c.nextFinish = time.Now().Add(time.Duration(s.Handled+s.Dead) * finishDelayPerDeleted)
	})
	first, err := c.sample(ctx, c.posts[0].shard, sampleSize)
	if err != nil {
		return false, err
	}
	ctx = stale.At(ctx, first.readTime)
	n, err := c.countShards(ctx)
	if err != nil {
		return false, err
	}
	c.grow(n)

	unordered := make([]error, len(c.posts))
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(16)
	for i, p := range c.posts {
		g.Go(func() (err error) {
			sample := first
			if i > 0 {
				sample, err = c.sample(ctx, p.shard, sampleSize)
			}
			if p.idle = len(sample.docs) == 0; p.idle || err != nil {
				return err
			}
			unordered[i] = c.audit(p.shard, sample)
			return c.peek(ctx, p, nil)
		})
	}
	if err := g.Wait(); err != nil || !c.settled() {
		return false, err
	}
	return true, errors.Join(unordered...)
}

// peek looks for the first item of a shard from start on, and notes where it is
// or that there is none.
func (c *consumer) peek(ctx context.Context, p *post, start *pb.Cursor) error {
	found, err := c.list(ctx, p.items, &pb.StructuredQuery{Select: c.orderField(), OrderBy: c.order, StartAt: start}, 1)
	if err != nil {
		return err
	}
	p.idle, p.start = true, nil
	if len(found.docs) > 0 {
		p.idle, p.start = false, c.after(found.docs[0])
		p.start.Before = true
	}
	return nil
}

// sample reads documents of a shard whether or not they have the order field.
func (q *Queue) sample(ctx context.Context, s shard, limit int) (page, error) {
	return q.list(ctx, s.items, &pb.StructuredQuery{Select: q.orderField()}, limit)
}

func (q *Queue) orderField() *pb.StructuredQuery_Projection {
	return &pb.StructuredQuery_Projection{Fields: []*pb.StructuredQuery_FieldReference{q.order[0].GetField()}}
}

// audit counts the documents of a sample that lack the order field, and returns
// an [ErrUnordered] if there are any.
func (c *consumer) audit(s shard, sample page) error {
	var lacking []string
	for _, doc := range sample.docs {
		if _, ok := query.Lookup(doc.GetFields(), c.opts.OrderBy); !ok {
			lacking = append(lacking, path.Base(doc.GetName()))
		}
	}
	c.tally.setUnordered(s, len(lacking))
	if len(lacking) == 0 {
		return nil
	}
	return fmt.Errorf("%w %q: at least %d in %s, such as %q",
		ErrUnordered, c.opts.OrderBy, len(lacking), wire.Relative(s.items), lacking[:min(len(lacking), 3)])
}
