// Package readtime carries a snapshot time in a context, and keeps the estimate
// of the server's clock that turns "15 seconds ago" into one.
package readtime

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/firestorex/firestorex/internal/errs"
)

// Ages from roundFrom up are rounded to a whole second, so that contexts made
// in the same second read one snapshot and can share reads.
const roundFrom = 10 * time.Second

// A Pin is the snapshot that every read under one context sees.
type Pin struct {
	made time.Time
	age  time.Duration
	err  error
	at   atomic.Pointer[time.Time]
}

// Ago returns a pin at age before now on the server's clock.
func Ago(age time.Duration) *Pin {
	p := &Pin{made: time.Now(), age: age}
	if age < 0 {
		p.err = errs.Invalid("stale: the age %v is negative", age)
	}
	return p
}

// At returns a pin at t, cut to the microsecond as the service demands.
func At(t time.Time) *Pin {
	p := &Pin{}
	if t.IsZero() {
		p.err = errs.Invalid("stale: the read time is the zero time")
	}
	t = t.Truncate(time.Microsecond)
	p.at.Store(&t)
	return p
}

// Time returns the pinned time. It reports false for a pin made by [Ago] under
// which nothing has been read yet.
func (p *Pin) Time() (time.Time, bool) {
	if at := p.at.Load(); at != nil {
		return *at, true
	}
	return time.Time{}, false
}

// Resolve returns the pinned time, fixing it from serverNow on first use.
func (p *Pin) Resolve(serverNow func() (time.Time, error)) (time.Time, error) {
	if at, ok := p.Time(); ok || p.err != nil {
		return at, p.err
	}
	now, err := serverNow()
	if err != nil {
		return time.Time{}, err
	}
	unit := time.Microsecond
	if p.age >= roundFrom {
		unit = time.Second
	}
	at := now.Add(-time.Since(p.made) - p.age).Truncate(unit)
	p.at.CompareAndSwap(nil, &at)
	return *p.at.Load(), nil
}

type pinKey struct{}

// With returns a context whose reads see p. A nil p makes them strong.
func With(ctx context.Context, p *Pin) context.Context {
	if p == nil && From(ctx) == nil {
		return ctx
	}
	return context.WithValue(ctx, pinKey{}, p)
}

// From returns the pin of ctx, or nil if its reads are strong.
func From(ctx context.Context) *Pin {
	p, _ := ctx.Value(pinKey{}).(*Pin)
	return p
}
