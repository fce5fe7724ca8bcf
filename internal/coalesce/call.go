package coalesce

import (
	"context"
	"errors"
	"sync"

	"github.com/firestorex/firestorex/internal/retry"
)

// A Call is one caller's part in a batch.
type Call[In, Out any] struct {
	// In is what the caller brought.
	In In

	ctx    context.Context
	caller string
	queue  *queue[In, Out]

	mu       *sync.Mutex // the Batcher's, which guards the rest
	request  *request    // in progress on the call's behalf, or nil
	sent     bool        // a write that holds the call may apply
	finished bool        // out and err are final
	done     chan struct{}
	out      Out
	err      error
}

// Context returns the caller's context.
func (c *Call[In, Out]) Context() context.Context { return c.ctx }

// Wanted reports whether the caller still waits for an answer.
func (c *Call[In, Out]) Wanted() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.wanted()
}

func (c *Call[In, Out]) wanted() bool { return !c.finished && c.ctx.Err() == nil }

// Answer ends the call. It does nothing if the call has already ended.
func (c *Call[In, Out]) Answer(out Out, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.finish(out, err)
}

func (c *Call[In, Out]) finish(out Out, err error) {
	if c.finished {
		return
	}
	c.finished, c.out, c.err = true, out, err
	c.queue.pending--
	if c.request != nil {
		c.request.waiters--
	}
	if c.done != nil {
		close(c.done)
	}
}

// Done returns a channel that is closed once the call has its answer.
func (c *Call[In, Out]) Done() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.finished {
		return closed
	}
	if c.done == nil {
		c.done = make(chan struct{})
	}
	return c.done
}

var closed = func() chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}()

// Wait returns the call's answer. If the caller's context ends first, the error
// matches the context's. It then also matches [retry.ErrOutcomeUnknown] if a write
// that holds the call may apply, and otherwise no such write will be sent.
func (c *Call[In, Out]) Wait() (Out, error) {
	select {
	case <-c.Done():
	case <-c.ctx.Done():
		c.leave()
	}
	return c.out, c.err
}

// leave ends a call whose context has ended.
func (c *Call[In, Out]) leave() {
	c.mu.Lock()
	defer c.mu.Unlock()
	var none Out
	if r := c.request; r != nil && !c.finished && (r.waiters == 1 || r.expired()) {
		// The request ends with this caller, and knows best what happened: whether
		// its write was ever sent, and what the server last said.
		c.mu.Unlock()
		err := r.stop()
		c.mu.Lock()
		if errors.Is(err, c.ctx.Err()) {
			c.finish(none, err)
		}
	}
	err := retry.Ended(c.ctx, nil)
	if c.sent {
		err = retry.Unknown(err)
	}
	c.finish(none, err)
}
