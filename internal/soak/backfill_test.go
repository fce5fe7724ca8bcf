package soak_test

import (
	"context"
	"fmt"
	"time"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/migrate"
)

const (
	backfillSize = 100 // documents in each generation
	// bonus is what a backfill adds to each. Each is a tally, so a second bonus shows.
	bonus = 777_000_000_001
)

func backfilled(generation, i int) tally { return tally{fmt.Sprint("backfilled", generation), i} }

// backfill adds the bonus to each document of a generation, and spends delay on each.
func backfill(ctx context.Context, c *firestorex.Client, generation int, delay time.Duration) (migrate.BackfillStats, error) {
	collection := backfilled(generation, 0).Collection
	return migrate.Backfill(ctx, must(firestorex.NewRepo[number](c, collection)), collection, func(n *number) error {
		pause(ctx, delay)
		n.N += bonus
		return nil
	}, nil)
}

// runBackfill is slow enough for kills and rival writes to come between its reads and its commits.
func runBackfill(w *worker, generation int) error {
	_, err := backfill(w.working, w.Client, generation, w.Beat/backfillSize)
	return err
}

// addDuringBackfill makes plain increments, which the backfill must not overwrite.
func addDuringBackfill(w *worker) step {
	return func(ctx context.Context) error {
		t, amount := backfilled(w.generation(), w.rng.IntN(backfillSize)), w.amount()
		return journalled(write{Tally: &t, Amount: amount}, func() error { return increment(ctx, w.Doc(t.path()), amount) })
	}
}
