package transport

import (
	"context"
	"sync/atomic"

	"github.com/firestorex/firestorex/event"
)

// A tally counts what one call did. Hedges and asides add to it concurrently. A
// nil tally counts nothing.
type tally struct {
	counts [numCounts]atomic.Int64
	meter  *Meter
}

type count int

const (
	billedReads count = iota
	billedWrites
	billedDeletes
	rpcs
	retries
	resumes
	hedges
	unknowns
	numCounts
)

// newTally returns a tally for a call under ctx, or nil if nobody would read it.
func (t *Transport) newTally(ctx context.Context) *tally {
	meter, _ := ctx.Value(meterKey{}).(*Meter)
	if meter == nil && len(t.config.Observers) == 0 {
		return nil
	}
	return &tally{meter: meter}
}

func (t *tally) add(c count, n int64) {
	if t == nil {
		return
	}
	t.counts[c].Add(n)
	for m := t.meter; m != nil && c <= billedDeletes; m = m.parent {
		m.billed[c].Add(n)
	}
}

// drain moves the counts so far into e.
func (t *tally) drain(e *event.Event) {
	take := func(c count) int64 { return t.counts[c].Swap(0) }
	e.Cost = event.Cost{Reads: take(billedReads), Writes: take(billedWrites), Deletes: take(billedDeletes)}
	e.RPCs, e.Retries, e.Resumes = int(take(rpcs)), int(take(retries)), int(take(resumes))
	e.Hedges, e.Unknown = int(take(hedges)), int(take(unknowns))
}

type meterKey struct{}

// A Meter adds up the billed operations of the calls under one context.
type Meter struct {
	parent *Meter
	billed [billedDeletes + 1]atomic.Int64
}

// WithMeter returns a context whose calls count on a new meter, and on any that ctx has.
func WithMeter(ctx context.Context) (context.Context, *Meter) {
	parent, _ := ctx.Value(meterKey{}).(*Meter)
	m := &Meter{parent: parent}
	return context.WithValue(ctx, meterKey{}, m), m
}

// Cost returns the operations so far.
func (m *Meter) Cost() event.Cost {
	return event.Cost{Reads: m.billed[billedReads].Load(), Writes: m.billed[billedWrites].Load(), Deletes: m.billed[billedDeletes].Load()}
}
