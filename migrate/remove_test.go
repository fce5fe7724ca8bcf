package migrate_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex/bulk"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/migrate"
)

func (w world) removeOld(m *migrate.Migration) error {
	_, err := m.RemoveOld(w.Context(), nil)
	return err
}

func isRemoval(call firestoretest.Call) bool {
	commit, ok := call.Request.(*pb.CommitRequest)
	return ok && commit.Writes[0].GetDelete() != "" && commit.Writes[0].CurrentDocument != nil
}

func TestRemoveOld(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		docs := w.seed(4)
		ctx, m := t.Context(), w.process(migrate.Options{})
		w.refused(w.removeOld(m), "still needed")
		w.must(m.Run(ctx))

		// Code that has moved on writes to the new collection alone, as it may.
		w.must(m.Set(ctx, docID(3), fields{"n": "both"}))
		for _, id := range []string{docID(0), docID(3)} {
			docs[id] = fields{"n": "direct"}
			w.bypass("new/"+id, docs[id])
		}
		delete(docs, docID(1))
		w.bypass("new/"+docID(1), nil)

		// Code that was forgotten writes to the old one.
		w.bypass("old/"+docID(2)+"/posts/p", fields{})
		w.refused(w.removeOld(m), "subcollection")
		w.bypass("old/"+docID(2)+"/posts/p", nil)
		docs["stray"] = fields{"n": "stray"}
		w.bypass("old/stray", docs["stray"])
		w.differ(w.removeOld(m), "old/"+docID(1), "old/stray")
		w.must(errors.Join(m.Set(ctx, "stray", docs["stray"]), m.Delete(ctx, docID(1))))

		var last bulk.Progress
		w.srv.Inject(firestoretest.LoseReply().If(isRemoval).Times(1))
		if deleted, err := m.RemoveOld(ctx, &bulk.Options{Progress: func(p bulk.Progress) { last = p }}); err != nil || deleted != 4 || last.Succeeded != 4 {
			t.Errorf("RemoveOld = %d, %v; progress %+v", deleted, err, last)
		}
		docs["later"] = fields{"n": "later"}
		w.must(m.Set(ctx, "later", docs["later"]))
		w.holds("old", contents{})
		w.holds("new", docs)
		w.must(errors.Join(w.removeOld(m), m.Run(ctx)))

		// Being retired is no proof for a document that appears later.
		w.bypass("old/late", fields{"n": "late"})
		w.differ(w.removeOld(m), "old/late")
		if deleted, err := m.DiscardOld(ctx, nil); err != nil || deleted != 1 {
			t.Errorf("DiscardOld = %d, %v", deleted, err)
		}
		w.holds("old", contents{})
	})
}

func TestEmptiedNewCollectionIsCopiedAgain(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		docs := w.seed(2)
		ctx, m := t.Context(), w.process(migrate.Options{})
		w.must(m.Run(ctx))
		w.refused(m.Abandon(ctx), "holds documents")
		_, err := bulk.DeleteCollection(ctx, w.client, w.client.Collection("new"), nil)
		w.must(err)
		w.refused(m.Run(ctx), "the new collection is empty")

		w.bypass("new/"+docID(0), fields{"n": "unrelated"})
		w.differ(w.removeOld(m), "old/"+docID(0), "old/"+docID(1))
		w.holds("old", docs)

		w.bypass("new/"+docID(0), nil)
		w.must(errors.Join(m.Abandon(ctx), m.Run(ctx), w.removeOld(m)))
		w.holds("new", docs)
		w.refused(m.Abandon(ctx), "no longer written")
	})
}

func TestRemoveOldYieldsToChangesAfterItsRead(t *testing.T) {
	t.Parallel()
	for path, data := range map[string]fields{"old/doc00000": {"n": "changed"}, "new/doc00000": nil} {
		t.Run(path, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w world) {
				w.seed(2)
				m := w.process(migrate.Options{})
				w.must(m.Run(t.Context()))
				stall := w.srv.Inject(firestoretest.Stall(time.Hour).If(isRemoval))
				removed := make(chan error)
				go func() { removed <- w.removeOld(m) }()
				<-stall.Fired()
				w.bypass(path, data)
				stall.Remove()
				w.differ(<-removed, "old/doc00000")
				if left := slices.Collect(maps.Keys(w.contents("old"))); !slices.Equal(left, []string{"doc00000"}) {
					t.Errorf("the old collection holds %v", left)
				}
			})
		})
	}
}

func TestRemoveOldAfterTheHistoryHasExpired(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.seed(1)
		ctx, m := t.Context(), w.process(migrate.Options{})
		w.must(errors.Join(m.Run(ctx), m.Set(ctx, "a", fields{"n": "both"}), m.Set(ctx, "b", fields{"n": "both"})))
		w.bypass("old/b", fields{"n": "only here"})
		w.bypass("new/a", fields{"n": "direct"})
		w.bypass("new/b", fields{"n": "direct"})
		w.srv.Advance(historyGone)
		w.differ(w.removeOld(m), "old/b")
		w.bypass("old/b", nil)
		w.must(w.removeOld(m))
		w.holds(statePath+"/firestorex_synced", contents{})
		_, err := m.RemoveOld(ctx, &bulk.Options{Concurrency: -1})
		w.must(expect(err, codes.InvalidArgument))
	})
}

func TestTransactionThatStraddlesRemoveOldLeavesNoDifference(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		ctx, m, repo := t.Context(), w.process(migrate.Options{}), viewOf[counter](w, migrate.Options{})
		w.must(m.Run(ctx))
		w.must(w.client.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error {
			return errors.Join(repo.In(tx).Set("a", counter{1}), w.removeOld(m), repo.In(tx).Set("a", counter{2}))
		}))
		w.must(w.removeOld(m))
		w.holds("old", contents{})
		w.holds("new", contents{"a": {"n": int64(2)}})
	})
}
