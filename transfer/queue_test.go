package transfer_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/firestore"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/bulk"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/queue"
	"github.com/firestorex/firestorex/transfer"
)

func export(t *testing.T, c *firestorex.Client, paths ...string) string {
	t.Helper()
	var text strings.Builder
	must(transfer.Export(t.Context(), c, &text, paths, nil))
	return text.String()
}

func sortedLines(text string) []string { return slices.Sorted(strings.Lines(text)) }

func TestACopyOfAQueueHasAllItsJobs(t *testing.T) {
	t.Parallel()
	for _, jobs := range []string{"jobs", "tenants/a/jobs"} {
		t.Run(jobs, func(t *testing.T) {
			t.Parallel()
			ctx, later := t.Context(), queue.At(time.Now().Add(time.Hour))
			_, source := start(t)
			q := must(queue.Open(source, source.Collection(jobs), &queue.Options{Shards: 3}))
			must(q.Enqueue(ctx, map[string]any{"too large for a map": make([]byte, 1<<20-200)}))
			must(q.Drain(ctx, func(context.Context, *queue.Item) error { return queue.Reject(nil) }))
			for range 6 {
				must(q.Enqueue(ctx, map[string]any{}))
				must(q.Enqueue(ctx, map[string]any{}, later))
			}
			keyed := jobs + "/" + must(q.Enqueue(ctx, map[string]any{}, later, queue.Key("k"))).ID
			load(t, source, file(1, jobs+"_queue/2/jobs/gone/parts/a"), nil)

			whole := export(t, source, transfer.WholeDatabase)
			if overlapping := export(t, source, jobs, jobs+"_dead", jobs+"_queue/1/jobs"); !slices.Equal(sortedLines(overlapping), sortedLines(whole)) {
				t.Error("overlapping paths do not give each document once")
			}
			load(t, source, file(1, jobs+"_dead/0", jobs+"_queue/-1", jobs+"_queue/1/notes/a", jobs+"_queue_waits/0"), nil)
			if export(t, source, jobs) != whole {
				t.Error("the export is not exactly what the queue stored")
			}

			for path, want := range map[string]queue.Status{jobs: {Ready: 6, Scheduled: 7, Dead: 1}, keyed: {Scheduled: 1}} {
				_, target := start(t)
				load(t, target, export(t, source, path), nil)
				copied := must(queue.Open(target, target.Collection(jobs), nil))
				if got := must(copied.Status(ctx)); got.Ready != want.Ready || got.Scheduled != want.Scheduled || got.Dead != want.Dead || got.Unordered > 0 {
					t.Errorf("the copy of %s is %+v", path, got)
				}
				for _, err := range copied.DeadLetters(ctx) {
					must(0, err)
				}
			}
		})
	}
}

func TestCollectionsThatAreOnlyNamedLikeAQueuesAreLeftOut(t *testing.T) {
	t.Parallel()
	_, c := start(t)
	long := strings.Repeat("x", 1490)
	load(t, c, file(1, "mail/a", "mail_dead/a", "mail_queue/0", "mail_queue/paused", "mail_queue_waits/a", long+"/a"), nil)
	wantExport(t, c, file(1, "mail/a"), nil, "mail")
	wantExport(t, c, file(1, "mail/a"), nil, "mail/a")
	wantExport(t, c, file(1, long+"/a"), nil, long)
}

func TestTheSearchForAQueueEndsWhateverTheApplicationsIDs(t *testing.T) {
	t.Parallel()
	for _, id := range []string{"__id7__", "__idle", "__id7", "-1", "256", "pausee"} {
		srv, c := start(t)
		load(t, c, file(1, "mail/a", "mail_queue/"+id), nil)
		srv.Inject(firestoretest.Reject(codes.PermissionDenied).Skip(20)) // so that an endless search fails
		wantExport(t, c, file(1, "mail/a"), nil, "mail")
	}
}

func TestAQueueIsFoundBehindTheApplicationsOwnDocuments(t *testing.T) {
	t.Parallel()
	for name, enqueue := range map[string]func(context.Context, *queue.Queue){
		"wait records": func(ctx context.Context, q *queue.Queue) {
			must(q.Enqueue(ctx, map[string]any{}, queue.Key("k"), queue.At(time.Now().Add(time.Hour))))
		},
		"shards": func(ctx context.Context, q *queue.Queue) {
			for range 20 {
				must(q.Enqueue(ctx, map[string]any{}))
			}
		},
		"a pause": func(ctx context.Context, q *queue.Queue) { must(0, q.Pause(ctx)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, c := start(t)
			enqueue(t.Context(), must(queue.Open(c, c.Collection("mail"), &queue.Options{Shards: 3})))
			must(bulk.DeleteCollection(t.Context(), c, c.Collection("mail_queue/0/mail_receipts"), nil)) // as their TTL does
			want := export(t, c, transfer.WholeDatabase)
			var own []string
			for i := range 40 {
				own = append(own, fmt.Sprint("mail_queue/0x", i), fmt.Sprint("mail_queue/0/a/", i), fmt.Sprint("mail_queue/a", i), fmt.Sprint("mail_queue_waits/!", i))
			}
			load(t, c, file(1, own...), nil)
			if got := export(t, c, "mail"); got != want {
				t.Errorf("the export has %d lines, want %d", strings.Count(got, "\n"), strings.Count(want, "\n"))
			}
		})
	}
}

func TestJobsThatAreImportedBesideAConsumerAllRun(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const n = 20
		source := firestoretest.NewWithOptions(t, &firestoretest.Options{NoNetwork: true}).Client(t)
		for range n {
			must(must(queue.Open(source, source.Collection("jobs"), nil)).Enqueue(t.Context(), map[string]any{}, queue.At(time.Now().Add(time.Second))))
		}
		text := export(t, source, "jobs")
		time.Sleep(time.Minute)

		srv := firestoretest.NewWithOptions(t, &firestoretest.Options{NoNetwork: true})
		srv.Inject(firestoretest.Stall(5 * time.Second).On(firestoretest.BatchWrite).If(func(c firestoretest.Call) bool {
			return strings.HasPrefix(c.Documents()[0], "jobs/")
		}))
		target := srv.Client(t)
		imported := make(chan error)
		go func() {
			_, err := transfer.Import(t.Context(), target, strings.NewReader(text), nil)
			imported <- err
		}()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		stats, err := must(queue.Open(target, target.Collection("jobs"), &queue.Options{OnError: func(error) {}})).Run(ctx, func(context.Context, *queue.Item) error { return nil })
		if err := errors.Join(err, <-imported); err != nil || stats.Handled != n {
			t.Errorf("got %+v, %v", stats, err)
		}
	})
}

func TestAnOverwrittenJobKeepsItsTimeInACopy(t *testing.T) {
	t.Parallel()
	for _, path := range []string{"tenants/a/jobs", "tenants", transfer.WholeDatabase} {
		t.Run(path, func(t *testing.T) {
			t.Parallel()
			ctx, opts := t.Context(), &queue.Options{OrderBy: "meta.rank", Shards: 2}
			ranked := func(rank any) map[string]any { return map[string]any{"meta": map[string]any{"rank": rank}} }
			_, source := start(t)
			q := must(queue.Open(source, source.Collection("tenants/a/jobs"), opts))
			var refs []*firestore.DocumentRef
			for range 4 {
				refs = append(refs, must(q.Enqueue(ctx, ranked(1), queue.At(time.Now().Add(time.Hour)))))
			}
			must(refs[0].Set(ctx, ranked(2)))
			must(refs[1].Set(ctx, ranked(3)))
			must(refs[2].Set(ctx, ranked(nil)))
			must(refs[3].Delete(ctx)) // the next document with this ID is another job, and is ready
			must(refs[3].Set(ctx, ranked(8)))
			must(refs[3].Set(ctx, ranked(9)))

			srv, target := start(t)
			load(t, target, export(t, source, path), nil)
			copied := must(queue.Open(target, target.Collection("tenants/a/jobs"), opts))
			_, ready, _ := strings.Cut(refs[3].Path, "/documents/")
			must(target.Doc(ready).Update(ctx, []firestore.Update{{Path: "note", Value: "still ready"}}))
			for _, want := range [][]int64{{9}, {1, 2, 3}} {
				var mu sync.Mutex
				var got []int64
				must(copied.Drain(ctx, func(_ context.Context, item *queue.Item) error {
					mu.Lock()
					defer mu.Unlock()
					rank, _ := item.Data()["meta"].(map[string]any)["rank"].(int64)
					got = append(got, rank)
					return nil
				}))
				if slices.Sort(got); !slices.Equal(got, want) {
					t.Fatalf("handled the ranks %v, want %v", got, want)
				}
				srv.Advance(2 * time.Hour)
			}
		})
	}
}
