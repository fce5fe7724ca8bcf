// Package transport is the chain of steps between the official SDK and its connections.
// It keeps the write contract, finishes reads and runs transactions, for every route
// that a call can take. [newTransport] lists the chain, and each concern has a
// sub-package that is named for it.
package transport

import (
	"context"
	"time"

	apiv1 "cloud.google.com/go/firestore/apiv1"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/event"
	"github.com/firestorex/firestorex/internal/readtime"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/transport/conn"
	"github.com/firestorex/firestorex/internal/transport/observe"
	"github.com/firestorex/firestorex/internal/transport/read"
	"github.com/firestorex/firestorex/internal/transport/rpc"
	"github.com/firestorex/firestorex/internal/transport/txn"
	"github.com/firestorex/firestorex/internal/transport/unique"
	"github.com/firestorex/firestorex/internal/transport/write"
	"github.com/firestorex/firestorex/ramp"
)

// Config holds a client's settings, which must be valid.
type Config struct {
	// Timeout bounds the time without progress of a call that has no deadline. Zero is the default.
	Timeout time.Duration
	// Receipts is the collection for commit receipts, or "" for none.
	Receipts string
	// Hedge allows second requests for slow reads.
	Hedge bool
	// CacheBytes bounds the cache of stale reads. At zero they are not shared.
	CacheBytes int
	// SameCredentials promises that credentials do not depend on a call's context,
	// other than through its metadata.
	SameCredentials bool
	// Observers are told about every call.
	Observers []event.Observer
	// Ramp paces the bulk writes to each collection.
	Ramp ramp.Options
}

// A Transport carries the calls of one client.
type Transport struct {
	// Policy paces retries.
	Policy *retry.Policy
	// Ramps pace bulk writes.
	Ramps *write.Ramps
	// Unique are the fields whose values must be unique.
	Unique unique.Fields
	// Transactions runs transactions. It is also the top of the chain.
	Transactions *txn.Runner

	life     *rpc.Lifetime
	clock    *readtime.Clock
	checker  *unique.Checker
	pinner   *read.Pinner
	reporter *observe.Reporter
	shares   bool // callers with equal metadata are the same to the server

	pool         *conn.Pool // nil over a generated client that is not ours
	database     string
	clientHeader string
	raw, ownRaw  func() *apiv1.Client
}

// newTransport puts the chain on top of send, which makes one attempt at a call. It is
// built from the bottom, so a call goes through these lines from the last to the first.
func newTransport(config Config, life *rpc.Lifetime, clock *readtime.Clock, send rpc.Handler) *Transport {
	policy := retry.NewPolicy(config.Timeout, life.Done())
	t := &Transport{Policy: policy, Ramps: write.NewRamps(config.Ramp), life: life, clock: clock}

	// Once for each attempt: learn from the reply, count the cost, and bound the wait.
	learner := &observe.Learner{Next: send, Policy: policy, Clock: clock}
	attempt := conn.Timeouts(observe.Bill(learner.Handle))

	// Once for each call: finish reads, keep the write contract, share stale reads, tell
	// observers, give stale reads their time, check unique values, and run transactions.
	finisher := &read.Finisher{Next: attempt, Policy: policy, Hedge: config.Hedge}
	writer := &write.Writer{Next: finisher.Handle, Policy: policy, Clock: clock, Life: life, Ramps: t.Ramps, Receipts: config.Receipts}
	sharer := read.NewSharer(writer.Handle, config.CacheBytes, policy.Timeout(), t.Caller)
	t.reporter = &observe.Reporter{Next: sharer.Handle, Observers: config.Observers, RampRate: func(id string) float64 { return t.Ramps.Of(id).Rate() }}
	t.pinner = read.NewPinner(t.reporter.Handle, clock)
	t.checker = &unique.Checker{Next: t.pinner.Handle, Fields: &t.Unique, Policy: policy, Ramps: t.Ramps, Life: life}
	t.Transactions = &txn.Runner{Next: t.checker.Handle, Policy: policy, Clock: clock, Life: life, Send: t.Send, HasReceipts: config.Receipts != ""}

	if len(config.Observers) > 0 {
		t.Transactions.Emit = t.reporter.Emit
	}
	t.raw, t.ownRaw = t.lazyGenerated(false), t.lazyGenerated(true)
	return t
}

// Send starts a call of the library's own, with the headers that the SDK would give it.
func (t *Transport) Send(ctx context.Context, c rpc.Call) rpc.Stream {
	return t.Transactions.Handle(rpc.WithHeaders(ctx, c.Request, t.clientHeader, rpc.InTransaction(c.Request)), c)
}

// Now returns the server's time. If no recent reply has told it, it makes a read in database.
func (t *Transport) Now(ctx context.Context, database string) (time.Time, error) {
	if now, ok := t.clock.Now(); ok {
		return now, nil
	}
	c := rpc.Call{Request: &pb.BatchGetDocumentsRequest{Database: database}}
	return t.pinner.Now(rpc.WithHeaders(ctx, c.Request, t.clientHeader, false), c)
}

// Clock returns what the replies so far have told of the server's time.
func (t *Transport) Clock() *readtime.Clock { return t.clock }

// Caller tells who the server will take the caller under ctx to be. It reports false
// if credentials could be chosen in a way that we cannot see.
func (t *Transport) Caller(ctx context.Context) (string, bool) {
	if !t.shares {
		return "", false
	}
	return rpc.CallerHeaders(ctx), true
}

// Close ends every call, closes the connections and waits for t's goroutines.
// Later calls do nothing.
func (t *Transport) Close() error {
	defer t.life.Wait()
	if !t.life.End() {
		return nil
	}
	return t.pool.Close()
}
