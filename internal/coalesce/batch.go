package coalesce

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/firestorex/firestorex/internal/retry"
)

// ErrCallerLeft is returned by a method of [Batch] that sent nothing, because of
// callers that no longer wait. Leave the other calls unanswered, and they are
// served again.
var ErrCallerLeft = errors.New("coalesce: a caller left before the request was sent")

// A Batch is the calls that Serve works on together. It belongs to Serve's goroutine.
type Batch[In, Out any] struct {
	// Calls are in the order of their arrival. Serve must not change the slice.
	Calls []*Call[In, Out]

	queue  *queue[In, Out]
	inline *Call[In, Out] // the call on whose goroutine Serve runs, or nil
}

// Admit adds the calls that have come since the batch began, as far as there is room.
func (b *Batch[In, Out]) Admit() {
	b.queue.mu.Lock()
	defer b.queue.mu.Unlock()
	b.Calls = b.queue.take(b.Calls)
}

// Pending returns how many calls of the batch's queue have no answer yet, be they
// in a batch or waiting for one.
func (b *Batch[In, Out]) Pending() int {
	b.queue.mu.Lock()
	defer b.queue.mu.Unlock()
	return b.queue.pending
}

// Answer gives each of calls the same answer.
func (b *Batch[In, Out]) Answer(calls []*Call[In, Out], out Out, err error) {
	b.queue.mu.Lock()
	defer b.queue.mu.Unlock()
	for _, c := range calls {
		c.finish(out, err)
	}
}

// Request runs send on behalf of calls, and returns its error. It returns
// [ErrCallerLeft] at once if none of them still waits.
//
// The context given to send has the values of the first call, and lasts as long as
// any caller waits: it has the latest of their deadlines, and ends when the last
// has left. A caller with no deadline takes the deadline away, unless another is
// prepared to wait for longer than [Options.Timeout].
//
// The last caller to leave waits for send to return, and gets its error if that
// matches the error of the caller's context.
func (b *Batch[In, Out]) Request(calls []*Call[In, Out], send func(context.Context) error) error {
	if len(calls) == 1 && calls[0] == b.inline {
		return send(b.inline.ctx)
	}
	r := &request{ended: make(chan struct{})}
	ctx, ok := b.begin(r, calls)
	if !ok {
		return ErrCallerLeft
	}
	defer b.end(r, calls)
	r.err = send(ctx)
	return r.err
}

// Write is [Batch.Request] for a request that applies the changes of all of calls.
// It returns [ErrCallerLeft] if any of them no longer waits. send must keep the
// write contract: an error other than [retry.ErrOutcomeUnknown] means that nothing
// was or will be applied. Only after such an error may the calls be left unanswered.
func (b *Batch[In, Out]) Write(calls []*Call[In, Out], send func(context.Context) error) error {
	return b.Request(calls, func(ctx context.Context) error {
		if !b.MarkSent(calls) {
			return ErrCallerLeft
		}
		err := send(ctx)
		if err != nil && !errors.Is(err, retry.ErrOutcomeUnknown) {
			b.MarkNotApplied(calls)
		}
		return err
	})
}

// MarkSent records that a write for calls is about to be sent, for a request that
// cannot use [Batch.Write]. It reports false, and marks none, if one of them no
// longer waits: that caller may have been told that its write did not apply.
func (b *Batch[In, Out]) MarkSent(calls []*Call[In, Out]) bool {
	b.queue.mu.Lock()
	defer b.queue.mu.Unlock()
	if slices.ContainsFunc(calls, func(c *Call[In, Out]) bool { return !c.wanted() }) {
		return false
	}
	for _, c := range calls {
		c.sent = true
	}
	return true
}

// MarkNotApplied undoes [Batch.MarkSent], once the write has certainly failed.
func (b *Batch[In, Out]) MarkNotApplied(calls []*Call[In, Out]) {
	b.queue.mu.Lock()
	defer b.queue.mu.Unlock()
	for _, c := range calls {
		c.sent = false
	}
}

// A request is one run of a send function.
type request struct {
	deadline time.Time // or zero
	cancel   context.CancelFunc
	waiters  int // its calls that have not finished; guarded by the Batcher's mutex

	ended chan struct{}
	err   error // set before ended is closed
}

// begin attaches the calls that still wait to r, and returns its context. It
// reports false if there are none.
func (b *Batch[In, Out]) begin(r *request, calls []*Call[In, Out]) (context.Context, bool) {
	b.queue.mu.Lock()
	defer b.queue.mu.Unlock()
	var values context.Context
	unbounded := false
	for _, c := range calls {
		if !c.wanted() {
			continue
		}
		if c.request = r; values == nil {
			values = context.WithoutCancel(c.ctx)
		}
		r.waiters++
		if deadline, ok := c.ctx.Deadline(); !ok {
			unbounded = true
		} else if deadline.After(r.deadline) {
			r.deadline = deadline
		}
	}
	if values == nil {
		return nil, false
	}
	var ctx context.Context
	if unbounded && (b.queue.timeout == 0 || time.Until(r.deadline) <= b.queue.timeout) {
		r.deadline = time.Time{}
		ctx, r.cancel = context.WithCancel(values)
	} else {
		ctx, r.cancel = context.WithDeadline(values, r.deadline)
	}
	return ctx, true
}

func (b *Batch[In, Out]) end(r *request, calls []*Call[In, Out]) {
	r.cancel()
	b.queue.mu.Lock()
	defer b.queue.mu.Unlock()
	for _, c := range calls {
		c.request = nil
	}
	close(r.ended)
}

func (r *request) expired() bool { return !r.deadline.IsZero() && time.Until(r.deadline) <= 0 }

// stop ends r and returns its error. A request past its deadline is left to end by
// itself, so that its error says so and not that it was cancelled.
func (r *request) stop() error {
	if !r.expired() {
		r.cancel()
	}
	<-r.ended
	return r.err
}
