package firestorex

import (
	"context"

	"github.com/firestorex/firestorex/event"
	"github.com/firestorex/firestorex/internal/transport/observe"
	"github.com/firestorex/firestorex/internal/transport/rpc"
)

// An Observer is told about every call that a client finishes. See [event.Observer],
// [Config.Observers], and packages telemetry and advisor.
type Observer = event.Observer

// An Event describes one call with all of its retries. [event.Event] lists its fields.
type Event = event.Event

// Cost is a number of billed reads, writes and deletes. [event.Cost] lists its fields.
type Cost = event.Cost

// A Meter estimates what the calls under one context are billed, retries, hedges
// and receipts included. It is safe for concurrent use.
type Meter struct{ meter *rpc.Meter }

// WithMeter returns a context whose calls count on the returned meter, as well
// as on any meter that ctx already has.
func WithMeter(ctx context.Context) (context.Context, *Meter) {
	ctx, meter := observe.WithMeter(ctx)
	m := &Meter{meter}
	return context.WithValue(ctx, meterKey{}, m), m
}

// Cost returns the operations so far. It cannot see the index entries behind a
// sum or an average, nor rows that the server sent after a query was stopped.
func (m *Meter) Cost() Cost { return m.meter.Cost() }
