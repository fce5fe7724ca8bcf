package iterator

import (
	"context"
	"os/signal"

	"cloud.google.com/go/firestore"
)

func derivedContexts(ctx context.Context, q firestore.Query) {
	cancelled, stop := signal.NotifyContext(ctx)
	defer stop()
	q.Snapshots(cancelled).Next()
	q.Snapshots(context.WithValue(cancelled, q, 1)).Next()

	q.Snapshots(context.WithoutCancel(cancelled)).Next() // want `neither stopped`
}

func endsOnAFlag(q firestore.Query) {
	it := q.Documents(context.Background())
	for {
		_, err := it.Next()
		done := err != nil
		if done {
			break
		}
	}
}
