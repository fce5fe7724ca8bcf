package firestorex

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/firestorex/firestorex/internal/retry"
)

// defaultGroupLimit stays below the 100 streams that one connection carries.
const defaultGroupLimit = 64

// A Group runs independent reads at once, so that together they take about one
// round trip. Make one with [NewGroup], start reads with [Go], call
// [Group.Wait], and then take each [Result.Value].
//
// At most 64 reads run at a time. The first to fail cancels the context of the
// others, and those that have not begun never do.
type Group struct {
	parent context.Context

	mu      sync.Mutex
	slots   chan struct{} // holds one value for each read that is running
	current *readSet      // nil until the first Go, and after a Wait that succeeded
}

// A readSet holds the reads that one call of Wait waits for. An errgroup cannot be
// used again after its Wait, so a Group makes a new readSet each time.
type readSet struct {
	reads  *errgroup.Group
	ctx    context.Context
	slots  chan struct{}
	crash  atomic.Pointer[error] // the first panic
	waited atomic.Bool
}

// NewGroup returns a group whose reads run under ctx. If ctx comes from package
// stale, they all see one snapshot.
func NewGroup(ctx context.Context) *Group {
	return &Group{parent: ctx, slots: make(chan struct{}, defaultGroupLimit)}
}

// SetLimit sets how many reads run at a time. It panics if n is less than 1, or
// if reads have been started and not yet waited for.
func (g *Group) SetLimit(n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if n < 1 {
		panic(fmt.Sprintf("firestorex: Group.SetLimit(%d): the limit must be at least 1", n))
	}
	if g.current != nil && !g.current.waited.Load() {
		panic("firestorex: Group.SetLimit called between Go and Wait")
	}
	g.slots = make(chan struct{}, n)
}

// Go starts read as soon as g's limit allows. It never blocks, so a read may
// start further reads in its own group.
//
// The context given to read ends when [Group.Wait] returns, so read must finish
// with any iterator that it opens.
func Go[T any](g *Group, read func(context.Context) (T, error)) *Result[T] {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.current == nil {
		reads, ctx := errgroup.WithContext(g.parent)
		g.current = &readSet{reads: reads, ctx: ctx, slots: g.slots}
	}
	r := &Result[T]{set: g.current, wanted: make(chan struct{}, 1), done: make(chan struct{})}
	r.set.reads.Go(func() error {
		defer close(r.done)
		r.run(read)
		return r.err
	})
	return r
}

// Wait blocks until every read has ended, and returns the first error. A read
// that panicked counts as failed: its error holds the panic's value and stack,
// and is reported even if another read failed first.
//
// After a nil result the group can take more reads. After an error it stays
// cancelled. A read must not call Wait on its own group.
func (g *Group) Wait() error {
	g.mu.Lock()
	set := g.current
	g.mu.Unlock()
	if set == nil {
		return nil
	}
	err := set.reads.Wait()
	set.waited.Store(true)
	if crash := set.crash.Load(); crash != nil && !errors.Is(err, *crash) {
		return errors.Join(err, *crash)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if err == nil && g.current == set {
		g.current = nil
	}
	return err
}

// A Result is the outcome of one read in a [Group].
type Result[T any] struct {
	set    *readSet
	wanted chan struct{} // signalled when somebody is blocked on this result
	done   chan struct{}
	value  T
	err    error
}

// Get blocks until the read has ended, and returns what it returned. One read
// may use it to build on another: a read that is waited for does not wait for
// the group's limit.
func (r *Result[T]) Get() (T, error) {
	select {
	case r.wanted <- struct{}{}:
	default:
	}
	<-r.done
	return r.value, r.err
}

// Value returns the read's value. It is meant for after a [Group.Wait] that
// returned nil; if Wait failed, a read that never ran has the zero value.
//
// Before Wait it blocks like [Result.Get], and if the read failed it panics
// with the error, which nobody has seen yet.
func (r *Result[T]) Value() T {
	value, err := r.Get()
	if err != nil && !r.set.waited.Load() {
		panic(earlyValue{err})
	}
	return value
}

// earlyValue is what [Result.Value] panics with if it is called before Wait on a read that failed.
type earlyValue struct{ cause error }

func (e earlyValue) Error() string {
	return "firestorex: Result.Value called before Group.Wait on a read that failed: " + e.cause.Error()
}

func (r *Result[T]) run(read func(context.Context) (T, error)) {
	set := r.set
	select {
	case set.slots <- struct{}{}:
		defer func() {
			// A failed read keeps its slot, or another could begin before the
			// group is cancelled.
			if r.err == nil {
				<-set.slots
			}
		}()
	case <-r.wanted:
	case <-set.ctx.Done():
	}
	if set.ctx.Err() != nil {
		r.err = retry.Ended(set.ctx, nil)
		return
	}
	returned := false
	defer func() {
		if !returned {
			r.err = set.recordPanic(recover())
		}
	}()
	r.value, r.err = read(set.ctx)
	returned = true
}

// recordPanic returns the error of a read that panicked with p or, if p is nil,
// called runtime.Goexit, and makes the set fail with it.
func (set *readSet) recordPanic(p any) error {
	if early, ok := p.(earlyValue); ok {
		return early.cause
	}
	if p == nil {
		p = "runtime.Goexit"
	}
	err := fmt.Errorf("firestorex: panic in a read of a Group: %v\n\n%s", p, debug.Stack())
	set.crash.CompareAndSwap(nil, &err)
	set.reads.Go(func() error { return err }) // after Goexit the read's own goroutine cannot return the error
	return err
}
