package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"time"

	"cloud.google.com/go/firestore"
	"gocloud.dev/docstore"
	"gocloud.dev/docstore/gcpfirestore"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/bench/harness"
	"github.com/firestorex/firestorex/bulk"
)

func init() {
	harness.Register(harness.Table{Name: "codec", Title: "Decoding and encoding", Run: codecTargets,
		Note: "The whole client's CPU time and allocations, on an order of 14 fields and 33 values. " +
			"`Repo.All` is set against the official client's query with `DataTo`."})
	harness.Register(harness.Table{Name: "codec-shapes", Title: "Documents of five shapes", Run: codecShapes,
		Note: "The whole client's CPU time for one call, with one caller. Flat has 12 scalars. Nested is an order of 14 fields and 33 values, " +
			"and Map is that order as a `map[string]any`. Arrays holds 600 elements, and 900 KB holds 900 strings. " +
			"For `Mutate` the official client runs a transaction, and docstore a get and a replace at that revision."})
}

func codecTargets(b *harness.B) {
	env, n := b.Remote(), b.Size(1000, 400)
	orders := storeSample(b, env, structSample("Nested", newNestedOrder(), n))
	row := harness.Row{Name: "Repo.All of " + count(n), Env: env, Metric: harness.CPU.Per(n, "row"), Budget: 2 * time.Second, Target: harness.AtLeast(4)}
	b.Compare(row, harness.Ours(orders.all), harness.Rival(official, orders.officialQuery(n)))
	ours, theirs := allocations(b, orders.all)/float64(n), allocations(b, orders.officialQuery(n))/float64(n)
	b.Figure(row.Name+", allocations per row", harness.Number(ours), official, harness.Number(theirs), "≥ 6x fewer", theirs >= 6*ours)

	client := env.NewClient(openedRamp)
	row = harness.Row{Name: "bulk.Writer, " + count(n) + " writes", Env: env, Metric: harness.CPU.Per(n, "write"), Ops: 4, Rounds: 9, Target: harness.AtLeast(4)}
	b.Compare(row, harness.Ours(func(ctx context.Context, _ int) error {
		w, err := bulk.NewWriter(ctx, client, nil)
		if err != nil {
			return err
		}
		for i := 0; i < n && err == nil; i++ {
			err = w.Set(itemRef(client.Client, "ours", i), orders.changed())
		}
		return errors.Join(err, w.Close())
	}), harness.Rival(viaBulkWriter, func(ctx context.Context, _ int) (err error) {
		ctx, cancel := context.WithTimeout(ctx, 15*time.Second) // it can leave a write unsent for good
		defer cancel()
		w, jobs := env.Official.BulkWriter(ctx), make([]*firestore.BulkWriterJob, n)
		for i := range jobs {
			if jobs[i], err = w.Set(itemRef(env.Official, "theirs", i), orders.changed()); err != nil {
				return err
			}
		}
		w.End()
		for _, job := range jobs {
			err = errors.Join(err, harness.Err(job.Results()))
		}
		return err
	}))
}

// allocations counts the objects that the process allocates during one run of op.
func allocations(b *harness.B, op harness.Op) float64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	b.Check(op(b.Ctx, 0))
	runtime.ReadMemStats(&after)
	return float64(after.Mallocs - before.Mallocs)
}

func codecShapes(b *harness.B) {
	env := b.Remote()
	storeSample(b, env, flatSample()).compare(b)
	storeSample(b, env, structSample("Nested", newNestedOrder(), 500)).compare(b)
	storeSample(b, env, mapSample()).compare(b)
	storeSample(b, env, arraySample()).compare(b)
	storeSample(b, env, largeSample()).compare(b)
}

// A storedSample is a collection of copies of a sample, open in each contender.
type storedSample[T any] struct {
	sample[T]
	env      *harness.Env
	repo     *firestorex.Repo[T]
	official *firestore.CollectionRef
	docstore *docstore.Collection
}

func storeSample[T any](b *harness.B, env *harness.Env, s sample[T]) *storedSample[T] {
	repo, err := firestorex.NewRepo[T](env.Client, s.name)
	b.Check(err)
	coll, err := gcpfirestore.OpenCollection(env.Generated, repo.Collection().Path, "ID", nil)
	b.Check(err)
	b.Cleanup(func() { coll.Close() })
	stored := &storedSample[T]{s, env, repo, env.Official.Collection(s.name), coll}
	for i := range s.rows {
		b.Check(harness.Err(repo.Set(b.Ctx, stored.id(i), stored.changed())))
	}
	return stored
}

func (s *storedSample[T]) id(i int) string { return harness.ID(i % s.rows) }

// changed returns the sample, with a counter that no earlier write had.
func (s *storedSample[T]) changed() T {
	s.counter(&s.value, int64(fresh()))
	return s.value
}

// emptyForDocstore returns what docstore reads the document with this ID into.
func (s *storedSample[T]) emptyForDocstore(id string) any {
	var zero T
	return s.forDocstore(zero, id)
}

func (s *storedSample[T]) compare(b *harness.B) {
	compare := func(call string, ours, theirs, docstore harness.Op) {
		row := harness.Row{Name: s.name + ", " + call, Env: s.env, Metric: harness.CPU, Budget: 200 * time.Millisecond}
		b.Compare(row, harness.Ours(ours), harness.Rival(official, theirs), harness.Rival(viaDocstore, docstore))
	}
	compare("Get",
		func(ctx context.Context, i int) error { return harness.Err(s.repo.Get(ctx, s.id(i))) },
		func(ctx context.Context, i int) error {
			snap, err := s.official.Doc(s.id(i)).Get(ctx)
			if err != nil {
				return err
			}
			return snap.DataTo(new(T))
		},
		func(ctx context.Context, i int) error { return s.docstore.Get(ctx, s.emptyForDocstore(s.id(i))) })

	ids := make([]string, min(50, s.rows))
	for i := range ids {
		ids[i] = s.id(i)
	}
	compare(fmt.Sprint("GetMany of ", len(ids)),
		func(ctx context.Context, _ int) error {
			docs, err := s.repo.GetMany(ctx, ids...)
			return wantCount(len(docs), len(ids), err)
		},
		func(ctx context.Context, _ int) error {
			snaps, err := s.env.Official.GetAll(ctx, itemRefs(s.env.Official, s.name, len(ids)))
			for _, snap := range snaps {
				err = errors.Join(err, snap.DataTo(new(T)))
			}
			return err
		},
		func(ctx context.Context, _ int) error {
			actions := s.docstore.Actions()
			for _, id := range ids {
				actions.Get(s.emptyForDocstore(id))
			}
			return actions.Do(ctx)
		})

	compare(fmt.Sprint("All of ", s.rows), s.all, s.officialQuery(s.rows), s.docstoreQuery(s.rows))

	pager, size := newPager(b), min(50, s.rows/2)
	compare(fmt.Sprint("Page of ", size), func(ctx context.Context, _ int) error {
		page, err := s.repo.Page(ctx, pager, s.repo.Query(), size, "")
		return wantCount(len(page.Docs), size, err)
	}, s.officialQuery(size), s.docstoreQuery(size))

	compare("Set",
		func(ctx context.Context, i int) error { return harness.Err(s.repo.Set(ctx, s.id(i), s.changed())) },
		func(ctx context.Context, i int) error {
			return harness.Err(s.official.Doc(s.id(i)).Set(ctx, s.changed()))
		},
		func(ctx context.Context, i int) error {
			return s.docstore.Put(ctx, s.forDocstore(s.changed(), s.id(i)))
		})

	compare("Mutate", func(ctx context.Context, i int) error {
		return harness.Err(s.repo.Mutate(ctx, s.id(i), func(v *T) error { s.counter(v, int64(fresh())); return nil }))
	}, s.officialMutate, s.docstoreMutate)
}

func (s *storedSample[T]) all(ctx context.Context, _ int) error {
	n := 0
	for _, err := range s.repo.All(ctx, s.repo.Query()) {
		if n++; err != nil {
			return err
		}
	}
	return wantCount(n, s.rows, nil)
}

func (s *storedSample[T]) officialQuery(limit int) harness.Op {
	return func(ctx context.Context, _ int) error {
		return each(s.official.Limit(limit).Documents(ctx), limit, func(snap *firestore.DocumentSnapshot) error { return snap.DataTo(new(T)) })
	}
}

func (s *storedSample[T]) docstoreQuery(limit int) harness.Op {
	return func(ctx context.Context, _ int) error {
		it := s.docstore.Query().Limit(limit).Get(ctx)
		defer it.Stop()
		for n := 0; ; n++ {
			if err := it.Next(ctx, s.emptyForDocstore("")); errors.Is(err, io.EOF) {
				return wantCount(n, limit, nil)
			} else if err != nil {
				return err
			}
		}
	}
}

func (s *storedSample[T]) officialMutate(ctx context.Context, i int) error {
	ref := s.official.Doc(s.id(i))
	return s.env.Official.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error {
		snap, err := tx.Get(ref)
		if err != nil {
			return err
		}
		var v T
		if err := snap.DataTo(&v); err != nil {
			return err
		}
		s.counter(&v, int64(fresh()))
		return tx.Set(ref, v)
	})
}

func (s *storedSample[T]) docstoreMutate(ctx context.Context, i int) error {
	doc := s.emptyForDocstore(s.id(i))
	if err := s.docstore.Get(ctx, doc); err != nil {
		return err
	}
	if m, isMap := doc.(T); isMap {
		s.counter(&m, int64(fresh()))
	} else {
		s.counter(doc.(*T), int64(fresh()))
	}
	return s.docstore.Replace(ctx, doc)
}
