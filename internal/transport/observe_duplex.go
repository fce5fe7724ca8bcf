package transport

import (
	"context"
	"sync"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/firestorex/firestorex/event"
)

// A duplexWatcher bills and reports a Listen or a Write stream. A nil one does nothing.
type duplexWatcher struct {
	t     *Transport
	ctx   context.Context
	tally *tally

	mu        sync.Mutex
	target    event.Event // the latest target that was added
	unbilled  bool        // which has not cost its one read yet
	current   bool        // which has had all its first results
	documents int
}

func (t *Transport) watchDuplex(ctx context.Context) *duplexWatcher {
	tally := t.newTally(ctx)
	if tally == nil {
		return nil
	}
	tally.add(rpcs, 1)
	return &duplexWatcher{t: t, ctx: ctx, tally: tally}
}

func (w *duplexWatcher) report(e event.Event) {
	w.tally.drain(&e)
	w.t.emit(w.ctx, &e)
}

func (w *duplexWatcher) wrote(request *pb.WriteRequest) {
	if w != nil {
		billWrites(call{request: request, tally: w.tally}, nil)
		w.report(newEvent(w.ctx, "Write", request))
	}
}

func (w *duplexWatcher) listened(request *pb.ListenRequest) {
	if w == nil || request.GetAddTarget() == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.target, w.unbilled, w.current = newEvent(w.ctx, "Listen", request), true, false
	w.report(w.target)
	w.target.Request = nil
}

func (w *duplexWatcher) heard(reply *pb.ListenResponse) {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	change := reply.GetTargetChange()
	switch {
	case reply.GetDocumentChange() != nil || reply.GetDocumentRemove() != nil:
		w.documents++
		w.unbilled = false
		w.tally.add(billedReads, 1)
	case change.GetTargetChangeType() == pb.TargetChange_CURRENT:
		if w.current = true; w.unbilled {
			w.tally.add(billedReads, 1)
		}
	case change.GetReadTime() != nil && w.current && (w.documents > 0 || w.unbilled):
		snapshot := w.target
		snapshot.Start, snapshot.Documents = time.Now(), w.documents
		w.documents, w.unbilled = 0, false
		w.report(snapshot)
	}
}
