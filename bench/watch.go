package main

import (
	"context"
	"iter"
	"slices"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/bench/harness"
)

func init() {
	harness.Register(harness.Table{Name: "watch", Title: "Watching a large result", Run: watchLargeResults,
		Note: "The client's CPU time to have every result as a Go value. A change includes the write that makes it. " +
			"The official listener decodes each snapshot. Tuned code keeps one slice and decodes only the changes into it, " +
			"so it cannot keep or hand on an earlier snapshot."})
}

func watchLargeResults(b *harness.B) {
	env := b.Remote()
	thousand := b.Size(1000, 100)
	watchResults(b, env, flatSample().withRows(thousand))
	watchResults(b, env, structSample("Orders", newNestedOrder(), thousand))
	watchResults(b, env, structSample("Orders", newNestedOrder(), b.Size(10_000, 300)))
}

func (s sample[T]) withRows(n int) sample[T] {
	s.rows = n
	return s
}

func watchResults[T any](b *harness.B, env *harness.Env, s sample[T]) {
	name := s.name + ", " + count(s.rows)
	repo, err := firestorex.NewRepo[T](env.Client, name)
	b.Check(err)
	for from := 0; from < s.rows; from += 500 {
		b.Check(env.Client.RunTransaction(b.Ctx, func(_ context.Context, tx *firestore.Transaction) (err error) {
			for i := from; i < min(from+500, s.rows) && err == nil; i++ {
				err = repo.In(tx).Set(harness.ID(i), s.value)
			}
			return err
		}))
	}
	ours := func(ctx context.Context) iter.Seq2[int, error] {
		return func(yield func(int, error) bool) {
			for snapshot, err := range repo.Find().Watch(ctx) {
				if !yield(len(snapshot.Docs), err) {
					return
				}
			}
		}
	}
	coll := env.Official.Collection(name)
	theirs := officialListener(coll, decodeSnapshot[T])

	first := func(watch listener) harness.Op {
		return func(ctx context.Context, _ int) error {
			next, stop := iter.Pull2(watch(ctx))
			defer stop()
			n, err, _ := next()
			return wantCount(n, s.rows, err)
		}
	}
	row := harness.Row{Name: name + ", the first snapshot", Env: env, Metric: harness.CPU, Ops: 1, Rounds: 3, Target: harness.AtLeast(2)}
	b.Compare(row, harness.Ours(first(ours)), harness.Rival(official, first(theirs)))

	// The contenders are measured one after another, since each would hear the others' writes.
	row = harness.Row{Name: name + ", one change", Env: env, Metric: harness.CPU, Ops: max(2, 5000/s.rows), Rounds: 3, Target: harness.AtLeast(4)}
	measure := func(contender func(harness.Op) harness.Contender, watch listener) []harness.Result {
		next, stop := iter.Pull2(watch(b.Ctx))
		defer stop()
		_, err, _ := next()
		b.Check(err)
		return b.Measure(row, contender(func(ctx context.Context, i int) error {
			s.counter(&s.value, int64(fresh()))
			if _, err := repo.Set(ctx, harness.ID(i%s.rows), s.value); err != nil {
				return err
			}
			n, err, _ := next()
			return wantCount(n, s.rows, err)
		}))
	}
	rival := func(name string) func(harness.Op) harness.Contender {
		return func(op harness.Op) harness.Contender { return harness.Rival(name, op) }
	}
	b.Report(row, slices.Concat(measure(harness.Ours, ours), measure(rival(official), theirs), measure(rival(tuned), officialListener(coll, applyChanges[T]))))
}

// A listener yields the number of results in each snapshot, once it has them as Go values.
type listener func(context.Context) iter.Seq2[int, error]

func officialListener[T any](coll *firestore.CollectionRef, update func([]T, *firestore.QuerySnapshot) ([]T, error)) listener {
	return func(ctx context.Context) iter.Seq2[int, error] {
		return func(yield func(int, error) bool) {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			var values []T
			for snapshots := coll.Snapshots(ctx); ; {
				snapshot, err := snapshots.Next()
				if err == nil {
					values, err = update(values, snapshot)
				}
				if !yield(len(values), err) {
					return
				}
			}
		}
	}
}

func decodeSnapshot[T any](_ []T, snapshot *firestore.QuerySnapshot) ([]T, error) {
	values := make([]T, 0, snapshot.Size)
	err := each(snapshot.Documents, snapshot.Size, func(snap *firestore.DocumentSnapshot) error {
		values = append(values, *new(T))
		return snap.DataTo(&values[len(values)-1])
	})
	return values, err
}

func applyChanges[T any](values []T, snapshot *firestore.QuerySnapshot) ([]T, error) {
	for _, change := range snapshot.Changes {
		var v T
		if err := change.Doc.DataTo(&v); err != nil {
			return nil, err
		}
		if change.OldIndex >= 0 && change.OldIndex == change.NewIndex {
			values[change.OldIndex] = v
			continue
		}
		if change.OldIndex >= 0 {
			values = slices.Delete(values, change.OldIndex, change.OldIndex+1)
		}
		if change.NewIndex >= 0 {
			values = slices.Insert(values, change.NewIndex, v)
		}
	}
	return values, nil
}
