// Package txretry runs transactions on the generated Firestore client, gRPC or
// REST, which has no transaction runner of its own. It is the runner behind
// firestorex's RunTransaction.
//
// A transaction begins with its first read, so reading and then writing takes
// two round trips. One that is aborted or has expired runs again after a
// jittered wait scaled to the round trip, or as long as the server asks, and
// keeps its place in the server's queue. Transactions on one client that have
// conflicted over a document queue for it, instead of aborting each other.
//
// The function may run several times, but its writes take effect at most once:
// exactly once if Run returns nil, once or not at all if it returns
// [ErrOutcomeUnknown], and not at all on any other error.
package txretry

import (
	"cmp"
	"context"
	"regexp"
	"runtime"
	"sync"

	apiv1 "cloud.google.com/go/firestore/apiv1"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/transport"
	"github.com/firestorex/firestorex/internal/transport/rpc"
	"github.com/firestorex/firestorex/internal/transport/txn"
)

// ErrOutcomeUnknown is the same error as firestorex.ErrOutcomeUnknown.
var ErrOutcomeUnknown = retry.ErrOutcomeUnknown

// Options adjust [Run]. A nil *Options is the same as the zero value.
type Options struct {
	// MaxAttempts bounds the runs of the function. At zero they go on until the
	// context's deadline, or for a minute if it has none.
	MaxAttempts int
	// ReadOnly takes no locks and sends no Commit. Under a stale context it reads
	// that context's snapshot.
	ReadOnly bool
}

var databaseName = regexp.MustCompile(`^projects/[^/]+/databases/[^/]+$`)

// Run runs f in a transaction on database, which is "projects/P/databases/D",
// and commits the writes that f made. If f returns an error or panics, the
// transaction is rolled back and Run does the same.
func Run(ctx context.Context, c *apiv1.Client, database string, f func(context.Context, *Tx) error, opts *Options) (*pb.CommitResponse, error) {
	opts = cmp.Or(opts, &Options{})
	switch {
	case c == nil || f == nil:
		return nil, errs.Invalid("txretry: the client and the function must not be nil")
	case !databaseName.MatchString(database):
		return nil, errs.Invalid("txretry: the database %q is not of the form projects/P/databases/D", database)
	case opts.MaxAttempts < 0:
		return nil, errs.Invalid("txretry: Options.MaxAttempts is %d; it must not be negative", opts.MaxAttempts)
	}
	defer runtime.KeepAlive(c)
	var committed *pb.CommitResponse
	options := txn.Options{Database: database, MaxAttempts: opts.MaxAttempts, ReadOnly: opts.ReadOnly}
	t := transport.Of(c)
	err := t.Transactions.Run(ctx, options, func(ctx context.Context, attempt *txn.Attempt) error {
		tx := &Tx{transport: t, database: database, id: attempt.ID()}
		err := f(ctx, tx)
		if err != nil {
			return err
		}
		writes := tx.written()
		if opts.ReadOnly && len(writes) > 0 {
			return errs.Invalid("txretry: a read-only transaction cannot write")
		}
		request := &pb.CommitRequest{Database: database, Writes: writes, Transaction: tx.id}
		committed, err = rpc.OnlyAs[*pb.CommitResponse](t.Send(ctx, rpc.Call{Method: rpc.Commit, Request: request}))
		return err
	})
	return committed, err
}

// A Tx is one attempt at a transaction. It is safe for concurrent use, until the
// function that received it returns.
type Tx struct {
	transport *transport.Transport
	database  string
	id        []byte

	mu     sync.Mutex
	writes []*pb.Write
}

// Get returns the documents with these full names, in the same order, with nil
// for each that does not exist. It fails after a [Tx.Write], whose effect it
// could not show.
func (tx *Tx) Get(ctx context.Context, names ...string) ([]*pb.Document, error) {
	if len(tx.written()) > 0 {
		return nil, errs.Invalid("txretry: Get after Write; a transaction reads first")
	}
	docs := make([]*pb.Document, len(names))
	if len(names) == 0 {
		return docs, nil
	}
	request := &pb.BatchGetDocumentsRequest{Database: tx.database, Documents: names, ConsistencySelector: &pb.BatchGetDocumentsRequest_Transaction{Transaction: tx.id}}
	found, _, err := rpc.Documents(tx.transport.Send(ctx, rpc.Call{Method: rpc.BatchGet, Request: request}))
	if err != nil {
		return nil, err
	}
	for i, name := range names {
		docs[i] = found[name]
	}
	return docs, nil
}

// Write adds writes to those that commit together when the function returns nil.
func (tx *Tx) Write(writes ...*pb.Write) {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	tx.writes = append(tx.writes, writes...)
}

func (tx *Tx) written() []*pb.Write {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	return tx.writes
}
