package queue_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/queue"
)

// relayItems returns a handler that passes on its items.
func relayItems() (handler, <-chan *queue.Item) {
	items := make(chan *queue.Item, 1000)
	return func(_ context.Context, item *queue.Item) error {
		items <- item
		return nil
	}, items
}

// blockOn wraps a handler so that the item with this ID keeps its shard busy until release is called.
func (f *fixture) blockOn(id string, h handler) (_ handler, started <-chan struct{}, release func()) {
	running, proceed := make(chan struct{}, 1), make(chan struct{})
	return func(ctx context.Context, item *queue.Item) error {
		if item.Ref.ID != id {
			return h(ctx, item)
		}
		running <- struct{}{}
		select {
		case <-proceed:
		case <-ctx.Done():
		}
		return count(f.client, item)
	}, running, sync.OnceFunc(func() { close(proceed) })
}

func TestAScheduledJobRunsAtItsTime(t *testing.T) {
	t.Parallel()
	for _, shard := range []string{"idle", "busy"} {
		t.Run(shard, func(t *testing.T) {
			simulateOrEmulate(t, func(f *fixture) {
				q := f.open(&queue.Options{Sweep: time.Hour})
				pass, items := relayItems()
				h, started, release := f.blockOn("long", pass)
				defer release()
				f.start(q.Run, h)
				if shard == "busy" {
					f.put("long", fields{"created": 0})
					receive(f, started)
				} else {
					f.awaitIdle(2)
				}
				must(q.Enqueue(f.ctx, fields{}, queue.At(time.Now().Add(time.Hour))))
				at := time.Now().Add(time.Second)
				ref := must(q.Enqueue(f.ctx, fields{"to": "ada"}, queue.At(at)))
				item := receive(f, items)
				created, _ := item.Data()["created"].(time.Time)
				if item.Ref.ID != ref.ID || item.ReadTime.Before(at.Truncate(time.Microsecond)) || item.Attempt != 1 || item.Data()["to"] != "ada" || created.IsZero() {
					f.Errorf("a job for %v was read at %v, as attempt %d with %v", at, item.ReadTime, item.Attempt, item.Data())
				}
			})
		})
	}
}

func TestAJobThatWaitsComesBackUnchanged(t *testing.T) {
	f := setup(t)
	q := f.open(&queue.Options{OrderBy: "meta.rank", MaxAttempts: 2, Backoff: noWait})
	want := fields{"meta": fields{"rank": "r", "by": "ada"}, "n": int64(1)}
	must(q.Enqueue(f.ctx, want, queue.At(time.Now().Add(time.Hour))))
	f.srv.Advance(2 * time.Hour)
	calls := 0
	f.drain(q, func(_ context.Context, item *queue.Item) error {
		var decoded fields
		if err := item.DataTo(&decoded); err != nil || !cmp.Equal(want, decoded) || !cmp.Equal(want, item.Data()) {
			t.Errorf("call %d has %v and %v, error %v", calls, item.Data(), decoded, err)
		}
		if calls++; calls == 1 {
			return queue.Snooze(0)
		}
		return errBroken
	})
	if letters := f.letters(q); calls != 3 || !cmp.Equal(want, letters[0].Item.Data()) {
		t.Errorf("after %d calls the letter holds %v", calls, letters[0].Item.Data())
	}
}

func TestDrainLeavesJobsThatAreNotDue(t *testing.T) {
	f := setup(t)
	q := f.open(&queue.Options{Shards: 2})
	for _, in := range []time.Duration{-time.Hour, time.Hour, 3 * time.Hour} {
		must(q.Enqueue(f.ctx, fields{}, queue.At(time.Now().Add(in))))
	}
	f.wantCounts(q, 1, 2, 0)
	f.wantStats(f.drain(q, succeed), queue.Stats{Handled: 1})
	f.srv.Advance(2 * time.Hour)
	f.wantCounts(q, 1, 1, 0)
	f.wantStats(f.drain(f.open(nil), succeed), queue.Stats{Handled: 1})
	f.wantCounts(q, 0, 1, 0)
}

func TestARestartDoesNotReadTheJobsThatWait(t *testing.T) {
	simulateOrEmulate(t, func(f *fixture) {
		const n = 300
		f.seed(n)
		first := f.start(f.open(&queue.Options{Backoff: func(int) time.Duration { return time.Hour }}).Run, func(_ context.Context, item *queue.Item) error {
			if item.Ref.ID < jobID(n/2) {
				return errBroken
			}
			return queue.Snooze(time.Hour)
		})
		f.await("all wait", func() bool { return f.srv.Usage().Writes >= 3*n })
		f.wantStats(first.stop(), queue.Stats{Retried: n / 2, Snoozed: n / 2})

		used := f.srv.Measure(func() {
			h, handled := relay()
			f.put("new", fields{"created": n})
			second := f.start(f.open(nil).Run, h)
			receive(f, handled)
			f.awaitIdle(2)
			f.wantStats(second.stop(), queue.Stats{Handled: 1})
		})
		if used.Reads > 120 {
			f.Errorf("usage is %+v beside %d items that wait", used, n)
		}
	})
}

func TestJobsThatFallDueTakeTurnsWithABacklog(t *testing.T) {
	simulateOrEmulate(t, func(f *fixture) {
		const n = 60
		q := f.open(&queue.Options{Workers: 1, FetchAhead: 12})
		f.seed(n)
		f.schedule(q, n, time.Hour)
		f.srv.Advance(2 * time.Hour)
		calls, scheduledEarly := 0, 0
		f.wantStats(f.drain(q, func(_ context.Context, item *queue.Item) error {
			if calls++; calls <= n && item.Data()["scheduled"] == true {
				scheduledEarly++
			}
			return nil
		}), queue.Stats{Handled: 2 * n})
		if scheduledEarly == 0 || scheduledEarly == n {
			f.Errorf("%d of the first %d jobs were scheduled ones", scheduledEarly, n)
		}
	})
}

func TestAWaitEndsWithItsItem(t *testing.T) {
	t.Parallel()
	for _, change := range []string{"deleted", "replaced", "overwritten"} {
		t.Run(change, func(t *testing.T) {
			simulateOrEmulate(t, func(f *fixture) {
				f.seed(1)
				q := f.open(&queue.Options{Backoff: func(int) time.Duration { return 30 * 24 * time.Hour }})
				must(q.Enqueue(f.ctx, fields{}, queue.At(time.Now().Add(time.Hour)))) // so that the shard is never empty
				first := f.start(q.Run, func(context.Context, *queue.Item) error { return errBroken })
				f.await("it waits", func() bool { return len(f.docs("jobs_queue_waits")) == 2 })
				first.stop()

				var want queue.Stats
				if change != "overwritten" {
					must(f.jobs.Doc(jobID(0)).Delete(f.ctx))
				}
				if change != "deleted" {
					f.seed(1)
					want.Handled = 1
				}
				f.wantCounts(q, int64(want.Handled), 1, 0)
				f.wantStats(f.drain(q, func(_ context.Context, item *queue.Item) error {
					if item.Attempt != 1 {
						f.Errorf("the new item is at attempt %d", item.Attempt)
					}
					return nil
				}), want)
				f.wantDocs("jobs_queue_waits", 1)
			})
		})
	}
}

func TestAKeyIsTakenUntilItsJobEnds(t *testing.T) {
	simulateOrEmulate(t, func(f *fixture) {
		const key = "users/ada: __x__ é"
		q := f.open(&queue.Options{Shards: 8})
		f.srv.Inject(firestoretest.LoseReply().On(firestoretest.Commit).Chance(0.3))
		var added atomic.Int32
		var producers sync.WaitGroup
		for shards := range 6 {
			q := f.open(&queue.Options{Shards: shards + 1})
			producers.Go(func() {
				ref, err := q.Enqueue(f.ctx, fields{}, queue.Key(key))
				if err == nil {
					added.Add(1)
				} else if !errors.Is(err, queue.ErrDuplicate) || status.Code(err) != codes.AlreadyExists || ref == nil {
					f.Errorf("got %v and %v", ref, err)
				}
			})
		}
		producers.Wait()
		f.srv.Heal()
		if added.Load() != 1 {
			f.Errorf("%d jobs were added", added.Load())
		}
		for _, end := range []error{nil, queue.Reject(errBroken)} {
			f.drain(q, func(ctx context.Context, _ *queue.Item) error {
				if _, err := q.Enqueue(ctx, fields{}, queue.Key(key)); !errors.Is(err, queue.ErrDuplicate) {
					f.Errorf("while the job runs: %v", err)
				}
				return end
			})
			must(q.Enqueue(f.ctx, fields{}, queue.Key(key)))
		}
		f.wantCounts(q, 1, 0, 1)
	})
}

func TestKeysAndTimesInATransaction(t *testing.T) {
	f := setup(t)
	q := f.open(nil)
	must(q.Enqueue(f.ctx, fields{}, queue.Key("taken"), queue.At(time.Now().Add(time.Hour))))
	f.check(f.client.RunTransaction(f.ctx, func(_ context.Context, tx *firestore.Transaction) error {
		f.check(tx.Set(f.client.Doc("orders/o1"), fields{}))
		var duplicate []bool
		for _, key := range []string{"taken", "free", "free"} {
			_, err := q.EnqueueTx(tx, fields{}, queue.Key(key), queue.At(time.Now().Add(time.Hour)))
			if err != nil && !errors.Is(err, queue.ErrDuplicate) {
				return err
			}
			duplicate = append(duplicate, err != nil)
		}
		if !cmp.Equal([]bool{true, false, true}, duplicate) {
			t.Errorf("duplicates: %v", duplicate)
		}
		return nil
	}))
	f.wantDocs("orders", 1)
	f.wantCounts(q, 0, 2, 0)
}

func TestHandlersThatRaceForAKeyAllSucceed(t *testing.T) {
	f := setup(t)
	const n = 8
	f.seed(n)
	digests := must(queue.Open(f.client, f.client.Collection("digests"), nil))
	var attached sync.WaitGroup
	attached.Add(n)
	f.wantStats(f.drain(f.open(nil), func(_ context.Context, item *queue.Item) error {
		defer attached.Wait()
		defer attached.Done()
		return errors.Join(count(f.client, item), item.Enqueue(digests, fields{}, queue.Key("ada"), queue.At(time.Now().Add(time.Hour))))
	}), queue.Stats{Handled: n})
	f.wantTotal(n)
	f.wantCounts(digests, 0, 1, 0)

	f.seed(1)
	f.wantStats(f.drain(f.open(nil), func(_ context.Context, item *queue.Item) error {
		if err := item.Enqueue(digests, fields{}, queue.Key("ada")); !errors.Is(err, queue.ErrDuplicate) {
			t.Errorf("the error is %v", err)
		}
		return nil
	}), queue.Stats{Handled: 1})
}

func TestAJobRecursUnderItsOwnKey(t *testing.T) {
	f := setup(t)
	q := f.open(nil)
	must(q.Enqueue(f.ctx, fields{"n": 0}, queue.Key("tick")))
	var seen []int64
	f.drain(q, func(_ context.Context, item *queue.Item) error {
		n := item.Data()["n"].(int64)
		seen = append(seen, n)
		return item.Enqueue(q, fields{"n": n + 1}, queue.Key("tick"), queue.At(time.Now().Add([]time.Duration{0, time.Hour}[n])))
	})
	f.srv.Advance(2 * time.Hour)
	f.drain(q, func(_ context.Context, item *queue.Item) error {
		seen = append(seen, item.Data()["n"].(int64))
		return item.Enqueue(q, fields{}, queue.Key("tick"), queue.At(f.srv.Now().Add(time.Hour)))
	})
	if !cmp.Equal([]int64{0, 1, 2}, seen) {
		t.Errorf("handled %v", seen)
	}
	f.wantCounts(q, 0, 1, 0)
}

func TestCancelAndReschedule(t *testing.T) {
	f := setup(t)
	q := f.open(nil)
	later := time.Now().Add(time.Hour)
	for key, at := range map[string]time.Time{"cancel ready": {}, "cancel waiting": later, "put off": {}, "bring forward": later} {
		must(q.Enqueue(f.ctx, fields{"key": key}, queue.Key(key), queue.At(at)))
	}
	f.check(errors.Join(q.Cancel(f.ctx, "cancel ready"), q.Cancel(f.ctx, "cancel waiting"),
		q.Reschedule(f.ctx, "put off", later), q.Reschedule(f.ctx, "bring forward", time.Time{})))
	for _, err := range []error{q.Cancel(f.ctx, "cancel ready"), q.Reschedule(f.ctx, "cancel waiting", later)} {
		if !errors.Is(err, firestorex.ErrNotFound) {
			t.Errorf("for a job that is gone, the error is %v", err)
		}
	}
	h, items := relayItems()
	for _, want := range []string{"bring forward", "put off"} {
		f.wantStats(f.drain(q, h), queue.Stats{Handled: 1})
		if got := receive(f, items).Data()["key"]; got != want {
			t.Errorf("handled %q, want %q", got, want)
		}
		f.srv.Advance(2 * time.Hour)
	}
	f.wantDocs("jobs_queue_waits", 0)
}

func TestCancelAndRescheduleReachJobsThatWereReadAlready(t *testing.T) {
	simulate(t, func(f *fixture) {
		q := f.open(&queue.Options{Workers: 1})
		for i := range 3 {
			must(q.Enqueue(f.ctx, fields{"created": i}, queue.Key(fmt.Sprint(i))))
		}
		var calls atomic.Int32
		stats := f.drain(q, func(ctx context.Context, item *queue.Item) error {
			calls.Add(1)
			time.Sleep(150 * time.Millisecond) // the others are read again if they have been held for 100 ms
			return errors.Join(q.Cancel(ctx, "0"), q.Cancel(ctx, "1"), q.Reschedule(ctx, "2", time.Now().Add(time.Hour)),
				item.Create(f.client.Doc("out/a"), fields{}))
		})
		if f.wantStats(stats, queue.Stats{Vanished: 1}); calls.Load() != 1 {
			f.Errorf("%d handlers ran", calls.Load())
		}
		f.wantDocs("out", 0)
		f.wantCounts(q, 0, 1, 0)
	})
}

func TestBadEnqueueOptionsAreRefused(t *testing.T) {
	f := setup(t)
	q := f.open(nil)
	never := time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC)
	errs := []error{q.Cancel(f.ctx, ""), q.Reschedule(f.ctx, "", time.Now()), q.Reschedule(f.ctx, "k", never)}
	for _, opt := range []queue.EnqueueOption{nil, queue.Key(""), queue.At(never)} {
		_, err := q.Enqueue(f.ctx, fields{}, opt)
		errs = append(errs, err)
	}
	for i, err := range errs {
		if status.Code(err) != codes.InvalidArgument {
			t.Errorf("error %d is %v", i, err)
		}
	}
}

func TestAScheduledJobKeepsItsTimeWhenItIsWrittenAgain(t *testing.T) {
	t.Parallel()
	for name, order := range map[string]any{"a struct's zero time": time.Time{}, "a new time": firestore.ServerTimestamp} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			q := f.open(nil)
			ref := must(q.Enqueue(f.ctx, fields{"to": "ada"}, queue.At(time.Now().Add(time.Hour))))
			must(ref.Set(f.ctx, fields{"to": "bob", "created": order}))
			h, items := relayItems()
			f.wantStats(f.drain(q, h), queue.Stats{})
			f.wantCounts(q, 0, 1, 0)
			f.srv.Advance(2 * time.Hour)
			f.wantStats(f.drain(q, h), queue.Stats{Handled: 1})
			if data := receive(f, items).Data(); data["to"] != "bob" || data["created"].(time.Time).IsZero() {
				t.Errorf("the job holds %v", data)
			}
			f.wantDocs("jobs_queue_waits", 0)
		})
	}
}

func TestEditingASnoozedJobThroughAStructDoesNotWakeIt(t *testing.T) {
	simulate(t, func(f *fixture) {
		q := f.open(nil)
		ref := must(q.Enqueue(f.ctx, fields{}))
		var runs []time.Time
		drain := f.start(q.Drain, func(context.Context, *queue.Item) error {
			if runs = append(runs, time.Now()); len(runs) == 1 {
				return queue.Snooze(20 * time.Second)
			}
			return nil
		})
		f.await("it waits", func() bool { return len(f.docs("jobs_queue_waits")) == 1 })
		var job struct {
			Created time.Time `firestore:"created"`
		}
		f.check(must(ref.Get(f.ctx)).DataTo(&job))
		must(ref.Set(f.ctx, job))
		if f.wantStats(drain.wait(), queue.Stats{Snoozed: 1, Handled: 1}); runs[len(runs)-1].Sub(runs[0]) < 19*time.Second {
			f.Errorf("the job ran at %v", runs)
		}
	})
}

func TestANewJobDoesNotInheritTheTimeOfADeletedOne(t *testing.T) {
	f := setup(t)
	q := f.open(nil)
	ref := must(q.Enqueue(f.ctx, fields{}, queue.At(time.Now().Add(time.Hour))))
	must(ref.Delete(f.ctx))
	f.put(ref.ID, fields{"created": 1})
	f.put(ref.ID, fields{"created": 2})
	f.wantStats(f.drain(q, succeed), queue.Stats{Handled: 1})
}

func TestRescheduleKnowsItsOutcomeAfterALostReply(t *testing.T) {
	simulateOrEmulate(t, func(f *fixture) {
		q := f.open(nil)
		must(q.Enqueue(f.ctx, fields{}, queue.Key("k")))
		for range 2 { // first of a ready job, and then of one that waits
			f.srv.Inject(firestoretest.LoseReply().On(firestoretest.Commit).Times(1))
			f.check(q.Reschedule(f.ctx, "k", time.Now().Add(time.Hour)))
			f.wantCounts(q, 0, 1, 0)
		}
	})
}

func TestRescheduleStartsAgainIfTheJobChanges(t *testing.T) {
	simulateOrEmulate(t, func(f *fixture) {
		q := f.open(nil)
		ref := must(q.Enqueue(f.ctx, fields{}, queue.Key("k")))
		stall := f.srv.Inject(firestoretest.Stall(time.Hour).On(firestoretest.Commit).Times(1))
		result := make(chan error)
		go func() { result <- q.Reschedule(f.ctx, "k", time.Now().Add(time.Hour)) }()
		receive(f, stall.Fired())
		must(ref.Update(f.ctx, []firestore.Update{{Path: "v", Value: 2}}))
		stall.Remove()
		f.check(receive(f, result))
		f.wantCounts(q, 0, 1, 0)
	})
}
