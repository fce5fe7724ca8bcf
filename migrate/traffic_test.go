package migrate_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/migrate"
	"github.com/firestorex/firestorex/ramp"
	"github.com/firestorex/firestorex/stale"
)

// readsNew reports whether a Get looks in the new collection first.
func (w world) readsNew(ctx context.Context, m *migrate.Migration, id string) bool {
	w.Helper()
	w.srv.ResetUsage()
	snap, err := m.Get(ctx, id)
	w.must(err)
	if snap.Ref.Path != w.client.Doc("old/"+id).Path {
		w.Errorf("Get(%q) gave the reference %s", id, snap.Ref.Path)
	}
	for _, call := range w.srv.Calls(firestoretest.BatchGetDocuments) {
		if path := call.Documents()[0]; path != statePath {
			return strings.HasPrefix(path, "new/")
		}
	}
	return false
}

func TestShareOfReadsIsEvenAndStable(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		const n = 400
		w.seed(n)
		moved := map[string]bool{}
		for _, percent := range []int{10, 50} {
			w.runUntil(migrate.Options{}, func(s migrate.Status) bool { return s.Percent == percent })
			m := w.elsewhere().process(migrate.Options{})
			for i := range n {
				if id := docID(i); w.readsNew(t.Context(), m, id) {
					moved[id] = true
				} else if moved[id] {
					t.Errorf("%s moved back at %d%%", id, percent)
				}
			}
			if got := len(moved) * 100 / n; got < percent-5 || got > percent+5 {
				t.Errorf("%d%% of the reads moved, want about %d%%", got, percent)
			}
		}

		m := w.elsewhere().process(migrate.Options{})
		for i := range 20 {
			if key := docID(i); w.readsNew(migrate.WithKey(t.Context(), key), m, docID(n-1)) != moved[key] {
				t.Errorf("a read with the key %s did not go where that key goes", key)
			}
		}
	})
}

func TestMissFallsBackUntilTheCutOver(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.seed(20)
		w.runUntil(migrate.Options{}, func(s migrate.Status) bool { return s.Percent == 50 })
		ctx, m := stale.Context(t.Context()), w.process(migrate.Options{})
		for i := range 20 {
			wasNew := w.readsNew(ctx, m, docID(i))
			w.bypass(map[bool]string{false: "old/", true: "new/"}[wasNew]+docID(i), nil)
			if _, err := m.Get(ctx, docID(i)); err != nil {
				t.Errorf("%s was not read from the other side: %v", docID(i), err)
			}
		}
		w.must(errors.Join(m.Repair(ctx), m.Set(ctx, "last", fields{}), m.Run(ctx)))
		w.bypass("new/last", nil)
		if _, err := m.Get(ctx, "last"); !errors.Is(err, firestorex.ErrNotFound) || status.Code(err) != codes.NotFound {
			t.Errorf("Get of a document deleted after the cut-over = %v", err)
		}
	})
}

// All reads have one key, and each comes through a Migration of its own.
func TestBusyProcessStaysWithinTheRampAndHoldsRun(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.seed(1)
		opts := migrate.Options{Refresh: 50 * time.Millisecond, Step: time.Millisecond}
		w.runUntil(opts, func(s migrate.Status) bool { return s.Percent == 100 })

		busy := w
		busy.client = w.srv.ClientWithConfig(t, firestorex.Config{Ramp: ramp.Options{Start: 1e-6}})
		toNew := 0
		for ; !w.status(w.process(opts)).Held; time.Sleep(time.Millisecond) {
			if w.readsNew(migrate.WithKey(t.Context(), "acme"), busy.process(opts), docID(0)) {
				toNew++
			}
		}
		if toNew != 1 {
			t.Errorf("%d reads went to the new collection, want the one that the ramp allows", toNew)
		}
		state, err := w.client.Doc(statePath).Get(t.Context())
		w.must(err)
		w.runUntil(opts, in(migrate.Verifying))
		if now, heldUntil := w.srv.Now(), state.Data()["heldUntil"].(time.Time); now.Before(heldUntil) {
			t.Errorf("Run went on at %v, though held until %v", now, heldUntil)
		}
	})
}

func TestReadsDoNotWaitForTheHold(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.seed(1)
		w.runUntil(migrate.Options{}, func(s migrate.Status) bool { return s.Percent == 100 })
		stall := w.srv.Inject(firestoretest.Stall(time.Hour).On(firestoretest.Commit))
		defer stall.Remove()
		w.client = w.srv.ClientWithConfig(t, firestorex.Config{Ramp: ramp.Options{Start: 1e-6}})
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		for stalled, m := false, w.process(migrate.Options{}); !stalled; {
			select {
			case <-stall.Fired():
				stalled = true
			case <-time.After(time.Millisecond):
			}
			_, err := m.Get(ctx, docID(0))
			w.must(err)
		}
	})
}

func TestRunDoesNotWaitForARampThatNeverGrows(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		pace    ramp.Options
		maxHold time.Duration
	}{
		"too little traffic": {ramp.Options{Start: 1e-6}, time.Millisecond},
		"at its maximum":     {ramp.Options{Start: 1e-6, Max: 1e-6}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w world) {
				w.seed(1)
				w.runUntil(migrate.Options{}, func(s migrate.Status) bool { return s.Percent == 100 })
				busy := w
				busy.client = w.srv.ClientWithConfig(t, firestorex.Config{Ramp: c.pace})
				ctx, stop := context.WithCancel(t.Context())
				var reader sync.WaitGroup
				defer reader.Wait()
				defer stop()
				reader.Go(func() {
					for m := busy.process(migrate.Options{}); ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
						_, _ = m.Get(ctx, docID(0))
					}
				})
				// The step is longer than the time between two renewals of a hold.
				w.must(w.process(migrate.Options{Step: 500 * time.Millisecond, MaxHold: c.maxHold}).Run(t.Context()))
			})
		})
	}
}

func TestStateIsNotTouchedByEachOperation(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		ctx, m := t.Context(), w.process(migrate.Options{Refresh: time.Hour})
		var g errgroup.Group
		for i := range 50 {
			g.Go(func() error {
				err := m.Set(ctx, docID(i), fields{"at": firestore.ServerTimestamp})
				_, getErr := m.Get(ctx, docID(i))
				return errors.Join(err, getErr, m.Delete(ctx, "absent"+docID(i)))
			})
		}
		w.must(g.Wait())
		calls := slices.DeleteFunc(w.srv.Calls(), func(c firestoretest.Call) bool { return !slices.Contains(c.Documents(), statePath) })
		if commits := w.srv.Usage(firestoretest.Commit).RPCs; len(calls) > 4 || commits != 101 {
			t.Errorf("%d calls on the state and %d commits, want only those that begin the migration and one a write", len(calls), commits)
		}
		w.holds("new", w.contents("old"))
	})
}

func TestMutateLosesNoUpdate(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.seed(1)
		var g errgroup.Group
		for range 4 {
			m := w.process(reshaping)
			for range 5 {
				g.Go(func() error { return m.Mutate(t.Context(), docID(0), increment) })
			}
		}
		w.must(g.Wait())
		want := contents{docID(0): {"n": int64(20)}}

		mine := errors.New("mine")
		err := w.process(reshaping).Mutate(t.Context(), docID(0), func(*firestore.DocumentSnapshot) (any, error) { return fields{}, mine })
		if !errors.Is(err, mine) {
			t.Errorf("Mutate = %v, want the function's error", err)
		}
		w.holds("old", want)
		w.holds("new", w.reshaped(want))
	})
}

// A process may be paused for any time, in the middle of any call.
func TestProcessThatSleepsThroughTheMigration(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.seed(4)
		ctx, late := t.Context(), w.elsewhere().process(migrate.Options{})
		calls := []func(id string) error{
			func(id string) error { return late.Set(ctx, id, fields{"n": "late"}) },
			func(id string) error { return late.Mutate(ctx, id, increment) },
			func(id string) error { return expect(late.Create(ctx, id, fields{}), codes.AlreadyExists) },
			func(id string) error {
				_, err := late.Get(ctx, id)
				return err
			},
		}
		var g errgroup.Group
		for i, call := range calls {
			stall := w.srv.Inject(firestoretest.Stall(time.Hour).On(firestoretest.Commit, firestoretest.BatchGetDocuments).If(func(c firestoretest.Call) bool {
				docs := c.Documents()
				return len(docs) <= 3 && slices.Contains(docs, "old/"+docID(i))
			}))
			g.Go(func() error { return call(docID(i)) })
			<-stall.Fired()
		}

		m := w.process(migrate.Options{})
		w.must(m.Run(ctx))
		_, err := m.RemoveOld(ctx, nil)
		w.must(err)
		w.bypass("new/"+docID(1), fields{"n": 100})
		w.srv.Heal()
		w.must(g.Wait())
		w.holds("new", contents{docID(0): {"n": "late"}, docID(1): {"n": int64(101)}, docID(2): {"n": int64(2)}, docID(3): {"n": int64(3)}})
	})
}
