package core

import (
	"context"
	"sync"
	"sync/atomic"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/sdk"
	"github.com/firestorex/firestorex/internal/transport"
	"github.com/firestorex/firestorex/internal/transport/txn"
	"github.com/firestorex/firestorex/internal/wire"
)

// A Tx is one attempt of a transaction that the SDK's Transaction stands for.
// Every handle on that attempt finds the same Tx. Read in it with [ReadOptions].
type Tx struct {
	client *Client
	sdk    *firestore.Transaction
	id     []byte
	state  sync.Map // see [TxState]
	notes  *sdk.TxNotes
	ended  atomic.Bool // RunTransaction has taken the attempt's writes, or dropped them
}

// Tx returns the running attempt of tx, whichever client of c's database runs it.
func (c *Client) Tx(tx *firestore.Transaction) (*Tx, error) {
	if tx == nil || sdk.TxClient(tx) == nil {
		return nil, errs.Invalid("the transaction is nil")
	}
	through := c
	if sdk.TxClient(tx) != c.sdk { // an attempt's ID means something only to the client that runs it
		through = New(transport.Of(sdk.Generated(sdk.TxClient(tx))), sdk.TxClient(tx))
	}
	if through.database != c.database {
		return nil, errs.Invalid("the transaction is not in the client's database, %s", c.database)
	}
	notes := sdk.NotesOf(tx)
	if notes.Owner.Load() == nil {
		notes.Owner.CompareAndSwap(nil, &Tx{client: through, sdk: tx, id: sdk.TxID(tx), notes: notes})
	}
	t, _ := notes.Owner.Load().(*Tx)
	return t, nil
}

// Context returns the context of the transaction's own calls.
func (t *Tx) Context() context.Context { return sdk.TxContext(t.sdk) }

// SDK returns the SDK's value for the transaction.
func (t *Tx) SDK() *firestore.Transaction { return t.sdk }

// Write adds a write, which may be packed. Its result will have the index
// len(t.Writes())-1 in [Tx.Committed].
func (t *Tx) Write(w *pb.Write) error {
	if t.ended.Load() || t.Committed() != nil {
		return errs.Errorf(codes.FailedPrecondition, "firestorex: the transaction has ended; make its writes inside its function")
	}
	return sdk.AddWrite(t.sdk, t.client.sdk.Doc(wire.Relative(wire.Target(w))), w)
}

// Writes returns the attempt's writes so far, those made through the SDK included.
func (t *Tx) Writes() []*pb.Write { return sdk.TxWrites(t.sdk) }

// Fresh is [CommitOptions.Fresh] for a document that the attempt creates.
func (t *Tx) Fresh(name string) { t.notes.Fresh.Store(&name) }

// Committed returns the reply to the attempt's commit. It is nil unless the
// attempt has committed, through a firestorex client.
func (t *Tx) Committed() *pb.CommitResponse { return t.notes.Reply.Load() }

// TxState returns the one value of type S that belongs to the attempt, which
// starts as the zero value.
func TxState[S any](t *Tx) *S { return stateIn[S](&t.state) }

// RunTransaction is the root package's RunTransaction. The error of its commit is
// as [Client.Commit] gives it, and an error of f is returned as it is.
func (c *Client) RunTransaction(ctx context.Context, f func(context.Context, *Tx) error, opts ...firestore.TransactionOption) error {
	given := sdk.ReadTxOptions(opts)
	options := txn.Options{Database: c.database, ReadOnly: given.ReadOnly, ReadTime: given.ReadTime, Own: c.own}
	if given.MaxAttempts != nil {
		if options.MaxAttempts = *given.MaxAttempts; options.MaxAttempts < 1 {
			return errs.Invalid("firestorex: MaxAttempts(%d) would never run the transaction", options.MaxAttempts)
		}
	}
	var last *Tx
	var own error
	err := c.transport.Transactions.Run(ctx, options, func(ctx context.Context, attempt *txn.Attempt) error {
		return sdk.RunOnce(ctx, c.sdk, attempt.ID(), func(ctx context.Context, tx *firestore.Transaction) error {
			if last, own = c.Tx(tx); own == nil {
				defer last.ended.Store(true)
				own = f(ctx, last)
			}
			return own
		}, opts)
	})
	if own != nil || last == nil {
		return err
	}
	return c.explain(ctx, err, last.Writes()...)
}
