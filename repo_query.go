package firestorex

import (
	"context"
	"errors"
	"iter"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/api/iterator"

	"github.com/firestorex/firestorex/cursor"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/sdk"
	"github.com/firestorex/firestorex/stale"
)

// A Page is one page of a query's results.
type Page[T any] struct {
	// Docs are in the query's order, whichever way the page was reached.
	Docs []Doc[T]
	// Next and Prev are the tokens of the neighbouring pages, or "" where there
	// is no such page.
	Next, Prev string
}

// Query returns the query for the whole collection. Refine it with the SDK's
// methods, and pass it to [Repo.All], [Repo.Page] or [Repo.Count].
func (r *Repo[T]) Query() firestore.Query { return r.coll.Query }

// All streams the results of q in bounded memory, as [cursor.All] does. A
// document that does not fit T yields its ID and an error, and the loop may go
// on to the next. Any other error is the last thing yielded.
func (r *Repo[T]) All(ctx context.Context, q firestore.Query) iter.Seq2[Doc[T], error] {
	return func(yield func(Doc[T], error) bool) {
		for snap, err := range cursor.All(ctx, q) {
			if err != nil {
				yield(Doc[T]{}, retry.Unmask(err))
				return
			}
			if !yield(r.Decode(snap)) {
				return
			}
		}
	}
}

// Page returns up to size results of q from where token points, or the first
// page if token is "". See [cursor.Pager.Page].
func (r *Repo[T]) Page(ctx context.Context, pager *cursor.Pager, q firestore.Query, size int, token string) (Page[T], error) {
	if pager == nil {
		return Page[T]{}, invalidf("%s: the pager is nil", r.coll.ID)
	}
	page, err := pager.Page(ctx, q, size, token)
	if err != nil {
		return Page[T]{}, retry.Unmask(err)
	}
	stored := make([]*pb.Document, len(page.Docs))
	for i, snap := range page.Docs {
		stored[i] = sdk.Document(snap)
	}
	docs, err := r.decodeAll(stored)
	return Page[T]{Docs: docs, Next: page.Next, Prev: page.Prev}, err
}

// Count returns how many documents q matches, without fetching them. It is
// billed one read for each thousand.
func (r *Repo[T]) Count(ctx context.Context, q firestore.Query) (int64, error) {
	if r.err != nil {
		return 0, r.err
	}
	return count(ctx, q, nil)
}

// count runs inside tx unless that is nil.
func count(ctx context.Context, q firestore.Query, tx *firestore.Transaction) (int64, error) {
	request, err := query.Proto(q)
	if err != nil {
		return 0, err
	}
	// The SDK's aggregations ignore WithReadOptions, and for LimitToLast they
	// reverse the order of the caller's query. A plain limit counts the same.
	if at := sdk.ReadTime(q); !at.IsZero() && tx == nil {
		ctx = stale.At(ctx, at)
	}
	if limit := request.GetStructuredQuery().GetLimit(); limit != nil {
		q = q.Limit(int(limit.GetValue()))
	}
	const alias = "count"
	result, err := q.NewAggregationQuery().WithCount(alias).Transaction(tx).Get(ctx)
	if err != nil {
		return 0, retry.Unmask(err)
	}
	n, _ := result[alias].(*pb.Value)
	return n.GetIntegerValue(), nil
}

// All yields the results of q like [Repo.All], from one request. The query locks
// the range that it scans, so keep it narrow.
func (t *TxRepo[T]) All(q firestore.Query) iter.Seq2[Doc[T], error] {
	return func(yield func(Doc[T], error) bool) {
		request, err := query.Proto(q)
		tx, txErr := t.attempt()
		if err := errors.Join(err, txErr); err != nil {
			yield(Doc[T]{}, err)
			return
		}
		results := t.tx.Documents(q)
		defer results.Stop()
		for {
			snap, err := results.Next()
			if err != nil {
				if !errors.Is(err, iterator.Done) {
					yield(Doc[T]{}, retry.Unmask(err))
				}
				return
			}
			if request.GetStructuredQuery().GetSelect() == nil {
				rememberRead(tx, sdk.Document(snap))
			}
			if !yield(t.repo.Decode(snap)) {
				return
			}
		}
	}
}

// Count is [Repo.Count]. It does not see the transaction's own writes.
func (t *TxRepo[T]) Count(ctx context.Context, q firestore.Query) (int64, error) {
	return count(ctx, q, t.tx)
}
