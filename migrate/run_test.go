package migrate_test

import (
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/genproto/googleapis/type/latlng"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/migrate"
	"github.com/firestorex/firestorex/stale"
)

func (w world) differ(err error, paths ...string) {
	w.Helper()
	if found, ok := errors.AsType[*migrate.DifferenceError](err); !ok || !slices.Equal(found.Paths, paths) || found.Count != len(paths) {
		w.Fatalf("got %v, want differences in %v", err, paths)
	}
}

func TestRunCopiesEverything(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		docs := w.seed(600)
		before, err := w.client.Doc("old/" + docID(7)).Get(t.Context())
		w.must(err)
		m, err := migrate.New(w.client, w.client.Collection("old"), w.client.Collection("new"), &migrate.Options{Refresh: 20 * time.Millisecond})
		w.must(err)
		used := w.srv.Measure(func() { w.must(m.Run(stale.Context(t.Context()))) })

		w.holds("new", docs)
		w.holds("old", docs)
		if after, err := before.Ref.Get(t.Context()); err != nil || !after.UpdateTime.Equal(before.UpdateTime) {
			t.Errorf("copying changed an old document's update time: %v", err)
		}
		if used.Reads > 10*600 || used.Writes > 3*600+30 {
			t.Errorf("usage = %+v, want about nine reads and three writes a document", used)
		}
		if got, want := w.status(m), (migrate.Status{Phase: migrate.Finished, Total: 600, Percent: 100}); got != want {
			t.Errorf("status = %+v, want %+v", got, want)
		}
	})
}

func TestCopyingIsScatteredAndResumes(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		const n = 4500 // enough for the survey to merge its ranges
		w.seed(n)
		w.runUntil(migrate.Options{}, in(migrate.Copying))
		w.srv.ResetUsage()
		w.runUntil(migrate.Options{}, func(s migrate.Status) bool { return s.Visited > 0 })

		var copied []string
		for _, call := range w.srv.Calls(firestoretest.Commit) {
			copied = append(copied, slices.DeleteFunc(call.Documents(), func(path string) bool { return !strings.HasPrefix(path, "new/") })...)
		}
		ascending, tenths := 0, map[int]bool{}
		for i, path := range copied {
			if i > 0 && path > copied[i-1] {
				ascending++
			}
			for tenth := range 10 {
				tenths[tenth] = tenths[tenth] || "new/"+docID(tenth*n/10) <= path && path < "new/"+docID((tenth+1)*n/10)
			}
		}
		if slices.Contains(slices.Collect(maps.Values(tenths)), false) || ascending > len(copied)*6/10 {
			t.Errorf("the first %d copies reach the tenths %v, and %d ascend", len(copied), tenths, ascending)
		}

		w.srv.ResetUsage()
		w.runUntil(migrate.Options{}, in(migrate.Shifting))
		for _, call := range w.srv.Calls(firestoretest.BatchGetDocuments) {
			if slices.Contains(call.Documents(), copied[0]) {
				t.Errorf("the second run went back to %s", copied[0])
			}
		}
		if got := len(w.contents("new")); got != n {
			t.Errorf("%d of %d documents were copied", got, n)
		}
	})
}

func TestCopyingYieldsToNewerWrites(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		docs := w.seed(3)
		stall := w.srv.Inject(firestoretest.Stall(time.Hour).If(isCopy).Times(1))
		ran := make(chan error)
		go func() { ran <- w.process(migrate.Options{}).Run(t.Context()) }()
		<-stall.Fired()
		w.must(w.process(migrate.Options{}).Delete(t.Context(), docID(0)))
		delete(docs, docID(0))

		second := w.srv.Inject(firestoretest.Stall(time.Hour).If(isCopy).Times(1))
		stall.Remove()
		select {
		case <-second.Fired():
		case err := <-ran:
			t.Fatalf("Run = %v without reading again", err)
		}
		docs[docID(1)] = fields{"n": "newer"}
		w.must(w.process(migrate.Options{}).Set(t.Context(), docID(1), docs[docID(1)]))
		second.Remove()
		w.must(<-ran)
		w.holds("new", docs)
	})
}

func TestPushBackSlowsTheCopying(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.seed(1)
		w.srv.Inject(firestoretest.Reject(codes.ResourceExhausted).If(isCopy).Times(1))
		w.runUntil(migrate.Options{}, func(s migrate.Status) bool { return s.Visited > 0 })
		client, err := core.Of(w.client)
		w.must(err)
		if rate := client.Ramp("new").Rate(); rate >= 1e6 {
			t.Errorf("the pace of the new collection is still %v", rate)
		}
	})
}

func TestRunThatFellBehindLeavesTheNewCollectionAlone(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.seed(2)
		stall := w.srv.Inject(firestoretest.Stall(time.Hour).On(firestoretest.BatchGetDocuments).Doc("old/" + docID(0)).Times(1))
		late := make(chan error)
		go func() { late <- w.process(migrate.Options{}).Run(t.Context()) }()
		<-stall.Fired()
		w.must(w.process(migrate.Options{}).Run(t.Context()))
		w.bypass("new/"+docID(0), nil)
		stall.Remove()
		w.must(<-late)
		w.holds("new", contents{docID(1): {"n": int64(1)}})
	})
}

func TestDifferenceBlocksTheCutOver(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		path   string
		data   fields
		heals  bool // by copying again
		differ string
	}{
		"changed in new": {"new/doc00001", fields{"n": "x"}, false, "old/doc00001"},
		"added to new":   {"new/extra", fields{"n": "x"}, false, "old/extra"},
		"nested in new":  {"new/doc00001/posts/p", fields{}, false, "old/doc00001/posts/p"},
		"gone from old":  {"old/doc00001", nil, false, "old/doc00001"},
		"gone from new":  {"new/doc00001", nil, true, "old/doc00001"},
		"changed in old": {"old/doc00001", fields{"n": 1.0}, true, "old/doc00001"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w world) {
				ctx, m := t.Context(), w.process(migrate.Options{})
				w.seed(5)
				w.runUntil(migrate.Options{}, in(migrate.Shifting))
				w.must(m.Verify(ctx))
				w.bypass(c.path, c.data)
				w.differ(m.Verify(ctx), c.differ)
				w.differ(m.Run(ctx), c.differ)
				if s := w.status(m); s.Phase != migrate.Copying || s.Percent != 0 {
					t.Errorf("status = %+v, want reads back on the old collection", s)
				}
				if !c.heals {
					w.differ(m.Run(ctx), c.differ)
					w.must(m.Repair(ctx))
				}
				w.must(m.Run(ctx))
				w.holds("new", w.contents("old"))
			})
		})
	}
}

func TestEveryValueSurvives(t *testing.T) {
	t.Parallel()
	identity := func(_ string, data fields) (fields, error) { return data, nil }
	for name, opts := range map[string]migrate.Options{"as it is": {}, "transformed": {Transform: identity, Restore: identity}} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w world) {
				data := fields{
					"null": nil, "bool": true, "int": 1, "double": 1.0, "nan": math.NaN(), "bytes": []byte{}, "dotted.name": "",
					"time": time.Unix(1, 123456789), "place": &latlng.LatLng{Latitude: 1}, "ref": w.client.Doc("a/b"),
					"vector": firestore.Vector64{1, 2}, "empty": fields{}, "none": []any{}, "deep": []any{fields{"at": time.Unix(2, 1)}},
				}
				w.bypass("old/copied", data)
				w.bypass("old/empty", fields{})
				m := w.process(opts)
				w.must(m.Set(t.Context(), "written", data))
				w.must(m.Run(t.Context()))
				if diff := cmp.Diff(w.contents("old"), w.contents("new"), samePath, cmpopts.EquateNaNs(), protocmp.Transform()); diff != "" {
					t.Error(diff)
				}
			})
		})
	}
}

func TestTransformSeesTimesAsTheyAreStored(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		opts := reshaping
		opts.Transform = func(_ string, data fields) (fields, error) {
			at := data["at"].(time.Time)
			return fields{"nanos": at.UnixNano(), "next": []any{fields{"at": at.Add(1)}}}, nil
		}
		m := w.process(opts)
		w.must(m.Set(t.Context(), "a", fields{"at": time.Unix(1, 123456789)}))
		w.must(m.Verify(t.Context()))
	})
}

func TestLargeDocuments(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		for i := range 12 {
			w.bypass("old/"+docID(i), fields{"blob": make([]byte, 1_000_000)})
		}
		w.runUntil(migrate.Options{}, in(migrate.Shifting))
		if got := len(w.contents("new")); got != 12 {
			t.Errorf("%d of 12 documents were copied", got)
		}
	})
}

func TestSubcollections(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		docs := w.seed(2)
		w.bypass("old/ghost/posts/p/likes/l", fields{"n": "untouched"})
		w.failedAt(w.process(reshaping).Run(t.Context()), "old/ghost/posts/p/likes/l", "in a subcollection")
		w.holds("new", contents{})

		opts := reshaping
		opts.Subcollections = true
		w.must(w.process(opts).Run(t.Context()))
		w.holds("new", w.reshaped(docs))
		ghost, err := opts.NewID("ghost")
		w.must(err)
		w.holds("new/"+ghost+"/posts/p/likes", contents{"l": {"n": "untouched"}})
	})
}

func TestRollback(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.seed(1)
		ctx, m := t.Context(), w.process(migrate.Options{})
		w.runUntil(migrate.Options{}, in(migrate.Verifying))
		readsFrom := func(want string) {
			t.Helper()
			if w.readsNew(ctx, m, docID(0)) != (want == "new") {
				t.Fatalf("Get does not read from %s", want)
			}
		}
		readsFrom("new")
		w.must(w.process(migrate.Options{}).Rollback(ctx))
		readsFrom("old")
		if err := m.Run(ctx); !errors.Is(err, migrate.ErrRolledBack) {
			t.Errorf("Run after Rollback = %v", err)
		}
		w.must(m.Restart(ctx))
		w.must(m.Run(ctx))
		readsFrom("new")
		w.refused(m.Rollback(ctx), "already cut over")
		w.refused(m.Repair(ctx), "already cut over")
	})
}
