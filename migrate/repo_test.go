package migrate_test

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/migrate"
)

func viewOf[T any](w world, opts migrate.Options) *firestorex.Repo[T] {
	w.Helper()
	repo, err := migrate.NewRepo[T](w.process(opts))
	w.must(err)
	return repo
}

func (w world) is(err, want error) {
	w.Helper()
	if !errors.Is(err, want) {
		w.Errorf("got %v, want %v", err, want)
	}
}

func TestEveryCallOfARepoInEveryPhase(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string]migrate.Options{"as it is": {}, "reshaped": reshaping} {
		for _, phase := range []migrate.Phase{migrate.NotStarted, migrate.Verifying, migrate.Finished, migrate.Retired} {
			t.Run(name+"/"+string(phase), func(t *testing.T) {
				inWorld(t, func(t *testing.T, w world) {
					w.seed(8)
					ctx, m := t.Context(), w.process(opts)
					if phase == migrate.Retired {
						w.must(errors.Join(m.Run(ctx), w.removeOld(m)))
					} else if phase != migrate.NotStarted {
						w.runUntil(opts, in(phase))
					}
					w = w.elsewhere()
					repo := viewOf[counter](w, opts)
					must := func(doc firestorex.Doc[counter], err error) firestorex.Doc[counter] {
						t.Helper()
						w.must(err)
						return doc
					}
					errOf := func(_ firestorex.Doc[counter], err error) error { return err }

					read, err := repo.GetMany(ctx, docID(0), "absent", docID(1), docID(6))
					if err != nil || len(read) != 3 || read[1].ID != docID(1) || read[1].Data.N != 1 {
						t.Fatalf("GetMany = %+v, %v", read, err)
					}
					replaced := must(repo.Replace(ctx, docID(0), counter{10}, read[0].Version))
					w.is(errOf(repo.Replace(ctx, docID(0), counter{11}, read[0].Version)), firestorex.ErrConflict)
					must(repo.Replace(ctx, docID(0), counter{12}, replaced.Version))
					if patched := must(repo.Patch(ctx, docID(1), counter{20}, read[1].Version, "n")); patched.Data.N != 20 || patched.ID != docID(1) {
						t.Errorf("Patch = %+v", patched)
					}
					w.must(repo.Update(ctx, docID(2), firestore.Update{Path: "n", Value: firestore.Increment(30)}))
					w.is(repo.Update(ctx, "absent", firestore.Update{Path: "n", Value: 1}), firestorex.ErrNotFound)
					must(repo.Mutate(ctx, docID(3), addMillion))
					must(repo.Upsert(ctx, "upserted", addMillion))
					w.is(errOf(repo.Create(ctx, docID(4), counter{})), firestorex.ErrConflict)
					w.must(repo.Delete(ctx, docID(4)))
					w.is(errOf(repo.Get(ctx, docID(4))), firestorex.ErrNotFound)
					added := must(repo.Add(ctx, counter{40}))
					w.must(w.client.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error {
						_, getErr := repo.In(tx).GetMany(docID(5), docID(6))
						_, mutateErr := repo.In(tx).Mutate(docID(5), addMillion)
						return errors.Join(getErr, mutateErr,
							repo.In(tx).Update(docID(5), firestore.Update{Path: "n", Value: firestore.Increment(1)}),
							repo.In(tx).Replace(docID(6), counter{60}, read[2].Version),
							repo.In(tx).Update(docID(7), firestore.Update{Path: "n", Value: 70}))
					}))

					want := contents{}
					for id, n := range map[string]int64{docID(0): 12, docID(1): 20, docID(2): 32, docID(3): 1e6 + 3, "upserted": 1e6,
						added.ID: 40, docID(5): 1e6 + 6, docID(6): 60, docID(7): 70} {
						want[id] = fields{"n": n}
					}
					count, err := repo.Where("n", ">", 0).Count(ctx)
					if phase == migrate.Retired {
						w.must(expect(err, codes.FailedPrecondition))
						w.holds("old", contents{})
					} else if w.holds("old", want); err != nil || int(count) != len(want) {
						t.Errorf("Count = %d, %v", count, err)
					}
					if opts.NewID != nil {
						want = w.reshaped(want)
					}
					w.holds("new", want)
				})
			})
		}
	}
}

func TestVersionFromAQueryIsAcceptedAfterTheCutOver(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.seed(2)
		ctx, repo := t.Context(), viewOf[counter](w, migrate.Options{})
		w.must(w.process(migrate.Options{}).Run(ctx))
		listed, err := repo.OrderBy("n", firestore.Asc).List(ctx)
		w.must(err)
		_, err = repo.Replace(ctx, listed[0].ID, counter{10}, listed[0].Version)
		w.must(err)

		// The old copy is out of date once the new one is written directly.
		w.bypass("new/"+docID(1), fields{"n": 20})
		_, err = repo.Replace(ctx, listed[1].ID, counter{11}, listed[1].Version)
		w.is(err, firestorex.ErrConflict)
		w.must(w.client.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error {
			for _, err := range repo.In(tx).All(repo.Collection().Query) {
				w.must(err)
			}
			_, err := repo.In(tx).Mutate(docID(1), addMillion)
			return err
		}))
		w.holds("new", contents{docID(0): {"n": int64(10)}, docID(1): {"n": int64(1e6 + 20)}})
	})
}

func TestMutateCatchesUpACopyThatIsBehind(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.seed(2)
		w.runUntil(migrate.Options{}, in(migrate.Verifying))
		repo := viewOf[counter](w.elsewhere(), migrate.Options{})
		w.bypass("old/"+docID(0), fields{"n": 5})
		w.bypass("new/"+docID(1), fields{"n": 6})
		_, err := repo.Mutate(t.Context(), docID(0), addMillion)
		w.must(err)
		_, err = repo.Mutate(t.Context(), docID(1), addMillion)
		w.differ(err, "old/"+docID(1))
		w.holds("new", contents{docID(0): {"n": int64(1e6 + 5)}, docID(1): {"n": int64(6)}})
	})
}

// The migration works out partial updates itself, and must agree with the server.
func TestUpdatesGiveWhatTheServerWould(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		stored := fields{"int": 3, "max": math.MaxInt64, "min": math.MinInt64, "double": 1.5, "nan": math.NaN(), "text": "x",
			"list": []any{1, "a", 1.0, fields{"k": 2}}, "map": fields{"a": 1, "b": fields{"c": 2}}}
		ctx, repo := t.Context(), viewOf[fields](w, migrate.Options{})
		for _, value := range []any{
			7, fields{"new": 1}, firestore.Delete, firestore.Increment(2), firestore.Increment(-2), firestore.Increment(0.5),
			firestore.FieldTransformMaximum(3.0), firestore.FieldTransformMinimum(2), firestore.FieldTransformMaximum(math.NaN()),
			firestore.ArrayUnion("a", "b", "b", fields{"k": 2.0}), firestore.ArrayRemove(1),
		} {
			var updates []firestore.Update
			for _, path := range []string{"int", "max", "min", "double", "nan", "text.inner", "list", "map.b.c", "absent.deep"} {
				updates = append(updates, firestore.Update{Path: path, Value: value})
			}
			w.bypass("plain/a", stored)
			_, plainErr := w.client.Doc("plain/a").Update(ctx, updates)
			_, setErr := repo.Set(ctx, "a", stored)
			w.must(errors.Join(plainErr, setErr, repo.Update(ctx, "a", updates...)))
			if diff := cmp.Diff(w.contents("plain"), w.contents("new"), cmpopts.EquateNaNs()); diff != "" {
				t.Errorf("%v (-server +migration):\n%s", value, diff)
			}
		}
	})
}

func TestServerTimestampsOnEveryRoute(t *testing.T) {
	t.Parallel()
	type stamped struct {
		N       int       `firestore:"n"`
		Created time.Time `firestore:"created,serverTimestamp"`
	}
	for name, opts := range map[string]migrate.Options{"as it is": {}, "reshaped": reshaping} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w world) {
				ctx, m, repo := t.Context(), w.process(opts), viewOf[stamped](w, opts)
				created, err := repo.Create(ctx, "a", stamped{})
				w.must(err)
				if w.srv.Now().Sub(created.Data.Created).Abs() > time.Minute {
					t.Fatalf("Create = %+v, want the server's time", created)
				}
				w.must(m.Set(ctx, "a", stamped{N: 1, Created: created.Data.Created}))
				if got, err := repo.Get(ctx, "a"); err != nil || !got.Data.Created.Equal(created.Data.Created) {
					t.Errorf("Get = %+v, %v; want the time kept", got, err)
				}
				w.must(m.Verify(ctx))
			})
		})
	}
}

func TestConcurrentIncrementsThroughARepo(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.seed(1)
		var g errgroup.Group
		for range 10 {
			repo := viewOf[counter](w, reshaping)
			g.Go(func() error {
				return repo.Update(t.Context(), docID(0), firestore.Update{Path: "n", Value: firestore.Increment(1)})
			})
		}
		w.must(g.Wait())
		w.holds("new", w.reshaped(contents{docID(0): {"n": int64(10)}}))
	})
}

// Google's emulator can show half of a commit to one get, so a difference must be seen twice.
func TestAWriteReportsNoDifferenceThatHasGone(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		ctx, m := t.Context(), w.process(migrate.Options{})
		w.must(m.Set(ctx, "a", fields{"n": 1}))
		w.bypass("new/a", fields{"n": 2})
		var reads atomic.Int64
		w.srv.Inject(firestoretest.Delay(0).On(firestoretest.BatchGetDocuments).Doc("old/a").If(func(firestoretest.Call) bool {
			if reads.Add(1) == 2 {
				w.bypass("old/a", fields{"n": 2})
			}
			return false
		}))
		w.must(viewOf[fields](w, migrate.Options{}).Update(ctx, "a", firestore.Update{Path: "n", Value: firestore.Increment(1)}))
		w.holds("new", contents{"a": {"n": int64(3)}})
	})
}

func TestSubcollectionAndBackfillThroughARepo(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		docs := w.seed(3)
		ctx, opts := t.Context(), reshaping
		_, err := firestorex.Sub[counter](viewOf[counter](w, opts), docID(0), "posts").Set(ctx, "p", counter{1})
		if err == nil {
			t.Error("a write to a subcollection that would be left behind was accepted")
		}
		opts.Subcollections = true
		repo := viewOf[counter](w, opts)
		_, err = firestorex.Sub[counter](repo, docID(0), "posts").Set(ctx, "p", counter{1})
		w.must(err)
		w.counted(migrate.Backfill(ctx, repo, "add", addMillion, nil))(migrate.BackfillStats{Total: 3, Changed: 3})
		w.must(w.process(opts).Verify(ctx))
		w.holds("old", plusMillion(docs))
		w.holds("old/"+docID(0)+"/posts", contents{"p": {"n": int64(1)}})
	})
}

func TestBackfillGoesOnPastADocumentThatTransformRefuses(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		docs := w.seed(3)
		opts := reshaping
		opts.Transform = func(id string, data fields) (fields, error) {
			if id == docID(1) {
				return nil, errors.New("mine")
			}
			return reshaping.Transform(id, data)
		}
		stats, err := migrate.Backfill(t.Context(), viewOf[counter](w, opts), "add", addMillion, nil)
		if w.refused(err, "mine"); stats != (migrate.BackfillStats{Total: 3, Changed: 2, Failed: 1}) {
			t.Errorf("Backfill = %+v", stats)
		}
		w.counted(migrate.Backfill(t.Context(), viewOf[counter](w, reshaping), "add", addMillion, nil))(migrate.BackfillStats{Total: 3, Earlier: 2, Changed: 1})
		w.holds("old", plusMillion(docs))
	})
}

func TestUniqueValuesStayUniqueWithoutARepository(t *testing.T) {
	type user struct {
		Email string `firestore:"email" firestorex:"unique"`
	}
	inWorld(t, func(t *testing.T, w world) {
		ctx, m := t.Context(), w.process(migrate.Options{})
		w.must(m.Set(ctx, "a", user{"x"}))
		w.must(errors.Join(m.Run(ctx), w.removeOld(m)))
		w.is(m.Set(ctx, "b", user{"x"}), firestorex.ErrDuplicate)
	})
}

func TestUniqueValuesStayUnique(t *testing.T) {
	type user struct {
		Email string `firestore:"email" firestorex:"unique"`
	}
	inWorld(t, func(t *testing.T, w world) {
		ctx, m, repo := t.Context(), w.process(migrate.Options{}), viewOf[user](w, migrate.Options{})
		_, err := repo.Create(ctx, "a", user{"x"})
		w.must(err)
		_, err = repo.Create(ctx, "b", user{"x"})
		w.is(err, firestorex.ErrDuplicate)
		w.must(errors.Join(m.Run(ctx), w.removeOld(m)))
		_, err = repo.Create(ctx, "b", user{"x"})
		w.is(err, firestorex.ErrDuplicate)
	})
}

// Otherwise it would report every document as deleted.
func TestOpenListenerEndsWhenTheOldCollectionIsRetired(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.seed(2)
		m := w.process(migrate.Options{})
		w.must(m.Run(t.Context()))
		for snapshot, err := range viewOf[counter](w.elsewhere(), migrate.Options{}).Find().Watch(t.Context()) {
			if err != nil {
				w.must(expect(err, codes.FailedPrecondition))
				return
			}
			if len(snapshot.Docs) != 2 {
				t.Fatalf("the listener holds %d documents, want 2", len(snapshot.Docs))
			}
			w.must(w.removeOld(m))
		}
	})
}
