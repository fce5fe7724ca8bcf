package main

import (
	"context"
	"slices"
	"time"

	"cloud.google.com/go/firestore"
	"golang.org/x/sync/errgroup"

	"github.com/firestorex/firestorex/bench/harness"
)

func init() {
	harness.Register(harness.Table{Name: "queries", Title: "Typed queries", Run: typedQueries,
		Note: "The SDK takes 30 values in an `in`, so its users send one query for each 30, one after another. " +
			"Tuned code sends them all at once, which saves the round trip that firestorex spends on fixing one snapshot, " +
			"and can miss or repeat a document that changes meanwhile."})
}

func typedQueries(b *harness.B) {
	longLists(b)
	queryCPU(b)
}

func longLists(b *harness.B) {
	const wanted, perQuery = 300, 30
	env := b.Embedded(link, nil)
	env.Seed("items", 2*wanted, small)
	values := make([]int, wanted)
	for i := range values {
		values[i] = 2 * i
	}
	q := openRepo(b, env, "items").Where("n", "in", values).OrderBy("n", firestore.Asc)
	// byChunks runs the SDK's query for each 30 values, atOnce at a time.
	byChunks := func(atOnce int, read func(context.Context, firestore.Query) (int, error)) harness.Op {
		return func(ctx context.Context, _ int) error {
			var g errgroup.Group
			g.SetLimit(atOnce)
			for chunk := range slices.Chunk(values, perQuery) {
				g.Go(func() error {
					n, err := read(ctx, env.Official.Collection("items").Where("n", "in", chunk).OrderBy("n", firestore.Asc))
					return wantCount(n, perQuery, err)
				})
			}
			return g.Wait()
		}
	}
	compare := func(name string, ours harness.Op, read func(context.Context, firestore.Query) (int, error)) {
		b.Compare(harness.Row{Name: name, Env: env, Least: 2, Rounds: 7, Ops: 1, Target: harness.AtLeast(2)},
			harness.Ours(ours), harness.Rival(official, byChunks(1, read)), harness.Rival(tuned, byChunks(wanted, read)))
	}
	compare("`List` with 300 values in an `in`", func(ctx context.Context, _ int) error {
		docs, err := q.List(ctx)
		return wantCount(len(docs), wanted, err)
	}, listItems)
	compare("`Count` with 300 values in an `in`", func(ctx context.Context, _ int) error {
		n, err := q.Count(ctx)
		return wantCount(int(n), wanted, err)
	}, func(ctx context.Context, q firestore.Query) (int, error) {
		var answer struct{ N int }
		result, err := q.NewAggregationQuery().WithCount("N").Get(ctx)
		if err == nil {
			err = result.DataTo(&answer)
		}
		return answer.N, err
	})
}

// listItems is a list of typed results, as the SDK's users write it.
func listItems(ctx context.Context, q firestore.Query) (int, error) {
	snaps, err := q.Documents(ctx).GetAll()
	if err != nil {
		return 0, err
	}
	items := make([]harness.Item, len(snaps))
	for i, snap := range snaps {
		if err := snap.DataTo(&items[i]); err != nil {
			return 0, err
		}
	}
	return len(items), nil
}

func queryCPU(b *harness.B) {
	const rows = 1000
	env := b.Remote()
	env.Seed("items", rows, small)
	items, pager := openRepo(b, env, "items"), newPager(b)
	for _, size := range []int{20, rows} {
		row := func(call string) harness.Row {
			return harness.Row{Name: call + " of " + count(size), Env: env, Metric: harness.CPU.Per(size, "row"), Budget: time.Second, Rounds: 15, Target: harness.NoSlower}
		}
		theirs := harness.Rival(official, func(ctx context.Context, _ int) error {
			n, err := listItems(ctx, env.Official.Collection("items").Where("n", ">=", 0).Limit(size))
			return wantCount(n, size, err)
		})
		b.Compare(row("`List`"), harness.Ours(func(ctx context.Context, _ int) error {
			docs, err := items.Where("n", ">=", 0).Limit(size).List(ctx)
			return wantCount(len(docs), size, err)
		}), theirs)
		b.Compare(row("`Page`"), harness.Ours(func(ctx context.Context, _ int) error {
			page, err := items.Where("n", ">=", 0).Page(ctx, pager, size, "")
			return wantCount(len(page.Docs), size, err)
		}), theirs)
	}
}
