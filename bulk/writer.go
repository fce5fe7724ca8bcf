// Package bulk writes and deletes many documents as fast as Firestore's
// 500/50/5 rule allows.
//
// No write is lost in silence: each one that a [Writer] accepts either takes
// effect or is reported by Flush and Close. Writes are not atomic together, but
// those to one document are applied in the order in which they were accepted. A
// write whose reply is lost may be sent again if it is safe to repeat; an
// increment never is, and is reported as [firestorex.ErrOutcomeUnknown].
//
// Each write or delete is billed once for each time that it is sent. Recursive
// deletes also cost a read for each document. The pace is the client's, set by
// Config.Ramp, and all bulk traffic to a collection shares it.
package bulk

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/wire"
)

const defaultConcurrency = 32

// ErrClosed is returned for a write that is offered after Close.
var ErrClosed = errs.Errorf(codes.FailedPrecondition, "bulk: the writer is closed")

// Options adjusts a [Writer] or a recursive delete.
//
// The callbacks run one at a time on the writer's goroutines. They hold up the
// writer while they run, and must not call its methods.
type Options struct {
	// Concurrency is the most requests in flight. Zero means 32.
	Concurrency int
	// Progress, if set, is called after each request.
	Progress func(Progress)
	// OnFailure, if set, is called for every write that fails, even beyond
	// [MaxFailures].
	OnFailure func(Failure)
}

// A Writer sends writes in batches, in the background. It is safe for
// concurrent use, and must be closed.
//
// Create, Set, Update and Delete take what the methods of
// [firestore.DocumentRef] take, and encode it before they return, as package
// codec says. They block while 4,096 writes or 16 MiB are waiting, so memory
// stays flat. An error from one of them means that the write was refused and will
// not be sent. Nil means that it was accepted, and that Flush or Close will report
// it if it fails.
type Writer struct {
	ctx         context.Context
	client      *core.Client
	concurrency int
	buffer      *semaphore.Weighted // in bytes
	outcomes    outcomes

	mu        sync.Mutex
	ready     []queuedWrite            // can be sent now: at most one for each document
	waiting   map[string][]queuedWrite // for each document with a write ready or in flight, its later writes
	fullBatch int                      // how many writes fill the next batch, or 0 if not yet worked out
	inFlight  int                      // requests
	unflushed *sync.WaitGroup          // the writes accepted since the last Flush
	closed    bool
}

// NewWriter returns a writer that sends until ctx ends. From then on it refuses
// new writes, and reports those that it still holds as failed. opts may be nil.
func NewWriter(ctx context.Context, c *firestorex.Client, opts *Options) (*Writer, error) {
	o := *cmp.Or(opts, &Options{})
	client, err := core.Of(c)
	if err != nil {
		return nil, wrap(err)
	}
	if o.Concurrency < 0 {
		return nil, errs.Invalid("bulk: Options.Concurrency is %d, and must be zero or more", o.Concurrency)
	}
	start := sample{time: time.Now()}
	return &Writer{
		ctx:         ctx,
		client:      client,
		concurrency: cmp.Or(o.Concurrency, defaultConcurrency),
		buffer:      semaphore.NewWeighted(bufferBytes),
		outcomes:    outcomes{sdk: client.SDK(), onProgress: o.Progress, onFailure: o.OnFailure, older: start, newer: start},
		waiting:     map[string][]queuedWrite{},
		unflushed:   &sync.WaitGroup{},
	}, nil
}

// Create queues the creation of a document, which fails if it already exists.
func (w *Writer) Create(ref *firestore.DocumentRef, data any) error {
	return w.add(ref, func(name string) (*pb.Write, error) {
		w.client.DeclareUniqueOf(name, data)
		write, err := w.client.Codec().Set(name, data)
		if err == nil {
			write.CurrentDocument = wire.IfExists(false)
		}
		return write, err
	})
}

// Set queues a write that creates or replaces a document, or merges into it.
func (w *Writer) Set(ref *firestore.DocumentRef, data any, opts ...firestore.SetOption) error {
	return w.add(ref, func(name string) (*pb.Write, error) {
		w.client.DeclareUniqueOf(name, data)
		return w.client.Codec().Set(name, data, opts...)
	})
}

// Update queues changes to a document, which fail if it does not exist.
func (w *Writer) Update(ref *firestore.DocumentRef, updates []firestore.Update, preconds ...firestore.Precondition) error {
	return w.add(ref, func(name string) (*pb.Write, error) { return w.client.Codec().Update(name, updates, preconds...) })
}

// Delete queues the deletion of a document. Its subcollections stay; see
// [DeleteDocument].
func (w *Writer) Delete(ref *firestore.DocumentRef, preconds ...firestore.Precondition) error {
	return w.add(ref, func(name string) (*pb.Write, error) {
		condition, err := codec.Precondition(preconds...)
		return wire.Delete(name, condition), err
	})
}

// Write queues a write that is already in the API's own form, so that its values
// are stored exactly as given. The writer keeps it: do not change it afterwards.
func (w *Writer) Write(write *pb.Write) error {
	name := wire.Target(write)
	if err := w.checkName(name); err != nil {
		return wrap(err)
	}
	if err := core.CheckIDs(name); err != nil {
		return wrap(err)
	}
	return wrap(w.accept(write))
}

// Flush waits until every write accepted before the call has succeeded or
// failed. If any write has failed since the writer was made, it returns an
// [*Error], so that one goroutine's Flush cannot hide a failure from another's.
func (w *Writer) Flush() error {
	next := &sync.WaitGroup{}
	next.Add(1) // a later Flush also waits for what this one waits for
	defer next.Done()

	w.mu.Lock()
	accepted := w.unflushed
	w.unflushed = next
	w.mu.Unlock()

	accepted.Wait()
	return w.outcomes.err()
}

// Close refuses further writes and then flushes. It may be called again.
func (w *Writer) Close() error {
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	return w.Flush()
}

// add queues the write that encode returns for the full name of a document.
func (w *Writer) add(ref *firestore.DocumentRef, encode func(name string) (*pb.Write, error)) error {
	if err := w.checkRef(ref); err != nil {
		return wrap(err)
	}
	write, err := encode(ref.Path)
	if err != nil || write == nil { // a merge of no fields writes nothing
		return wrap(err)
	}
	return wrap(w.accept(write))
}

// checkRef returns an error unless ref names a document of the client's database.
func (w *Writer) checkRef(ref *firestore.DocumentRef) error {
	if ref == nil {
		return errs.Invalid("the document reference is nil")
	}
	return w.checkName(ref.Path)
}

// checkName is [Writer.checkRef] for a full name. It runs for every write, so it allocates nothing.
func (w *Writer) checkName(name string) error {
	if err := w.client.CheckDatabase(name); err != nil {
		return err
	}
	switch path := wire.Relative(name); {
	case strings.Count(path, "/")%2 == 0 || path[0] == '/' || path[len(path)-1] == '/' || strings.Contains(path, "//"):
		return errs.Invalid("the reference is not the path of a document; is an ID empty, or does it hold a slash?")
	case !utf8.ValidString(path): // it would spoil the whole request
		return errs.Invalid("the reference's path is not valid UTF-8")
	default:
		return nil
	}
}

// accept queues a write that shares no memory with the caller's data. It blocks
// while the buffer is full.
func (w *Writer) accept(write *pb.Write) error {
	queued := queuedWrite{write: write, name: wire.Target(write), size: proto.Size(write)}
	if w.buffer.Acquire(w.ctx, queued.bufferSpace()) != nil {
		return retry.Ended(w.ctx, nil)
	}
	return w.enqueue(queued)
}

// wrap marks an error as this package's, on its way out of an exported function.
func wrap(err error) error {
	if errors.Is(err, ErrClosed) {
		return err
	}
	return errs.Prefix("bulk", err)
}
