package queue

import (
	"context"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/googleapis/gax-go/v2"
)

// never is the wait of a step that only an event can make due.
const never = time.Hour

// An eventLoop lets one goroutine own some state while others do the waiting. They
// report back with a function, which the owner receives from events and calls.
type eventLoop struct {
	events chan func()
	closed chan struct{}
	tasks  sync.WaitGroup
}

func newEventLoop() *eventLoop {
	return &eventLoop{events: make(chan func(), 64), closed: make(chan struct{})}
}

// spawn runs task on a goroutine of its own, and sends the event that it returns.
func (l *eventLoop) spawn(task func() (event func())) {
	l.tasks.Go(func() { l.send(task()) })
}

// send has the owner call event, unless the loop has ended.
func (l *eventLoop) send(event func()) {
	select {
	case l.events <- event:
	case <-l.closed:
	}
}

// close ends the loop, and waits for its tasks.
func (l *eventLoop) close() {
	close(l.closed)
	l.tasks.Wait()
}

// cancelAfter calls cancel d after ctx ends, unless stop is called first.
func cancelAfter(ctx context.Context, d time.Duration, cancel context.CancelFunc) (stop func()) {
	timer, stopTimer := context.WithCancel(context.Background())
	stopWatch := context.AfterFunc(ctx, func() {
		_ = gax.Sleep(timer, d)
		cancel()
	})
	return func() {
		stopWatch()
		stopTimer()
	}
}

// growingWaits returns waits that double up to longest, until they are reset.
func growingWaits(longest time.Duration) *backoff.ExponentialBackOff {
	return backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(min(minPoll, longest)),
		backoff.WithMultiplier(2),
		backoff.WithRandomizationFactor(0),
		backoff.WithMaxInterval(longest),
		backoff.WithMaxElapsedTime(0),
	)
}

// signal leaves a value in a channel with room for one, unless one is there already.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
