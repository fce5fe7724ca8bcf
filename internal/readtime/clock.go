package readtime

import (
	"sync"
	"time"
)

const (
	// A reading is trusted for this long. The local clock may stop while a machine sleeps.
	trustFor = 5 * time.Minute
	// The two clocks are taken to differ in speed by at most one part in maxDrift.
	maxDrift = 5000
	// A reply this far behind the estimate means that the server's clock was set back.
	setBack = 2 * time.Second
	// serverUncertainty covers the error of the server's own clock.
	serverUncertainty = 20 * time.Millisecond
)

// A Clock estimates the server's time from the times in its replies, without
// looking at the local time of day. A reply's time was read between the sending
// of the request and the reply's arrival, so each gives a bound on either side.
// The zero value knows nothing yet.
type Clock struct {
	// Skipped, if set, returns how much time a test has skipped. That time counts as
	// having passed here too.
	Skipped func() time.Duration

	mu       sync.Mutex
	earliest reading   // the server's clock was at least this
	latest   reading   // and at most this
	heard    time.Time // when the last reply came
	newest   time.Time // the newest time in any reply
}

// A reading pairs a time of the server's, less what was skipped, with a local one.
type reading struct{ server, local time.Time }

// at returns the server's time at another local time. side is -1 to err early and 1 to err late.
func (r reading) at(local time.Time, side int64) time.Time {
	elapsed := local.Sub(r.local)
	return r.server.Add(elapsed + time.Duration(side*int64(elapsed.Abs()))/maxDrift)
}

func (c *Clock) skipped() time.Duration {
	if c.Skipped == nil {
		return 0
	}
	return c.Skipped()
}

// Learn records the server's present time, from the reply to a call that took took.
func (c *Clock) Learn(server time.Time, took time.Duration) {
	now := time.Now()
	server = server.Add(-c.skipped())
	c.mu.Lock()
	defer c.mu.Unlock()
	first := c.heard.IsZero()
	if behind := c.earliest.at(now, -1).Sub(server); first || behind < 0 || behind > took+setBack {
		c.earliest = reading{server, now}
	}
	// The upper bound gives way to a tighter one, and to a reply that contradicts it.
	if bound := c.latest.at(now, 1); first || bound.After(server.Add(took)) || bound.Before(server) {
		c.latest = reading{server, now.Add(-took)}
	}
	c.heard = now
}

// Saw records any read or commit time that the server gave, present or past.
func (c *Clock) Saw(t time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t.After(c.newest) {
		c.newest = t
	}
}

// Now returns the server's time, or false if no recent reply has told it. The
// estimate is never ahead, so a read at that time is never in the future.
func (c *Clock) Now() (time.Time, bool) {
	m := c.Mark()
	return m.estimate, !m.estimate.IsZero()
}

// NowOrLocal returns the server's time if it is known, and otherwise the local time.
func (c *Clock) NowOrLocal() time.Time {
	if now, ok := c.Now(); ok {
		return now
	}
	return time.Now().Add(c.skipped())
}

// A Moment is a point in local time whose place on the server's clock may be asked later.
type Moment struct {
	local    time.Time
	skipped  time.Duration
	estimate time.Time // zero if the server's time was not known then
	limit    time.Time // the latest that it could then be, or zero likewise
	newest   time.Time
}

// Mark returns the present moment.
func (c *Clock) Mark() Moment {
	m := Moment{local: time.Now(), skipped: c.skipped()}
	c.mu.Lock()
	defer c.mu.Unlock()
	if m.newest = c.newest; !c.heard.IsZero() && longest(c.heard, m.local) <= trustFor {
		m.estimate, m.limit = c.earliest.at(m.local, -1).Add(m.skipped), c.latest.at(m.local, 1).Add(m.skipped)
	}
	return m
}

// longest returns the time from a to b by whichever local clock says more. The
// monotonic one stops while a machine sleeps, and the wall clock can be set back.
func longest(a, b time.Time) time.Duration { return max(b.Sub(a), b.Round(0).Sub(a.Round(0))) }

// Before returns a server time that lies before m, so any write that was sent after m
// has a later commit time. The clock must have had a reply, before m or since.
func (c *Clock) Before(m Moment) time.Time {
	estimate := m.estimate
	if estimate.IsZero() {
		c.mu.Lock()
		estimate = c.earliest.server.Add(m.skipped - longest(m.local, c.earliest.local))
		c.mu.Unlock()
	}
	if estimate = estimate.Add(-serverUncertainty).Truncate(time.Microsecond); estimate.After(m.newest) {
		return estimate
	}
	return m.newest
}

// Span returns the earliest and the latest that the server's clock can have shown
// at m. It narrows as replies come.
func (c *Clock) Span(m Moment) (from, to time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	from, to = c.earliest.at(m.local, -1).Add(m.skipped), c.latest.at(m.local, 1).Add(m.skipped)
	// Replies from long after m tell less about it than those before, unless they
	// contradict them, as they do once the machine has slept.
	if m.limit.Before(to) && !m.limit.Before(from) {
		to = m.limit
	}
	if to.Before(from) {
		to = from
	}
	return from, to
}
