package bulk

import (
	"errors"
	"slices"
	"sync"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/wire"
)

const (
	bufferBytes  = 16 << 20
	bufferWrites = 4096

	batchBytes  = 2 << 20
	batchWrites = 100
	// Below the cap, a batch holds this fraction of a second's traffic, which
	// keeps the pace even. At 500 a second that is the official SDKs' 20 writes.
	batchesPerSecond = 25
	// Up to this many requests go out however little they hold. Beyond them a
	// batch waits until it is full or a request returns, so no timer is needed.
	eagerRequests = 4
)

// A queuedWrite is a write that has been accepted, and whose outcome is not yet known.
type queuedWrite struct {
	write   *pb.Write
	name    string // the full name of its document
	size    int
	flushes *sync.WaitGroup // holds up the calls of Flush that come after it
}

// bufferSpace returns how much of the buffer the write takes. Small writes are
// rounded up, so that one limit bounds both their number and their size.
func (q queuedWrite) bufferSpace() int64 {
	return int64(min(max(q.size, bufferBytes/bufferWrites), bufferBytes))
}

// enqueue takes over a write for which space in the buffer has been acquired.
func (w *Writer) enqueue(q queuedWrite) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		w.buffer.Release(q.bufferSpace())
		return ErrClosed
	}
	q.flushes = w.unflushed
	q.flushes.Add(1)
	w.outcomes.accepted.Add(1)

	if waiting, busy := w.waiting[q.name]; busy {
		w.waiting[q.name] = append(waiting, q)
		return nil
	}
	w.waiting[q.name] = nil
	w.ready = append(w.ready, q)
	w.dispatch()
	return nil
}

// dispatch starts every request that is due. The caller holds w.mu.
func (w *Writer) dispatch() {
	for len(w.ready) > 0 && w.inFlight < w.concurrency {
		if w.fullBatch == 0 {
			w.fullBatch = w.batchSize(wire.CollectionID(w.ready[0].name))
		}
		if len(w.ready) < w.fullBatch && w.inFlight >= eagerRequests {
			return
		}
		batch := w.take(min(w.fullBatch, len(w.ready)))
		w.fullBatch = 0
		w.inFlight++
		go func() {
			writes := make([]*pb.Write, len(batch))
			for i, q := range batch {
				writes[i] = q.write
			}
			w.outcomes.record(writes, w.send(writes))
			w.release(batch)
		}()
	}
}

// batchSize returns how many writes to a collection fill a batch at the ramp's present pace.
func (w *Writer) batchSize(collectionID string) int {
	return int(min(max(w.client.Ramp(collectionID).Rate()/batchesPerSecond, 1), batchWrites))
}

// take removes up to limit writes from w.ready, and at least one.
func (w *Writer) take(limit int) []queuedWrite {
	n, size := 1, w.ready[0].size
	for ; n < limit; n++ {
		if size += w.ready[n].size; size > batchBytes {
			break
		}
	}
	batch := slices.Clone(w.ready[:n])
	w.ready = slices.Delete(w.ready, 0, n)
	return batch
}

// send returns the outcome of each write. The client paces and retries them, and
// lets an invalid one fail alone.
func (w *Writer) send(writes []*pb.Write) []error {
	if w.ctx.Err() != nil {
		return slices.Repeat([]error{retry.Ended(w.ctx, nil)}, len(writes))
	}
	errs := make([]error, len(writes))
	for i, outcome := range w.client.BatchWrite(w.ctx, writes) {
		errs[i] = w.matchContext(outcome.Err)
	}
	return errs
}

// matchContext lets the error of a write that was cut short by the end of the
// context match the context's error, which a bare status code does not.
func (w *Writer) matchContext(err error) error {
	switch {
	case err == nil || w.ctx.Err() == nil:
		return err
	case errors.Is(err, retry.ErrOutcomeUnknown):
		return retry.Unknown(w.ctx.Err())
	case status.Code(err) == status.FromContextError(w.ctx.Err()).Code():
		return retry.Ended(w.ctx, nil)
	default:
		return err
	}
}

// release frees the buffer space of a finished batch, and makes the next write
// to each of its documents ready.
func (w *Writer) release(batch []queuedWrite) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var space int64
	for _, q := range batch {
		if waiting := w.waiting[q.name]; len(waiting) > 0 {
			w.ready = append(w.ready, waiting[0])
			waiting[0] = queuedWrite{}
			w.waiting[q.name] = waiting[1:]
		} else {
			delete(w.waiting, q.name)
		}
		space += q.bufferSpace()
		q.flushes.Done()
	}
	w.buffer.Release(space)
	w.inFlight--
	w.dispatch()
}
