// Package transport is the chain of middleware between the official SDK and its
// connections. It keeps the write contract, finishes reads and runs
// transactions, for every route that a call can take. [Transport.build] lists
// the chain, and each concern has a file of its own.
package transport

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	apiv1 "cloud.google.com/go/firestore/apiv1"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/firestorex/firestorex/event"
	"github.com/firestorex/firestorex/internal/readtime"
	"github.com/firestorex/firestorex/internal/retry"
	"google.golang.org/grpc/metadata"
)

// Config holds a client's settings, with defaults already filled in.
type Config struct {
	// Timeout bounds the time without progress of a call that has no deadline.
	Timeout time.Duration
	// Receipts is the collection for commit receipts, or "" for none.
	Receipts string
	// Hedge turns on second requests for slow point reads.
	Hedge bool
	// CacheBytes bounds the cache of stale reads. At zero they are not shared.
	CacheBytes int
	// Observers are told about every call.
	Observers []event.Observer
	// NewPacer returns the pacer for one collection's bulk writes.
	NewPacer func() Pacer
	// NewID returns a random document ID.
	NewID func() string
}

// A Transport carries the calls of one client.
type Transport struct {
	config Config
	policy *retry.Policy
	clock  readtime.Clock
	handle handler
	pool   *pool // nil over a caller's generated client
	raw    *apiv1.Client
	// overREST is set over a caller's REST client, which panics if it is used after
	// Close. No call may then outlast the transaction that made it.
	overREST bool

	attempts attempts
	turns    turns
	pacers   pacers

	mu         sync.Mutex
	life       context.Context // ends at Close
	end        context.CancelFunc
	background sync.WaitGroup
}

func newTransport(config Config) *Transport {
	t := &Transport{config: config}
	t.life, t.end = context.WithCancel(context.Background())
	t.policy = retry.NewPolicy(config.Timeout, t.life.Done())
	t.turns.policy = t.policy
	return t
}

// build puts the chain on top of send, which makes one attempt at a call.
func (t *Transport) build(send handler) {
	chain := []func(next handler) handler{
		// Once for each call:
		t.runTransactions, // begin with the first read, take turns
		t.pinReads,        // give stale reads their read time
		t.observe,         // tell observers
		t.shareReads,      // one read for each stale document
		t.writeBatches,    // pace, retry and isolate bulk writes
		t.writeDocuments,  // the write contract for the single-document RPCs
		t.commitOnce,      // the write contract for Commit
		t.finishReads,     // retry and resume reads
		// Once for each attempt:
		t.cutStalls, // bound the time without a reply
		t.hedge,     // duplicate a slow point read
		t.bill,      // count what the attempt costs
		t.learn,     // note the server's clock, round trip and health
	}
	t.handle = send
	for _, middleware := range slices.Backward(chain) {
		t.handle = middleware(t.handle)
	}
}

// Raw returns the generated client whose calls go through t.
func (t *Transport) Raw() *apiv1.Client { return t.raw }

// Loop returns the client's pacing for a retry that only a caller can make.
func (t *Transport) Loop() retry.Loop { return t.policy.Loop() }

// spawn runs f on a goroutine that Close waits for.
func (t *Transport) spawn(f func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.life.Err() != nil {
		go f() // its calls fail at once
		return
	}
	t.background.Go(f)
}

// Close ends every call, closes the connections and waits for t's goroutines.
// Later calls do nothing.
func (t *Transport) Close() error {
	t.mu.Lock()
	again := t.life.Err() != nil
	t.end()
	t.mu.Unlock()
	defer t.background.Wait()
	if again {
		return nil
	}
	return t.pool.close()
}

// final returns err, or the context's error if that is what ended the call.
func final(ctx context.Context, err error) error {
	if end := ctx.Err(); end != nil && !errors.Is(err, end) {
		return retry.Ended(ctx, err)
	}
	return err
}

var underSDK sync.Map

// Serves records that c sends through t.
func (t *Transport) Serves(c *apiv1.Client) {
	underSDK.Store(c, t)
	context.AfterFunc(t.life, func() { underSDK.Delete(c) })
}

// Timeout returns the bound on time without progress.
func (t *Transport) Timeout() time.Duration { return t.policy.Timeout() }

// Caller tells who the server will take the caller under ctx to be.
func (t *Transport) Caller(ctx context.Context) (string, bool) {
	md, _ := metadata.FromOutgoingContext(ctx)
	return fmt.Sprintf("%q", map[string][]string(md)), true
}

// Now returns the server's time.
func (t *Transport) Now(ctx context.Context, database string) (time.Time, error) {
	if _, ok := t.clock.Now(); !ok {
		if err := ping(readtime.With(ctx, nil), t.handle, call{request: &pb.CommitRequest{Database: database}}); err != nil {
			return time.Time{}, err
		}
	}
	return t.serverTime(), nil
}
