package firestorex

import (
	"context"
	"errors"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/coalesce"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/mutate"
	"github.com/firestorex/firestorex/internal/readtime"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/sdk"
)

const (
	// maxLoneGets is how many gets of a client may be in progress before further ones share
	// requests. Sharing saves CPU but makes a get wait for room, which pays only under load.
	maxLoneGets = 64
	// maxGetRequests is how many shared requests are in flight before further gets wait,
	// and then travel together.
	maxGetRequests = 4
	// maxGetWait bounds that wait, in case the requests in flight are slow.
	maxGetWait = 2 * time.Millisecond
	// maxSharedGets is the most gets in one request.
	maxSharedGets = 128
)

// errGetAlone sends a get back to its caller, to be made in a request of its own.
var errGetAlone = errors.New("firestorex: the shared request failed")

// sharedCalls bring together the calls of all repositories of one client.
type sharedCalls struct {
	once           sync.Once
	getsInProgress atomic.Int64
	gets           *coalesce.Batcher[getKey, string, *pb.Document]
	mutations      *mutate.Combiner
}

// A getKey is equal for gets that may share a request. A request is reported to
// observers under one collection, and counts on one meter.
type getKey struct {
	collectionID string
	meter        *Meter
}

// meterKey finds the innermost [Meter] of a context.
type meterKey struct{}

type getBatch = coalesce.Batch[string, *pb.Document]

func sharedCallsOf(client *core.Client) *sharedCalls {
	s := core.State[sharedCalls](client)
	s.once.Do(func() {
		s.mutations = mutate.NewCombiner(client)
		s.gets = coalesce.New(coalesce.Options[getKey, string, *pb.Document]{
			Caller: client.Caller, Timeout: client.Timeout(),
			MaxBatch: maxSharedGets, MaxInFlight: maxGetRequests, MaxWait: maxGetWait,
			Serve: func(_ getKey, batches iter.Seq[*getBatch]) {
				for batch := range batches {
					serveGets(client, batch)
				}
			},
		})
	})
	return s
}

// Get reads a document. If there is none the error matches [ErrNotFound].
//
// A call is sent at once, unless the client has over 64 in progress. Further ones travel
// together, in a request that has the context values of one of them. Each still sees
// every write that finished before it began, returns when its own document arrives,
// and fails or is cancelled alone.
func (r *Repo[T]) Get(ctx context.Context, id string) (Doc[T], error) {
	name, err := r.name(id)
	if err != nil {
		return Doc[T]{}, err
	}
	shared := sharedCallsOf(r.core)
	isBusy := shared.getsInProgress.Add(1) > maxLoneGets
	defer shared.getsInProgress.Add(-1)
	// The transport shares reads of the past in its own way, which includes a cache. A
	// migration chooses where to read by each caller's own context.
	stored, opts, err := (*pb.Document)(nil), r.readOptions(), errGetAlone
	if isBusy && opts.At.IsZero() && readtime.From(ctx) == nil && !r.core.IsRouted() {
		meter, _ := ctx.Value(meterKey{}).(*Meter)
		stored, err = shared.gets.Do(ctx, getKey{r.coll.ID, meter}, name)
	}
	if errors.Is(err, errGetAlone) {
		var row core.Row
		row, err = r.core.GetOne(ctx, name, &opts)
		stored = row.Doc
	}
	if err != nil {
		return Doc[T]{}, err
	}
	return r.decode(stored)
}

func (r *Repo[T]) readOptions() core.ReadOptions {
	return core.ReadOptions{Packed: true, At: sdk.ClientReadTime(r.core.SDK())}
}

// serveGets reads the documents of a batch, and answers each call as its own arrives.
func serveGets(client *core.Client, batch *getBatch) {
	names := make([]string, 0, len(batch.Calls))
	byName := make(map[string][]*coalesce.Call[string, *pb.Document], len(batch.Calls))
	for i, call := range batch.Calls {
		if others := byName[call.In]; others != nil {
			byName[call.In] = append(others, call)
		} else {
			names, byName[call.In] = append(names, call.In), slices.Clip(batch.Calls[i:i+1])
		}
	}
	err := batch.Request(batch.Calls, func(ctx context.Context) error {
		for row, err := range client.GetEach(ctx, names, &core.ReadOptions{Packed: true, SharedGets: true}) {
			if err != nil {
				return err
			}
			batch.Answer(byName[row.Name], row.Doc, nil)
		}
		return nil
	})
	switch code := status.Code(err); {
	case errors.Is(err, coalesce.ErrCallerLeft):
		return
	case err == nil:
		err = errUnanswered // only calls with no answer yet get it
	case len(names) > 1 && !retry.Overloaded(err) && code != codes.DeadlineExceeded && code != codes.Canceled:
		err = errGetAlone // the fault may lie with one of the documents
	}
	batch.Answer(batch.Calls, nil, err)
}

var errUnanswered = errs.Errorf(codes.Internal, "firestorex: the server's reply left out the document")

// GetMany reads documents from one snapshot in one round trip. They come in the
// order of ids, and those that do not exist are left out. If some do not fit T, it
// returns the others, and an error from which [DecodeErrors] tells which they were.
func (r *Repo[T]) GetMany(ctx context.Context, ids ...string) ([]Doc[T], error) {
	return r.getMany(ids, func(names []string) ([]*pb.Document, error) {
		opts := r.readOptions()
		rows, err := r.core.Get(ctx, names, &opts)
		stored := make([]*pb.Document, len(rows))
		for i, row := range rows {
			stored[i] = row.Doc
		}
		return stored, err
	})
}

func (r *Repo[T]) getMany(ids []string, read func(names []string) ([]*pb.Document, error)) ([]Doc[T], error) {
	if r.err != nil {
		return nil, r.err
	}
	names := make([]string, len(ids))
	for i, id := range ids {
		var err error
		if names[i], err = r.name(id); err != nil {
			return nil, err
		}
	}
	stored, err := read(names)
	if err != nil {
		return nil, err
	}
	list := docList[T]{docs: make([]Doc[T], 0, len(stored))}
	for _, doc := range stored {
		if doc != nil {
			list.add(r.decode(doc))
		}
	}
	return list.docs, list.misfits.orNil()
}
