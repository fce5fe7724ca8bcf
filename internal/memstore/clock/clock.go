// Package clock keeps the time of the in-memory Firestore.
package clock

import (
	"math"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/internal/errs"
)

// An Instant is a time in microseconds since 1970, the service's precision.
type Instant int64

// Durations, in the unit of an Instant.
const (
	Millisecond Instant = 1000
	Second              = 1000 * Millisecond
	Minute              = 60 * Second
	Hour                = 60 * Minute
)

// InstantOf returns t, rounded down to microseconds.
func InstantOf(t *timestamppb.Timestamp) Instant { return Instant(t.AsTime().UnixMicro()) }

// Proto returns t as a timestamp.
func (t Instant) Proto() *timestamppb.Timestamp { return timestamppb.New(time.UnixMicro(int64(t))) }

// Forever is later than any time on the clock.
const Forever Instant = math.MaxInt64

// CheckMicroseconds checks a timestamp that names a version.
func CheckMicroseconds(field string, t *timestamppb.Timestamp) error {
	if !t.IsValid() || t.Nanos%1000 != 0 {
		return errs.Invalid("The %s must be a valid timestamp with no more than microsecond precision.", field)
	}
	return nil
}

// A Clock gives out times that never run backwards, whatever its source does.
// Every commit gets a time later than all that were given out before, so what was
// read at one of those never changes. A Clock is not safe for concurrent use.
type Clock struct {
	source func() time.Time
	last   Instant
}

// New returns a clock that follows source.
func New(source func() time.Time) *Clock { return &Clock{source: source} }

// Tick reads the source, and returns the present time.
func (c *Clock) Tick() Instant {
	c.SkipTo(Instant(c.source().UnixMicro()))
	return c.last
}

// Now returns the latest time that was given out. It does not read the source, so
// all steps of one request see the same time.
func (c *Clock) Now() Instant { return c.last }

// NextCommitTime gives out a time later than all before it.
func (c *Clock) NextCommitTime() Instant {
	c.last++
	return c.last
}

// SkipTo moves the clock to t, unless it is past t already.
func (c *Clock) SkipTo(t Instant) { c.last = max(c.last, t) }

// Until returns how long the source will take to reach t.
func (c *Clock) Until(t Instant) time.Duration { return time.UnixMicro(int64(t)).Sub(c.source()) }
