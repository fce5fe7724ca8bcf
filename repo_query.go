package firestorex

import (
	"context"
	"iter"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex/cursor"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/plan"
)

// Query returns the SDK's query for the whole collection. Refine it with the SDK's
// methods, and pass it to [Repo.All], [Repo.Page] or [Repo.Count], which refuse a query
// of any other collection or of a collection group.
//
// Nothing checks such a query against T, so prefer [Repo.Where] and [Repo.Find].
func (r *Repo[T]) Query() firestore.Query { return r.coll.Query }

// All is [Query.All] for a query of the SDK. Its Offset and WithReadOptions are honoured.
func (r *Repo[T]) All(ctx context.Context, q firestore.Query) iter.Seq2[Doc[T], error] {
	return r.all(ctx, func() (*plan.Plan, error) { return r.planSDKQuery(q, nil) })
}

// Page is [Query.Page] for a query of the SDK.
func (r *Repo[T]) Page(ctx context.Context, pager *cursor.Pager, q firestore.Query, size int, token string) (Page[T], error) {
	p, err := r.planSDKQuery(q, nil)
	if err != nil {
		return Page[T]{}, err
	}
	return r.page(ctx, pager, p, size, token)
}

// Count is [Query.Count] for a query of the SDK.
func (r *Repo[T]) Count(ctx context.Context, q firestore.Query) (int64, error) {
	p, err := r.planSDKQuery(q, nil)
	if err != nil {
		return 0, err
	}
	return r.count(ctx, p)
}

// Find is [Repo.Find], as part of the transaction. See [Query.In].
func (t *TxRepo[T]) Find(filters ...Filter) Query[T] { return t.bind(t.repo.Find(filters...)) }

// Where is [Repo.Where], as part of the transaction. See [Query.In].
func (t *TxRepo[T]) Where(path, op string, value any) Query[T] {
	return t.bind(t.repo.Where(path, op, value))
}

// OrderBy is [Repo.OrderBy], as part of the transaction. See [Query.In].
func (t *TxRepo[T]) OrderBy(path string, dir firestore.Direction) Query[T] {
	return t.bind(t.repo.OrderBy(path, dir))
}

func (t *TxRepo[T]) bind(q Query[T]) Query[T] {
	_, _ = t.attempt() // so that Version knows the attempt; running q reports any error
	return q.In(t.tx)
}

// All is [Repo.All], as part of the transaction. See [Query.In].
func (t *TxRepo[T]) All(q firestore.Query) iter.Seq2[Doc[T], error] {
	return func(yield func(Doc[T], error) bool) {
		tx, err := t.attempt()
		if err != nil {
			yield(Doc[T]{}, err)
			return
		}
		t.repo.all(tx.Context(), func() (*plan.Plan, error) { return t.repo.planSDKQuery(q, t.tx) })(yield)
	}
}

// Count is [Repo.Count], as part of the transaction. See [Query.In].
func (t *TxRepo[T]) Count(ctx context.Context, q firestore.Query) (int64, error) {
	p, err := t.repo.planSDKQuery(q, t.tx)
	if err != nil {
		return 0, err
	}
	return t.repo.count(ctx, p)
}

// planSDKQuery returns q ready to run, inside tx unless that is nil. It refuses a query
// of other documents than r's, which may be another tenant's.
func (r *Repo[T]) planSDKQuery(q firestore.Query, tx *firestore.Transaction) (*plan.Plan, error) {
	if r.err != nil {
		return nil, r.err
	}
	p, err := plan.FromSDK(q)
	if err != nil {
		return nil, r.queryError(err)
	}
	from := p.Query.GetFrom()
	if p.Parent != r.parentName() || len(from) != 1 || from[0].GetCollectionId() != r.collectionID() || from[0].GetAllDescendants() {
		return nil, r.queryError(errs.Invalid("the query is not of this repository's collection; start it from Repo.Query, or use CollectionGroup for a group"))
	}
	return p, r.queryError(r.prepare(p, tx))
}
