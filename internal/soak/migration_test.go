package soak_test

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/migrate"
)

// Each slot writes rows of its own, so a row's history is one sequence. Half of
// them are never written, and reach the new collection only by being copied.
const rowsPerSlot = 30

func rowID(slot, i int) string { return fmt.Sprint("Customer", slot*rowsPerSlot+i) }

func sides(c *firestorex.Client, generation int) (from, to *firestore.CollectionRef) {
	return c.Collection(fmt.Sprint("old", generation)), c.Collection(fmt.Sprint("new", generation))
}

func migration(c *firestorex.Client, s schedule, generation int) *migrate.Migration {
	from, to := sides(c, generation)
	return must(migrate.New(c, from, to, &migrate.Options{NewID: ids.Scatter, OldID: ids.Unscatter, Refresh: s.Beat / 2}))
}

// writeRow sets or deletes a row, and checks that another reads as it was left.
func writeRow(w *worker) step {
	var (
		m          *migrate.Migration
		generation = -1
		known      map[string]int64 // rows whose last write is sure; one that was ever in doubt is -1
	)
	return func(ctx context.Context) error {
		if g := w.generation(); g != generation {
			m, generation, known = migration(w.Client, w.schedule, g), g, map[string]int64{}
		}
		id, value := rowID(w.Slot, w.rng.IntN(rowsPerSlot/2)), w.amount()
		if want := known[id]; want > 0 {
			got, err := m.Get(ctx, id)
			stored := want
			if err == nil {
				stored = numberIn(got)
			} else if errors.Is(err, firestorex.ErrNotFound) {
				stored = deleted
			}
			landedLate := func(late write) bool { return *late.Row == row{generation, id} && late.Amount == stored }
			if stored != want && !slices.ContainsFunc(w.InDoubt, landedLate) {
				return wrong("%s of migration %d lost its last write: it holds %d, want %d", id, generation, stored, want)
			}
		}
		if w.rng.IntN(5) == 0 {
			value = deleted
		}
		err := journalled(write{Row: &row{generation, id}, Amount: value}, func() error {
			if value == deleted {
				return m.Delete(ctx, id)
			}
			return m.Set(ctx, id, number{value})
		})
		if outcomeOf(err) == unknown {
			known[id] = -1
		} else if err == nil && known[id] >= 0 {
			known[id] = value
		}
		return err
	}
}

func runMigration(w *worker, generation int) error {
	return migration(w.Client, w.schedule, generation).Run(w.working)
}
