package main

import (
	"context"
	"time"

	"github.com/firestorex/firestorex/bench/harness"
	"github.com/firestorex/firestorex/firestoretest"
)

func init() {
	harness.Register(harness.Table{Name: "shared-gets", Title: "Concurrent gets", Run: sharedGets,
		Note: "`Repo.Get` beside the official `Get` and `DataTo`, on 1,000 documents of 100 B, so that callers seldom ask for the same one at once."})
}

func sharedGets(b *harness.B) {
	const documents, callers = 1000, 256
	compare := func(row harness.Row) []harness.Result {
		repo := openRepo(b, row.Env, "items")
		return b.Compare(row,
			harness.Ours(func(ctx context.Context, i int) error { return harness.Err(repo.Get(ctx, harness.ID(i%documents))) }),
			harness.Rival(official, func(ctx context.Context, i int) error {
				snap, err := itemRef(row.Env.Official, "items", i%documents).Get(ctx)
				if err != nil {
					return err
				}
				return decode(snap)
			}))
	}

	env := b.Remote()
	env.Seed("items", documents, small)
	compare(harness.Row{Name: "Get, 1 caller", Env: env, Target: harness.NoSlower})
	row := harness.Row{Name: "Get, 256 callers", Env: env, Callers: callers, Ops: b.Size(10_000, 2000), Rounds: 5, Metric: harness.CPU, Target: harness.AtLeast(4)}
	results := compare(row)
	row.Metric, row.Target = harness.Rate, harness.AtLeast(2)
	b.Report(row, results)

	// Sharing begins in this range. It costs the most on a short link, where a wait shows.
	env = b.Embedded(2*time.Millisecond, nil)
	env.Seed("items", documents, small)
	for _, n := range []int{64, 80, 128} {
		compare(harness.Row{Name: "Get, " + count(n) + " callers", Env: env, Callers: n, Ops: n * b.Size(100, 10), Rounds: 5, Metric: harness.Rate, Target: harness.NoSlower})
	}

	env = b.Embedded(10*time.Millisecond, nil)
	env.Seed("items", documents, small)
	env.Server.Inject(firestoretest.Stall(500 * time.Millisecond).Chance(0.02))
	for _, n := range []int{16, callers} {
		compare(harness.Row{Name: "Get, " + count(n) + " callers, 2% of RPCs stalled for 500 ms", Env: env, Callers: n, Ops: n * b.Size(30, 4), Rounds: 3,
			Metric: harness.P99, Target: harness.NoSlower})
	}
}
