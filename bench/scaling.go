package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/bench/harness"
	"github.com/firestorex/firestorex/migrate"
	"github.com/firestorex/firestorex/queue"
	"github.com/firestorex/firestorex/transfer"
	"golang.org/x/sync/errgroup"
)

func init() {
	harness.Register(harness.Table{Name: "scaling", Title: "Ten times the size", Run: scaling,
		Note: "Each call on a firestorex client, beside the same call with a tenth of the documents. " +
			"Memory is all that the client allocates, most of which it does not keep."})
}

func scaling(b *harness.B) {
	env, n := b.Remote(), b.Size(100_000, 2000)
	env.Seed(count(n), n, small)
	env.Seed(count(n/10), n/10, small)
	client := env.Client.Client
	compare := func(call string, size int, op func(size int) harness.Op) {
		row := harness.Row{Name: call + " of " + count(size), Env: env, Ops: 1, Rounds: 3, Target: atMost(12)}
		results := b.Compare(row, harness.Ours(op(size)), harness.Rival(count(size/10), op(size/10)))
		row.Metric = harness.Allocated
		b.Report(row, results)
	}
	compare("Query", n, func(size int) harness.Op { return queryAll(count(size), size, skip)(client) })
	compare("Repo.All", n, func(size int) harness.Op { return repoAll(openRepo(b, env, count(size)), size, idle) })
	compare("GetAll", n/10, func(size int) harness.Op { return getAll(count(n), size)(client) })
	compare("Batch", n/10, func(size int) harness.Op { return batch("written", size)(client) })
	compare("The codec, 50 times on one document with an array", n/10, func(size int) harness.Op { return setAndGetArray(b, env, size) })
	compare("A split query, with an `in`", 3*n/100, func(size int) harness.Op {
		values := make([]int, size)
		for i := range values {
			values[i] = i
		}
		q := openRepo(b, env, count(n/10)).Where("n", "in", values)
		return func(ctx context.Context, _ int) error {
			docs, err := q.List(ctx)
			return wantCount(len(docs), size, err)
		}
	})
	env.Seed(count(n/100), n/100, small)
	compare("The first snapshot of a `Watch`", n/10, func(size int) harness.Op { return firstSnapshot(openRepo(b, env, count(size)).Find(), size) })
	compare("Export", n, func(size int) harness.Op {
		return func(ctx context.Context, _ int) error {
			return harness.Err(transfer.Export(ctx, env.Client, io.Discard, []string{count(size)}, nil))
		}
	})
	opened := env.NewClient(openedRamp)
	compare("Backfill", n, func(size int) harness.Op {
		repo, err := firestorex.NewRepo[harness.Item](opened, count(size))
		b.Check(err)
		return func(ctx context.Context, _ int) error {
			return harness.Err(migrate.Backfill(ctx, repo, fmt.Sprint("run-", fresh()), func(item *harness.Item) error { item.N++; return nil }, nil))
		}
	})
	compare("Scheduled jobs, enqueued and drained: a queue", n/20, func(size int) harness.Op { return scheduleAndDrain(b, env, size) })
}

// setAndGetArray stores a document with an array of so many elements, and reads it back.
func setAndGetArray(b *harness.B, env *harness.Env, size int) harness.Op {
	type series struct{ Points []float64 }
	repo, err := firestorex.NewRepo[series](env.Client, "series")
	b.Check(err)
	points := make([]float64, size)
	return func(ctx context.Context, _ int) error {
		// The runtime counts small allocations a block at a time, so once would be lost in that error.
		for range 50 {
			if _, err := repo.Set(ctx, "s", series{points}); err != nil {
				return err
			}
			doc, err := repo.Get(ctx, "s")
			if err := wantCount(len(doc.Data.Points), size, err); err != nil {
				return err
			}
		}
		return nil
	}
}

// scheduleAndDrain enqueues jobs that are due a moment later, and handles them all.
func scheduleAndDrain(b *harness.B, env *harness.Env, size int) harness.Op {
	q := openQueue(b, env.Client, fmt.Sprint("jobs", size), nil)
	return func(ctx context.Context, _ int) error {
		var g errgroup.Group
		g.SetLimit(64)
		const delay = 20 * time.Millisecond
		for i := range size {
			g.Go(func() error {
				return harness.Err(q.Enqueue(ctx, harness.NewItem(i, small), queue.At(time.Now().Add(delay))))
			})
		}
		if err := g.Wait(); err != nil {
			return err
		}
		for left := size; left > 0; { // Drain leaves the jobs that are not yet due
			stats, err := q.Drain(ctx, func(context.Context, *queue.Item) error { return nil })
			if left -= stats.Handled; err != nil {
				return err
			}
		}
		return nil
	}
}
