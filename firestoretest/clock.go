package firestoretest

import (
	"fmt"
	"sync"
	"time"
)

// Now returns the time on the server's clock.
func (s *Server) Now() time.Time { return s.clock.now() }

// Advance moves the server's clock forward by d, so that what was written so far
// is d older. After Advance(time.Minute), stale reads see it. Advance panics if
// d is negative.
//
// An emulator's clock cannot be moved. In front of one, the server shifts the
// read, commit, create and update times that pass through it, which gives reads
// the same view, and it rolls back the transactions that have expired. Server
// timestamps in fields and the age limit of read times stay on the emulator's
// clock, which must be this machine's.
func (s *Server) Advance(d time.Duration) {
	if d < 0 {
		panic(fmt.Sprintf("firestoretest: Advance(%v): the clock only moves forward", d))
	}
	s.clock.advance(d)
	s.backend.clockMoved()
}

// A clock is the machine's clock with jumps in it.
type clock struct {
	mu    sync.RWMutex
	jumps []jump
	ahead time.Duration // the sum of the jumps
}

// A jump moves every machine time later than at.
type jump struct {
	at time.Time
	by time.Duration
}

func (c *clock) now() time.Time {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return time.Now().Add(c.ahead)
}

func (c *clock) advance(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// Firestore's times are whole microseconds, and must stay so when shifted.
	d = (d + time.Microsecond - 1).Truncate(time.Microsecond)
	c.jumps = append(c.jumps, jump{time.Now().Truncate(time.Microsecond), d})
	c.ahead += d
}

func (c *clock) moved() bool { return c.skipped() > 0 }

// skipped returns how far the clock has been moved.
func (c *clock) skipped() time.Duration {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.ahead
}

// fromMachine returns what this clock showed at machine time t.
func (c *clock) fromMachine(t time.Time) time.Time {
	c.mu.RLock()
	defer c.mu.RUnlock()
	shown := t
	for _, j := range c.jumps {
		if t.After(j.at) {
			shown = shown.Add(j.by)
		}
	}
	return shown
}

// toMachine reverses fromMachine. A time that a jump skipped is the moment of
// that jump.
func (c *clock) toMachine(t time.Time) time.Time {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, j := range c.jumps {
		if !t.After(j.at.Add(j.by)) {
			if t.After(j.at) {
				return j.at
			}
			return t
		}
		t = t.Add(-j.by)
	}
	return t
}
