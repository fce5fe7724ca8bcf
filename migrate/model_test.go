package migrate_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/migrate"
)

// An app is one process of the application. It owns some IDs, so it knows what
// each must hold.
type app struct {
	m      *migrate.Migration
	repo   *firestorex.Repo[fields]
	client *firestorex.Client
	// newID and field are how repo names a document and its number.
	newID func(string) string
	field string
	rand  *rand.Rand
	ids   []string
	model contents
}

func (w world) app(opts migrate.Options, seed, stream uint64) *app {
	m := w.process(opts)
	repo, err := migrate.NewRepo[fields](m)
	w.must(err)
	return &app{m: m, repo: repo, client: w.client, newID: func(id string) string { return id }, field: "n",
		rand: rand.New(rand.NewPCG(seed, stream)), model: contents{}}
}

// redeploy gives the app the repository of the new collection.
func (a *app) redeploy(w world, opts migrate.Options) {
	a.m, a.repo, a.client = w.process(opts), targetOf[fields](w, opts), w.client
	if opts.NewID != nil {
		a.newID, a.field = w.scattered, "count"
	}
}

// step does one random operation and checks its result against the model.
func (a *app) step(ctx context.Context) error {
	id := a.ids[a.rand.IntN(len(a.ids))]
	before, after := a.model[id], fields{"n": a.rand.Int64N(1 << 40)}
	var err error
	switch a.rand.IntN(7) {
	case 0:
		err = a.m.Set(ctx, id, after)
	case 1:
		if after = nil; a.rand.IntN(2) == 0 {
			err = a.m.Delete(ctx, id)
		} else {
			err = a.repo.Delete(ctx, a.newID(id))
		}
	case 2:
		if err = a.m.Create(ctx, id, after); before != nil {
			return expect(err, codes.AlreadyExists)
		}
	case 3:
		if err = a.m.Mutate(ctx, id, increment); before == nil {
			return expect(err, codes.NotFound)
		}
		after = fields{"n": before["n"].(int64) + 1}
	case 4:
		if err = a.repo.Update(ctx, a.newID(id), firestore.Update{Path: a.field, Value: firestore.Increment(2)}); before == nil {
			return expect(err, codes.NotFound)
		}
		after = fields{"n": before["n"].(int64) + 2}
	case 5:
		err = a.client.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error {
			repo, id := a.repo.In(tx), a.newID(id)
			return errors.Join(repo.Set(id, fields{a.field: 0}), repo.Update(id, firestore.Update{Path: a.field, Value: after["n"]}))
		})
	default:
		return a.check(ctx, id, before)
	}
	if errors.Is(err, firestorex.ErrOutcomeUnknown) {
		return a.check(ctx, id, before, after)
	}
	a.remember(id, after)
	return err
}

// check reads a document, which must be one of the candidates.
func (a *app) check(ctx context.Context, id string, candidates ...fields) error {
	snap, err := a.m.Get(ctx, id)
	var got fields
	if err == nil {
		got = snap.Data()
	} else if !errors.Is(err, firestorex.ErrNotFound) {
		return err
	}
	for _, want := range candidates {
		if cmp.Equal(want, got) {
			a.remember(id, want)
			return nil
		}
	}
	return fmt.Errorf("%s = %v, want one of %v", id, got, candidates)
}

func (a *app) remember(id string, data fields) {
	if a.model[id] = data; data == nil {
		delete(a.model, id)
	}
}

func expect(err error, code codes.Code) error {
	if status.Code(err) != code {
		return fmt.Errorf("want %v, got: %w", code, err)
	}
	return nil
}

// traffic keeps the apps busy while f runs, and returns what they have written.
func (w world) traffic(apps []*app, f func()) contents {
	stop := make(chan struct{})
	var wg sync.WaitGroup
	for _, a := range apps {
		wg.Go(func() {
			for {
				if err := a.step(w.Context()); err != nil {
					w.Error(err)
					return
				}
				select {
				case <-stop:
					return
				case <-time.After(time.Millisecond):
				}
			}
		})
	}
	func() {
		defer wg.Wait()
		defer close(stop)
		f()
	}()
	model := contents{}
	for _, a := range apps {
		maps.Copy(model, a.model)
	}
	return model
}

func TestMigrationEndsEqualToTheModel(t *testing.T) {
	t.Parallel()
	for seed, opts := range []migrate.Options{{}, reshaping} {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			inWorld(t, func(t *testing.T, w world) {
				seeded := w.seed(300)
				apps := make([]*app, 3)
				for i := range apps {
					apps[i] = w.elsewhere().app(opts, uint64(seed), uint64(i))
				}
				for i := range 330 {
					a := apps[i%len(apps)]
					a.ids = append(a.ids, docID(i))
					a.remember(docID(i), seeded[docID(i)])
				}
				w.srv.Inject(firestoretest.LoseReply().ReleaseLocks().Chance(0.04))
				w.srv.Inject(firestoretest.Reject(codes.Unavailable).Chance(0.02))
				w.srv.Inject(firestoretest.Cut(10).ReleaseLocks().Chance(0.05))
				w.srv.Inject(firestoretest.Stall(20 * time.Millisecond).If(isCopy)) // widens the race with the apps
				w.srv.Inject(firestoretest.Delay(time.Millisecond))                 // so that calls overlap on a fake clock too

				ctx, operator := t.Context(), w.process(opts)
				crashAt := func(phases ...migrate.Phase) {
					for _, phase := range phases {
						w.runUntil(opts, in(phase))
					}
				}
				w.holds("old", w.traffic(apps, func() {
					crashAt(migrate.Surveying, migrate.Copying)
					w.runUntil(opts, func(s migrate.Status) bool { return s.Visited > 0 })
					crashAt(migrate.Shifting, migrate.Verifying)
					w.must(operator.Rollback(ctx))
				}))

				inNew := func(model contents) contents {
					if opts.NewID != nil {
						return w.reshaped(model)
					}
					return model
				}
				model := w.traffic(apps, func() {
					w.must(operator.Restart(ctx))
					rival := make(chan error, 1)
					go func() { rival <- apps[0].m.Run(ctx) }()
					crashAt(migrate.Finished)
					w.must(errors.Join(<-rival, operator.Run(ctx)))
				})
				w.holds("old", model)
				w.holds("new", inNew(model))

				// Step 3 is rolled out to one process, and its writes reach the others' queries.
				apps[0].redeploy(w.elsewhere(), opts)
				model = w.traffic(apps, func() { time.Sleep(300 * time.Millisecond) })
				w.holds("old", model)
				w.holds("new", inNew(model))

				w.holds("new", inNew(w.traffic(apps, func() {
					_, err := operator.RemoveOld(ctx, nil)
					w.must(err)
				})))
			})
		})
	}
}
