package migrate_test

import (
	"errors"
	"testing"
	"time"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/migrate"
)

func TestLookingStartsNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.seed(1)
		ctx, m := t.Context(), w.process(migrate.Options{})
		used := w.srv.Measure(func() {
			if s := w.status(m); s != (migrate.Status{Phase: migrate.NotStarted}) {
				t.Errorf("status = %+v", s)
			}
			_, err := m.Get(ctx, docID(0))
			w.must(errors.Join(err, m.Rollback(ctx), m.Restart(ctx), m.Abandon(ctx)))
			w.differ(m.Verify(ctx), "old/"+docID(0))
			w.refused(w.removeOld(m), "not started")
		})
		if used.Writes+used.Deletes != 0 {
			t.Errorf("usage = %+v, want no write", used)
		}
		w.must(w.process(reshaping).Set(ctx, "a", fields{"n": 1}))
	})
}

func TestMigrationStartedByMistakeIsAbandoned(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		ctx, app := t.Context(), w.process(reshaping)
		w.must(w.process(migrate.Options{}).Delete(ctx, "nothing"))
		w.refused(app.Set(ctx, "a", fields{"n": 1}), "call Abandon")
		w.must(app.Abandon(ctx))
		w.must(app.Set(ctx, "a", fields{"n": 1}))
	})
}

func TestAbandonUnderTrafficDoesNotLockTheApplicationOut(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		ctx, app := t.Context(), w.process(migrate.Options{})
		w.must(app.Delete(ctx, "nothing"))
		stall := w.srv.Inject(firestoretest.Stall(time.Hour).On(firestoretest.Commit).Doc(statePath).Times(1))
		abandoned, operator := make(chan error), w.elsewhere().process(migrate.Options{})
		go func() { abandoned <- operator.Abandon(ctx) }()
		<-stall.Fired()
		w.must(app.Set(ctx, "a", fields{}))
		stall.Remove()
		w.refused(<-abandoned, "holds documents")
		w.must(errors.Join(app.Set(ctx, "b", fields{}), app.Restart(ctx), app.Run(ctx)))
		w.holds("new", contents{"a": {}, "b": {}})
	})
}

func TestOperatorNeedsNoOptions(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.seed(2)
		ctx, opts := t.Context(), reshaping
		opts.Refresh = 20 * time.Millisecond
		m, err := migrate.New(w.client, w.client.Collection("old"), w.client.Collection("new"), &opts)
		w.must(err)
		w.must(m.Set(ctx, "a", fields{"n": 1}))
		w.bypass("firestorex_migrations/zz", fields{"version": 9})

		tool := w.elsewhere().client
		infos, err := migrate.List(ctx, tool)
		if err != nil || len(infos) != 2 || infos[0].From != "old" || infos[0].To != "new" || infos[0].Phase != migrate.Surveying {
			t.Fatalf("List = %+v, %v", infos, err)
		}
		w.refused(infos[1].Err, "upgrade firestorex")

		state := tool.Doc(infos[0].State)
		w.must(migrate.Rollback(ctx, tool, state))
		if info, err := migrate.Inspect(ctx, tool, state); err != nil || info.Phase != migrate.RolledBack || !errors.Is(m.Run(ctx), migrate.ErrRolledBack) {
			t.Errorf("Inspect = %+v, %v", info, err)
		}
		w.refused(migrate.Abandon(ctx, tool, state), "holds documents")
		_, err = migrate.Inspect(ctx, tool, tool.Doc("no/state"))
		for _, err := range []error{err, migrate.Rollback(ctx, tool, tool.Doc("no/state"))} {
			if !errors.Is(err, firestorex.ErrNotFound) {
				t.Errorf("got %v for a migration that does not exist", err)
			}
		}
	})
}
