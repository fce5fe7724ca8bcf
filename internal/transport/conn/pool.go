// Package conn is the end of the transport's chain. It dials as the official SDK
// would, spreads calls over connections, notices a connection that has gone
// silent, and makes single attempts.
package conn

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/transport/rpc"
)

const (
	// Google's front end allows 100 streams on a connection and queues the rest.
	streamsPerLink = 90
	// Calls beyond this many full connections queue. Listeners never end, so
	// they have connections of their own, as many as they need.
	maxCallLinks = 16
	// dialTimeout matters only with grpc.WithBlock. Otherwise dialling does not wait.
	dialTimeout = 10 * time.Second
)

// A Pool holds a client's connections, and adds more as they fill.
type Pool struct {
	// Customised is set if the caller's own connection, dial option or token provider
	// could choose credentials for each call, in a way that we cannot see.
	Customised bool

	life    *rpc.Lifetime
	dial    func(context.Context, *link) (*grpc.ClientConn, error) // nil if no more can be made
	minimum int                                                    // connections for calls that are kept when idle

	mu     sync.Mutex
	links  []*link
	closed bool
}

// grow adds a connection. p.mu must be held.
func (p *Pool) grow(ctx context.Context, forListeners bool) error {
	l := newLink(forListeners)
	conn, err := p.dial(ctx, l)
	if err != nil {
		return err
	}
	l.use(conn, p.Customised)
	p.links = append(p.links, l)
	return nil
}

// take returns the link for a new call or listener, with one more stream counted on it.
func (p *Pool) take(forListeners bool) (*link, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, retry.Unsent(retry.ErrClosed)
	}
	best, n := p.choose(forListeners)
	if p.dial != nil && (best == nil || best.streams.Load() >= streamsPerLink && (forListeners || n < maxCallLinks)) {
		ctx, cancel := context.WithTimeout(p.life, dialTimeout)
		defer cancel()
		_ = p.grow(ctx, forListeners) // failing that, the call shares a connection, as it would in the SDK
		best, _ = p.choose(forListeners)
	}
	if best == nil {
		best = p.links[0]
	}
	best.streams.Add(1)
	return best, nil
}

// kept returns how many links of one kind stay open when they are idle.
func (p *Pool) kept(forListeners bool) int {
	if forListeners {
		return 1
	}
	return p.minimum
}

// choose returns the best of the links of one kind that are not silent, and their number.
// That is the least busy of those that the pool keeps. A further link is used only while
// all before it are full, so that it falls idle and is closed once it is not needed.
func (p *Pool) choose(forListeners bool) (best *link, n int) {
	for _, l := range p.links {
		if l.forListeners != forListeners || l.Silent.Load() {
			continue
		}
		n++
		if best == nil || l.streams.Load() < best.streams.Load() && (n <= p.kept(forListeners) || best.streams.Load() >= streamsPerLink) {
			best = l
		}
	}
	return best, n
}

// closeIfSpare closes l if it carries nothing, and is silent or one more than the pool keeps.
func (p *Pool) closeIfSpare(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, n := p.choose(l.forListeners); p.closed || l.streams.Load() > 0 || len(p.links) == 1 || !l.Silent.Load() && n <= p.kept(l.forListeners) {
		return
	}
	p.links = slices.DeleteFunc(p.links, func(other *link) bool { return other == l })
	_ = l.conn.Close()
}

func (p *Pool) snapshot() []*link {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.links)
}

// Conn returns one of the connections. Calls on it bypass the transport.
func (p *Pool) Conn() *grpc.ClientConn { return p.snapshot()[0].conn.Conn() }

// Close closes every connection, a caller's own included.
func (p *Pool) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	var errs []error
	for _, l := range p.links {
		errs = append(errs, l.conn.Close())
	}
	return errors.Join(errs...)
}
