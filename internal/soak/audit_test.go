package soak_test

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"testing"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/bulk"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/migrate"
)

// prepare stores the documents that the jobs expect to find.
func prepare(t *testing.T, c *firestorex.Client, s schedule, books *ledger) {
	writer := must(bulk.NewWriter(t.Context(), c, nil))
	var err error
	set := func(ref *firestore.DocumentRef, n int64) { err = cmp.Or(err, writer.Set(ref, number{n})) }
	for i := range accounts {
		set(account(c, i), opening)
	}
	for epoch := range int(s.Duration/s.Beat) + 10 {
		set(c.Doc(tally{byMutate, epoch}.path()), 0)
	}
	for i := range contestedDocs {
		set(c.Doc(tally{contested, i}.path()), 0)
	}
	set(c.Doc(guarded.path()), 1)
	for generation := range s.generations() {
		for i := range backfillSize {
			set(c.Doc(backfilled(generation, i).path()), 0)
			books.tallies[backfilled(generation, i)] = &expectation{sure: bonus}
		}
		from, _ := sides(c, generation)
		for i := range slots * rowsPerSlot {
			set(from.Doc(rowID(0, i)), int64(1+i))
			books.rows[row{generation, rowID(0, i)}] = &expectation{sure: int64(1 + i)}
		}
	}
	if err := cmp.Or(err, writer.Close()); err != nil {
		t.Fatal(err)
	}
	scheduleCrashes(t, c, s)
}

// audit finishes what the clients left, and compares the database with the ledger.
func audit(ctx context.Context, t *testing.T, c *firestorex.Client, s schedule, books *ledger) {
	var all census
	all.add(must(byBalance(c).Documents(ctx).GetAll())...)
	if err := all.check(); err != nil {
		t.Error(err)
	}
	auditCallers(ctx, t, c)
	auditCrashes(ctx, t, c, s, books)
	drainSteadyQueue(ctx, t, c, s, books)
	lateBackfills := 0
	for generation := range s.generations() {
		if must(backfill(ctx, c, generation, 0)).Changed > 0 {
			lateBackfills++
		}
	}
	books.report("Backfills; left for the audit to finish", "%d; %d", s.generations(), lateBackfills)
	books.report("Totals audited; amounts in doubt", "%d; %d", len(books.tallies), auditTallies(ctx, t, c, books))
	for generation := range s.generations() {
		auditRows(ctx, t, c, generation, books)
	}
}

// finishMigrations runs every migration to its end, and returns a function that waits for that.
func finishMigrations(ctx context.Context, t *testing.T, c *firestorex.Client, s schedule, books *ledger) (wait func()) {
	late := 0
	var wg sync.WaitGroup
	for generation := range s.generations() {
		m := migration(c, s, generation)
		if must(m.Status(ctx)).Phase != migrate.Finished {
			late++
		}
		wg.Go(func() {
			if err := m.Run(ctx); err != nil {
				t.Errorf("migration %d: %v", generation, err)
			}
		})
	}
	return func() {
		wg.Wait()
		books.report("Migrations; left for the audit to finish", "%d; %d", s.generations(), late)
	}
}

func auditTallies(ctx context.Context, t *testing.T, c *firestorex.Client, books *ledger) (doubts int) {
	for tally, want := range books.tallies {
		var got int64
		if tally.Collection == byCounter {
			got = must(counter(c, tally).Value(ctx))
		} else {
			got = numberIn(must(c.GetAll(ctx, []*firestore.DocumentRef{c.Doc(tally.path())}))[0])
		}
		if doubts += len(want.doubts); len(want.doubts) > maxDoubts {
			t.Errorf("%s has %d amounts in doubt, too many to check", tally.path(), len(want.doubts))
		} else if !want.allowsSum(got) {
			t.Errorf("%s is %d, want %d plus any of %v", tally.path(), got, want.sure, want.doubts)
		}
	}
	return doubts
}

func auditRows(ctx context.Context, t *testing.T, c *firestorex.Client, generation int, books *ledger) {
	from, to := sides(c, generation)
	old, moved := map[string]int64{}, map[string]int64{}
	for _, snap := range must(from.Documents(ctx).GetAll()) {
		old[snap.Ref.ID] = numberIn(snap)
	}
	for _, snap := range must(to.Documents(ctx).GetAll()) {
		moved[must(ids.Unscatter(snap.Ref.ID))] = numberIn(snap)
	}
	if !maps.Equal(old, moved) {
		t.Errorf("the sides of migration %d differ:\n%v\n%v", generation, old, moved)
	}
	for r, want := range books.rows {
		if got := moved[r.ID]; r.Generation == generation && !want.allowsValue(got) {
			t.Errorf("%s of migration %d is %d, want %d or one of %v", r.ID, generation, got, want.sure, want.doubts)
		}
	}
}
