package migrate_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/migrate"
	"github.com/firestorex/firestorex/ramp"
)

type counter struct {
	N int64 `firestore:"n"`
}

// addMillion is not idempotent, so a second application shows.
func addMillion(c *counter) error {
	c.N += 1e6
	return nil
}

func plusMillion(docs contents) contents {
	out := contents{}
	for id, data := range docs {
		out[id] = fields{"n": data["n"].(int64) + 1e6}
	}
	return out
}

func repoOf[T any](w world, path ...string) *firestorex.Repo[T] {
	w.Helper()
	repo, err := firestorex.NewRepo[T](w.client, path...)
	w.must(err)
	return repo
}

func (w world) counted(got migrate.BackfillStats, err error) func(migrate.BackfillStats) {
	return func(want migrate.BackfillStats) {
		w.Helper()
		if err != nil || got != want {
			w.Errorf("Backfill = %+v, %v; want %+v", got, err, want)
		}
	}
}

// changesDocuments reports whether a call is a commit that changes the old collection.
func changesDocuments(call firestoretest.Call) bool {
	docs := call.Documents()
	return call.Method == firestoretest.Commit && len(docs) > 1 && strings.HasPrefix(docs[0], "old/")
}

func TestBackfillAppliesOnceThroughCrashesAndRivals(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		docs := w.seed(1500)
		w.srv.Inject(firestoretest.LoseReply().ReleaseLocks().Chance(0.15))
		w.srv.Inject(firestoretest.Reject(codes.Unavailable).Chance(0.05))
		w.srv.Inject(firestoretest.Cut(30).ReleaseLocks().Chance(0.1))
		for _, crashAt := range []int{0, 1, 300} {
			ctx, crash := context.WithCancel(t.Context())
			_, err := migrate.Backfill(ctx, repoOf[counter](w, "old"), "add", addMillion, &migrate.BackfillOptions{Concurrency: 2,
				Progress: func(s migrate.BackfillStats) {
					if s.Changed >= crashAt {
						crash()
					}
				}})
			if crash(); !errors.Is(err, context.Canceled) {
				t.Fatalf("the interrupted call returned %v", err)
			}
		}
		var rivals errgroup.Group
		for range 2 {
			repo := repoOf[counter](w.elsewhere(), "old")
			rivals.Go(func() error {
				_, err := migrate.Backfill(t.Context(), repo, "add", addMillion, nil)
				return err
			})
		}
		w.must(rivals.Wait())
		w.srv.Heal()
		used := w.srv.Measure(func() {
			w.counted(migrate.Backfill(t.Context(), repoOf[counter](w, "old"), "add", addMillion, nil))(migrate.BackfillStats{Total: 1500, Earlier: 1500, AlreadyFinished: true})
		})
		if used.RPCs != 1 {
			t.Errorf("a finished backfill cost %+v, want one read", used)
		}
		w.holds("old", plusMillion(docs))
		w.holds("firestorex_backfills/add/firestorex_todo", contents{})
	})
}

func TestBackfillCountsACommitWhoseReplyWasLost(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		docs := w.seed(10)
		w.srv.Inject(firestoretest.LoseReply().If(changesDocuments).Times(1))
		w.counted(migrate.Backfill(t.Context(), repoOf[counter](w, "old"), "add", addMillion, nil))(migrate.BackfillStats{Total: 10, Changed: 10})
		w.holds("old", plusMillion(docs))
	})
}

func TestBackfillKeepsUnknownFieldsAndStoresAbsentOnes(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.bypass("old/lacks", fields{"extra": "kept"})
		w.bypass("old/has", fields{"n": 1})
		ctx, repo, same := t.Context(), repoOf[counter](w, "old"), func(*counter) error { return nil }
		want := migrate.BackfillStats{Total: 2, Changed: 1, Skipped: 1}
		used := w.srv.Measure(func() {
			w.counted(migrate.Backfill(ctx, repo, "fill", same, &migrate.BackfillOptions{DryRun: true}))(want)
		})
		if used.Writes+used.Deletes != 0 {
			t.Errorf("the dry run cost %+v", used)
		}
		w.srv.ResetUsage()
		w.counted(migrate.Backfill(ctx, repo, "fill", same, nil))(want)
		if slices.ContainsFunc(w.srv.Calls(firestoretest.Commit), func(c firestoretest.Call) bool { return slices.Contains(c.Documents(), "old/has") }) {
			t.Error("a document that did not change was written")
		}
		w.holds("old", contents{"lacks": {"extra": "kept", "n": int64(0)}, "has": {"n": int64(1)}})
	})
}

func TestBackfillYieldsToConcurrentWrites(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		docs := w.seed(40)
		// One document is written after every read of it that holds no lock.
		var bumps atomic.Int64
		hot := w.client.Doc("old/" + docID(7))
		w.srv.Inject(firestoretest.Delay(0).If(func(call firestoretest.Call) bool {
			if changesDocuments(call) && slices.Contains(call.Documents(), "old/"+docID(7)) && len(call.Request.(*pb.CommitRequest).Transaction) == 0 {
				_, err := hot.Update(t.Context(), []firestore.Update{{Path: "n", Value: firestore.Increment(1)}})
				if bumps.Add(1); err != nil {
					t.Error(err)
				}
			}
			return false
		}))
		var once sync.Once
		stats, err := migrate.Backfill(t.Context(), repoOf[counter](w, "old"), "add", func(c *counter) error {
			once.Do(func() { w.bypass("old/"+docID(8), nil) })
			return addMillion(c)
		}, nil)
		w.counted(stats, err)(migrate.BackfillStats{Total: 40, Changed: 39, Skipped: 1})
		delete(docs, docID(8))
		docs[docID(7)]["n"] = 7 + bumps.Load()
		w.holds("old", plusMillion(docs))
	})
}

func TestBackfillReportsFailuresAndRetriesOnlyThose(t *testing.T) {
	type padded struct {
		N   int64  `firestore:"n"`
		Pad []byte `firestore:"pad,omitempty"`
	}
	inWorld(t, func(t *testing.T, w world) {
		docs := w.seed(30)
		w.bypass("old/misfit", fields{"n": "text"})
		ctx, repo, mine, told := t.Context(), repoOf[padded](w, "old"), errors.New("mine"), 0
		stats, err := migrate.Backfill(ctx, repo, "add", func(p *padded) error {
			if p.N == 3 {
				return mine
			}
			if p.N == 4 {
				p.Pad = make([]byte, 1<<20)
			}
			p.N += 1e6
			return nil
		}, &migrate.BackfillOptions{OnFailure: func(*migrate.DocumentError) { told++ }})
		report, ok := errors.AsType[*migrate.BackfillError](err)
		if !ok || !errors.Is(err, mine) || told != 3 || stats != (migrate.BackfillStats{Total: 31, Changed: 28, Failed: 3}) {
			t.Fatalf("Backfill = %+v, %v; told of %d", stats, err, told)
		}
		var paths []string
		for _, failure := range report.Failures {
			paths = append(paths, failure.Path)
		}
		if slices.Sort(paths); !slices.Equal(paths, []string{"old/doc00003", "old/doc00004", "old/misfit"}) {
			t.Errorf("the failures are %v", paths)
		}
		infos, err := migrate.ListBackfills(ctx, w.client)
		if err != nil || len(infos) != 1 || infos[0] != (migrate.BackfillInfo{Name: "add", Target: "old", Phase: migrate.Applying, Total: 31, Left: 3, UpdateTime: infos[0].UpdateTime}) {
			t.Errorf("ListBackfills = %+v, %v", infos, err)
		}

		docs["misfit"] = fields{"n": int64(-1)}
		w.bypass("old/misfit", docs["misfit"])
		want := migrate.BackfillStats{Total: 31, Earlier: 28, Changed: 3}
		w.counted(migrate.Backfill(ctx, repoOf[counter](w, "old"), "add", addMillion, &migrate.BackfillOptions{DryRun: true}))(want)
		w.counted(migrate.Backfill(ctx, repoOf[counter](w, "old"), "add", addMillion, nil))(want)
		w.holds("old", plusMillion(docs))
	})
}

func TestBackfillOfAQueryThatItsChangeReorders(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		docs := w.seed(20)
		q := repoOf[counter](w, "old").Where("n", ">=", 10)
		// Between the listing and the change, one result stops matching and another moves.
		stats, err := migrate.BackfillQuery(t.Context(), q, "add", addMillion, &migrate.BackfillOptions{Progress: func(s migrate.BackfillStats) {
			if s.Changed == 0 {
				docs[docID(12)]["n"], docs[docID(13)]["n"] = int64(1), int64(500)
				w.bypass("old/"+docID(12), docs[docID(12)])
				w.bypass("old/"+docID(13), docs[docID(13)])
			}
		}})
		w.counted(stats, err)(migrate.BackfillStats{Total: 10, Changed: 9, Skipped: 1})
		for _, data := range docs {
			if n := data["n"].(int64); n >= 10 {
				data["n"] = n + 1e6
			}
		}
		w.holds("old", docs)
	})
}

func TestBackfillOfACollectionGroup(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		for _, path := range []string{"orders/1", "users/a/orders/1", "users/a/other/1"} {
			w.bypass(path, fields{"n": 1})
		}
		w.counted(migrate.BackfillQuery(t.Context(), firestorex.CollectionGroup[counter](w.client, "orders"), "add", addMillion, nil))(migrate.BackfillStats{Total: 2, Changed: 2})
		w.holds("users/a/orders", contents{"1": {"n": int64(1e6 + 1)}})
		w.holds("users/a/other", contents{"1": {"n": int64(1)}})
	})
}

// Long IDs fill a page of the survey with few documents.
func TestInterruptedSurveyGoesOnOrStartsAgain(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		pause time.Duration
		split bool
	}{"goes on": {}, "snapshot has expired": {pause: 2 * time.Hour}, "split query": {split: true}} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w world) {
				docs := w.seedAs(800, func(i int) string { return strings.Repeat("x", 1400) + docID(i) })
				q := repoOf[counter](w, "old").Where("n", ">=", 0).Limit(790)
				if c.split {
					values := make([]int, 790)
					for i := range values {
						values[i] = i
					}
					q = repoOf[counter](w, "old").Where("n", "in", values)
				}
				ctx, crash := context.WithCancel(t.Context())
				stats, err := migrate.BackfillQuery(ctx, q, "add", addMillion, &migrate.BackfillOptions{Progress: func(migrate.BackfillStats) { crash() }})
				if crash(); !errors.Is(err, context.Canceled) || stats.Total == 0 || stats.Total >= 790 {
					t.Fatalf("the interrupted call returned %+v, %v", stats, err)
				}
				moved := strings.Repeat("x", 1400) + docID(0) // from the part that is listed to the part that is not
				docs[moved] = fields{"n": int64(780)}
				w.bypass("old/"+moved, docs[moved])
				w.srv.Advance(c.pause)
				w.counted(migrate.BackfillQuery(t.Context(), q, "add", addMillion, nil))(migrate.BackfillStats{Total: 790, Changed: 790})
				for _, data := range docs {
					if n := data["n"].(int64); n < 790 {
						data["n"] = n + 1e6
					}
				}
				w.holds("old", docs)
			})
		})
	}
}

func TestBackfillIsScattered(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		const n = 500
		w.seed(n)
		w.client = w.srv.ClientWithConfig(t, firestorex.Config{Ramp: ramp.Options{Start: 1000}})
		w.srv.ResetUsage()
		w.counted(migrate.Backfill(t.Context(), repoOf[counter](w, "old"), "add", addMillion, nil))(migrate.BackfillStats{Total: n, Changed: n})
		commits := slices.DeleteFunc(w.srv.Calls(), func(c firestoretest.Call) bool { return !changesDocuments(c) })
		first := commits[0].Documents()
		if first = first[:len(first)-1]; len(first) > 40 || slices.Min(first) > "old/"+docID(n/4) || slices.Max(first) < "old/"+docID(3*n/4) {
			t.Errorf("the first commit changes %v, want 40 ms of the pace from all over the collection", first)
		}
	})
}

func TestBackfillWaitsForTheRamp(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.seed(3)
		w.client = w.srv.ClientWithConfig(t, firestorex.Config{Ramp: ramp.Options{Start: 1e-6}})
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		stats, err := migrate.Backfill(ctx, repoOf[counter](w, "old"), "add", addMillion, &migrate.BackfillOptions{Progress: func(s migrate.BackfillStats) {
			if s.Changed == 1 {
				time.AfterFunc(100*time.Millisecond, cancel)
			}
		}})
		if !errors.Is(err, context.Canceled) || stats.Changed != 1 {
			t.Errorf("Backfill = %+v, %v; want it held after the one write that the ramp allows", stats, err)
		}
	})
}

func TestBackfillOfLargeDocuments(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.seed(8)
		stats, err := migrate.Backfill(t.Context(), repoOf[fields](w, "old"), "grow", func(data *fields) error {
			(*data)["blob"] = make([]byte, 700_000)
			return nil
		}, nil)
		w.counted(stats, err)(migrate.BackfillStats{Total: 8, Changed: 8})
		w.counted(migrate.Backfill(t.Context(), repoOf[counter](w, "old"), "add", addMillion, nil))(migrate.BackfillStats{Total: 8, Changed: 8})
	})
}

func TestBackfillRefuses(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		ctx, repo := t.Context(), repoOf[counter](w, "old")
		errOf := func(_ migrate.BackfillStats, err error) error { return err }
		for want, err := range map[string]error{
			"repository is nil": errOf(migrate.Backfill(ctx, nil, "a", addMillion, nil)),
			"function":          errOf(migrate.Backfill(ctx, repo, "a", nil, nil)),
			"name":              errOf(migrate.Backfill(ctx, repo, "a/b/c", addMillion, nil)),
			"Concurrency":       errOf(migrate.Backfill(ctx, repo, "a", addMillion, &migrate.BackfillOptions{Concurrency: -1})),
			"cursor":            errOf(migrate.BackfillQuery(ctx, repo.OrderBy("n", firestore.Asc).StartAt(1), "a", addMillion, nil)),
			"LimitToLast":       errOf(migrate.BackfillQuery(ctx, repo.OrderBy("n", firestore.Asc).LimitToLast(1), "a", addMillion, nil)),
			"typo":              errOf(migrate.BackfillQuery(ctx, repo.Where("typo", "==", 1), "a", addMillion, nil)),
		} {
			w.refused(err, want)
			w.must(expect(err, codes.InvalidArgument))
		}
		if used := w.srv.Usage(); used.RPCs != 0 {
			t.Errorf("refused calls made %d RPCs", used.RPCs)
		}
		w.must(errOf(migrate.Backfill(ctx, repo, "a", addMillion, nil)))
		w.refused(errOf(migrate.Backfill(ctx, repoOf[counter](w, "other"), "a", addMillion, nil)), "another collection or query")
		w.refused(errOf(migrate.BackfillQuery(ctx, repo.Where("n", "==", 1), "a", addMillion, nil)), "another collection or query")
		w.refused(errOf(migrate.BackfillQuery(ctx, repo.Where("n", "in", []int{}), "a", addMillion, nil)), "another collection or query")
	})
}

func TestBackfillTellsThatItsNameWasUsed(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		docs := w.seed(4)
		ctx, repo := t.Context(), repoOf[counter](w, "old")
		q := repo.Where("n", "in", []int{0, 1, 2, 3}).Where("n", ">=", 0)
		w.counted(migrate.BackfillQuery(ctx, q, "add", addMillion, nil))(migrate.BackfillStats{Total: 4, Changed: 4})

		tidied := repo.Where("n", ">=", 0).Where("n", "in", []int{3, 2, 1, 0})
		another := func(*counter) error { return errors.New("called") }
		want := migrate.BackfillStats{Total: 4, Earlier: 4, AlreadyFinished: true}
		for _, dryRun := range []bool{false, true} {
			var told migrate.BackfillStats
			opts := &migrate.BackfillOptions{DryRun: dryRun, Progress: func(s migrate.BackfillStats) { told = s }}
			if w.counted(migrate.BackfillQuery(ctx, tidied, "add", another, opts))(want); told != want {
				t.Errorf("Progress got %+v", told)
			}
		}
		w.holds("old", plusMillion(docs))
	})
}
