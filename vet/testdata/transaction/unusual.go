package transaction

import (
	"context"

	"cloud.google.com/go/firestore"
	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/queue"
	"github.com/firestorex/firestorex/sharded"
)

func OurOwnCalls(ctx context.Context, tx *firestore.Transaction, repo *firestorex.Repo[struct{}], unknown firestorex.Query[struct{}],
	counter *sharded.Counter, jobs *queue.Queue, typed *queue.Typed[int]) {
	q := repo.Where("a", "==", 1)
	q.Limit(1).List(ctx)                     // want `Query.List reads outside the transaction.*use Query.In`
	repo.DeleteIf(ctx, "a", "")              // want `writes outside the transaction`
	counter.Add(ctx, 1)                      // want `^sharded.Counter.Add writes outside.*use Counter.AddTx`
	jobs.Enqueue(ctx, nil)                   // want `use Queue.EnqueueTx`
	typed.Enqueue(ctx, 1)                    // want `use Typed.EnqueueTx`
	firestorex.Select[struct{}](q).List(ctx) // want `Query.List reads outside the transaction`

	firestorex.Select[struct{}](q.In(tx)).List(ctx)
	q.In(tx).Count(ctx)
	repo.In(tx).Where("a", "==", 1).First(ctx)
	unknown.List(ctx)
	counter.AddTx(tx, 1)
}

func oneOrTheOther(tx *firestore.Transaction, ref *firestore.DocumentRef, known bool) {
	if known {
		tx.Delete(ref)
	}
	if !known {
		tx.Get(ref)
	}
}

func deferredWrite(tx *firestore.Transaction, ref *firestore.DocumentRef) {
	defer tx.Delete(ref)
	tx.Get(ref)
}
