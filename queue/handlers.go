package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"
)

// abandonAfter is how long a handler has to return once its context has ended.
const abandonAfter = time.Second

type handler = func(context.Context, *Item) error

// A handlerPool runs a consumer's handler, for all of its shards.
type handlerPool struct {
	q       *Queue
	handler handler
	// slots holds a value for each of Options.Workers that is taken.
	slots chan struct{}
	locks *clientLocks
	// running counts the handlers that the consumer waits for before it returns.
	running sync.WaitGroup
}

func newHandlerPool(q *Queue, h handler) *handlerPool {
	return &handlerPool{q: q, handler: h, slots: make(chan struct{}, q.opts.Workers), locks: locksOf(q.client)}
}

// call runs the handler on this goroutine, which the handler may end. It calls
// finish exactly once: when the handler is over, or from another goroutine when it is
// abandoned. The error that finish gets is safe to print and to unwrap.
func (p *handlerPool) call(ctx context.Context, item *Item, finish func(attachments, error)) {
	timeout := p.q.opts.Timeout
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	item.ctx, item.sealed = ctx, false

	var finished, released sync.Once
	end := func(err error) {
		finished.Do(func() {
			attached, attachErr := item.seal()
			finish(attached, cmp.Or(err, attachErr))
		})
	}
	p.running.Add(1)
	defer released.Do(p.running.Done)
	returned := make(chan struct{})
	defer close(returned)
	defer context.AfterFunc(ctx, func() {
		if !closedWithin(returned, abandonAfter) {
			end(fmt.Errorf("the handler did not return when its context ended: %w", ctx.Err()))
			// The consumer still waits for it, but not beyond its timeout.
			deadline, _ := ctx.Deadline()
			closedWithin(returned, time.Until(deadline))
			released.Do(p.running.Done)
		}
	})()

	err := errors.New("the handler called runtime.Goexit")
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("the handler panicked: %v\n\n%s", p, debug.Stack())
		}
		end(err)
	}()
	if returnedErr := p.handler(ctx, item); returnedErr != nil {
		err = harmless(returnedErr)
	} else {
		err = nil
	}
}

func closedWithin(c <-chan struct{}, d time.Duration) bool {
	select {
	case <-c:
		return true
	case <-time.After(d):
		return false
	}
}
