package queue_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/queue"
)

// loadGolden stores the sample of a version of the format.
func (f *fixture) loadGolden(version int) {
	f.Helper()
	f.srv.Advance(max(0, time.Date(2026, 6, 1, 0, 0, 0, 0, time.UTC).Sub(f.srv.Now()))) // a fake clock starts before the samples' times
	text, err := os.ReadFile(fmt.Sprintf("testdata/v%d.json", version))
	f.check(err)
	var commit pb.CommitRequest
	f.check(protojson.Unmarshal([]byte(strings.ReplaceAll(string(text), "DOCS", f.client.Database()+"/documents")), &commit))
	commit.Database = f.client.Database()
	_, err = f.client.Raw().Commit(f.ctx, &commit)
	f.check(err)
}

func TestTheGoldenStatesAreTakenOver(t *testing.T) {
	t.Parallel()
	for version, want := range map[int][]string{
		1: {"behind 1 1", "failed 3 2", "next 1 6", "sharded 1 3"},
		2: {"crashed 2 7", "failed 3 2", "next 1 6", "requeued 1 1", "scheduled 1 4", "sharded 1 3"},
	} {
		t.Run(fmt.Sprint("version ", version), func(t *testing.T) {
			simulateOrEmulate(t, func(f *fixture) {
				f.loadGolden(version)
				f.srv.Advance(15 * time.Second)
				var mu sync.Mutex
				var got []string
				f.drain(f.open(nil), func(_ context.Context, item *queue.Item) error {
					mu.Lock()
					defer mu.Unlock()
					got = append(got, fmt.Sprint(item.Ref.ID, " ", item.Attempt, " ", item.Data()["created"]))
					return nil
				})
				slices.Sort(got)
				if diff := cmp.Diff(want, got); diff != "" {
					f.Errorf("handled (-want +got):\n%s", diff)
				}
				f.wantDocs("jobs_queue/0/jobs_waiting", 0)
			})
		})
	}
}

func TestOldWaitsKeepTheirTimeAndTheirItem(t *testing.T) {
	simulateOrEmulate(t, func(f *fixture) {
		later := f.srv.Now().Add(time.Hour)
		f.put("snoozed", fields{"created": 1})
		for _, id := range []string{"snoozed", "deleted", "replaced"} {
			must(f.client.Doc("jobs_queue/0/jobs_waiting/"+id).Set(f.ctx, fields{"failures": 2, "due": later}))
		}
		f.put("replaced", fields{"created": 2})
		must(f.client.Doc("jobs_queue/0").Set(f.ctx, fields{"version": 1}))

		attempts := make(chan string, 2)
		q := f.open(&queue.Options{MaxPoll: 50 * time.Millisecond})
		drain := f.start(q.Drain, func(_ context.Context, item *queue.Item) error {
			attempts <- fmt.Sprint(item.Ref.ID, " ", item.Attempt, " ", item.ReadTime.After(later))
			return nil
		})
		first := receive(f, attempts)
		f.srv.Advance(2 * time.Hour)
		if second := receive(f, attempts); first != "replaced 1 false" || second != "snoozed 3 true" {
			f.Errorf("handled %q and %q", first, second)
		}
		f.wantStats(drain.wait(), queue.Stats{Handled: 2})
		f.wantDocs("jobs_queue/0/jobs_waiting", 0)
	})
}

func TestTheGoldenLettersOpen(t *testing.T) {
	f := setup(t)
	f.loadGolden(1)
	var got []string
	for _, l := range f.letters(f.open(nil)) {
		got = append(got, fmt.Sprint(l.Item.Ref.ID, " ", l.Item.Data(), " ", l.Error, " ", l.Attempts, " ", l.Time.Format(time.RFC3339)))
	}
	want := []string{"readable map[created:4] broken 6 2026-01-02T03:04:05Z", "packed map[created:4] broken 6 2026-01-02T03:04:05Z"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("letters (-want +got):\n%s", diff)
	}
}

func TestWhatIsWrittenHasTheGoldenLayout(t *testing.T) {
	simulateOrEmulate(t, func(f *fixture) {
		f.put("failed", fields{"created": 1})
		f.put("readable", fields{"created": 2})
		f.put("packed", fields{"created": 3, "p": make([]byte, 1<<20-100)})
		run := f.start(f.open(nil).Run, func(_ context.Context, item *queue.Item) error {
			if item.Ref.ID == "failed" {
				return queue.Snooze(time.Hour)
			}
			return queue.Reject(errBroken)
		})
		f.await("all are settled", func() bool { return len(f.docs("jobs_dead")) == 2 && len(f.docs("jobs_queue_waits")) == 1 })
		run.stop()

		golden := fixtureOn(f.T, firestoretest.New(f.T))
		golden.loadGolden(2)
		if diff := cmp.Diff(golden.layout(), f.layout()); diff != "" {
			f.Errorf("layout (-golden +written):\n%s", diff)
		}
	})
}

// layout lists the names and types of the fields in the queue's own documents.
func (f *fixture) layout() (shapes []string) {
	for _, group := range []string{"jobs_queue", "jobs_queue_waits", "jobs_dead"} {
		docs, err := f.client.CollectionGroup(group).Documents(f.ctx).GetAll()
		f.check(err)
		for _, doc := range docs {
			for name, value := range doc.Data() {
				shapes = append(shapes, fmt.Sprintf("%s depth %d: %s %T", group, strings.Count(doc.Ref.Path, "/"), name, value))
			}
		}
	}
	slices.Sort(shapes)
	return slices.Compact(shapes)
}

func TestANewerOrForeignFormatIsRefused(t *testing.T) {
	t.Parallel()
	for want, version := range map[string]any{"newer version": 3, "something else": firestore.Delete} {
		t.Run(want, func(t *testing.T) {
			f := setup(t)
			f.loadGolden(1)
			for _, path := range []string{"jobs_queue/0", "jobs_dead/0ReadableLetter00000"} {
				_, err := f.client.Doc(path).Update(f.ctx, []firestore.Update{{Path: "version", Value: version}})
				f.check(err)
			}
			q := f.open(nil)
			_, runErr := q.Run(f.ctx, succeed)
			var listErr error
			for _, err := range q.DeadLetters(f.ctx) {
				listErr = errors.Join(listErr, err)
			}
			for _, err := range []error{runErr, listErr, q.Discard(f.ctx, "0ReadableLetter00000")} {
				if err == nil || !strings.Contains(err.Error(), want) {
					t.Errorf("the error is %v", err)
				}
			}
			f.wantDocs("jobs", 3)
		})
	}
}

func TestACheckpointOfAnotherOrderIsIgnored(t *testing.T) {
	f := setup(t)
	f.seed(5)
	f.drain(f.open(nil), succeed)
	f.put("a", fields{"rank": 1})
	f.put("b", fields{"rank": 9})
	var seen journal
	f.drain(f.open(&queue.Options{OrderBy: "rank", Workers: 1}), seen.handle)
	if diff := cmp.Diff([]string{"a", "b"}, seen.inOrder()); diff != "" {
		t.Errorf("handled (-want +got):\n%s", diff)
	}
}

func TestIndexesSpareTheItemsAndWhatIsQueried(t *testing.T) {
	f := setup(t)
	spec := f.open(nil).Indexes()
	var got []string
	for _, o := range spec.FieldOverrides {
		got = append(got, fmt.Sprint(o.CollectionGroup, ".", o.FieldPath, " ", len(o.Indexes)))
	}
	want := []string{
		"jobs_queue.* 0", "jobs_queue_waits.* 0", "jobs_waiting.* 0", "jobs_dead.* 0", "jobs_receipts.* 0",
		"jobs_queue_waits.due 1", "jobs_queue_waits.awaited 1", "jobs_receipts.expires 1",
	}
	if diff := cmp.Diff(want, got); diff != "" || len(spec.Indexes) > 0 {
		t.Errorf("%d composite indexes; overrides (-want +got):\n%s", len(spec.Indexes), diff)
	}
}
