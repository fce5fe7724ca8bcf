package advisor

import (
	"fmt"
	"time"
)

const (
	// sustainedFor is how long a rate has to last before it is reported.
	sustainedFor = 2 * time.Second
	// maxGap is the longest time between operations that still counts as steady traffic.
	maxGap = time.Second

	// sequentialIndexRate is the most writes a second that Firestore takes for an
	// index on a field whose values keep rising or falling.
	sequentialIndexRate = 500

	// The 500/50/5 rule starts at coldRate, and raises the rate every rampPeriod.
	coldRate   = 500
	rampPeriod = 5 * time.Minute
	// capacityLasts is how long Firestore keeps the capacity that it added for a load.
	capacityLasts = 24 * time.Hour
)

// A rateLimit is exceeded by rate operations a second that last for sustainedFor,
// or by burst operations in less time than that.
type rateLimit struct{ rate, burst float64 }

var (
	hotWrites               = rateLimit{rate: 5, burst: 100}
	hotReads                = rateLimit{rate: 50, burst: 1000}
	nearSequentialIndexRate = rateLimit{rate: 0.8 * sequentialIndexRate, burst: 3 * sequentialIndexRate}
)

// A rateCounter measures steady traffic. It starts again after a gap of maxGap.
type rateCounter struct {
	start, last int64 // Unix nanoseconds
	count       int
}

// A rateSample is a stretch of traffic that is long or large enough to compare
// with a rateLimit.
type rateSample struct {
	count    int
	span     time.Duration
	exceeded bool
}

// add counts an operation, and reports whether that completed a sample.
func (s *rateCounter) add(t time.Time, l rateLimit) (r rateSample, done bool) {
	now := t.UnixNano()
	if s.count == 0 || time.Duration(now-s.last).Abs() > maxGap {
		*s = rateCounter{start: now, last: now}
	}
	s.last = max(s.last, now)
	r = rateSample{count: s.count, span: time.Duration(s.last - s.start)}
	if r.span >= sustainedFor {
		*s = rateCounter{start: s.last, last: s.last, count: 1}
		r.exceeded = r.rate() >= l.rate
		return r, true
	}
	s.count++
	if r.count = s.count; float64(r.count) >= l.burst {
		s.count, r.exceeded = 0, true
	}
	return r, r.exceeded
}

// rate returns the operations a second. A short burst is averaged over sustainedFor.
func (r rateSample) rate() float64 { return float64(r.count) / max(r.span, sustainedFor).Seconds() }

func (r rateSample) String() string {
	return fmt.Sprintf("%d times in %v", r.count, max(r.span.Round(10*time.Millisecond), 10*time.Millisecond))
}

// rampState records how much traffic the 500/50/5 rule allows a collection.
type rampState struct {
	rateCounter
	allowed float64   // operations a second
	since   time.Time // when the present period began
	peak    float64   // the highest rate in it
}

func (a *Advisor) checkRamp(c *collection, now time.Time) {
	w := &c.ramp
	switch age := now.Sub(w.since); {
	case age > capacityLasts:
		w.allowed, w.since, w.peak = a.startRate, now, 0
	case age >= rampPeriod:
		// The next period starts a whole number of periods after the last, as a
		// ramp.Limiter's does. Otherwise traffic that one paces would be reported.
		w.allowed, w.since, w.peak = max(w.allowed, 1.5*w.peak), w.since.Add(age.Truncate(rampPeriod)), 0
	}
	sample, done := w.add(now, rateLimit{rate: 1.2 * w.allowed, burst: 5 * w.allowed})
	if done {
		w.peak = max(w.peak, sample.rate())
	}
	if sample.exceeded {
		a.report(RuleRamp, c.name,
			"Load data with a bulk.Writer, and put a ramp.Limiter in front of other traffic. If the collection is warm, set Options.WarmRate.",
			"It was used %v, when the 500/50/5 rule allowed %.0f operations a second.", sample, w.allowed)
	}
}
