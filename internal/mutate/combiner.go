package mutate

import (
	"context"
	"iter"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/coalesce"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/readtime"
)

// maxChanges is the most changes that share a commit.
const maxChanges = 512

// A Change returns what doc should become, or nil to leave it as it is. doc is nil
// if it does not exist, and now is the server's time. A Change must alter neither
// doc nor, later, its own result.
type Change func(doc *pb.Document, now time.Time) (*pb.Document, error)

// A Combiner applies changes to single documents atomically.
//
// One goroutine serves all the calls that wait for a document. It reads the
// document, has each caller apply its change to the result of the one before, and
// commits on condition that the document is still as it was read. A call is answered
// only once the state that its change saw is known to have been real.
type Combiner struct {
	batcher *coalesce.Batcher[string, *caller, *pb.Document]
}

type (
	call  = coalesce.Call[*caller, *pb.Document]
	batch = coalesce.Batch[*caller, *pb.Document]
)

// A caller is the goroutine that called [Combiner.Do]. It runs its change itself, so
// that a panic or a slow change is its own.
type caller struct {
	input  chan changeInput
	output chan changeOutput
}

type changeInput struct {
	doc *pb.Document
	now time.Time
}

type changeOutput struct {
	next *pb.Document
	err  error
}

// NewCombiner returns a Combiner that reads and writes through client.
func NewCombiner(client *core.Client) *Combiner {
	return &Combiner{coalesce.New(coalesce.Options[string, *caller, *pb.Document]{
		Caller: client.Caller, Timeout: client.Timeout(), MaxBatch: maxChanges,
		Serve: func(name string, batches iter.Seq[*batch]) {
			s := server{client: client, name: name, lostRaces: client.Backoff()}
			for s.batch = range batches {
				s.serve()
			}
		},
	})}
}

// Do applies change to the document with this full name, and returns the document as
// change left it. If the same commit held a later change, its update time is [Unsaved].
//
// change runs on the calling goroutine, possibly more than once. The last run counts.
func (c *Combiner) Do(ctx context.Context, name string, change Change) (*pb.Document, error) {
	ctx, cancel := context.WithCancel(readtime.With(ctx, nil))
	me := &caller{input: make(chan changeInput), output: make(chan changeOutput, 1)}
	call := c.batcher.Submit(ctx, name, me)
	defer func() { // so that the other callers go on if change panics
		cancel()
		_, _ = call.Wait()
	}()
	for {
		select {
		case in := <-me.input:
			next, err := change(in.doc, in.now)
			me.output <- changeOutput{next, err}
		case <-call.Done():
			return call.Wait()
		case <-ctx.Done():
			return call.Wait()
		}
	}
}

// Pending returns the number of calls that have no answer yet.
func (c *Combiner) Pending() int { return c.batcher.Pending() }
