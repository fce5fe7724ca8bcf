package migrate_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/migrate"
)

func targetOf[T any](w world, opts migrate.Options) *firestorex.Repo[T] {
	w.Helper()
	repo, err := migrate.NewTargetRepo[T](w.process(opts))
	w.must(err)
	return repo
}

func errorOf[V any](_ V, err error) error { return err }

func TestEveryWriteOfATargetRepoReachesTheOldCollection(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string]migrate.Options{"as it is": {}, "reshaped": reshaping} {
		for _, pause := range []time.Duration{0, historyGone} {
			t.Run(fmt.Sprint(name, " ", pause), func(t *testing.T) {
				inWorld(t, func(t *testing.T, w world) {
					w.seed(7)
					ctx, m := t.Context(), w.process(opts)
					w.must(m.Run(ctx))
					repo, n, id, inNew := targetOf[fields](w.elsewhere(), opts), "n", docID, func(docs contents) contents { return docs }
					if opts.NewID != nil {
						n, id, inNew = "count", func(i int) string { return w.scattered(docID(i)) }, w.reshaped
					}
					add := func(data *fields) error {
						stored, ok := (*data)[n].(int64)
						if !ok {
							return fmt.Errorf("the document lacks %s", n)
						}
						(*data)[n] = stored + 100
						return nil
					}

					read, err := repo.Get(ctx, id(0))
					w.must(err)
					replaced, err := repo.Replace(ctx, id(0), fields{n: 1}, read.Version)
					w.must(err)
					w.is(errorOf(repo.Replace(ctx, id(0), fields{n: 2}, read.Version)), firestorex.ErrConflict)
					w.is(errorOf(repo.Create(ctx, id(1), fields{n: 2})), firestorex.ErrConflict)
					w.is(repo.Update(ctx, id(9), firestore.Update{Path: n, Value: 1}), firestorex.ErrNotFound)
					w.must(errors.Join(
						errorOf(repo.Replace(ctx, id(0), fields{n: 10}, replaced.Version)),
						errorOf(repo.Set(ctx, id(1), fields{n: 11})),
						repo.Update(ctx, id(2), firestore.Update{Path: n, Value: firestore.Increment(10)}),
						errorOf(repo.Mutate(ctx, id(3), add)),
						repo.Delete(ctx, id(4)),
						errorOf(repo.Create(ctx, id(7), fields{n: 17})),
						w.client.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error {
							repo := targetOf[fields](w, opts).In(tx)
							return errors.Join(errorOf(repo.Mutate(id(5), add)), errorOf(repo.Mutate(id(5), add)), repo.Delete(id(6)))
						}),
					))
					want := contents{}
					for i, n := range map[int]int64{0: 10, 1: 11, 2: 12, 3: 103, 5: 205, 7: 17} {
						want[docID(i)] = fields{"n": n}
					}
					w.holds("old", want)
					w.holds("new", inNew(want))

					w.srv.Advance(pause)
					w.must(w.removeOld(m))
					w.must(errors.Join(errorOf(repo.Mutate(ctx, id(0), add)), repo.Delete(ctx, id(1))))
					want[docID(0)] = fields{"n": int64(110)}
					delete(want, docID(1))
					if count, err := repo.Find().Count(ctx); err != nil || count != 5 {
						t.Errorf("Count = %d, %v", count, err)
					}
					w.holds("old", contents{})
					w.holds("new", inNew(want))
				})
			})
		}
	}
}

func TestListenerThatIsNotRedeployedSeesTheOthersWrites(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.must(w.process(reshaping).Run(t.Context()))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		for snapshot, err := range viewOf[counter](w.elsewhere(), reshaping).Where("n", "==", 7).Watch(ctx) {
			if w.must(err); len(snapshot.Docs) == 1 && snapshot.Docs[0].ID == "a" {
				return
			}
			w.must(errorOf(targetOf[fields](w, reshaping).Set(ctx, w.scattered("a"), fields{"count": 7})))
		}
		t.Error("the listener ended without the write")
	})
}

func TestTargetRepoRefuses(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.seed(1)
		ctx, repo, id := t.Context(), targetOf[fields](w, reshaping), w.scattered(docID(0))
		early := func() {
			for _, err := range []error{errorOf(repo.Get(ctx, id)), errorOf(repo.Find().List(ctx)), repo.Delete(ctx, id),
				w.client.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error { return repo.In(tx).Delete(id) })} {
				if expect(err, codes.FailedPrecondition) != nil || !strings.Contains(err.Error(), "until Run has finished") {
					t.Errorf("a call before the cut-over returned %v", err)
				}
			}
		}
		early()
		w.runUntil(reshaping, in(migrate.Verifying))
		early()
		w.must(w.process(reshaping).Run(ctx))

		w.must(expect(errorOf(repo.Add(ctx, fields{"count": 1})), codes.InvalidArgument)) // a random ID has no old one
		w.must(expect(errorOf(firestorex.Sub[fields](repo, id, "posts").Set(ctx, "p", fields{})), codes.FailedPrecondition))
		w.must(expect(w.client.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error {
			return errors.Join(viewOf[fields](w, reshaping).In(tx).Set(docID(0), fields{"n": 1}), repo.In(tx).Update(id, firestore.Update{Path: "x", Value: 1}))
		}), codes.InvalidArgument))
		w.bypass("old/"+docID(0), fields{"n": "only here"})
		w.differ(repo.Update(ctx, id, firestore.Update{Path: "count", Value: 1}), "old/"+docID(0))
		w.holds("old", contents{docID(0): {"n": "only here"}})
		w.holds("new", contents{id: {"count": int64(0)}})
	})
}

// Each shape has a field that the other lacks, and names do not come back as they were.
func TestTargetRepoKeepsWhatOnlyOneShapeHolds(t *testing.T) {
	opts := migrate.Options{
		Transform: func(_ string, data fields) (fields, error) {
			return fields{"name": strings.ToLower(data["name"].(string)), "tier": "basic"}, nil
		},
		Restore: func(_ string, data fields) (fields, error) { return fields{"name": data["name"]}, nil },
	}
	inWorld(t, func(t *testing.T, w world) {
		w.bypass("old/a", fields{"name": "Ada", "fax": "1"})
		ctx, m, repo := t.Context(), w.process(opts), targetOf[fields](w, opts)
		w.must(m.Run(ctx))
		w.must(errorOf(repo.Set(ctx, "a", fields{"name": "ada", "tier": "gold"})))
		w.holds("old", contents{"a": {"name": "Ada", "fax": "1"}})
		for _, id := range []string{"a", "b", "c"} {
			w.must(errorOf(repo.Set(ctx, id, fields{"name": "Bob", "tier": "gold"})))
		}
		w.must(repo.Update(ctx, "b", firestore.Update{Path: "tier", Value: "silver"}))
		w.holds("old", contents{"a": {"name": "Bob", "fax": "1"}, "b": {"name": "Bob"}, "c": {"name": "Bob"}})

		old := viewOf[fields](w, opts)
		if doc, err := old.Get(ctx, "a"); err != nil || doc.Data["name"] != "Bob" || doc.Data["fax"] != "1" {
			t.Errorf("Get in the old shape = %+v, %v", doc, err)
		}
		w.differ(old.Update(ctx, "b", firestore.Update{Path: "name", Value: "x"}), "old/b")
		w.differ(w.removeOld(m), "old/a")
		w.must(errors.Join(repo.Delete(ctx, "a"), w.removeOld(m)))
		w.holds("new", contents{"b": {"name": "Bob", "tier": "silver"}, "c": {"name": "Bob", "tier": "gold"}})
	})
}

// Each process knows the unique field by the name that it has in its own shape.
func TestUniqueValuesStayUniqueBetweenTheTwoRepos(t *testing.T) {
	type oldUser struct {
		Email string `firestore:"n" firestorex:"unique"`
	}
	type newUser struct {
		Email string `firestore:"count" firestorex:"unique"`
	}
	inWorld(t, func(t *testing.T, w world) {
		ctx := t.Context()
		w.must(w.process(reshaping).Run(ctx))
		old, target := viewOf[oldUser](w.elsewhere(), reshaping), targetOf[newUser](w.elsewhere(), reshaping)
		w.must(errorOf(old.Create(ctx, "first", oldUser{"w"})))

		stall := w.srv.Inject(firestoretest.Stall(time.Hour).On(firestoretest.Commit).Doc("old/a").Times(1))
		late := make(chan error)
		go func() { late <- errorOf(target.Create(ctx, w.scattered("a"), newUser{"x"})) }()
		<-stall.Fired()
		w.must(errorOf(old.Create(ctx, "b", oldUser{"x"})))
		stall.Remove()
		w.is(<-late, firestorex.ErrDuplicate)
	})
}

func TestUniqueValuesOfASubcollectionStayUniqueAfterRemoveOld(t *testing.T) {
	type post struct {
		Slug string `firestore:"slug" firestorex:"unique"`
	}
	inWorld(t, func(t *testing.T, w world) {
		ctx, opts := t.Context(), migrate.Options{Subcollections: true}
		m, posts := w.process(opts), firestorex.Sub[post](viewOf[fields](w, opts), "a", "posts")
		w.must(errors.Join(errorOf(posts.Create(ctx, "p", post{"x"})), m.Run(ctx), w.removeOld(m)))
		w.is(errorOf(posts.Create(ctx, "q", post{"x"})), firestorex.ErrDuplicate)
	})
}

// The old code's write has made its check before any process knows the new shape's unique fields.
func TestAPausedOldWriteDoesNotRepeatAUniqueValue(t *testing.T) {
	t.Parallel()
	type oldUser struct {
		Email string `firestore:"n" firestorex:"unique"`
	}
	type newUser struct {
		Email string `firestore:"count" firestorex:"unique"`
	}
	for _, c := range []struct{ reshaped, beforeCutOver bool }{{true, false}, {true, true}, {false, true}} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			inWorld(t, func(t *testing.T, w world) {
				ctx, opts := t.Context(), migrate.Options{}
				if c.reshaped {
					opts = reshaping
				}
				if !c.beforeCutOver {
					w.must(w.process(opts).Run(ctx))
				}
				stall := w.srv.Inject(firestoretest.Stall(time.Hour).On(firestoretest.Commit).Doc("old/a").Times(1))
				old, late := viewOf[oldUser](w.elsewhere(), opts), make(chan error)
				go func() { late <- errorOf(old.Create(ctx, "a", oldUser{"x"})) }()
				<-stall.Fired()
				w.must(w.process(opts).Run(ctx))
				if c.reshaped {
					w.must(errorOf(targetOf[newUser](w.elsewhere(), opts).Create(ctx, w.scattered("b"), newUser{"x"})))
				} else {
					w.must(errorOf(targetOf[oldUser](w.elsewhere(), opts).Create(ctx, "b", oldUser{"x"})))
				}
				stall.Remove()
				w.is(<-late, firestorex.ErrDuplicate)
			})
		})
	}
}
