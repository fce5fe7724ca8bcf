// Package observe holds the steps of the transport's chain that only watch. They tell
// observers about each call, estimate what it is billed, and learn from its replies.
package observe

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/event"
	"github.com/firestorex/firestorex/internal/transport/rpc"
	"github.com/firestorex/firestorex/internal/wire"
)

// A Reporter gives each call a tally if anyone is watching, and tells the observers
// when the call ends or its consumer abandons it.
type Reporter struct {
	Next      rpc.Handler
	Observers []event.Observer
	// RampRate returns the pace of a collection's bulk writes.
	RampRate func(collectionID string) float64
}

type meterKey struct{}

// MeterOf returns the meter on which calls under ctx count, or nil.
func MeterOf(ctx context.Context) *rpc.Meter {
	meter, _ := ctx.Value(meterKey{}).(*rpc.Meter)
	return meter
}

// WithMeter returns a context whose calls count on a new meter, and on any that ctx has.
func WithMeter(ctx context.Context) (context.Context, *rpc.Meter) {
	m := &rpc.Meter{Parent: MeterOf(ctx)}
	return context.WithValue(ctx, meterKey{}, m), m
}

// newTally returns a tally for a call under ctx, or nil if nobody would read it.
func (r *Reporter) newTally(ctx context.Context) *rpc.Tally {
	meter := MeterOf(ctx)
	if meter == nil && len(r.Observers) == 0 {
		return nil
	}
	return &rpc.Tally{Meter: meter}
}

// Emit gives e to every observer.
func (r *Reporter) Emit(ctx context.Context, e *event.Event) {
	for _, observer := range r.Observers {
		observer.Observe(ctx, e)
	}
}

// Handle is the [rpc.Handler].
func (r *Reporter) Handle(ctx context.Context, c rpc.Call) rpc.Stream {
	if c.Tally = r.newTally(ctx); len(r.Observers) == 0 {
		return r.Next(ctx, c)
	}
	o := &observedCall{reporter: r, ctx: ctx, call: c, event: newEvent(c.Method.Name(), rpc.Unpacked(c.Request))}
	o.event.Own = c.Own
	o.replies = r.Next(ctx, c)
	if c.Method.Is(rpc.Streams) && !c.OneReply {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.stop = context.AfterFunc(ctx, o.abandoned)
	}
	return o.nextReply
}

type observedCall struct {
	reporter *Reporter
	ctx      context.Context
	call     rpc.Call
	replies  rpc.Stream
	stop     func() bool

	mu       sync.Mutex
	event    event.Event
	reported bool
}

func (o *observedCall) nextReply() (proto.Message, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	reply, err := o.replies()
	switch {
	case o.reported:
	case errors.Is(err, io.EOF):
		o.report(nil)
	case err != nil:
		o.report(err)
	default:
		o.note(reply)
	}
	return reply, err
}

func (o *observedCall) note(reply proto.Message) {
	if o.call.Method.Is(rpc.Reads) {
		o.event.Documents += documentsIn(reply)
	}
	if row, ok := reply.(*pb.RunQueryResponse); ok {
		o.event.Skipped += int(row.GetSkippedResults())
		o.event.First = cmp.Or(o.event.First, row.GetDocument().GetName())
	}
	if id := rpc.TransactionOf(reply); len(id) > 0 {
		o.event.Transaction = id
	}
	if !o.call.Method.Is(rpc.Streams) {
		o.report(nil)
	}
}

// abandoned reports a stream whose consumer has stopped, which is no failure.
func (o *observedCall) abandoned() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.reported {
		o.report(nil)
	}
}

func (o *observedCall) report(err error) {
	if o.reported = true; o.stop != nil {
		o.stop()
	}
	e := &o.event
	e.Duration, e.Err = time.Since(e.Start), err
	o.call.Tally.MoveTo(e)
	if o.call.Method == rpc.BatchWrite && e.Collection != "" {
		e.RampRate = o.reporter.RampRate(e.Collection)
	}
	o.reporter.Emit(o.ctx, e)
}

func newEvent(method string, request proto.Message) event.Event {
	return event.Event{
		Method: method, Database: rpc.DatabaseOf(request), Collection: firstCollection(request), Request: request,
		Transaction: rpc.TransactionOf(request), ReadOnly: rpc.BeginsReadOnly(request), Start: time.Now(),
	}
}

// firstCollection returns the ID of the first collection that a request touches.
func firstCollection(request proto.Message) string {
	var names []string
	var q *pb.StructuredQuery
	switch r := request.(type) {
	case interface{ GetCollectionId() string }:
		return r.GetCollectionId()
	case interface{ GetStructuredQuery() *pb.StructuredQuery }:
		q = r.GetStructuredQuery()
	case *pb.RunAggregationQueryRequest:
		q = r.GetStructuredAggregationQuery().GetStructuredQuery()
	case *pb.ListenRequest:
		q, names = r.GetAddTarget().GetQuery().GetStructuredQuery(), r.GetAddTarget().GetDocuments().GetDocuments()
	case *pb.BatchGetDocumentsRequest:
		names = r.GetDocuments()
	case *pb.GetDocumentRequest:
		return wire.CollectionID(r.GetName())
	}
	if from := q.GetFrom(); len(from) > 0 {
		return from[0].GetCollectionId()
	}
	if len(names) > 0 {
		return wire.CollectionID(names[0])
	}
	if writes := rpc.WritesIn(request); len(writes) > 0 {
		return wire.CollectionID(wire.Target(writes[0]))
	}
	return ""
}
