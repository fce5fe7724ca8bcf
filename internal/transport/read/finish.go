// Package read holds the steps of the transport's chain that see to reads. They give
// a stale read its time, share it between callers, and bring every read to its end
// across failures and slow replies.
package read

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/sdk"
	"github.com/firestorex/firestorex/internal/transport/rpc"
)

// A Finisher retries every call that is harmless to repeat. A stream that is cut goes
// on after its last result, on the same snapshot. A request that is slow is never
// given up for that, but a second one may overtake it.
type Finisher struct {
	Next   rpc.Handler
	Policy *retry.Policy
	// Hedge allows a second request for a read that is slow on a working connection.
	Hedge bool

	hedges hedgeBudget
}

// Handle is the [rpc.Handler].
func (f *Finisher) Handle(ctx context.Context, c rpc.Call) rpc.Stream {
	if !c.Method.Is(rpc.Repeatable) {
		return f.Next(ctx, c)
	}
	r := &read{ctx: ctx, call: c, loop: f.Policy.Loop()}
	if c.Method.Is(rpc.Streams) {
		r.loop = f.Policy.StreamLoop(c.ForWrite)
	}
	r.race = race{finisher: f, read: r, state: newResumeState(c.Request)}
	r.attempt(c.Request)
	return r.nextReply
}

// A read is one repeatable call, across its attempts.
type read struct {
	ctx  context.Context
	call rpc.Call
	loop retry.Loop
	race race
	sent time.Time // when the latest attempt began
	err  error     // how the call ended
}

// helper makes further reads for r, which are retried in their turn.
func (r *read) helper() rpc.Helper { return rpc.Helper{Next: r.race.finisher.Handle, For: r.call} }

// caller returns the context whose deadline counts, which r.ctx may outlive.
func (r *read) caller() context.Context { return cmp.Or(r.call.Caller, r.ctx) }

func (r *read) attempt(request proto.Message) {
	r.sent = time.Now()
	r.race.start(request, r.loop.AttemptTimeout(r.caller()))
}

func (r *read) nextReply() (proto.Message, error) {
	for r.err == nil {
		reply, progress, err := r.race.receive()
		if err == nil {
			if progress {
				r.loop.Progress()
			}
			return reply, nil
		}
		switch ended := errors.Is(err, io.EOF); {
		case r.race.state.complete(ended):
			r.err = io.EOF
		case ended:
			r.err = r.retry(rpc.ErrCutShort)
		default:
			r.err = r.retry(err)
		}
	}
	return nil, r.err
}

// retry waits, and starts the next attempt after one that failed with err. It returns
// the call's error if there is to be none.
func (r *read) retry(err error) error {
	state := &r.race.state // no second request is running now
	if !retry.Transient(err) || rpc.InTransaction(r.call.Request) && retry.TransactionLost(err) {
		return r.loop.Final(r.ctx, err)
	}
	if r.call.SDKRetries && !state.started && r.leavesToSDK(err) {
		return err
	}
	isQuery := r.call.Method == rpc.RunQuery || r.call.Method == rpc.RunAggregation
	if isQuery && !state.started && !retry.Expired(r.caller()) && retry.TooSlow(err, time.Since(r.sent)) {
		return retry.GiveUp(err)
	}
	if end := r.loop.Wait(r.caller(), err); end != nil {
		return end
	}
	if state.started {
		r.call.Tally.Add(rpc.Resumes, 1)
	} else {
		r.call.Tally.Add(rpc.Retries, 1)
	}
	if state.awaitsTransaction() {
		return r.beginSeparately()
	}
	request, restErr := state.rest(r.ctx, r.helper())
	switch {
	case restErr != nil:
		return restErr
	case request != nil:
		r.attempt(request)
		return nil
	case rpc.InTransaction(r.call.Request):
		return err // the transaction can run again from its start
	default:
		return retry.GiveUp(err)
	}
}

// leavesToSDK reports whether the SDK's Get should make the next attempt after err. Only
// the error of its own last attempt reaches the caller with its status code.
func (r *read) leavesToSDK(err error) bool {
	switch status.Code(err) {
	case codes.Internal:
		return retry.Suspect(err)
	case codes.Unavailable, codes.DeadlineExceeded: // each of the SDK's attempts waits out its share of an outage
		return r.loop.HasUsedShare(r.caller(), sdk.GetAttempts)
	default:
		return false
	}
}

// beginSeparately begins the call's transaction with an RPC of its own, and reads in
// that. An attempt that failed before it gave its ID may have left locks that nobody
// can release, and retrying in the same way could leave more.
func (r *read) beginSeparately() error {
	options := rpc.NewTransactionOf(r.call.Request)
	if options.GetMode() == nil {
		options = rpc.ReadOnlyAt(nil)
	}
	id, err := r.helper().Begin(r.ctx, options)
	if err != nil {
		return err
	}
	r.attempt(rpc.WithTransaction(r.call.Request, id))
	r.race.current.replies = rpc.Prepend(rpc.WithTransaction(r.call.Method.NewReply(), id), r.race.current.replies)
	return nil
}
