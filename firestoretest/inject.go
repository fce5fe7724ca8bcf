package firestoretest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/status"
)

// An Injection is a [Fault] at work on a server.
type Injection struct {
	fault   Fault
	answer  *status.Status
	started time.Time
	server  *Server
	fired   chan struct{}
	removed chan struct{}

	mu   sync.Mutex
	rand *rand.Rand
	seen int
	hits int
}

// Inject applies f to the calls that arrive from now on. Faults act in the order
// injected, delays first, so a call that one rejects is not seen by the next.
// Inject panics if f was made with a bad argument.
//
// If a fault keeps a new transaction's ID from its client, that transaction holds
// its locks until it expires, as in production. See [Server.ExpireTransactions]
// and [Fault.ReleaseLocks].
func (s *Server) Inject(f Fault) *Injection {
	answer, err := f.require(f.effect != nil, "the Fault is a zero value").check()
	if err != nil {
		panic(fmt.Errorf("firestoretest: Inject: %w", err))
	}
	in := &Injection{
		fault:   f,
		answer:  answer,
		started: time.Now(),
		server:  s,
		fired:   make(chan struct{}),
		removed: make(chan struct{}),
	}
	s.faults.add(in)
	return in
}

func (f Fault) check() (*status.Status, error) {
	answer, err := f.answer()
	return answer, errors.Join(f.err, err)
}

// Heal removes every injected fault, pause and throttle.
func (s *Server) Heal() {
	s.link.heal()
	for _, in := range s.faults.list() {
		in.Remove()
	}
}

// Remove ends the fault, and releases the calls that it stalls. Removing it
// again does nothing.
func (in *Injection) Remove() {
	fs := &in.server.faults
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if i := slices.Index(fs.active, in); i >= 0 {
		fs.active = slices.Concat(fs.active[:i], fs.active[i+1:])
		close(in.removed)
	}
}

// Hits returns how many calls, or writes, the fault has hit.
func (in *Injection) Hits() int {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.hits
}

// Fired returns a channel that is closed at the fault's first hit.
func (in *Injection) Fired() <-chan struct{} { return in.fired }

// tryHit reports whether the fault is to hit a call that it matches, and counts the
// hit if so. An effect asks at the moment when it is about to act.
func (in *Injection) tryHit() bool {
	select {
	case <-in.removed:
		return false
	default:
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	f := &in.fault
	in.seen++
	over := in.hits == f.times || f.duration > 0 && time.Since(in.started) >= f.duration
	if over || in.seen <= f.skip || in.rand.Float64() >= f.chance {
		return false
	}
	if in.hits++; in.hits == 1 {
		close(in.fired)
	}
	return true
}

// faults is a server's list of injections.
type faults struct {
	seed uint64

	mu       sync.Mutex
	active   []*Injection // replaced on each change, so readers need not copy it
	injected uint64
}

func (fs *faults) add(in *Injection) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.injected++
	in.rand = rand.New(rand.NewPCG(fs.seed, fs.injected))
	if in.fault.isDelay {
		fs.active = slices.Concat([]*Injection{in}, fs.active)
	} else {
		fs.active = slices.Concat(fs.active, []*Injection{in})
	}
}

func (fs *faults) list() []*Injection {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return fs.active
}

// matching returns the injections that may hit c, outermost first.
func (fs *faults) matching(c rpc) []*Injection {
	active := fs.list()
	if len(active) == 0 {
		return nil
	}
	var found []*Injection
	described := c.describe()
	for _, in := range active {
		if in.fault.perWrite || in.fault.matches(described) {
			found = append(found, in)
		}
	}
	return found
}

// withFaults returns a handler that passes a call through the injections, in
// order, on its way to serve.
func withFaults(injections []*Injection, serve handler) handler {
	for _, in := range slices.Backward(injections) {
		next := serve
		serve = func(c rpc) error { return in.fault.effect(in, c, next) }
	}
	return serve
}
