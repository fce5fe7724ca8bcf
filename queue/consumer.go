package queue

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/stale"
)

// Run handles items until ctx ends, and then says what it did and returns a nil
// error. It outlasts outages, and fails only on an error that waiting cannot
// mend, such as a missing permission.
//
// If h returns nil, the item is deleted. If it returns an error, panics or runs
// past [Options.Timeout], the item is tried again later, and after
// [Options.MaxAttempts] becomes a dead letter. That is counted in Stats and is not
// an error of Run. See also [Snooze] and [Reject].
//
// When ctx ends, Run starts no more handlers, gives the running ones
// [Options.Grace] to finish, and commits their results. A handler that is cut
// off has made an attempt. Run does not return while a handler is running, unless
// that handler is past its timeout.
func (q *Queue) Run(ctx context.Context, h func(context.Context, *Item) error) (Stats, error) {
	return q.consume(ctx, h, false)
}

// Drain is like [Queue.Run], but returns once the queue is empty. An outage that
// outlasts the client's timeout ends it, and so do ctx, with ctx's error, and a
// pause, with [ErrPaused].
//
// A nil error means that at one moment no shard held any item, apart from jobs
// scheduled by [At] or [Queue.Reschedule] that were not due yet. Those are left for
// a later consumer. Drain does wait for retries, for snoozed items, and for items
// that other consumers are handling. If documents without the order field are
// left, it returns [ErrUnordered].
func (q *Queue) Drain(ctx context.Context, h func(context.Context, *Item) error) (Stats, error) {
	return q.consume(ctx, h, true)
}

// A consumer is one call of Drain or Run. It has a [watcher] for each shard that it
// knows of, and holds what they share. A watcher waits for work, and then runs a
// [shardWorker] until the shard is empty again. docs/reference/queue.md follows a job
// through these parts.
type consumer struct {
	q        *Queue
	id       string
	drain    bool
	pool     *handlerPool
	policy   *retryPolicy
	counters counters

	// fail ends the consumer with an error.
	fail  context.CancelCauseFunc
	tasks sync.WaitGroup
	// changed is signalled when a watcher starts or ends, and when the consumer as a
	// whole becomes busy or idle.
	changed chan struct{}

	mu       sync.Mutex
	watchers map[int]*watcher
	holders  map[int]string // who has each busy shard, or will have, as last seen
	awake    int            // watchers that are not idle
	wakings  int            // how often a watcher has stopped being idle
}

// errDrained is the cause with which Drain stops its watchers when it is done.
var errDrained = errors.New("drained")

func (q *Queue) consume(ctx context.Context, h handler, drain bool) (Stats, error) {
	if h == nil {
		return Stats{}, errs.Invalid("queue: the handler is nil")
	}
	c := &consumer{
		q: q, id: ids.New(), drain: drain, pool: newHandlerPool(q, h), counters: counters{leftovers: map[int]leftovers{}},
		changed: make(chan struct{}, 1), watchers: map[int]*watcher{}, holders: map[int]string{},
	}
	attempts, supervise := defaultRunAttempts, c.findShards
	if drain {
		attempts, supervise = defaultDrainAttempts, c.awaitEmpty
	}
	c.policy = &retryPolicy{
		q: q, report: c.report, maxAttempts: cmp.Or(q.opts.MaxAttempts, attempts), maxCrashes: cmp.Or(q.opts.MaxAttempts, defaultCrashes),
	}
	stopMetrics, err := c.startMetrics()
	if err != nil {
		return Stats{}, q.wrap(err)
	}
	defer stopMetrics()

	running, fail := context.WithCancelCause(ctx)
	c.fail = fail
	for n := range q.opts.Shards {
		c.watch(running, n)
	}
	if !drain {
		c.tasks.Go(func() { c.tidyRetiredShards(stale.Strong(running)) })
	}
	fail(cmp.Or(supervise(running), errDrained))
	c.tasks.Wait()
	c.pool.running.Wait()

	switch err = context.Cause(running); {
	case errors.Is(err, errDrained), ctx.Err() != nil && !drain:
		err = nil
	case ctx.Err() != nil:
		err = retry.Ended(ctx, nil)
	}
	return c.counters.snapshot(), q.wrap(err)
}

// watch starts a watcher for shard n, unless there is one.
func (c *consumer) watch(ctx context.Context, n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.watchers[n] != nil {
		return
	}
	w := newWatcher(c, c.q.shard(n))
	c.watchers[n] = w
	c.awake++
	c.wakings++
	signal(c.changed)
	c.tasks.Go(func() {
		if err := w.run(ctx); err != nil {
			c.fail(err)
			return
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.watchers, n)
		delete(c.holders, n)
		c.awake--
		signal(c.changed)
	})
}

// setIdle records whether a watcher has nothing to do.
func (c *consumer) setIdle(w *watcher, idle bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if w.idle == idle {
		return
	}
	if w.idle = idle; idle {
		delete(c.holders, w.shard.number)
		c.awake--
	} else {
		c.awake++
		c.wakings++
	}
	if idle && c.awake == 0 || !idle && c.awake == 1 {
		signal(c.changed)
	}
}

// An overview is what a consumer's watchers were doing at one moment.
type overview struct {
	known   []int // shard numbers
	idle    []*watcher
	awake   int
	wakings int
	// lastHeard is the latest server time that an idle watcher has been told.
	lastHeard time.Time
}

func (c *consumer) overview() overview {
	c.mu.Lock()
	defer c.mu.Unlock()
	o := overview{known: slices.Collect(maps.Keys(c.watchers)), awake: c.awake, wakings: c.wakings}
	for _, w := range c.watchers {
		if w.idle {
			o.idle = append(o.idle, w)
			if w.lastHeard.After(o.lastHeard) {
				o.lastHeard = w.lastHeard
			}
		}
	}
	return o
}

func (c *consumer) setHolder(s shard, holder string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.holders[s.number] = holder
}

// shouldRequest reports whether to ask for a shard that another consumer holds, which
// is when that consumer has two busy shards more than this one. It then counts the
// shard as this one's.
func (c *consumer) shouldRequest(s shard, st state) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.holders[s.number] = cmp.Or(st.wantedBy, st.owner)
	load := map[string]int{}
	for _, holder := range c.holders {
		load[holder]++
	}
	// A holder of version 1 never lets go by itself, and cannot see items that wait.
	if st.wantedBy != "" || st.owner == "" || load[st.owner] < load[c.id]+2 && st.version > 1 {
		return false
	}
	c.holders[s.number] = c.id
	return true
}

// canGoOnAfter reports whether the consumer can go on after err, which may be nil.
func (c *consumer) canGoOnAfter(ctx context.Context, err error) bool {
	if err == nil {
		return true
	}
	if c.drain || ctx.Err() != nil || !isOutage(err) {
		return false
	}
	c.report(err)
	return true
}

// report tells the user of trouble that the consumer carries on through.
func (c *consumer) report(err error) {
	if c.q.opts.OnError != nil {
		c.q.opts.OnError(c.q.wrap(err))
	} else if _, failure := errors.AsType[*ItemError](err); !failure && (errors.Is(err, ErrOrphaned) || errors.Is(err, ErrUnordered)) {
		slog.Warn(c.q.wrap(err).Error()) // no dead letter or returned error would tell of it
	}
}
