// Package coalesce lets calls that are waiting for the same thing share one
// request. It decides who may share, queues the calls, hands them out in batches,
// and tells a caller that stops waiting whether its write may still apply. What to
// send for a batch is up to the user's Serve function.
//
// Nothing is held back in order to fill a batch. A call starts at once if there is
// room, and otherwise goes with whatever else has come by the time there is, so
// batches grow with the load.
package coalesce

import (
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/firestorex/firestorex/internal/retry"
)

// Options configure a [Batcher]. Calls with equal keys of type K may share a batch.
// Each brings an In and is answered with an Out.
type Options[K comparable, In, Out any] struct {
	// Serve ranges over batches, and answers the calls of each. Calls that are still
	// unanswered when it asks for the next batch go back to the head of the queue.
	// The sequence ends when no call is waiting, so Serve's local variables are the
	// place for what a busy key needs to remember, such as its backoff.
	Serve func(key K, batches iter.Seq[*Batch[In, Out]])

	// Caller tells who the server will take a caller to be, as core.Client.Caller
	// does. Calls share a queue only if it gives them the same text. A call for which
	// it reports false has a queue of its own.
	Caller func(context.Context) (string, bool)

	// Timeout is how long a caller that has no deadline is prepared to wait. It is
	// used only to choose the deadline of a shared request. See [Batch.Request].
	Timeout time.Duration

	// MaxBatch is the most calls in a batch. Zero means no limit.
	MaxBatch int

	// MaxInFlight is how many batches of one queue are served at once. Zero means one.
	MaxInFlight int

	// MaxWait, unless zero, starts a batch beyond MaxInFlight for calls that have
	// waited this long, so that stalled requests do not hold up new calls.
	MaxWait time.Duration
}

// A Batcher holds the queues of one kind of call. It is safe for concurrent use,
// and has no goroutine while no call is in progress.
type Batcher[K comparable, In, Out any] struct {
	opts Options[K, In, Out]

	mu     sync.Mutex // guards queues, and every queue, call and request in them
	queues map[queueKey[K]]*queue[In, Out]
}

type queueKey[K comparable] struct {
	key    K
	caller string
}

// New returns a Batcher. Serve and Caller are required.
func New[K comparable, In, Out any](opts Options[K, In, Out]) *Batcher[K, In, Out] {
	opts.MaxInFlight = max(opts.MaxInFlight, 1)
	return &Batcher[K, In, Out]{opts: opts, queues: map[queueKey[K]]*queue[In, Out]{}}
}

// Do makes a call and waits for its answer, as [Call.Wait] does.
//
// If there is room for another batch, Serve runs on the caller's own goroutine, with
// one batch that holds this call alone. That makes a lone call nearly free. The
// caller cannot leave before Serve returns, so a Serve that admits further calls
// and then makes a request for them should be used with [Batcher.Submit].
func (b *Batcher[K, In, Out]) Do(ctx context.Context, key K, in In) (Out, error) {
	call, inline := b.enqueue(ctx, key, in, true)
	if inline {
		b.serveInline(key, call)
	}
	return call.Wait()
}

// Submit makes a call that is served on another goroutine. The caller must call
// [Call.Wait] once the call is done or ctx has ended.
func (b *Batcher[K, In, Out]) Submit(ctx context.Context, key K, in In) *Call[In, Out] {
	call, _ := b.enqueue(ctx, key, in, false)
	return call
}

// Pending returns the number of calls in shared queues that have no answer yet.
func (b *Batcher[K, In, Out]) Pending() (n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, q := range b.queues {
		n += q.pending
	}
	return n
}

// enqueue adds a call to its queue. If it reports true, it has instead reserved
// room for a batch, which the caller must serve.
func (b *Batcher[K, In, Out]) enqueue(ctx context.Context, key K, in In, mayInline bool) (*Call[In, Out], bool) {
	call := &Call[In, Out]{In: in, ctx: ctx, mu: &b.mu}
	if ctx.Err() != nil {
		call.finished, call.err = true, retry.Ended(ctx, nil)
		return call, false
	}
	caller, shares := b.opts.Caller(ctx)
	id := queueKey[K]{key, caller}

	b.mu.Lock()
	defer b.mu.Unlock()
	q := b.queues[id]
	if q == nil || !shares {
		q = &queue[In, Out]{mu: &b.mu, maxBatch: b.opts.MaxBatch, timeout: b.opts.Timeout}
		if shares {
			b.queues[id] = q
		}
	}
	call.queue, call.caller = q, caller
	q.pending++
	if mayInline && q.servers < b.opts.MaxInFlight && len(q.waiting) == 0 {
		q.servers++
		return call, true
	}
	q.waiting = append(q.waiting, call)
	b.dispatch(id, q)
	return call, false
}

// dispatch brings q up to date after a change: it starts a worker if calls are
// waiting and there is room, and forgets q if it is idle. b.mu must be held.
func (b *Batcher[K, In, Out]) dispatch(id queueKey[K], q *queue[In, Out]) {
	switch {
	case len(q.waiting) == 0:
		if q.servers == 0 && b.queues[id] == q {
			delete(b.queues, id)
		}
	case q.servers < b.opts.MaxInFlight:
		q.servers++
		go b.work(id, q)
	case b.opts.MaxWait > 0 && q.overdue == nil:
		q.overdue = time.AfterFunc(b.opts.MaxWait, func() {
			b.mu.Lock()
			q.servers++
			b.mu.Unlock()
			b.work(id, q)
		})
	}
}

// serveInline serves one batch, of call alone, on the calling goroutine.
func (b *Batcher[K, In, Out]) serveInline(key K, call *Call[In, Out]) {
	batch := &Batch[In, Out]{Calls: []*Call[In, Out]{call}, queue: call.queue, inline: call}
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		call.queue.putBack(batch.Calls)
		call.queue.servers--
		b.dispatch(queueKey[K]{key, call.caller}, call.queue)
	}()
	b.opts.Serve(key, func(yield func(*Batch[In, Out]) bool) { yield(batch) })
}

// work serves batches of q until none is left, or until q has more servers than it
// may keep. It must already be counted among them.
func (b *Batcher[K, In, Out]) work(id queueKey[K], q *queue[In, Out]) {
	var batch *Batch[In, Out]
	next := func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		surplus := false
		if batch != nil {
			q.putBack(batch.Calls)
			surplus = q.servers > b.opts.MaxInFlight
		}
		if batch = (&Batch[In, Out]{queue: q}); !surplus {
			batch.Calls = q.take(nil)
		}
		if len(batch.Calls) == 0 {
			q.servers--
		}
		b.dispatch(id, q)
		return len(batch.Calls) > 0
	}
	for more := next(); more; {
		b.opts.Serve(id.key, func(yield func(*Batch[In, Out]) bool) {
			for wanted := true; more && wanted; more = next() {
				wanted = yield(batch)
			}
		})
	}
}

// A queue holds the calls that may share a batch. Its methods need mu to be held.
type queue[In, Out any] struct {
	mu       *sync.Mutex
	maxBatch int
	timeout  time.Duration

	waiting []*Call[In, Out] // in no batch, oldest first
	pending int              // calls with no answer, waiting or in a batch
	servers int              // goroutines that serve batches
	overdue *time.Timer      // for Options.MaxWait, set while calls wait for room
}

// take moves waiting calls to batch until it is full, and drops those that have left.
func (q *queue[In, Out]) take(batch []*Call[In, Out]) []*Call[In, Out] {
	taken := 0
	for _, call := range q.waiting {
		if q.maxBatch > 0 && len(batch) >= q.maxBatch {
			break
		}
		if taken++; call.wanted() {
			batch = append(batch, call)
		}
	}
	clear(q.waiting[:taken])
	q.waiting = q.waiting[taken:]
	if q.overdue != nil {
		q.overdue.Stop()
		q.overdue = nil
	}
	return batch
}

// putBack returns the unanswered calls of a batch to the head of the queue.
func (q *queue[In, Out]) putBack(batch []*Call[In, Out]) {
	var unanswered []*Call[In, Out]
	for _, call := range batch {
		if call.wanted() {
			unanswered = append(unanswered, call)
		}
	}
	if len(unanswered) > 0 {
		q.waiting = slices.Concat(unanswered, q.waiting)
	}
}
