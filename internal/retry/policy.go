package retry

import (
	"cmp"
	"sync/atomic"
	"time"
)

const (
	// DefaultTimeout is how long a call with no deadline may go without progress.
	DefaultTimeout = time.Minute
	// A client counts as unsteady for this long after a reply was lost.
	unsteadyFor = time.Minute
)

// A Policy is what the calls of one client know in common: the round-trip time,
// and whether the service is down.
type Policy struct {
	timeout   time.Duration // zero for the default
	closed    <-chan struct{}
	roundTrip atomic.Int64
	lostReply atomic.Pointer[time.Time] // when the latest was
	outage    outage
}

// NewPolicy returns a policy whose loops stop waiting when closed is closed. A
// zero timeout means [DefaultTimeout].
func NewPolicy(timeout time.Duration, closed <-chan struct{}) *Policy {
	return &Policy{timeout: timeout, closed: closed}
}

// Timeout returns the bound on time without progress.
func (p *Policy) Timeout() time.Duration { return cmp.Or(p.timeout, DefaultTimeout) }

// Closed returns the channel that was given to [NewPolicy].
func (p *Policy) Closed() <-chan struct{} { return p.closed }

// TimeoutIsDefault reports whether the user left the timeout unset. It then never
// ends a call that the official SDK would let go on.
func (p *Policy) TimeoutIsDefault() bool { return p.timeout == 0 }

// MinAttemptTimeout returns how long any attempt may wait for a reply.
func (p *Policy) MinAttemptTimeout() time.Duration { return p.Timeout() / 3 }

// RoundTrip estimates the time that a quick call takes. It is zero at first.
func (p *Policy) RoundTrip() time.Duration { return time.Duration(p.roundTrip.Load()) }

// Down reports whether the service has refused every recent call.
func (p *Policy) Down() bool { return p.outage.down() }

// Unsteady reports whether a reply was lost of late, so that another may well be.
func (p *Policy) Unsteady() bool {
	lost := p.lostReply.Load()
	return lost != nil && time.Since(*lost) < unsteadyFor
}

// TimeOutsideOutage returns the time since start, without the part up to the latest
// sign of an outage. No more than [Policy.MinAttemptTimeout] is left out.
func (p *Policy) TimeOutsideOutage(start time.Time) time.Duration {
	var excused time.Duration
	if seen := p.outage.seen.Load(); seen != nil {
		excused = min(max(seen.Sub(start), 0), p.MinAttemptTimeout())
	}
	return time.Since(start) - excused
}

// Learn records how an attempt was first answered, and how long that took.
func (p *Policy) Learn(err error, took time.Duration) {
	if err != nil {
		p.Failed(err)
		if Overloaded(err) {
			p.outage.refused()
			return
		}
	}
	p.outage.answered()
	// Follow faster replies at once and slower ones slowly, since those are mostly work or locks.
	if old := p.RoundTrip(); old > 0 && took > old {
		took = old + (min(took, 4*old)-old)/16
	}
	p.roundTrip.Store(int64(took))
}

// Failed records how an attempt failed, at its first reply or later.
func (p *Policy) Failed(err error) {
	if Broken(err) {
		p.lostReply.Store(new(time.Now()))
	}
}
