package queue_test

import (
	"context"
	"errors"
	"math/big"
	"net/netip"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/queue"
)

// A payment has fields that the SDK would store as empty maps, or erase.
type payment struct {
	Amount *big.Rat   `firestore:"amount"`
	From   netip.Addr `firestore:"from"`
	Placed time.Time  `firestore:"placed,serverTimestamp"`
}

func TestValuesGoThroughTheCodecOnEveryRoute(t *testing.T) {
	f := setup(t)
	want := payment{big.NewRat(1999, 100), netip.MustParseAddr("192.0.2.1"), time.Unix(1e9, 0)}
	check := func(route string, got payment) {
		if got.Amount == nil || got.Amount.Cmp(want.Amount) != 0 || got.From != want.From || !got.Placed.Equal(want.Placed) {
			t.Errorf("%s gave %+v", route, got)
		}
	}
	q := must(queue.OpenTyped[payment](f.client, f.jobs, &queue.Options{Workers: 1}))
	must(q.Enqueue(f.ctx, want))
	f.check(f.client.RunTransaction(f.ctx, func(_ context.Context, tx *firestore.Transaction) error {
		_, err := q.EnqueueTx(tx, want, queue.At(time.Now().Add(time.Hour)))
		return err
	}))
	f.srv.Advance(2 * time.Hour)
	out := f.client.Collection("out")
	calls := 0
	f.wantStats(must(q.Drain(f.ctx, func(_ context.Context, job *queue.Job[payment]) error {
		check("a handler", job.Value)
		if calls++; calls > 1 {
			return queue.Reject(errBroken)
		}
		return errors.Join(
			q.EnqueueWith(job.Item, job.Value),
			job.Create(out.Doc("a"), job.Value),
			job.Set(out.Doc("b"), job.Value),
			job.Set(out.Doc("c"), fields{"placed": want.Placed}),
			job.Update(out.Doc("c"), []firestore.Update{{Path: "amount", Value: want.Amount}, {Path: "from", Value: want.From}}),
			job.Set(out.Doc("a"), fields{}, firestore.MergeAll),
		)
	})), queue.Stats{Handled: 1, Dead: 2})

	for _, letter := range f.letters(q.Queue) {
		var got payment
		f.check(letter.DataTo(&got))
		check("a dead letter", got)
	}
	written := must(queue.OpenTyped[payment](f.client, out, &queue.Options{OrderBy: "placed"}))
	f.wantStats(must(written.Drain(f.ctx, func(_ context.Context, job *queue.Job[payment]) error {
		check("the attached write to "+job.Ref.ID, job.Value)
		return nil
	})), queue.Stats{Handled: 3})
}

func TestATypedQueueRefusesWhatDoesNotFit(t *testing.T) {
	f := setup(t)
	_, notAStruct := queue.OpenTyped[int](f.client, f.jobs, nil)
	_, unstorable := queue.OpenTyped[struct{ C chan int }](f.client, f.jobs, nil)
	q := must(queue.OpenTyped[payment](f.client, f.jobs, nil))
	_, noHandler := q.Run(f.ctx, nil)
	for i, err := range []error{notAStruct, unstorable, noHandler, q.EnqueueWith(nil, payment{})} {
		if status.Code(err) != codes.InvalidArgument {
			t.Errorf("error %d is %v", i, err)
		}
	}
	f.put("a", fields{"created": 1, "placed": "yesterday"})
	f.wantStats(must(q.Drain(f.ctx, func(context.Context, *queue.Job[payment]) error { return nil })), queue.Stats{Dead: 1})
}
