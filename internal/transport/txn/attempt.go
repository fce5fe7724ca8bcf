package txn

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/event"
	"github.com/firestorex/firestorex/internal/readtime"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/transport/rpc"
	"github.com/firestorex/firestorex/internal/wire"
)

// An Attempt is one run of a transaction's function. Its ID stands in for the
// server's, which does not exist until the first read.
type Attempt struct {
	runner     *Runner
	options    Options
	id         string
	number     int           // from 1
	pin        *readtime.Pin // the snapshot of a read-only transaction, if it is in the past
	previousID []byte        // the server's ID for the attempt before
	earlier    []string      // the local locks that earlier attempts had use for, sorted
	holder     holder

	// beginning is a lock, held from the start of a first read until that has given
	// the server's ID, during the commit, and for good once the attempt has ended.
	beginning chan struct{}
	over      chan struct{}

	mu         sync.Mutex
	serverID   []byte
	failure    error // set once only a new attempt can succeed
	committed  bool
	touched    []string // the documents and queries that it has read, by the names of their local locks
	rows       []row
	collection string
	documents  int
	readTime   *timestamppb.Timestamp
}

// ID returns the transaction ID for the attempt's requests.
func (a *Attempt) ID() []byte { return []byte(a.id) }

func (a *Attempt) isLast() bool { return a.number == a.options.MaxAttempts }

func (a *Attempt) failed() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.failure
}

func (a *Attempt) begun() []byte {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.serverID
}

// noteFailure marks the attempt as failed if err calls for a new one, and returns err.
func (a *Attempt) noteFailure(ctx context.Context, err error) error {
	if err == nil || errors.Is(err, io.EOF) || ctx.Err() != nil || errors.Is(err, retry.ErrOutcomeUnknown) {
		return err
	}
	if retry.TransactionLost(err) && !retry.GaveUp(err) || retry.Transient(err) {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.failure = cmp.Or(a.failure, err)
	}
	return err
}

func (a *Attempt) read(ctx context.Context, c rpc.Call) rpc.Stream {
	if err := a.failed(); err != nil {
		return rpc.Result(nil, err)
	}
	var names []string
	var queryLock string
	switch request := c.Request.(type) {
	case *pb.BatchGetDocumentsRequest:
		names = request.GetDocuments()
	case *pb.RunQueryRequest:
		if !a.options.ReadOnly {
			queryLock = queryLockName(request)
			names = []string{queryLock}
		}
	}
	if err := a.lockLocally(ctx, names); err != nil {
		return rpc.Result(nil, err)
	}
	a.noteRead(names...)
	s := a.startRead(ctx, c)
	return func() (proto.Message, error) {
		reply, err := s()
		if err != nil {
			return nil, a.noteFailure(ctx, err)
		}
		doc := rpc.DocumentIn(reply)
		if doc != nil && queryLock != "" {
			a.noteRead(doc.GetName())
		}
		a.mu.Lock()
		defer a.mu.Unlock()
		a.readTime = cmp.Or(rpc.ReadTimeOf(reply), a.readTime)
		if doc != nil {
			a.documents++
			a.collection = cmp.Or(a.collection, wire.CollectionID(doc.GetName()))
			if queryLock != "" {
				a.rows = append(a.rows, row{doc.GetName(), queryLock})
			}
		}
		return reply, nil
	}
}

func (a *Attempt) noteRead(names ...string) {
	if !a.options.ReadOnly {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.touched = append(a.touched, names...)
	}
}

func (a *Attempt) summary(start time.Time, err error) *event.Event {
	a.mu.Lock()
	defer a.mu.Unlock()
	return &event.Event{
		Method: "RunTransaction", Database: a.options.Database, Collection: a.collection, Transaction: a.serverID, ReadOnly: a.options.ReadOnly,
		Start: start, Duration: time.Since(start), Err: err, Retries: a.number - 1, Documents: a.documents, Own: a.options.Own,
	}
}

// sortedSet returns the names in lists, sorted and distinct.
func sortedSet(lists ...[]string) []string {
	names := slices.Concat(lists...)
	slices.Sort(names)
	return slices.Compact(names)
}

func inSet(set []string, name string) bool {
	_, found := slices.BinarySearch(set, name)
	return found
}
