package observe

import (
	"context"
	"sync"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc"

	"github.com/firestorex/firestorex/event"
	"github.com/firestorex/firestorex/internal/transport/rpc"
)

// Duplex bills and reports a Listen or a Write stream, if anyone is watching. own is as in [rpc.Call].
func (r *Reporter) Duplex(ctx context.Context, stream grpc.ClientStream, own bool) grpc.ClientStream {
	tally := r.newTally(ctx)
	if tally == nil {
		return stream
	}
	tally.Add(rpc.RPCs, 1)
	return &observedDuplex{ClientStream: stream, reporter: r, ctx: ctx, tally: tally, own: own}
}

type observedDuplex struct {
	grpc.ClientStream
	reporter *Reporter
	ctx      context.Context
	tally    *rpc.Tally
	own      bool

	mu        sync.Mutex
	target    event.Event // the latest target that was added
	unbilled  bool        // which has not cost its one read yet
	current   bool        // which has had all its first results
	documents int
}

func (d *observedDuplex) report(e event.Event) {
	e.Own = d.own
	d.tally.MoveTo(&e)
	d.reporter.Emit(d.ctx, &e)
}

func (d *observedDuplex) SendMsg(m any) error {
	switch request := m.(type) {
	case *pb.WriteRequest:
		if len(request.GetWrites()) > 0 {
			billWrites(rpc.Call{Request: request, Tally: d.tally}, nil)
			d.report(newEvent("Write", request))
		}
	case *pb.ListenRequest:
		if request.GetAddTarget() != nil {
			d.mu.Lock()
			d.target, d.unbilled, d.current = newEvent("Listen", request), true, false
			d.report(d.target)
			d.target.Request = nil
			d.mu.Unlock()
		}
	}
	return d.ClientStream.SendMsg(m)
}

func (d *observedDuplex) RecvMsg(m any) error {
	err := d.ClientStream.RecvMsg(m)
	if reply, ok := m.(*pb.ListenResponse); ok && err == nil {
		d.heard(reply)
	}
	return err
}

func (d *observedDuplex) heard(reply *pb.ListenResponse) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change := reply.GetTargetChange()
	switch {
	case reply.GetDocumentChange() != nil || reply.GetDocumentRemove() != nil:
		d.documents++
		d.unbilled = false
		d.tally.Add(rpc.BilledReads, 1)
	case change.GetTargetChangeType() == pb.TargetChange_CURRENT:
		if d.current = true; d.unbilled {
			d.tally.Add(rpc.BilledReads, 1)
		}
	case change.GetReadTime() != nil && d.current && (d.documents > 0 || d.unbilled):
		snapshot := d.target
		snapshot.Start, snapshot.Documents = time.Now(), d.documents
		d.documents, d.unbilled = 0, false
		d.report(snapshot)
	}
}
