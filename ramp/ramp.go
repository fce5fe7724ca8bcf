// Package ramp paces traffic by Firestore's 500/50/5 rule: start a cold
// collection at 500 operations a second, and add 50% every 5 minutes.
//
// Firestore splits a key range only once it has seen load on it, so the pace
// grows with the traffic that was really sent, never with time alone. Every
// five minutes it becomes one and a half times the average of those minutes.
// With less traffic it falls by at most the same factor in each period, and never
// below the starting pace.
//
// A firestorex client keeps a [Limiter] for each collection and puts it in
// front of bulk writes. Make your own for any other traffic.
package ramp

import (
	"cmp"
	"context"
	"math"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/firestorex/firestorex/internal/errs"
)

// The 500/50/5 rule.
const (
	defaultStart = 500
	growth       = 1.5
	period       = 5 * time.Minute
)

const (
	// maxBurstTime is how much time's worth of operations may go at once. It also
	// bounds how long a caller keeps waiting at a pace that has since changed.
	maxBurstTime = 50 * time.Millisecond
	// pushBackWindow is the time within which calls of PushBack count as one.
	// Requests that were in flight together are refused together, for one reason.
	pushBackWindow = time.Second
	// doublingTime is the time in which the pace doubles after a PushBack.
	doublingTime = 5 * time.Second
	// minRateFraction is the part of the starting pace that PushBack always leaves.
	minRateFraction = 0.1
	// unlimited stands in for an infinite pace, which could not be halved.
	unlimited = 1e12
)

// Options sets the pace. The zero value is Google's rule for one process.
type Options struct {
	// Start is the first pace, in operations a second. Zero means 500, or Max
	// if that is lower. For a collection that is already warm, give the rate
	// that it is known to take. A million or more in effect turns pacing off.
	Start float64
	// Max is the pace at which growth stops. Zero means that it never does.
	Max float64
	// Processes is the number of processes that share Start and Max. Each
	// takes an equal part, without talking to the others. Zero means one.
	Processes int
}

func (o Options) validate() error {
	switch {
	case o.Start < 0 || math.IsNaN(o.Start):
		return errs.Invalid("ramp: Options.Start is %v, and must be zero or more", o.Start)
	case o.Max < 0 || math.IsNaN(o.Max):
		return errs.Invalid("ramp: Options.Max is %v, and must be zero or more", o.Max)
	case o.Max > 0 && o.Max < o.Start:
		return errs.Invalid("ramp: Options.Max is %v, and must not be below Start (%v)", o.Max, o.Start)
	case o.Processes < 0:
		return errs.Invalid("ramp: Options.Processes is %d, and must be zero or more", o.Processes)
	default:
		return nil
	}
}

// A Limiter delays operations so that they keep to the pace. It is safe for concurrent
// use, starts no goroutine and needs no closing.
type Limiter struct {
	start, max float64
	// waiters lets one caller at a time take tokens from the bucket, so that nobody
	// reserves tokens far ahead at a pace that may change meanwhile.
	waiters *semaphore.Weighted

	mu          sync.Mutex
	bucket      *rate.Limiter
	rampRate    float64   // the pace that the 500/50/5 rule allows after the traffic so far
	periodStart time.Time // when this period began
	sent        float64   // operations in this period
	reducedRate float64   // the pace just after the last PushBack
	reducedAt   time.Time // zero if there has been none
}

// New returns a limiter for a cold collection. opts may be nil.
func New(opts *Options) (*Limiter, error) {
	o := *cmp.Or(opts, &Options{})
	if err := o.validate(); err != nil {
		return nil, err
	}
	parts := float64(max(o.Processes, 1))
	maxRate := min(cmp.Or(o.Max, unlimited), unlimited) / parts
	start := min(cmp.Or(o.Start, defaultStart)/parts, maxRate)
	return &Limiter{
		start:       start,
		max:         maxRate,
		waiters:     semaphore.NewWeighted(1),
		bucket:      rate.NewLimiter(rate.Limit(start), burst(start)),
		rampRate:    start,
		periodStart: time.Now(),
	}, nil
}

// Wait blocks until n operations may be sent, and counts them as sent. Callers
// are served in the order of their arrival, and n may be of any size. If ctx
// ends first, Wait returns its error and counts nothing.
func (l *Limiter) Wait(ctx context.Context, n int) error {
	if n < 0 {
		return errs.Invalid("ramp: cannot wait for %d operations", n)
	}
	if err := l.waiters.Acquire(ctx, 1); err != nil {
		return err
	}
	defer l.waiters.Release(1)
	for left := n; left > 0; {
		r, taken := l.reserve(left)
		if delay := r.Delay(); delay > 0 {
			select {
			case <-time.After(delay):
			case <-ctx.Done():
				r.Cancel()
				return ctx.Err()
			}
		}
		left -= taken
	}
	l.Record(n)
	return nil
}

// Record counts n operations that were sent without [Limiter.Wait], so that the
// pace grows with them. It is for traffic that must not be delayed, and that is
// kept below [Limiter.Rate] in some other way.
func (l *Limiter) Record(n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pace(time.Now())
	l.sent += float64(max(n, 0))
}

// PushBack reports that the server refused traffic for being too much, as with
// RESOURCE_EXHAUSTED. It halves the pace, down to a tenth of the starting pace.
// Calls within a second count as one. The pace then doubles every five seconds
// until it is back where it was.
func (l *Limiter) PushBack() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now := time.Now(); now.Sub(l.reducedAt) >= pushBackWindow {
		l.reducedRate, l.reducedAt = max(l.pace(now)/2, l.start*minRateFraction), now
	}
}

// Rate returns the present pace of this process, in operations a second.
func (l *Limiter) Rate() float64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.pace(time.Now())
}

// AtMax reports whether the pace has reached Options.Max, and so will grow no further.
func (l *Limiter) AtMax() bool { return l.Rate() >= l.max }

// reserve takes up to n operations, and at most one burst, at the present pace.
func (l *Limiter) reserve(n int) (r *rate.Reservation, taken int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	pace := l.pace(now)
	l.bucket.SetLimitAt(now, rate.Limit(pace))
	l.bucket.SetBurstAt(now, burst(pace))
	taken = min(n, burst(pace))
	return l.bucket.ReserveN(now, taken), taken
}

// pace returns the pace at now. If five-minute periods have ended since the last
// call, it first adjusts rampRate to the traffic that was sent in them.
func (l *Limiter) pace(now time.Time) float64 {
	if ended := int(now.Sub(l.periodStart) / period); ended > 0 {
		average := min(l.sent/period.Seconds(), l.rampRate)
		next := max(average*growth, l.rampRate/growth)
		next /= math.Pow(growth, float64(ended-1)) // the later periods were idle
		l.rampRate = min(max(next, l.start), l.max)
		l.periodStart, l.sent = l.periodStart.Add(time.Duration(ended)*period), 0
	}
	if l.reducedAt.IsZero() {
		return l.rampRate
	}
	return min(l.rampRate, l.reducedRate*math.Exp2(now.Sub(l.reducedAt).Seconds()/doublingTime.Seconds()))
}

func burst(pace float64) int {
	return int(min(max(pace*maxBurstTime.Seconds(), 1), math.MaxInt32))
}
