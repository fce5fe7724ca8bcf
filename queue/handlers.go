package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/firestorex/firestorex/stale"
)

// recheckKeyedAfter is how long a job with a key can be in the buffer before it is read
// again, just before it starts, to see whether it was cancelled or rescheduled.
const recheckKeyedAfter = 100 * time.Millisecond

// A starter gives a shard worker's ready jobs to the handler, in order.
type starter struct {
	q      *Queue
	pool   *handlerPool
	policy *retryPolicy
	writer *resultWriter
	loop   *eventLoop
	buffer *buffer

	// onResult is called on the shard worker's goroutine for each job that was started.
	// decided says that the result has its verdict, and needs no commit.
	onResult func(j *job, r *result, decided bool)

	lastStart chan struct{} // closed when the latest handler is called
	nextTry   time.Time     // of a start that a suspect kept back
}

// start runs the first ready job under work, in a slot that is already taken.
func (s *starter) start(ctx, work context.Context) {
	if ctx.Err() != nil {
		<-s.pool.slots
		return
	}
	if !s.pool.locks.handlers.TryAcquire(1) { // a suspect runs alone, or waits to
		<-s.pool.slots
		s.nextTry = time.Now().Add(minPoll)
		return
	}
	j := s.buffer.start()
	e, recheck := j.entry, hasKey(j.name) && time.Since(j.loaded) > recheckKeyedAfter
	previous, started := s.lastStart, make(chan struct{})
	s.lastStart = started
	finish := s.expectResult(j, func() {
		s.pool.locks.handlers.Release(1)
		<-s.pool.slots
	})
	item := s.q.newItem(e, e.failures+1) // here, since copying a document would make each new goroutine grow its stack
	go func() {
		if previous != nil {
			<-previous // goroutines do not run in the order that they were made
		}
		close(started)
		if recheck {
			if current, err := s.q.loadOne(stale.Strong(work), e.name, time.Time{}); err != nil || !e.sameVersion(current) {
				finish(&result{entry: e, verdict: skipped})
				return
			}
		}
		s.call(work, item, e, finish)
	}()
}

func (s *starter) call(ctx context.Context, item *Item, e entry, finish func(*result)) {
	s.pool.call(ctx, item, func(attached attachments, err error) { finish(s.policy.resultOf(e, attached, err)) })
}

// expectResult returns the function that must be given the result of j, from any
// goroutine. The shard worker waits for that call, and not for the handler's goroutine,
// which may be abandoned.
func (s *starter) expectResult(j *job, then func()) func(*result) {
	s.loop.tasks.Add(1)
	return func(r *result) {
		defer s.loop.tasks.Done()
		s.loop.send(func() { s.onResult(j, r, r.verdict == skipped) })
		then()
	}
}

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
		err = safeToUse(returnedErr)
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
