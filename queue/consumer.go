package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/googleapis/gax-go/v2"

	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/wire"
)

// Drain handles items until the queue is empty, and says what it did.
//
// If h returns nil, the item is deleted. If it returns an error or panics, the
// item is tried again later, and after [Options.MaxAttempts] becomes a dead
// letter; that is counted in Stats and is not an error of Drain. See also
// [Snooze] and [Reject].
//
// A nil error means that at one moment no shard held any document. So Drain
// waits for snoozed items, and for those that other consumers have in hand. If
// only documents without the order field are left, it returns [ErrUnordered].
//
// When ctx ends, Drain starts no more handlers, gives the running ones
// [Options.Grace] to finish, commits their results and returns ctx's error. It
// never returns while a handler is running.
func (q *Queue) Drain(ctx context.Context, h func(context.Context, *Item) error) (Stats, error) {
	return q.consume(ctx, h, true)
}

// Run is like [Queue.Drain], but waits for more items until ctx ends, and then
// returns a nil error. It outlasts outages, and fails only on an error that
// waiting cannot mend, such as a missing permission.
func (q *Queue) Run(ctx context.Context, h func(context.Context, *Item) error) (Stats, error) {
	return q.consume(ctx, h, false)
}

// A consumer is one call of Drain or Run. It decides which shards to serve, and
// runs a lane for each.
type consumer struct {
	*Queue
	id      string
	handler func(context.Context, *Item) error
	drain   bool
	workers chan struct{} // holds a value for each running handler
	tally   tally

	posts      []*post   // by shard number
	nextCount  time.Time // of the shards
	nextFinish time.Time
	exits      chan exit
}

// A post is what a consumer knows of one shard.
type post struct {
	shard
	held  bool       // a lane is serving it
	idle  bool       // Drain last saw nothing to do there
	start *pb.Cursor // where an item was seen, to be used instead of the checkpoint
}

// An exit is the end of a lane.
type exit struct {
	post *post
	idle bool
	err  error
}

func (q *Queue) consume(ctx context.Context, h func(context.Context, *Item) error, drain bool) (Stats, error) {
	if h == nil {
		return Stats{}, core.Invalid("queue: the handler is nil")
	}
	c := &consumer{
		Queue:   q,
		id:      ids.New(),
		handler: h,
		drain:   drain,
		workers: make(chan struct{}, q.opts.Workers),
		tally:   tally{unordered: map[shard]int{}},
		exits:   make(chan exit),
	}
	c.grow(q.opts.Shards)
	if drain {
		c.nextCount = time.Now().Add(q.opts.Sweep) // it counts before it ends in any case
	}

	lanes, stop := context.WithCancel(ctx)
	err := c.supervise(lanes)
	stop()
	for c.busy() {
		e := <-c.exits
		e.post.held = false
		if errors.Is(e.err, errUnsaved) {
			c.report(e.err)
		}
	}

	switch {
	case err == nil, ctx.Err() != nil && !drain:
		return c.tally.stats, nil
	case ctx.Err() != nil:
		err = retry.Ended(ctx, nil)
	}
	return c.tally.stats, q.wrap(err)
}

// supervise returns nil once Drain has found the queue empty.
func (c *consumer) supervise(ctx context.Context) error {
	longest := c.opts.Lease / 3
	if c.drain {
		longest = min(longest, 500*time.Millisecond) // someone is waiting for the answer
	}
	pause := newPoller(longest)
	for {
		done, err := c.step(ctx, pause)
		if done || !c.survive(ctx, err) {
			return err
		}
		if c.settled() {
			continue
		}
		select {
		case e := <-c.exits:
			*e.post = post{shard: e.post.shard, idle: e.idle}
			if !c.survive(ctx, e.err) {
				return e.err
			}
			if e.err != nil {
				_ = gax.Sleep(ctx, pause.NextBackOff())
			}
		case <-time.After(pause.NextBackOff()):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// step takes up whatever work there is, and reports whether Drain is done.
func (c *consumer) step(ctx context.Context, pause poller) (done bool, err error) {
	if c.settled() {
		if done, err := c.finish(own(ctx)); done || err != nil {
			return done, err
		}
	}
	if time.Now().After(c.nextCount) {
		n, err := c.countShards(own(ctx))
		if err != nil {
			return false, err
		}
		c.grow(n)
		for _, p := range c.posts {
			p.idle = false
		}
		c.nextCount = time.Now().Add(c.opts.Sweep)
	}
	return false, c.claim(ctx, pause)
}

// claim starts a lane on each shard that is free, and asks for a fair share of the rest.
func (c *consumer) claim(ctx context.Context, pause poller) error {
	var posts []*post
	var shards []shard
	for _, p := range c.posts {
		if !p.held && !p.idle {
			posts, shards = append(posts, p), append(shards, p.shard)
		}
	}
	if len(posts) == 0 {
		return nil
	}
	states, err := c.readStates(own(ctx), shards...)
	if err != nil {
		return err
	}
	others := map[*post]state{}
	for i, p := range posts {
		if states[i].openTo(c.id) {
			p.held = true
			l := newLane(c, p.shard, states[i], p.start)
			go func() {
				err := l.run(ctx)
				c.exits <- exit{post: p, idle: l.drained, err: err}
			}()
			continue
		}
		if c.drain {
			if err := c.peek(own(ctx), p, cmp.Or(p.start, states[i].checkpoint)); err != nil {
				return err
			}
		}
		if !p.idle {
			others[p] = states[i]
		}
	}
	return c.share(own(ctx), others, pause)
}

// share asks for other consumers' shards until none has two more than this one.
func (c *consumer) share(ctx context.Context, others map[*post]state, pause poller) error {
	load := map[string]int{}
	for _, p := range c.posts {
		if p.held {
			load[c.id]++
		} else if st, ok := others[p]; ok {
			load[cmp.Or(st.wantedBy, st.owner)]++
		}
	}
	for p, st := range others {
		if st.wantedBy != "" || load[st.owner] < load[c.id]+2 {
			continue
		}
		if err := c.request(ctx, p.shard, c.id); err != nil {
			return err
		}
		load[st.owner]--
		load[c.id]++
		pause.Reset()
	}
	return nil
}

// survive reports whether the consumer can go on after err, which may be nil.
func (c *consumer) survive(ctx context.Context, err error) bool {
	if err == nil {
		return true
	}
	if c.drain || ctx.Err() != nil || !outage(err) {
		return false
	}
	c.report(err)
	return true
}

// outage reports whether err may pass by itself.
func outage(err error) bool {
	if errors.Is(err, errFormat) || errors.Is(err, retry.ErrClosed) {
		return false
	}
	return retry.Ambiguous(err) || retry.Overloaded(err) || retry.TransactionLost(err)
}

func (c *consumer) grow(shards int) {
	for n := len(c.posts); n < shards; n++ {
		c.posts = append(c.posts, &post{shard: c.shard(n)})
	}
}

func (c *consumer) busy() bool {
	return slices.ContainsFunc(c.posts, func(p *post) bool { return p.held })
}

// settled reports whether Drain knows of nothing more to do.
func (c *consumer) settled() bool {
	return !slices.ContainsFunc(c.posts, func(p *post) bool { return !p.idle })
}

func (c *consumer) report(err error) { c.opts.OnError(c.wrap(err)) }

func (q *Queue) wrap(err error) error {
	return fmt.Errorf("queue: %s: %w", wire.Relative(q.name), err)
}
