package migrate_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/migrate"
)

// historyGone is a time after which the server cannot tell what a document held.
const historyGone = 2 * time.Hour

func TestWriteNeverCoversUpADifference(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		phase    migrate.Phase
		bypassed []string // the sides that are written directly, in order
		refused  bool
	}{
		"old is ahead":                    {migrate.Shifting, []string{"old"}, false},
		"new has a change":                {migrate.Shifting, []string{"new"}, true},
		"both have one":                   {migrate.Shifting, []string{"new", "old"}, true},
		"new is ahead after the cut-over": {migrate.Finished, []string{"new"}, false},
		"old has a change after it":       {migrate.Finished, []string{"old"}, true},
		"both have one after it":          {migrate.Finished, []string{"old", "new"}, true},
	} {
		for _, pause := range []time.Duration{0, historyGone} {
			t.Run(fmt.Sprint(name, " ", pause), func(t *testing.T) {
				inWorld(t, func(t *testing.T, w world) {
					w.seed(1)
					w.runUntil(migrate.Options{}, in(c.phase))
					m := w.elsewhere().process(migrate.Options{})
					for i, side := range c.bypassed {
						w.bypass(side+"/"+docID(0), fields{"n": 100 * (i + 1)})
					}
					w.srv.Advance(pause)
					old, fresh := w.contents("old"), w.contents("new")
					err := m.Mutate(t.Context(), docID(0), increment)
					if c.refused {
						w.differ(err, "old/"+docID(0))
						w.must(expect(err, codes.FailedPrecondition))
					} else {
						w.must(err)
						old = contents{docID(0): {"n": int64(101)}}
						fresh = old
					}
					w.holds("old", old)
					w.holds("new", fresh)
				})
			})
		}
	}
}

func TestCreateLooksAtBothSides(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		ctx, m := t.Context(), w.process(migrate.Options{})
		w.must(errors.Join(m.Create(ctx, "a", fields{}), m.Create(ctx, "gone", fields{})))
		if err := m.Create(ctx, "a", fields{}); !errors.Is(err, firestorex.ErrConflict) || expect(err, codes.AlreadyExists) != nil {
			t.Errorf("Create of an existing document = %v", err)
		}
		w.bypass("new/b", fields{"n": "only here"})
		w.differ(m.Create(ctx, "b", fields{}), "old/b")
		w.bypass("old/gone", nil) // by a process that does not use the migration yet
		w.must(m.Create(ctx, "gone", fields{"n": "again"}))
		w.holds("new", contents{"a": {}, "b": {"n": "only here"}, "gone": {"n": "again"}})
	})
}

func TestLossyTransformNeverDamagesTheOldCollection(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.bypass("old/a", fields{"n": 1, "profile": fields{"email": "x", "age": 1}})
		opts := migrate.Options{
			Transform: func(_ string, data fields) (fields, error) {
				delete(data["profile"].(fields), "email")
				return data, nil
			},
			Restore: func(_ string, data fields) (fields, error) {
				delete(data, "tier")
				return data, nil
			},
		}
		ctx, m := t.Context(), w.process(opts)
		saveWhatWasRead := func() {
			t.Helper()
			snap, err := m.Get(ctx, "a")
			w.must(err)
			w.must(m.Set(ctx, snap.Ref.ID, snap.Data()))
			w.must(m.Mutate(ctx, "a", func(snap *firestore.DocumentSnapshot) (any, error) { return snap.Data(), nil }))
		}
		w.runUntil(opts, in(migrate.Verifying))
		saveWhatWasRead()
		w.must(m.Run(ctx))
		saveWhatWasRead()
		w.bypass("new/a", fields{"n": 2, "profile": fields{"age": 2}})
		saveWhatWasRead()
		w.differ(w.removeOld(m), "old/a")
		w.holds("old", contents{"a": {"n": int64(2), "profile": fields{"email": "x", "age": int64(2)}}})

		// Nor does a write in the old shape erase what only the new shape can hold.
		w.bypass("new/a", fields{"n": 2, "profile": fields{"age": 2}, "tier": "gold"})
		w.differ(m.Mutate(ctx, "a", func(snap *firestore.DocumentSnapshot) (any, error) { return snap.Data(), nil }), "old/a")
	})
}

// While step 1 is rolled out, some processes write both sides and some only the old.
func TestRunTellsACopyThatIsBehindFromOneThatWasChanged(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		ctx, m := t.Context(), w.process(migrate.Options{})
		w.must(errors.Join(m.Set(ctx, "behind", fields{"n": 1}), m.Set(ctx, "changed", fields{"n": 1})))
		w.bypass("new/changed", fields{"n": "only here"})
		w.bypass("old/changed", fields{"n": 2})
		w.bypass("old/behind", fields{"n": 2})
		w.srv.Advance(historyGone)
		w.differ(m.Run(ctx), "old/changed")
		w.holds("new", contents{"behind": {"n": int64(2)}, "changed": {"n": "only here"}})
	})
}

func TestVersionCoversAFieldThatTransformDrops(t *testing.T) {
	t.Parallel()
	opts := migrate.Options{
		Transform: func(string, fields) (fields, error) { return fields{}, nil },
		Restore:   func(_ string, data fields) (fields, error) { return data, nil },
	}
	for _, phase := range []migrate.Phase{migrate.Surveying, migrate.Verifying, migrate.Finished} {
		t.Run(string(phase), func(t *testing.T) {
			inWorld(t, func(t *testing.T, w world) {
				w.runUntil(opts, in(phase))
				ctx, repo := t.Context(), viewOf[counter](w.elsewhere(), opts)
				first, err := repo.Set(ctx, "a", counter{1})
				w.must(err)
				second, err := repo.Replace(ctx, "a", counter{2}, first.Version)
				w.must(err)
				_, err = repo.Patch(ctx, "a", counter{3}, first.Version, "n")
				w.is(err, firestorex.ErrConflict)
				w.is(w.client.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error {
					return repo.In(tx).Replace("a", counter{3}, first.Version)
				}), firestorex.ErrConflict)
				_, err = repo.Replace(ctx, "a", counter{4}, second.Version)
				w.must(err)

				_, err = repo.Mutate(ctx, "a", func(c *counter) error {
					if c.N == 4 { // a rival comes between the read and the write
						w.must(repo.Update(ctx, "a", firestore.Update{Path: "n", Value: firestore.Increment(1)}))
					}
					return addMillion(c)
				})
				w.must(err)
				w.holds("old", contents{"a": {"n": int64(1e6 + 5)}})
			})
		})
	}
}
