package rpc

import (
	"context"
	"sync"
	"time"
)

// A Lifetime is the time from a client's making to its Close, and the goroutines
// that work for it meanwhile.
type Lifetime struct {
	// Context ends at Close.
	context.Context

	mu         sync.Mutex
	end        context.CancelFunc
	goroutines sync.WaitGroup
}

// NewLifetime returns a lifetime that has begun.
func NewLifetime() *Lifetime {
	l := &Lifetime{}
	l.Context, l.end = context.WithCancel(context.Background())
	return l
}

// Go runs f on a goroutine that [Lifetime.Wait] waits for.
func (l *Lifetime) Go(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.Err() != nil {
		go f() // its calls fail at once
		return
	}
	l.goroutines.Go(f)
}

// End ends the lifetime, and reports whether it had not ended before.
func (l *Lifetime) End() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.end()
	return l.Err() == nil
}

// Wait waits for the goroutines of a lifetime that has ended.
func (l *Lifetime) Wait() { l.goroutines.Wait() }

// Outlive returns a context with the values of parent that ends some time after parent
// does. grace is asked how long, once parent has ended.
func Outlive(parent context.Context, grace func() time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	stop := context.AfterFunc(parent, func() { time.AfterFunc(grace(), cancel) })
	return ctx, func() {
		stop()
		cancel()
	}
}
