package transaction

import (
	"context"

	"cloud.google.com/go/firestore"
)

func fixes(ctx context.Context, c *firestore.Client) error {
	return c.RunTransaction(ctx, func(ctx context.Context, tx *firestore.Transaction) error {
		c.Doc("a/b").Get(ctx)                     // want `reads outside`
		c.Collection("a").Documents(ctx).GetAll() // want `reads outside`
		return tx.Delete(c.Doc("a/b"))
	})
}
