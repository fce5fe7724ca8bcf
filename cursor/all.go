package cursor

import (
	"context"
	"iter"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex/internal/plan"
)

// All returns the results of q in order, from one stream that the server fills
// while the loop's body runs. However many results there are, it runs ahead by
// no more than gRPC's window of a few megabytes. An error is yielded once, and
// ends the sequence.
//
// Leaving the loop closes the stream, and what the server had sent by then is
// billed, as with the SDK's Documents. Set a Limit if you need only a few results.
//
// All reads one snapshot, so no write made meanwhile shows in it. A stream that
// is cut goes on where it stopped, or fails with [ErrExpired] if the snapshot is
// by then an hour old. For longer jobs use a [Pager].
//
// Limit, Offset and WithReadOptions are honoured. LimitToLast is refused.
func All(ctx context.Context, q firestore.Query) iter.Seq2[*firestore.DocumentSnapshot, error] {
	return func(yield func(*firestore.DocumentSnapshot, error) bool) {
		p, err := newPlan(q)
		if err != nil {
			yield(nil, wrap(err))
			return
		}
		for snap, err := range snapshots(ctx, p) {
			if !yield(snap, wrap(err)) {
				return
			}
		}
	}
}

// snapshots yields the results of p. An error ends the sequence.
func snapshots(ctx context.Context, p *plan.Plan) iter.Seq2[*firestore.DocumentSnapshot, error] {
	return func(yield func(*firestore.DocumentSnapshot, error) bool) {
		maker := snapshotMaker{client: p.Client.SDK()}
		for row, err := range p.Rows(ctx) {
			if err != nil {
				yield(nil, err)
				return
			}
			if !yield(maker.of(row), nil) {
				return
			}
		}
	}
}
