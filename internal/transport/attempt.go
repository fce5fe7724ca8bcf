package transport

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/firestorex/firestorex/internal/readtime"
	"github.com/firestorex/firestorex/internal/retry"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
)

const attemptIDPrefix = "firestorex attempt "

var errAttemptOver = status.Error(codes.FailedPrecondition, "firestorex: the transaction was used after its function returned")

// attempts finds running attempts. The SDK runs an aggregation on the caller's
// context, so a call is matched by the ID that it carries.
type attempts struct {
	next          handler // the chain below the transactions
	count         atomic.Uint64
	byID          sync.Map // string to *Attempt
	byTransaction sync.Map // *firestore.Transaction to *Attempt
}

func isAttemptID(id []byte) bool { return bytes.HasPrefix(id, []byte(attemptIDPrefix)) }

func (as *attempts) find(id []byte) *Attempt {
	found, _ := as.byID.Load(string(id))
	a, _ := found.(*Attempt)
	return a
}

// An Attempt is one run of a transaction's function. Its ID stands in for the
// server's, which does not exist until the first read.
type Attempt struct {
	t         *Transport
	options   TxOptions
	id        string
	number    int           // from 1
	pin       *readtime.Pin // the snapshot of a read-only transaction, if it is in the past
	previous  []byte        // the server's ID for the attempt before
	contested []string      // what the attempt before touched, sorted
	underSDK  bool
	announced atomic.Bool
	holder    holder
	// Reply is the reply to the commit.
	Reply *pb.CommitResponse

	// opening is locked from the start of a first read until it has given the
	// server's ID, and for good once the attempt has ended.
	opening chan struct{}
	over    chan struct{}

	mu         sync.Mutex
	serverID   []byte
	failure    error // set once only a new attempt can succeed
	committed  bool
	touched    []string
	rows       []row
	fresh      string
	collection string
	documents  int
	readTime   *timestamppb.Timestamp
}

func (t *Transport) newAttempt(ctx context.Context, options TxOptions, before *Attempt) *Attempt {
	a := &Attempt{t: t, options: options, number: 1, pin: readtime.From(ctx), opening: make(chan struct{}, 1), over: make(chan struct{})}
	if !options.ReadTime.IsZero() {
		a.pin = readtime.At(options.ReadTime)
	}
	a.id = attemptIDPrefix + strconv.FormatUint(t.attempts.count.Add(1), 10)
	if before != nil {
		before.mu.Lock()
		a.number, a.previous = before.number+1, before.serverID
		a.contested = slices.Compact(slices.Sorted(slices.Values(slices.Concat(before.contested, before.touched))))
		before.mu.Unlock()
	}
	t.attempts.byID.Store(a.id, a)
	return a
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

// check dooms the attempt if err calls for a new one, and returns err.
func (a *Attempt) check(ctx context.Context, err error) error {
	if err == nil || errors.Is(err, io.EOF) || ctx.Err() != nil || errors.Is(err, retry.ErrOutcomeUnknown) {
		return err
	}
	if retry.TransactionLost(err) || retry.Transient(err) {
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.failure == nil {
			a.failure = err
		}
	}
	return err
}

func (a *Attempt) read(ctx context.Context, c call) stream {
	if err := a.failed(); err != nil {
		return result(nil, err)
	}
	var names []string
	var queryTurn string
	switch request := c.request.(type) {
	case *pb.BatchGetDocumentsRequest:
		names = request.GetDocuments()
	case *pb.RunQueryRequest:
		if !a.options.ReadOnly {
			queryTurn = turnName(request)
			names = []string{queryTurn}
		}
	}
	if err := a.takeTurns(ctx, names); err != nil {
		return result(nil, err)
	}
	s := a.open(ctx, c)
	return func() (proto.Message, error) {
		reply, err := s()
		if err != nil {
			return nil, a.check(ctx, err)
		}
		a.mu.Lock()
		defer a.mu.Unlock()
		a.readTime = cmp.Or(readTimeOf(reply), a.readTime)
		if doc := documentIn(reply); doc != nil {
			a.documents++
			a.collection = cmp.Or(a.collection, collectionOf(doc.GetName()))
			if queryTurn != "" {
				a.rows = append(a.rows, row{doc.GetName(), queryTurn})
			}
		}
		return reply, nil
	}
}
