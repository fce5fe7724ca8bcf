package sharded

import (
	"context"
	"errors"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/transport"
)

// maxBatch is how many calls may share a commit. It keeps the sum of their
// small amounts far inside a shard's headroom.
const maxBatch = 10_000

// lines holds the counters that have a commit under way. It belongs to the
// process so that every Counter for a document finds the same line.
var lines sync.Map // lineKey → *line

type lineKey struct {
	client        *firestorex.Client
	shards, field string
}

func (c *Counter) lineKey() lineKey { return lineKey{c.client, c.shards.Path, c.field} }

// A line sends one counter's commits, one at a time. Each takes the calls that
// are waiting, so batches grow with the load and need no timer.
type line struct {
	mu      sync.Mutex
	waiting []*call
	closed  bool // the line ran empty and has left lines
}

// A call is one Add.
type call struct {
	ctx     context.Context
	counter *Counter
	n       int64
	result  chan error

	// Guarded by the line's mutex.
	batch *batch // the latest that took it
	left  bool   // it has its result, or has stopped waiting for one
}

// A batch is the calls that share a commit.
type batch struct {
	calls  []*call
	sum    int64
	ctx    context.Context // has the first caller's values, and ends when the last leaves
	cancel context.CancelFunc

	// Guarded by the line's mutex.
	present int
	refused bool // the commit had no effect, and the calls wait again
}

// share adds n as part of the next batch.
func (c *Counter) share(ctx context.Context, n int64) error {
	if ctx.Err() != nil {
		return retry.Ended(ctx, nil)
	}
	if n == 0 {
		return nil
	}
	key, add := c.lineKey(), &call{ctx: ctx, counter: c, n: n, result: make(chan error, 1)}
	for {
		entry, running := lines.LoadOrStore(key, &line{})
		l := entry.(*line)
		if !l.join(add) {
			continue
		}
		if !running {
			go l.run(key)
		}
		select {
		case err := <-add.result:
			return err
		case <-ctx.Done():
			return l.leave(add)
		}
	}
}

// join reports false if the line has closed.
func (l *line) join(c *call) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed {
		l.waiting = append(l.waiting, c)
	}
	return !l.closed
}

// leave returns the result of a call whose context has ended.
func (l *line) leave(c *call) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(c.result) > 0 {
		return <-c.result
	}
	c.left = true
	err := retry.Ended(c.ctx, nil)
	if c.batch == nil {
		return err
	}
	if c.batch.present--; c.batch.present == 0 {
		c.batch.cancel()
	}
	if c.batch.refused {
		return err
	}
	return retry.Unknown(err)
}

// run sends batches until no call is waiting. One that a busy shard refused, or
// that was lost on its way, is merged with the calls that have come since, and
// goes to another shard.
func (l *line) run(key lineKey) {
	loop := transport.Of(key.client.Raw()).Policy.Loop()
	for b := l.next(key); b != nil; b = l.next(key) {
		err := b.commit()
		if small(b.calls[0].n) && (errors.Is(err, errDropped) || retry.Code(err) == codes.Aborted) && retry.Transient(err) {
			l.putBack(b)
			if err = loop.Wait(b.ctx, err); err == nil || b.ctx.Err() != nil {
				b.cancel()
				continue
			}
		}
		l.finish(b, err)
		loop.Progress()
	}
}

func (b *batch) commit() error {
	switch first := b.calls[0]; {
	case b.sum == 0:
		return nil
	case small(first.n):
		return first.counter.increment(b.ctx, b.sum)
	default:
		return first.counter.rewrite(b.ctx, b.sum, refuseOverflow)
	}
}

// next takes the first waiting calls, or closes the line. An amount that is not
// small goes alone.
func (l *line) next(key lineKey) *batch {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = slices.DeleteFunc(l.waiting, func(c *call) bool { return c.left })
	if len(l.waiting) == 0 {
		l.closed = true
		lines.Delete(key)
		return nil
	}
	size := min(len(l.waiting), maxBatch)
	if large := slices.IndexFunc(l.waiting[:size], func(c *call) bool { return !small(c.n) }); large >= 0 {
		size = max(large, 1)
	}
	b := &batch{calls: l.waiting[:size:size], present: size}
	l.waiting = l.waiting[size:]
	b.ctx, b.cancel = context.WithCancel(context.WithoutCancel(b.calls[0].ctx))
	for _, c := range b.calls {
		c.batch = b
		b.sum += c.n
	}
	return b
}

// putBack returns the calls of b, which had no effect, to the head of the line.
func (l *line) putBack(b *batch) {
	l.mu.Lock()
	defer l.mu.Unlock()
	b.refused = true
	l.waiting = slices.Concat(b.calls, l.waiting)
}

// finish gives the calls of b their result.
func (l *line) finish(b *batch, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range b.calls {
		c.left = true
		c.result <- err
	}
	b.cancel()
}
