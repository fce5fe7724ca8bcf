package queue_test

import (
	"bytes"
	"context"
	"errors"
	"reflect"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"github.com/google/go-cmp/cmp"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/queue"
)

var errBroken = errors.New("broken")

// A loopError wraps itself, and a nil one panics.
type loopError struct{ text string }

func (e *loopError) Error() string { return e.text }

func (e *loopError) Unwrap() error {
	if e == nil {
		return nil
	}
	return e
}

func reject(context.Context, *queue.Item) error { return queue.Reject(errBroken) }

func TestAFailedItemIsRetriedWithoutHoldingUpTheRest(t *testing.T) {
	simulateOrEmulate(t, func(f *fixture) {
		f.seed(4)
		var seen journal
		var reported atomic.Int32
		q := f.open(&queue.Options{Workers: 1, OnError: func(err error) {
			failure, _ := errors.AsType[*queue.ItemError](err)
			if n := int(reported.Add(1)); !errors.Is(err, errBroken) || failure.Item.Ref.ID != jobID(0) || failure.Item.Attempt != n || failure.Dead {
				f.Errorf("OnError heard %v", err)
			}
			if strings.Contains(err.Error(), jobID(0)) {
				f.Errorf("the text has the item's ID: %v", err)
			}
		}})
		stats := f.drain(q, func(ctx context.Context, item *queue.Item) error {
			err := errors.Join(seen.handle(ctx, item), count(f.client, item))
			if item.Ref.ID == jobID(0) && item.Attempt < 3 {
				return errBroken
			}
			return err
		})
		if diff := cmp.Diff(append(jobIDs(4), jobID(0), jobID(0)), seen.inOrder()); diff != "" {
			f.Errorf("handled (-want +got):\n%s", diff)
		}
		if reported.Load() != 2 {
			f.Errorf("OnError heard of %d failures, want 2", reported.Load())
		}
		f.wantStats(stats, queue.Stats{Handled: 4, Retried: 2})
		f.wantTotal(4)
		f.wantDocs("jobs_queue_waits", 0)
	})
}

func TestDefaultAttempts(t *testing.T) {
	t.Parallel()
	for mode, want := range map[string]int{"Drain": 6, "Run": 50} {
		t.Run(mode, func(t *testing.T) {
			simulateOrEmulate(t, func(f *fixture) {
				f.seed(1)
				died := make(chan int, 1)
				q := f.open(&queue.Options{FetchAhead: 1, Backoff: noWait, OnError: func(err error) {
					if failure, _ := errors.AsType[*queue.ItemError](err); failure.Dead {
						died <- failure.Item.Attempt
					}
				}})
				consume := map[string]func(context.Context, handler) (queue.Stats, error){"Drain": q.Drain, "Run": q.Run}[mode]
				f.start(consume, func(context.Context, *queue.Item) error { return errBroken })
				if got := receive(f, died); got != want {
					f.Errorf("the item died at attempt %d, want %d", got, want)
				}
			})
		})
	}
}

func TestTheDefaultWaitGrowsUpToTenMinutes(t *testing.T) {
	t.Parallel()
	for failures, want := range map[int]time.Duration{8: 51200 * time.Millisecond, 40: 10 * time.Minute} {
		t.Run(want.String(), func(t *testing.T) {
			simulateOrEmulate(t, func(f *fixture) {
				f.put("a", fields{})
				record := f.client.Doc("jobs_queue_waits/a")
				must(record.Set(f.ctx, fields{"version": 2, "due": time.Unix(0, 0), "failures": failures, "order": 1}))
				f.start(f.open(nil).Run, func(context.Context, *queue.Item) error { return errBroken })
				var snap *firestore.DocumentSnapshot
				f.await("it has failed again", func() bool {
					snap = must(record.Get(f.ctx))
					return snap.Data()["failures"] == int64(failures+1)
				})
				if wait := snap.Data()["due"].(time.Time).Sub(snap.UpdateTime); wait < want/2 || wait > min(want*5/4, 10*time.Minute) {
					f.Errorf("the wait is %v", wait)
				}
			})
		})
	}
}

func TestAHandlerThatHangsUsesUpItsOwnAttempts(t *testing.T) {
	t.Parallel()
	for _, manner := range []string{"heeds its context", "ignores its context"} {
		t.Run(manner, func(t *testing.T) {
			simulate(t, func(f *fixture) {
				f.seed(3)
				over := make(chan struct{})
				defer close(over)
				q := f.open(&queue.Options{Workers: 1, Timeout: 100 * time.Millisecond, MaxAttempts: 2, Backoff: noWait})
				stats := f.drain(q, func(ctx context.Context, item *queue.Item) error {
					switch {
					case item.Ref.ID != jobID(0):
						return nil
					case manner == "heeds its context":
						<-ctx.Done()
					default:
						<-over
					}
					return ctx.Err()
				})
				f.wantStats(stats, queue.Stats{Handled: 2, Retried: 1, Dead: 1})
				if text := f.letters(q)[0].Error; !strings.Contains(text, "deadline exceeded") {
					f.Errorf("the letter says %q", text)
				}
			})
		})
	}
}

func TestAnItemOfTheLargestSizeCanWait(t *testing.T) {
	f := setup(t)
	f.put("a", fields{"created": 1, "p": make([]byte, 1<<20-100)})
	f.wantStats(f.drain(f.open(&queue.Options{Backoff: noWait}), func(_ context.Context, item *queue.Item) error {
		return map[int]error{1: errBroken}[item.Attempt]
	}), queue.Stats{Handled: 1, Retried: 1})
}

func TestFailuresEndInADeadLetterAndSpareTheBatch(t *testing.T) {
	t.Parallel()
	foreign := firestoretest.New(t).Client(t).Doc("a/b")
	for name, tc := range map[string]struct {
		fail     func(f *fixture, item *queue.Item) error
		text     string
		attempts int
	}{
		"error":                {func(*fixture, *queue.Item) error { return errBroken }, "broken", 3},
		"panic":                {func(*fixture, *queue.Item) error { panic("boom") }, "failure_test.go", 3},
		"goexit":               {func(*fixture, *queue.Item) error { runtime.Goexit(); return nil }, "Goexit", 3},
		"reject":               {func(*fixture, *queue.Item) error { return queue.Reject(errBroken) }, "broken", 1},
		"nil pointer":          {func(*fixture, *queue.Item) error { return (*loopError)(nil) }, "nil pointer", 3},
		"rejected nil pointer": {func(*fixture, *queue.Item) error { return queue.Reject((*loopError)(nil)) }, "nil pointer", 1},
		"cyclic error":         {func(*fixture, *queue.Item) error { return &loopError{"loop"} }, "without end", 3},
		"reject nil":           {func(*fixture, *queue.Item) error { return queue.Reject(nil) }, "rejected", 1},
		"huge text":            {func(*fixture, *queue.Item) error { return errors.New("\xff" + strings.Repeat("é", 1<<19)) }, "éé", 3},
		"update of a missing document": {func(f *fixture, item *queue.Item) error {
			return item.Update(f.client.Doc("no/such"), []firestore.Update{{Path: "a", Value: 1}})
		}, "refused", 3},
		"create of an existing document": {func(f *fixture, item *queue.Item) error {
			return item.Create(f.client.Doc("totals/all"), fields{})
		}, "refused", 3},
		"delete of a missing document": {func(f *fixture, item *queue.Item) error {
			return item.Delete(f.client.Doc("no/such"), firestore.Exists)
		}, "refused", 3},
		"oversized write": {func(f *fixture, item *queue.Item) error {
			return item.Set(f.client.Doc("too/big"), fields{"a": make([]byte, 1<<20)})
		}, "refused", 3},
		"oversized commit": {func(f *fixture, item *queue.Item) (err error) {
			for i := range 11 {
				err = errors.Join(err, item.Set(f.client.Collection("big").Doc(jobID(i)), fields{"a": make([]byte, 1000<<10)}))
			}
			return err
		}, "refused", 3},
		"ignored encoding error": {func(f *fixture, item *queue.Item) error {
			_ = item.Set(f.client.Doc("a/b"), 42)
			return nil
		}, "attaching", 3},
		"nil reference":     {func(_ *fixture, item *queue.Item) error { return item.Delete(nil) }, "nil", 3},
		"nil queue":         {func(_ *fixture, item *queue.Item) error { return item.Enqueue(nil, fields{}) }, "nil", 3},
		"another database":  {func(_ *fixture, item *queue.Item) error { return item.Delete(foreign) }, "database", 3},
		"write to the item": {func(_ *fixture, item *queue.Item) error { return item.Delete(item.Ref) }, "itself", 3},
		"rewrites its item": {func(f *fixture, item *queue.Item) error {
			_, err := item.Ref.Update(f.ctx, []firestore.Update{{Path: "tries", Value: firestore.Increment(1)}})
			return errors.Join(err, errBroken)
		}, "broken", 4},
	} {
		t.Run(name, func(t *testing.T) {
			if name == "oversized commit" && !*full {
				t.Skip("needs -full")
			}
			simulateOrEmulate(t, func(f *fixture) {
				f.seed(20)
				q := f.open(&queue.Options{MaxAttempts: 3, Backoff: noWait})
				stats := f.drain(q, func(_ context.Context, item *queue.Item) error {
					if err := count(f.client, item); err != nil || item.Ref.ID != jobID(11) {
						return err
					}
					return tc.fail(f, item)
				})
				if stats.Handled != 19 || stats.Dead != 1 {
					f.Errorf("stats are %+v", stats)
				}
				f.wantTotal(19)
				f.wantDocs("jobs_queue_waits", 0)
				letters := f.letters(q)
				if len(letters) != 1 {
					f.Fatalf("there are %d dead letters", len(letters))
				}
				if l := letters[0]; l.Item.Ref.ID != jobID(11) || l.Attempts != tc.attempts || !strings.Contains(l.Error, tc.text) {
					f.Errorf("the letter is for %s after %d attempts: %.200s", l.Item.Ref.ID, l.Attempts, l.Error)
				}
			})
		})
	}
}

func TestBatchMatesDoNotWinTheSameVersion(t *testing.T) {
	simulateOrEmulate(t, func(f *fixture) {
		const n = 6
		f.seed(n)
		total := f.client.Doc("totals/all")
		_, err := total.Set(f.ctx, fields{"n": 0})
		f.check(err)
		f.drain(f.open(&queue.Options{MaxAttempts: 1000, Backoff: noWait}), func(ctx context.Context, item *queue.Item) error {
			snap, err := total.Get(ctx)
			if err != nil {
				return err
			}
			return item.Update(total, []firestore.Update{{Path: "n", Value: snap.Data()["n"].(int64) + 1}}, firestore.LastUpdateTime(snap.UpdateTime))
		})
		f.wantTotal(n)
	})
}

func TestAnAttachedWriteToABatchMateIsSeen(t *testing.T) {
	simulateOrEmulate(t, func(f *fixture) {
		f.seed(2)
		var last any
		f.drain(f.open(&queue.Options{Workers: 1}), func(_ context.Context, item *queue.Item) error {
			if item.Ref.ID == jobID(0) {
				return item.Update(f.jobs.Doc(jobID(1)), []firestore.Update{{Path: "v", Value: "new"}})
			}
			last = item.Data()["v"]
			return nil
		})
		if last != "new" {
			f.Error("the item was deleted with its new version unseen")
		}
	})
}

func TestADeadLetterCanBePutBackWhateverItsShape(t *testing.T) {
	t.Parallel()
	deep := any("leaf")
	for range 19 {
		deep = fields{"in": deep}
	}
	for name, payload := range map[string]any{
		"small":        []any{"a", int64(1), nil},
		"nearly 1 MiB": bytes.Repeat([]byte{7}, 1<<20-100),
		"20 deep":      deep,
	} {
		t.Run(name, func(t *testing.T) {
			simulateOrEmulate(t, func(f *fixture) {
				want := fields{"created": int64(1), "p": payload}
				f.put("a", want)
				q := f.open(nil)
				f.wantStats(f.drain(q, reject), queue.Stats{Dead: 1})
				letter := f.letters(q)[0]
				if !reflect.DeepEqual(want, letter.Item.Data()) {
					f.Error("the letter does not hold the item")
				}

				f.srv.Inject(firestoretest.LoseReply().On(firestoretest.Commit).Times(1))
				f.check(q.Requeue(f.ctx, letter.ID))
				stats := f.drain(q, func(_ context.Context, item *queue.Item) error {
					if item.Ref.ID != "a" || item.Attempt != 1 || !reflect.DeepEqual(want, item.Data()) {
						f.Errorf("item %s came back changed, at attempt %d", item.Ref.ID, item.Attempt)
					}
					return nil
				})
				f.wantStats(stats, queue.Stats{Handled: 1})
				if left, err := f.client.Collection("jobs_dead").DocumentRefs(f.ctx).GetAll(); err != nil || len(left) > 0 {
					f.Errorf("%d letters or their parts are left, error %v", len(left), err)
				}
			})
		})
	}
}

func TestDeadLettersOfOneIDAreKeptApart(t *testing.T) {
	f := setup(t)
	q := f.open(nil)
	for i := range 2 {
		f.put("a", fields{"created": i})
		f.drain(q, reject)
	}
	letters := f.letters(q)
	if len(letters) != 2 {
		t.Fatalf("there are %d dead letters", len(letters))
	}
	f.check(q.Requeue(f.ctx, letters[0].ID))
	if err := q.Requeue(f.ctx, letters[1].ID); !errors.Is(err, firestorex.ErrConflict) {
		t.Errorf("requeuing over an item: %v", err)
	}
	f.check(q.Discard(f.ctx, letters[1].ID))
	if err := q.Requeue(f.ctx, letters[1].ID); !errors.Is(err, firestorex.ErrNotFound) {
		t.Errorf("requeuing a discarded letter: %v", err)
	}
	if err := q.Discard(f.ctx, "a/b/c"); err == nil || errors.Is(err, firestorex.ErrNotFound) {
		t.Errorf("discarding by a path: %v", err)
	}
	f.wantDocs("jobs", 1)
	f.wantDocs("jobs_dead", 0)
}

func TestWaitsAndAttemptsOutlastTheConsumer(t *testing.T) {
	simulateOrEmulate(t, func(f *fixture) {
		f.seed(3)
		opts := &queue.Options{MaxPoll: 50 * time.Millisecond, Backoff: func(int) time.Duration { return 10 * time.Minute }}
		first := f.start(f.open(opts).Run, func(_ context.Context, item *queue.Item) error {
			if item.Ref.ID == jobID(0) {
				return errBroken
			}
			return queue.Snooze(10 * time.Minute)
		})
		f.await("all wait", func() bool { return len(f.docs("jobs_queue_waits")) == 3 })
		f.wantStats(first.stop(), queue.Stats{Retried: 1, Snoozed: 2})
		_, err := f.jobs.Doc(jobID(2)).Delete(f.ctx)
		f.check(err)

		f.put("later", fields{"created": 9})
		items := make(chan *queue.Item, 3)
		second := f.start(f.open(opts).Drain, func(_ context.Context, item *queue.Item) error {
			items <- item
			return nil
		})
		if id := receive(f, items).Ref.ID; id != "later" {
			f.Fatalf("%s was handled before it was due", id)
		}
		f.await("the later item is deleted", func() bool { return len(f.docs("jobs")) <= 2 })
		if len(items) > 0 {
			f.Fatal("an item was handled before it was due")
		}

		f.srv.Advance(11 * time.Minute)
		f.wantStats(second.wait(), queue.Stats{Handled: 3})
		attempts := map[string]int{}
		for range 2 {
			item := receive(f, items)
			attempts[item.Ref.ID] = item.Attempt
		}
		if diff := cmp.Diff(map[string]int{jobID(0): 2, jobID(1): 1}, attempts); diff != "" {
			f.Errorf("attempts (-want +got):\n%s", diff)
		}
		f.wantDocs("jobs", 0)
	})
}

func TestAttachedWritesAreCopiedAndSealed(t *testing.T) {
	f := setup(t)
	f.seed(1)
	official, err := firestore.NewClient(f.ctx, f.srv.ProjectID(), f.srv.ClientOptions()...)
	f.check(err)
	defer official.Close()
	var kept *queue.Item
	f.drain(f.open(nil), func(_ context.Context, item *queue.Item) error {
		kept = item
		buffer := []byte("before")
		defer copy(buffer, "after!")
		defer f.wantDocs("out", 0)
		return item.Set(official.Doc("out/a"), fields{"b": buffer})
	})
	if got := f.docs("out")[0].Data()["b"]; !cmp.Equal(got, []byte("before")) {
		t.Errorf("stored %s", got)
	}
	if err := kept.Delete(f.client.Doc("out/a")); err == nil {
		t.Error("a write was attached after the handler returned")
	}
}
