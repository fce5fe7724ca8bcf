package firestorex

import (
	"context"

	"github.com/firestorex/firestorex/event"
	"github.com/firestorex/firestorex/internal/transport"
)

// An Observer is told about every call that a client finishes. See
// [Config.Observers], and packages telemetry and advisor. Its method is
//
//	Observe(ctx context.Context, e *Event)
//
// which runs with the caller's context and concurrently with other calls. It
// must be quick, and must neither change the event nor keep its Request.
type Observer = event.Observer

// An Event describes one call with all of its retries: its method, collection,
// request, time, error, RPCs, retries, resumes, hedges and [Cost].
type Event = event.Event

// Cost is a number of billed Reads, Writes and Deletes.
type Cost = event.Cost

// A Meter estimates what the calls under one context are billed, retries, hedges
// and receipts included. It is safe for concurrent use.
type Meter struct{ meter *transport.Meter }

// WithMeter returns a context whose calls count on the returned meter, as well
// as on any meter that ctx already has.
func WithMeter(ctx context.Context) (context.Context, *Meter) {
	ctx, meter := transport.WithMeter(ctx)
	m := &Meter{meter}
	return context.WithValue(ctx, meterKey{}, m), m
}

// Cost returns the operations so far. It cannot see the index entries behind a
// sum or an average, nor rows that the server sent after a query was stopped.
func (m *Meter) Cost() Cost { return m.meter.Cost() }
