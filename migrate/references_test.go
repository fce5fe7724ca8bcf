package migrate_test

import (
	"errors"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/migrate"
)

// linked returns data that refers to the document at path in every way.
func (w world) linked(path string) fields {
	ref := w.client.Doc(path)
	return fields{"ref": ref, "deep": []any{1.0, fields{"below": ref.Collection("posts").Doc("p")}}, "other": w.client.Doc("older/a")}
}

func TestReferencesBetweenMovedDocumentsAreRedirected(t *testing.T) {
	t.Parallel()
	identity := func(_ string, data fields) (fields, error) { return data, nil }
	for name, transform := range map[string]func(string, fields) (fields, error){"as it is": nil, "transformed": identity} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w world) {
				opts := migrate.Options{NewID: ids.Scatter, OldID: ids.Unscatter, Transform: transform, Restore: transform}
				ctx, m, old := t.Context(), w.process(opts), viewOf[fields](w, opts)
				oldData, newData := w.linked("old/a"), w.linked("new/"+w.scattered("a"))
				oldRef, newRef := oldData["ref"], newData["ref"]
				w.bypass("old/copied", oldData)
				w.must(m.Run(ctx))
				w.must(errors.Join(
					m.Set(ctx, "set", oldData),
					m.Set(ctx, "union", fields{"list": firestore.ArrayUnion(oldRef)}),
					m.Set(ctx, "updated", fields{"list": []any{oldRef}}),
					old.Update(ctx, "updated", firestore.Update{Path: "list", Value: firestore.ArrayRemove(oldRef)}, firestore.Update{Path: "ref", Value: oldRef}),
					errorOf(targetOf[fields](w, opts).Set(ctx, w.scattered("target"), newData)),
					m.Verify(ctx),
				))
				w.holds("old", contents{"copied": oldData, "set": oldData, "target": oldData, "union": {"list": []any{oldRef}}, "updated": {"list": []any{}, "ref": oldRef}})

				w.must(w.removeOld(m))
				w.holds("new", contents{w.scattered("copied"): newData, w.scattered("set"): newData, w.scattered("target"): newData,
					w.scattered("union"): {"list": []any{newRef}}, w.scattered("updated"): {"list": []any{}, "ref": newRef}})
				snap, err := m.Get(ctx, "copied")
				w.must(err)
				if diff := cmp.Diff(oldData, snap.Data(), samePath); diff != "" {
					t.Errorf("Get (-want +got):\n%s", diff)
				}
			})
		})
	}
}

func TestReferencesThatTheFirstReleaseCopiedAreRedirected(t *testing.T) {
	t.Parallel()
	for name, finish := range map[string]func(world, *migrate.Migration) error{
		"Run":        func(w world, m *migrate.Migration) error { return m.Run(w.Context()) },
		"RemoveOld":  world.removeOld,
		"DiscardOld": func(w world, m *migrate.Migration) error { return errorOf(m.DiscardOld(w.Context(), nil)) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w world) {
				for _, path := range []string{"old/a", "new/a"} {
					w.bypass(path, w.linked("old/a"))
				}
				w.srv.Advance(time.Second)
				state := w.goldenState()
				state["phase"], state["lanes"], state["verifiedFrom"] = "finished", []any{}, w.srv.Now()
				w.bypass(statePath, state)
				m := w.process(migrate.Options{})
				w.must(m.Verify(t.Context()))
				byReference := targetOf[fields](w, migrate.Options{}).Where("ref", "==", w.client.Doc("new/a"))
				w.must(expect(errorOf(byReference.Count(t.Context())), codes.FailedPrecondition))

				// The application writes between the read of the copy and its rewriting.
				want, raced := w.linked("new/a"), false
				want["n"] = int64(1)
				w.srv.Inject(firestoretest.Delay(0).On(firestoretest.Commit).Doc("new/a").If(func(firestoretest.Call) bool {
					if !raced {
						raced = true
						if _, err := w.client.Doc("new/a").Update(t.Context(), []firestore.Update{{Path: "n", Value: 1}}); err != nil {
							t.Error(err)
						}
					}
					return false
				}))
				lost := w.srv.Inject(firestoretest.LoseReply().On(firestoretest.Commit).Doc(statePath).Times(1))
				w.must(finish(w, m))
				if lost.Hits() != 1 {
					t.Error("no save of the state lost its reply")
				}
				w.holds("new", contents{"a": want})
				w.must(m.Run(t.Context()))
				if n, err := byReference.Count(t.Context()); n != 1 || err != nil {
					t.Errorf("Count = %d, %v", n, err)
				}
			})
		})
	}
}

// A reference that is read from a third collection may point to either copy.
func TestAReferenceToTheOtherCopyMeansTheSameDocument(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		ctx, opts := t.Context(), migrate.Options{}
		oldA, oldB, oldC := w.client.Doc("old/a"), w.client.Doc("old/b"), w.client.Doc("old/c")
		newA, newC := w.client.Doc("new/a"), w.client.Doc("new/c")
		w.bypass("old/d", fields{"list": []any{oldA, oldB, oldC}})
		w.must(w.process(opts).Run(ctx))
		old, target := viewOf[fields](w, opts), targetOf[fields](w, opts)
		w.must(errors.Join(
			target.Update(ctx, "d", firestore.Update{Path: "list", Value: firestore.ArrayUnion(oldA)}),
			target.Update(ctx, "d", firestore.Update{Path: "list", Value: firestore.ArrayRemove(oldB)}),
			old.Update(ctx, "d", firestore.Update{Path: "list", Value: firestore.ArrayRemove(newC)}, firestore.Update{Path: "ref", Value: newC}),
		))
		w.holds("old", contents{"d": {"list": []any{oldA}, "ref": oldC}})
		w.holds("new", contents{"d": {"list": []any{newA}, "ref": newC}})

		if n, err := target.Where("ref", "==", newC).Count(ctx); n != 1 || err != nil {
			t.Errorf("Count = %d, %v", n, err)
		}
		if n, err := old.Where("ref", "==", oldC).Count(ctx); n != 1 || err != nil {
			t.Errorf("Count in the old shape = %d, %v", n, err)
		}
		w.must(expect(errorOf(old.Where("ref", "==", newC).List(ctx)), codes.InvalidArgument))
		q := target.Where("list", "array-contains", newA).Where("ref", "in", []any{oldC})
		w.must(errors.Join(expect(errorOf(q.List(ctx)), codes.InvalidArgument), expect(errorOf(q.Count(ctx)), codes.InvalidArgument)))
		for _, err := range q.Watch(ctx) {
			w.must(expect(err, codes.InvalidArgument))
			break
		}
	})
}

// Release 0.1.0 left references to the old copy in the new collection, and code that does
// not use the migration can store either kind anywhere.
func TestAStoredReferenceToTheOtherCopyMeansTheSameDocument(t *testing.T) {
	t.Parallel()
	for _, stored := range []string{"old", "new"} {
		t.Run(stored, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w world) {
				ctx, opts := t.Context(), migrate.Options{}
				a, b := w.client.Doc(stored+"/a"), w.client.Doc(stored+"/b")
				repo := targetOf[fields](w, opts)
				if stored == "old" {
					w.must(w.process(opts).Run(ctx))
				} else {
					repo = viewOf[fields](w, opts)
				}
				for _, path := range []string{"old/d", "new/d"} {
					if stored == "old" || path == "old/d" {
						w.bypass(path, fields{"added": []any{a}, "removed": []any{a, b}})
					}
				}
				w.must(repo.Update(ctx, "d", firestore.Update{Path: "added", Value: firestore.ArrayUnion(a)}, firestore.Update{Path: "removed", Value: firestore.ArrayRemove(b)}))
				for _, coll := range []string{"old", "new"} {
					own := []any{w.client.Doc(coll + "/a")}
					w.holds(coll, contents{"d": {"added": own, "removed": own}})
				}
			})
		})
	}
}
