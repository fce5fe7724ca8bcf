package transport

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/firestorex/firestorex/event"
	"github.com/firestorex/firestorex/internal/hint"
	"github.com/firestorex/firestorex/internal/wire"
	"google.golang.org/protobuf/proto"
)

// observe gives each call a tally if anyone is watching, and tells the observers
// when the call ends or its consumer abandons it.
func (t *Transport) observe(next handler) handler {
	return func(ctx context.Context, c call) stream {
		if c.tally = t.newTally(ctx); len(t.config.Observers) == 0 {
			return next(ctx, c)
		}
		o := &observed{t: t, ctx: ctx, call: c, event: newEvent(ctx, c.method.name(), c.request)}
		o.replies = next(ctx, c)
		if _, point := pointRead(c.request); c.method.is(streams) && !point {
			o.mu.Lock()
			defer o.mu.Unlock()
			o.stop = context.AfterFunc(ctx, o.abandoned)
		}
		return o.nextReply
	}
}

type observed struct {
	t       *Transport
	ctx     context.Context
	call    call
	replies stream
	stop    func() bool

	mu       sync.Mutex
	event    event.Event
	reported bool
}

func (o *observed) nextReply() (proto.Message, error) {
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

func (o *observed) note(reply proto.Message) {
	if o.call.method.is(reads) {
		o.event.Documents += documentsIn(reply)
	}
	if row, ok := reply.(*pb.RunQueryResponse); ok {
		o.event.Skipped += int(row.GetSkippedResults())
		o.event.First = cmp.Or(o.event.First, row.GetDocument().GetName())
	}
	if id := transactionOf(reply); len(id) > 0 {
		o.event.Transaction = id
	}
	if !o.call.method.is(streams) {
		o.report(nil)
	}
}

// abandoned reports a stream whose consumer has stopped, which is no failure.
func (o *observed) abandoned() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.reported {
		o.report(nil)
	}
}

func (o *observed) report(err error) {
	if o.reported = true; o.stop != nil {
		o.stop()
	}
	e := &o.event
	e.Duration, e.Err = time.Since(e.Start), err
	o.call.tally.drain(e)
	if o.call.method == batchWrite && e.Collection != "" {
		e.RampRate = o.t.Ramp(e.Collection).Rate()
	}
	o.t.emit(o.ctx, e)
}

func (t *Transport) emit(ctx context.Context, e *event.Event) {
	for _, observer := range t.config.Observers {
		observer.Observe(ctx, e)
	}
}

func newEvent(ctx context.Context, method string, request proto.Message) event.Event {
	return event.Event{
		Method: method, Database: databaseOf(request), Collection: firstCollection(request), Request: request,
		Transaction: transactionOf(request), ReadOnly: beginsReadOnly(request), Start: time.Now(), Own: hint.IsOwn(ctx),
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
		return collectionOf(r.GetName())
	}
	if from := q.GetFrom(); len(from) > 0 {
		return from[0].GetCollectionId()
	}
	if len(names) > 0 {
		return collectionOf(names[0])
	}
	if writes := writesIn(request); len(writes) > 0 {
		return collectionOf(wire.Target(writes[0]))
	}
	return ""
}
