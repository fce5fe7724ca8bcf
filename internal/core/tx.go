package core

import (
	"bytes"
	"context"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/sdk"
	"github.com/firestorex/firestorex/internal/transport"
	"github.com/firestorex/firestorex/internal/wire"
)

// A Tx is one attempt of a transaction that the SDK's Transaction stands for.
// Every handle on that attempt finds the same Tx. Read in it with [ReadOptions].
type Tx struct {
	client    *Client
	sdk       *firestore.Transaction
	id        []byte
	state     sync.Map // see [TxState]
	runner    *shared  // whose RunTransaction runs the attempt, or nil
	committed atomic.Pointer[pb.CommitResponse]
}

// txKey finds the Tx in the context that the SDK keeps for a transaction, which
// is the only place there is for it.
type txKey struct{}

// Tx returns the running attempt of tx, whichever client of c's database runs it.
func (c *Client) Tx(tx *firestore.Transaction) (*Tx, error) {
	if tx == nil || sdk.TxClient(tx) == nil {
		return nil, Invalid("the transaction is nil")
	}
	ctx := sdk.TxContext(tx)
	if t, _ := (*ctx).Value(txKey{}).(*Tx); t != nil && t.sdk == tx && bytes.Equal(t.id, sdk.TxID(tx)) {
		return t, c.CheckDatabase(t.client.Name(""))
	}
	t := &Tx{client: c, sdk: tx, id: sdk.TxID(tx)}
	*ctx = context.WithValue(*ctx, txKey{}, t)
	return t, nil
}

// Context returns the context of the transaction's own calls.
func (t *Tx) Context() context.Context { return *sdk.TxContext(t.sdk) }

// SDK returns the SDK's value for the transaction.
func (t *Tx) SDK() *firestore.Transaction { return t.sdk }

// Write adds a write, which may be packed. Its result will have the index
// len(t.Writes())-1 in [Tx.Committed].
func (t *Tx) Write(w *pb.Write) error {
	return sdk.AddWrite(t.sdk, t.client.sdk.Doc(wire.Relative(wire.Target(w))), w)
}

// Writes returns the attempt's writes so far, those made through the SDK included.
func (t *Tx) Writes() []*pb.Write { return sdk.TxWrites(t.sdk) }

// Fresh is [CommitOptions.Fresh] for a document that the attempt creates.
func (t *Tx) Fresh(name string) { t.client.transport.Fresh(t.sdk, name) }

// Committed returns the reply to the attempt's commit. It is nil unless the
// attempt has committed, through a firestorex client.
func (t *Tx) Committed() *pb.CommitResponse { return t.committed.Load() }

// TxState returns the one value of type S that belongs to the attempt, which
// starts as the zero value.
func TxState[S any](t *Tx) *S { return stateIn[S](&t.state) }

// RunTransaction is the root package's RunTransaction. The error of its commit is
// as [Client.Commit] gives it, and an error of f is returned as it is.
func (c *Client) RunTransaction(ctx context.Context, f func(context.Context, *Tx) error, opts ...firestore.TransactionOption) error {
	options := transport.TxOptions{Database: c.database}
	for _, opt := range opts {
		if n, ok := optionValue[int](opt, firestore.MaxAttempts(0)); ok {
			if n < 1 {
				return Invalid("firestorex: MaxAttempts(%d) would never run the transaction", n)
			}
			options.MaxAttempts = n
		}
		if at, ok := optionValue[time.Time](opt, firestore.TransactionReadTime(time.Time{})); ok {
			options.ReadOnly, options.ReadTime = true, at
		}
		options.ReadOnly = options.ReadOnly || opt == firestore.ReadOnly
	}
	var last *Tx
	var own error
	err := c.transport.Transact(c.marked(ctx), options, func(ctx context.Context, attempt *transport.Attempt) error {
		err := attempt.RunOnSDK(ctx, c.sdk, func(ctx context.Context, tx *firestore.Transaction) error {
			if last, own = c.Tx(tx); own == nil {
				own = c.runUnique(ctx, last, f)
			}
			return own
		}, opts)
		if err == nil {
			last.committed.Store(attempt.Reply)
		}
		return err
	})
	if own != nil || last == nil {
		return err
	}
	return c.explain(ctx, err, last.Writes()...)
}

func optionValue[V any](opt, kind firestore.TransactionOption) (V, bool) {
	if reflect.TypeOf(opt) != reflect.TypeOf(kind) {
		var none V
		return none, false
	}
	return reflect.TypeAssert[V](reflect.ValueOf(opt).Convert(reflect.TypeFor[V]()))
}
