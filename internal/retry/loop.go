package retry

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/cenkalti/backoff/v4"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// A wait starts at one round trip, within these bounds, and doubles up to maxWait.
	minFirstWait = 2 * time.Millisecond
	maxFirstWait = 100 * time.Millisecond
	maxWait      = time.Second
	// An overloaded service gets at least this much rest.
	minOverloadWait = 25 * time.Millisecond
	// A call gives up after this many [Suspect] failures, as the SDK's Get does.
	maxSuspects = 5
	// maxThrottledRead is how long a read goes on after RESOURCE_EXHAUSTED. That
	// code also stands for a spent quota and for a query that needs too much memory.
	maxThrottledRead = 3 * time.Second
)

// A Loop paces the attempts of one call.
type Loop struct {
	policy     *Policy
	streamRead bool
	unbounded  bool                        // an attempt may wait for its reply for ever
	waits      *backoff.ExponentialBackOff // nil until an attempt fails
	since      time.Time                   // when progress stopped
	last       error                       // the latest failure
	failures   int
	suspects   int
	cutShort   bool      // the end of an outage has cut one of its waits short
	throttled  time.Time // when the server first said RESOURCE_EXHAUSTED
}

// Loop returns the state for a new call.
func (p *Policy) Loop() Loop { return Loop{policy: p} }

// StreamLoop is [Policy.Loop] for a get, a query or an aggregation. The official
// SDK waits for those for ever, and reports RESOURCE_EXHAUSTED at once. One that is
// made for a write waits no longer than the write would.
func (p *Policy) StreamLoop(forWrite bool) Loop {
	return Loop{policy: p, streamRead: true, unbounded: !forWrite && p.TimeoutIsDefault()}
}

// Progress records that the call got somewhere, which renews its time and its waits.
func (l *Loop) Progress() {
	if l.failures > 0 {
		*l = Loop{policy: l.policy, streamRead: l.streamRead, unbounded: l.unbounded}
	}
}

// Failures counts the attempts that failed since the last progress.
func (l *Loop) Failures() int { return l.failures }

// HasUsedShare reports whether a call that has neither a deadline nor a timeout of the
// user's choosing has been failing for one nth of the default timeout.
func (l *Loop) HasUsedShare(ctx context.Context, n int) bool {
	return l.policy.TimeoutIsDefault() && l.remaining(ctx) <= DefaultTimeout-DefaultTimeout/time.Duration(n)
}

// Excuse takes d, which the call did not spend on failing, off its time.
func (l *Loop) Excuse(d time.Duration) { l.since = l.since.Add(d) }

// Renew gives the call all of its time again, but not its short waits.
func (l *Loop) Renew() { l.since = time.Now() }

// AttemptTimeout returns how long the next attempt may go without progress, or zero
// for no bound. Even the last gets a fair share, since a write that is cut is in doubt.
func (l *Loop) AttemptTimeout(ctx context.Context) time.Duration {
	if _, ok := ctx.Deadline(); ok || l.unbounded {
		return 0
	}
	return max(l.remaining(ctx), l.policy.MinAttemptTimeout())
}

// remaining returns how much longer the call may go without progress. There is
// no bound if ctx has a deadline of its own.
func (l *Loop) remaining(ctx context.Context) time.Duration {
	if _, ok := ctx.Deadline(); ok {
		return math.MaxInt64
	}
	if l.failures == 0 {
		return l.policy.Timeout()
	}
	return l.policy.Timeout() - time.Since(l.since)
}

// Final returns the error for a call whose last attempt failed with err. If the
// caller's time ran out, the error says so and also names the failure before.
func (l *Loop) Final(ctx context.Context, err error) error {
	if errors.Is(err, ErrOutcomeUnknown) || !Expired(ctx) {
		return err
	}
	if l.last != nil && (isContextCode(err) || errors.Is(err, ctx.Err())) {
		err = l.last
	}
	return Ended(ctx, err)
}

// Named is [Loop.Final] for an error that may be a caller's own, which is returned
// as it is. Only the library's error for an ended context gains the failure before.
func (l *Loop) Named(ctx context.Context, err error) error {
	if _, ours := err.(*finalError); ours && isContextCode(err) { //nolint:errorlint // not one that a caller has wrapped
		return l.Final(ctx, err)
	}
	return err
}

// Wait blocks until it is time for another attempt after one that failed with
// err, and returns nil. If there should be none, it returns the call's error.
func (l *Loop) Wait(ctx context.Context, err error) error {
	switch {
	case Expired(ctx):
		return l.Final(ctx, err)
	case !Transient(err) && !TransactionLost(err):
		return err
	case Suspect(err):
		if l.suspects++; l.suspects >= maxSuspects {
			return GiveUp(err)
		}
	}
	before := l.last
	wait := max(l.next(err), ServerDelay(err))
	if wait >= l.remaining(ctx) {
		if TimedOut(err) && before != nil {
			return giveUpAfter(err, before)
		}
		return GiveUp(err)
	}
	if l.streamRead && Throttled(err) {
		// Such a read ends with the server's own code, before its deadline can hide that.
		if l.throttled.IsZero() {
			l.throttled = time.Now()
		}
		deadline, bounded := ctx.Deadline()
		if time.Since(l.throttled)+wait > maxThrottledRead || bounded && 2*(wait+l.policy.RoundTrip()) > time.Until(deadline) {
			return GiveUp(err)
		}
		return l.sleep(ctx, wait, nil)
	}
	if end := l.backOff(ctx, wait, err); end != nil {
		return end
	}
	// A call's first retry does not queue: its trouble may not be the others'.
	if l.failures > 1 && Overloaded(err) {
		if over := l.policy.outage.end(); over != nil {
			return l.sleep(ctx, min(l.policy.outage.hold(), l.remaining(ctx)), over)
		}
	}
	return nil
}

// backOff waits after err. The end of an outage cuts the wait short, but only once for
// each call: if the call fails again, then its trouble was not the outage.
func (l *Loop) backOff(ctx context.Context, wait time.Duration, err error) error {
	if l.cutShort || status.Code(err) != codes.Unavailable || ServerDelay(err) > 0 {
		return l.sleep(ctx, wait, nil)
	}
	start := time.Now()
	end := l.sleep(ctx, wait, l.policy.outage.end())
	l.cutShort = time.Since(start) < wait
	return end
}

// next counts a failure and returns the jittered wait that follows it.
func (l *Loop) next(err error) time.Duration {
	l.last = err
	if l.failures++; l.failures == 1 {
		first := min(max(l.policy.RoundTrip(), minFirstWait), maxFirstWait)
		if Overloaded(err) {
			first = max(first, minOverloadWait)
		}
		stalled, _ := errors.AsType[Stalled](err)
		l.since = time.Now().Add(-time.Duration(stalled))
		l.waits = backoff.NewExponentialBackOff(backoff.WithInitialInterval(first), backoff.WithMultiplier(2),
			backoff.WithMaxInterval(maxWait), backoff.WithMaxElapsedTime(0))
	}
	return l.waits.NextBackOff()
}

func (l *Loop) sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) error {
	select {
	case <-time.After(d):
	case <-wake:
	case <-ctx.Done():
		return Ended(ctx, l.last)
	case <-l.policy.closed:
		return ErrClosed
	}
	return nil
}
