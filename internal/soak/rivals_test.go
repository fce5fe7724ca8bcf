package soak_test

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/bulk"
	"github.com/firestorex/firestorex/stale"
)

// contested is the collection of the documents that all clients overwrite.
const (
	contested     = "contested"
	contestedDocs = 3
)

// overwrites are the routes by which a document can be written with no precondition.
var overwrites = []func(context.Context, *firestorex.Client, *firestore.DocumentRef, number) error{
	func(ctx context.Context, _ *firestorex.Client, ref *firestore.DocumentRef, n number) error {
		_, err := ref.Set(ctx, n)
		return err
	},
	func(ctx context.Context, _ *firestorex.Client, ref *firestore.DocumentRef, n number) error {
		_, err := ref.Update(ctx, []firestore.Update{{Path: "N", Value: n.N}})
		return err
	},
	func(ctx context.Context, c *firestorex.Client, ref *firestore.DocumentRef, n number) error {
		_, err := must(firestorex.NewRepo[number](c, contested)).Set(ctx, ref.ID, n)
		return err
	},
	func(ctx context.Context, c *firestorex.Client, ref *firestore.DocumentRef, n number) error {
		return c.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error { return tx.Set(ref, n) })
	},
	func(ctx context.Context, c *firestorex.Client, ref *firestore.DocumentRef, n number) error {
		writer := must(bulk.NewWriter(ctx, c, nil))
		err := writer.Set(ref, n)
		return cmp.Or(writer.Close(), err)
	},
}

// writeWithRivals overwrites a document three times at once, and then reads every version
// that it has had since. A write that was repeated over a rival's shows in two of them.
func writeWithRivals(w *worker) step {
	return func(ctx context.Context) error {
		ref := w.Doc(tally{contested, w.rng.IntN(contestedDocs)}.path())
		before, err := ref.Get(ctx)
		if err != nil {
			return err
		}
		var writes [3]struct {
			route int
			value int64
			err   error
			ended time.Time
		}
		began := time.Now()
		var wg sync.WaitGroup
		for i := range writes {
			x := &writes[i]
			x.route, x.value = w.rng.IntN(len(overwrites)), w.amount()
			wg.Go(func() {
				x.err = overwrites[x.route](ctx, w.Client, ref, number{x.value})
				x.ended = time.Now()
			})
		}
		wg.Wait()
		versions, err := valuesSince(ctx, ref, before.UpdateTime)
		if err != nil {
			return err
		}
		for _, x := range writes {
			n, o := versions[x.value], outcomeOf(x.err)
			if n > 1 {
				journal(entry{Repeat: &repeatedWrite{x.route, began, x.ended}})
			}
			if o == done && n == 0 || o == failed && (n > 0 || !injected(x.err)) {
				return wrong("a write by route %d returned %v, and shows in %d versions", x.route, x.err, n)
			}
			err = cmp.Or(err, x.err)
		}
		return err
	}
}

// A repeatedWrite is one that shows in more than one version of its document.
type repeatedWrite struct {
	Route        int
	Began, Ended time.Time
}

// auditRepeats allows only the repeat that no client can prevent. The emulator goes on with
// a request whose connection has broken, and may apply it after the client's next attempt.
func auditRepeats(s schedule, books *ledger, resets []time.Time) {
	for _, r := range books.repeats {
		acrossReset := slices.ContainsFunc(resets, func(at time.Time) bool { return at.After(r.Began) && at.Before(r.Ended) })
		if s.Embedded || !acrossReset {
			books.t.Errorf("a write by route %d, from %v to %v into the run, was applied twice", r.Route, r.Began.Sub(s.Start), r.Ended.Sub(s.Start))
		}
	}
	books.report("Rival writes applied twice, across a reset", "%d", len(books.repeats))
}

// valuesSince counts the versions of a document after a time, by the number that they hold.
func valuesSince(ctx context.Context, ref *firestore.DocumentRef, since time.Time) (map[int64]int, error) {
	versions := map[int64]int{}
	snap, err := ref.Get(ctx)
	for err == nil && snap.UpdateTime.After(since) {
		versions[numberIn(snap)]++
		snap, err = ref.Get(stale.At(ctx, snap.UpdateTime.Add(-time.Microsecond)))
	}
	return versions, err
}
