package rpc

import (
	"sync/atomic"

	"github.com/firestorex/firestorex/event"
)

// A Tally counts what one call did. Hedges and helper calls add to it
// concurrently. A nil Tally counts nothing.
type Tally struct {
	// Meter, if not nil, also receives the billed operations.
	Meter  *Meter
	counts [numCounts]atomic.Int64
}

// A Count is one thing that a Tally counts.
type Count int

// The counts, as in [event.Event].
const (
	BilledReads Count = iota
	BilledWrites
	BilledDeletes
	RPCs
	Retries
	Resumes
	Hedges
	Unknowns
	numCounts
)

// Add adds n to a count.
func (t *Tally) Add(c Count, n int64) {
	if t == nil {
		return
	}
	t.counts[c].Add(n)
	for m := t.Meter; m != nil && c <= BilledDeletes; m = m.Parent {
		m.billed[c].Add(n)
	}
}

// MoveTo moves the counts so far into e.
func (t *Tally) MoveTo(e *event.Event) {
	take := func(c Count) int64 { return t.counts[c].Swap(0) }
	e.Cost = event.Cost{Reads: take(BilledReads), Writes: take(BilledWrites), Deletes: take(BilledDeletes)}
	e.RPCs, e.Retries, e.Resumes = int(take(RPCs)), int(take(Retries)), int(take(Resumes))
	e.Hedges, e.Unknown = int(take(Hedges)), int(take(Unknowns))
}

// A Meter adds up the billed operations of the calls under one context.
type Meter struct {
	// Parent, if not nil, counts them too.
	Parent *Meter
	billed [BilledDeletes + 1]atomic.Int64
}

// Cost returns the operations so far.
func (m *Meter) Cost() event.Cost {
	return event.Cost{Reads: m.billed[BilledReads].Load(), Writes: m.billed[BilledWrites].Load(), Deletes: m.billed[BilledDeletes].Load()}
}
