package iterator

import (
	"context"

	"cloud.google.com/go/firestore"
)

func first(ctx context.Context, q firestore.Query) (*firestore.DocumentSnapshot, error) {
	it := q.Limit(1).Documents(ctx) // want `call it.Stop`
	return it.Next()
}
