package transaction

import (
	"context"

	"cloud.google.com/go/firestore"
	"github.com/firestorex/firestorex"
)

type doc struct{ N int }

func outside(ctx context.Context, c *firestorex.Client, repo *firestorex.Repo[doc], ref *firestore.DocumentRef) {
	q := ref.Parent.Query
	var afterwards func()
	c.RunTransaction(ctx, func(ctx context.Context, tx *firestore.Transaction) error {
		ref.Set(ctx, doc{})                             // want `DocumentRef.Set writes outside the transaction.*use Transaction.Set`
		ref.Parent.Add(ctx, doc{})                      // want `writes outside`
		c.Batch().Delete(ref).Commit(ctx)               // want `writes outside`
		repo.Set(ctx, "id", doc{})                      // want `Repo.Set writes outside.*Repo.In`
		c.GetAll(ctx, nil)                              // want `reads outside`
		q.NewAggregationQuery().WithCount("n").Get(ctx) // want `AggregationQuery.Transaction`
		load(ctx, ref)                                  // want `load calls DocumentRef.Get, which reads outside`

		q.NewAggregationQuery().Transaction(tx).WithCount("n").Get(ctx)
		repo.In(tx).Get("id")
		loadEitherWay(ctx, tx, ref)
		loadFromContext(ctx, ref)
		afterwards = func() { ref.Delete(ctx) }

		tx.Set(ref, doc{})
		ref.Get(ctx) // want `reads outside`
		return nil
	})
	afterwards()
	ref.Get(ctx)

	c.RunTransaction(ctx, func(ctx context.Context, tx *firestore.Transaction) error {
		_, err := ref.Set(ctx, doc{})
		return err
	}, firestore.ReadOnly)
}

func load(ctx context.Context, ref *firestore.DocumentRef) { ref.Get(ctx) }

func loadEitherWay(ctx context.Context, tx *firestore.Transaction, ref *firestore.DocumentRef) {
	if tx == nil {
		ref.Get(ctx)
		return
	}
	tx.Get(ref)
}

func loadFromContext(ctx context.Context, ref *firestore.DocumentRef) {
	if tx, ok := ctx.Value("tx").(*firestore.Transaction); ok {
		tx.Get(ref)
		return
	}
	ref.Get(ctx)
}

func readAfterWrite(tx *firestore.Transaction, ref *firestore.DocumentRef) {
	tx.Get(ref)
	tx.Delete(ref)
	tx.Documents(ref.Parent) // want `Documents reads after the write on line 63`
}

func readInLoop(tx *firestore.Transaction, refs []*firestore.DocumentRef) {
	for _, ref := range refs {
		tx.Get(ref) // want `reads after the write`
		tx.Set(ref, doc{})
	}
}

func readAfterHelper(tx *firestore.Transaction, ref *firestore.DocumentRef) {
	storeIf(tx, ref, false)
	tx.Get(ref)
	store(tx, ref)
	tx.Get(ref) // want `reads after the write`
}

func store(tx *firestore.Transaction, ref *firestore.DocumentRef) error { return tx.Set(ref, doc{}) }

func storeIf(tx *firestore.Transaction, ref *firestore.DocumentRef, wanted bool) error {
	if !wanted {
		return nil
	}
	return store(tx, ref)
}

func writeEndsThePath(tx *firestore.Transaction, refs []*firestore.DocumentRef) error {
	for _, ref := range refs {
		if _, err := tx.Get(ref); err != nil {
			return tx.Create(ref, doc{})
		}
	}
	return nil
}

func joinsItsCaller(ctx context.Context, tx *firestore.Transaction, ref *firestore.DocumentRef) error {
	load(ctx, ref)
	return tx.Set(ref, doc{})
}

type service struct{ ref *firestore.DocumentRef }

func (s service) run(ctx context.Context, c *firestore.Client) { c.RunTransaction(ctx, s.whole) }

func (s service) whole(ctx context.Context, _ *firestore.Transaction) error {
	load(ctx, s.ref) // want `reads outside`
	return nil
}
