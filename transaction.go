package firestorex

import (
	"context"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
)

// RunTransaction is [firestore.Client.RunTransaction], with the same options,
// run as package txretry describes.
//
// f may run several times, but its writes take effect exactly once if the result
// is nil, and not at all after any error but [ErrOutcomeUnknown]. Attempts go on
// until the context's deadline, or for [Config.Timeout] if it has none, unless
// [firestore.MaxAttempts] ends them sooner. A panic in f rolls back.
//
// A read-only transaction under a stale context reads that context's snapshot. A
// read-write one ignores it, and so does the context that f receives.
func (c *Client) RunTransaction(ctx context.Context, f func(context.Context, *firestore.Transaction) error, opts ...firestore.TransactionOption) error {
	if f == nil {
		return errs.Invalid("firestorex: the transaction's function is nil")
	}
	var finished *core.Tx // the last attempt, if f returned nil in it
	err := c.core.RunTransaction(ctx, func(ctx context.Context, tx *core.Tx) error {
		finished = nil
		err := f(ctx, tx.SDK())
		if err == nil {
			finished = tx
		}
		return err
	}, opts...)
	if err != nil && finished != nil {
		return commitError(finished, err)
	}
	return err
}
