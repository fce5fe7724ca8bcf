package read

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/transport/rpc"
)

// On a silent connection, a read waits this long for a reply that may be buffered
// already, and tries this often to start a second request.
const (
	silentGrace = 50 * time.Millisecond
	silentRetry = time.Second
)

// A race receives the replies of a read's current request. When that keeps the
// consumer waiting, the race sends a second request for the rest, which is called a
// hedge, and goes on with whichever answers first. It does so:
//
//   - soon, for a read of one document that is much slower than usual;
//   - after a third of the client's timeout, for any read outside a transaction;
//   - at once, when the connection has gone silent.
//
// The current request is read on the consumer's goroutine. The hedge runs on a
// timer's, and wakes the consumer by cancelling the request that it has overtaken.
type race struct {
	finisher *Finisher
	read     *read

	mu      sync.Mutex
	state   resumeState
	current *request // nil between attempts
	hedge   *request // nil unless one is under way or has won
	timer   *time.Timer
	waiting bool // the consumer is blocked on the current request
	soon    bool // the timer is set for the first kind of hedge
	futile  bool // no request for the rest would be exact
}

// A request is one RPC of a race. The race's mutex guards what OnLink and a hedge set.
type request struct {
	cancel  context.CancelFunc
	timeout time.Duration
	sent    time.Time
	replies rpc.Stream
	link    *rpc.Link
	traffic rpc.Traffic // when the wait for its next reply began

	won   bool // for a hedge: replies begins with the one that came first
	state resumeState
}

func (q *request) silent() bool { return q != nil && q.link != nil && q.link.Silent.Load() }

func (q *request) transferring() bool {
	return q != nil && q.link != nil && q.link.Transferring(q.traffic)
}

func (q *request) markTraffic() {
	if q != nil && q.link != nil {
		q.traffic = q.link.Traffic()
	}
}

// start sends message as the current request.
func (r *race) start(message proto.Message, timeout time.Duration) {
	ctx, cancel := context.WithCancel(r.read.ctx)
	q := &request{cancel: cancel, timeout: timeout, sent: time.Now()}
	r.mu.Lock()
	r.current, r.soon = q, r.isQuick() && r.finisher.Hedge
	r.beginWait()
	c := r.callFor(q, message)
	r.mu.Unlock()
	q.replies = r.finisher.Next(ctx, c)
	if c.Method.Is(rpc.Streams) && !c.OneReply { // its consumer may take any time to ask
		r.mu.Lock()
		r.waiting = false
		r.mu.Unlock()
	}
}

// isQuick reports whether the read is of the kind that the hedge budget times.
func (r *race) isQuick() bool {
	_, point := rpc.PointRead(r.read.call.Request)
	return point || r.read.call.SharedGets
}

// mayHedge reports whether a second request could do no harm. One that begins a
// transaction would begin another, and a caller's options may be written to.
func (r *race) mayHedge() bool {
	return !r.futile && !r.state.awaitsTransaction() && !r.read.call.Customised()
}

func (r *race) callFor(q *request, message proto.Message) rpc.Call {
	c := r.read.call.With(message)
	c.Timeout = q.timeout
	c.OnLink = func(link *rpc.Link) {
		r.mu.Lock()
		defer r.mu.Unlock()
		q.link = link
		q.markTraffic()
	}
	above := c.OnSilence
	c.OnSilence = func() {
		if above != nil {
			above()
		}
		r.onTimer()
	}
	return c
}

// beginWait sets the timer for the consumer's next wait. r.mu must be held.
func (r *race) beginWait() {
	delay := r.finisher.Policy.MinAttemptTimeout()
	if r.current.silent() {
		delay = silentGrace
	} else if r.soon {
		delay = min(delay, r.finisher.hedges.delay())
	}
	r.waiting = true
	r.current.markTraffic()
	if r.timer == nil {
		r.timer = time.AfterFunc(delay, r.onTimer)
	} else {
		r.timer.Reset(delay)
	}
}

// receive returns the next reply, and whether it holds a result.
func (r *race) receive() (reply proto.Message, progress bool, err error) {
	r.mu.Lock()
	if !r.waiting && !r.state.complete(false) {
		r.beginWait()
	}
	r.mu.Unlock()
	reply, err = r.current.replies()

	r.mu.Lock()
	defer r.mu.Unlock()
	if hedge := r.hedge; hedge != nil && hedge.won {
		r.current, r.state = hedge, hedge.state
		reply, err = hedge.replies()
	} else if hedge != nil {
		hedge.cancel()
	}
	r.hedge, r.waiting, r.soon = nil, false, false
	if err != nil {
		r.timer.Stop()
		r.current.cancel()
		r.current = nil
		return nil, false, err
	}
	if !r.state.started && r.isQuick() {
		r.finisher.hedges.record(time.Since(r.current.sent))
	}
	progress = r.state.advance(reply)
	if !r.read.call.Method.Is(rpc.Streams) { // nobody has to read the end of a unary call
		r.timer.Stop()
		r.current.cancel()
	}
	return reply, progress, nil
}

// onTimer sends a hedge if one is called for.
func (r *race) onTimer() {
	r.mu.Lock()
	if !r.waiting || r.hedge != nil && r.hedge.won || !r.mayHedge() || !r.wantsHedge() {
		r.mu.Unlock()
		return
	}
	if r.hedge != nil {
		r.hedge.cancel()
	}
	ctx, cancel := context.WithCancel(r.read.ctx)
	q := &request{cancel: cancel, timeout: r.current.timeout, sent: time.Now(), state: r.state}
	r.hedge = q
	r.mu.Unlock()
	r.runHedge(ctx, q)
}

// wantsHedge decides what the timer is due for, and sets it again. r.mu must be held.
func (r *race) wantsHedge() bool {
	f, soon := r.finisher, r.soon
	r.soon = false
	switch {
	case r.current.silent():
		r.timer.Reset(silentRetry)
		return r.hedge == nil || r.hedge.silent()
	case r.current.link == nil || !r.current.link.Counted(): // a slow link would look like a stuck read
		r.beginWait()
		return false
	case soon && r.current.transferring(): // the bytes may be those of another call, so look again
		waited := time.Since(r.current.sent)
		r.soon = waited < f.Policy.MinAttemptTimeout()/2
		r.timer.Reset(max(waited, minHedgeDelay))
		return false
	case r.current.transferring() || r.hedge.transferring(): // a second copy would only slow it
		r.beginWait()
		r.hedge.markTraffic()
		return false
	case soon:
		r.beginWait()
		return !f.Policy.Down() && f.hedges.spend()
	case !f.Hedge || r.read.call.Method == rpc.RunAggregation || rpc.InTransaction(r.state.request):
		return false // aggregations and waits for a lock are silent for long in good health
	case !f.hedges.spendOnLate():
		r.beginWait()
		return false
	default:
		return true
	}
}

func (r *race) runHedge(ctx context.Context, q *request) {
	message, err := q.state.rest(ctx, r.read.helper())
	var first proto.Message
	var replies rpc.Stream
	if err == nil && message != nil {
		r.read.call.Tally.Add(rpc.Hedges, 1)
		replies = r.finisher.Next(ctx, r.callFor(q, message))
		first, err = replies()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.hedge != q: // the current request has answered
	case replies == nil || err != nil && !errors.Is(err, io.EOF):
		r.hedge, r.futile = nil, err == nil
		q.cancel()
	default:
		if q.won, q.replies = true, rpc.Prepend(first, replies); err != nil {
			q.replies = rpc.Result(nil, err)
		}
		r.current.cancel()
	}
}
