package migrate_test

import (
	"errors"
	"testing"

	"cloud.google.com/go/firestore"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/migrate"
)

func TestWriteNeverCoversUpADifference(t *testing.T) {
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
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.seed(1)
			w.runUntil(migrate.Options{}, in(c.phase))
			m := w.elsewhere().process(migrate.Options{})
			for i, side := range c.bypassed {
				w.bypass(side+"/"+docID(0), fields{"n": 100 * (i + 1)})
			}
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
	}
}

func TestCreateLooksAtBothSides(t *testing.T) {
	w := newWorld(t)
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
}

func TestLossyTransformNeverDamagesTheOldCollection(t *testing.T) {
	w := newWorld(t)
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
}
