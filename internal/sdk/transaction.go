package sdk

import (
	"bytes"
	"context"
	"errors"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
)

// TxOptions is what the SDK's transaction options say.
type TxOptions struct {
	// MaxAttempts is nil unless it was given.
	MaxAttempts *int
	ReadOnly    bool
	ReadTime    time.Time
}

// ReadTxOptions returns what opts say. Their types are unexported, but are defined
// on plain values.
func ReadTxOptions(opts []firestore.TransactionOption) (options TxOptions) {
	for _, opt := range opts {
		if n, ok := optionValue[int](opt, firestore.MaxAttempts(0)); ok {
			options.MaxAttempts = &n
		}
		if at, ok := optionValue[time.Time](opt, firestore.TransactionReadTime(time.Time{})); ok {
			options.ReadOnly, options.ReadTime = true, at
		}
		options.ReadOnly = options.ReadOnly || opt == firestore.ReadOnly
	}
	return options
}

// optionValue returns the value in opt if it is an option of the same kind as sample.
func optionValue[V any](opt, sample firestore.TransactionOption) (value V, ok bool) {
	if t := reflect.TypeOf(opt); t != reflect.TypeOf(sample) || !t.ConvertibleTo(reflect.TypeFor[V]()) {
		return value, false
	}
	return reflect.TypeAssert[V](reflect.ValueOf(opt).Convert(reflect.TypeFor[V]()))
}

func checkTransactionOptions() error {
	at := time.Unix(1, 0)
	got := ReadTxOptions([]firestore.TransactionOption{firestore.MaxAttempts(3), firestore.TransactionReadTime(at)})
	if got.MaxAttempts == nil || *got.MaxAttempts != 3 || !got.ReadTime.Equal(at) {
		return errors.New("the values of MaxAttempts and TransactionReadTime cannot be read")
	}
	return nil
}

// RunOnce makes one attempt at a transaction through the SDK's RunTransaction, which
// supplies the Transaction value, its checks and its options. The transaction has
// the given ID, if whoever serves its BeginTransaction asks [TakeTxID].
func RunOnce(ctx context.Context, c *firestore.Client, id []byte, f func(context.Context, *firestore.Transaction) error, opts []firestore.TransactionOption) error {
	var pending atomic.Pointer[[]byte]
	pending.Store(&id)
	err := c.RunTransaction(context.WithValue(ctx, txIDKey{}, &pending), func(ctx context.Context, tx *firestore.Transaction) error {
		return HideFromRunner(f(ctx, tx))
	}, append(slices.Clip(opts), firestore.MaxAttempts(1))...)
	if h, ok := err.(hidden); ok { //nolint:errorlint // only our own wrapper, which the SDK returns as it is
		return h.err
	}
	return err
}

type txIDKey struct{}

// TakeTxID returns the ID given to [RunOnce], the first time that it is asked under
// that call's context. Otherwise it returns nil.
func TakeTxID(ctx context.Context) []byte {
	if pending, _ := ctx.Value(txIDKey{}).(*atomic.Pointer[[]byte]); pending != nil {
		if id := pending.Swap(nil); id != nil {
			return *id
		}
	}
	return nil
}

// HideFromRunner hides the status of a non-nil err until [RunOnce] returns it. On
// ABORTED the SDK sleeps for up to a second, even when it has no attempt left.
func HideFromRunner(err error) error {
	if err == nil {
		return nil
	}
	return hidden{err}
}

type hidden struct{ err error }

func (h hidden) Error() string { return h.err.Error() }

// TxNotes is what we keep about one attempt of a transaction. The SDK's Transaction
// has no room for it, except in the context on which it sends its calls.
type TxNotes struct {
	tx *firestore.Transaction
	id []byte

	// Fresh is the full name of a document that the attempt creates and nobody else can.
	Fresh atomic.Pointer[string]
	// Reply is set when the attempt has committed.
	Reply atomic.Pointer[pb.CommitResponse]
	// Owner is for package core.
	Owner atomic.Value
}

type txNotesKey struct{}

// NotesOf returns the notes of the running attempt of tx. The first call for an
// attempt changes tx, so it must not run beside another use of tx.
func NotesOf(tx *firestore.Transaction) *TxNotes {
	ctx := txContext.in(tx)
	if notes := NotesIn(*ctx, TxID(tx)); notes != nil && notes.tx == tx {
		return notes
	}
	notes := &TxNotes{tx: tx, id: TxID(tx)}
	*ctx = context.WithValue(*ctx, txNotesKey{}, notes)
	return notes
}

// NotesIn returns the notes of the attempt with this ID whose call runs on ctx, or nil.
func NotesIn(ctx context.Context, id []byte) *TxNotes {
	if notes, _ := ctx.Value(txNotesKey{}).(*TxNotes); notes != nil && bytes.Equal(notes.id, id) {
		return notes
	}
	return nil
}
