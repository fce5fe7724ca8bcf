package queue_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/queue"
)

// deletes matches the commits that delete something.
func deletes(c firestoretest.Call) bool {
	commit, _ := c.Request.(*pb.CommitRequest)
	return slices.ContainsFunc(commit.GetWrites(), func(w *pb.Write) bool { return w.GetDelete() != "" })
}

func TestConsumersHandleEachItemOnceUnderFaults(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		opts  *queue.Options
		items int
		lost  float64
	}{
		"defaults":      {nil, size(300, 700), 0.15},
		"small batches": {&queue.Options{FetchAhead: 4}, size(30, 120), 0.4},
		"shards":        {&queue.Options{FetchAhead: 4, Shards: 4}, size(30, 120), 0.3},
	} {
		t.Run(name, func(t *testing.T) {
			simulateOrEmulate(t, func(f *fixture) {
				want := jobIDs(tc.items)
				if tc.opts != nil && tc.opts.Shards > 1 {
					want = f.enqueue(f.open(tc.opts), tc.items)
				} else {
					f.seedWith(tc.items, func(i int) fields { return fields{"created": i / 50} })
				}
				lost := f.srv.Inject(firestoretest.LoseReply().On(firestoretest.Commit).If(deletes).Times(1))
				f.srv.Inject(firestoretest.LoseReply().On(firestoretest.Commit).Chance(tc.lost))
				f.srv.Inject(firestoretest.Reject(codes.Unavailable).Chance(0.05))
				f.srv.Inject(firestoretest.Cut(3).On(firestoretest.RunQuery).Chance(0.2))

				var seen journal
				h := func(ctx context.Context, item *queue.Item) error {
					return errors.Join(seen.handle(ctx, item), count(f.client, item))
				}
				var handled atomic.Int64
				var consumers sync.WaitGroup
				for range 3 {
					q := f.open(tc.opts)
					consumers.Go(func() {
						stats, err := q.Drain(f.ctx, h)
						if err != nil {
							f.Error(err)
						}
						f.wantTotal(tc.items) // already, whichever returns first
						handled.Add(int64(stats.Handled))
					})
				}
				consumers.Wait()
				if diff := cmp.Diff(want, seen.sorted()); diff != "" {
					f.Errorf("handled (-want +got):\n%s", diff)
				}
				if handled.Load() != int64(tc.items) || lost.Hits() == 0 {
					f.Errorf("the stats count %d items, and %d replies were lost", handled.Load(), lost.Hits())
				}
			})
		})
	}
}

func TestASlowHandlerKeepsItsLease(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.seed(1)
		opts := &queue.Options{Lease: 1500 * time.Millisecond}
		started, proceed := make(chan struct{}), make(chan struct{})
		slow := f.start(f.open(opts).Drain, func(context.Context, *queue.Item) error {
			close(started)
			<-proceed
			return nil
		})
		receive(f, started)
		standby := f.start(f.open(opts).Drain, succeed)
		select {
		case <-time.After(2 * opts.Lease):
		case <-standby.done:
			f.Error("the second consumer reported an empty queue")
		}
		close(proceed)
		f.wantStats(slow.wait(), queue.Stats{Handled: 1})
		f.wantStats(standby.wait(), queue.Stats{})
	})
}

func TestARunOfRefusedCommitsKeepsTheLease(t *testing.T) {
	simulate(t, func(f *fixture) {
		const n = 15
		f.seed(n)
		f.srv.Inject(firestoretest.Delay(80 * time.Millisecond))
		opts := &queue.Options{Lease: 2 * time.Second, MaxAttempts: 1}
		var seen journal
		h := func(ctx context.Context, item *queue.Item) error {
			return errors.Join(seen.handle(ctx, item), item.Delete(f.client.Doc("no/such"), firestore.Exists))
		}
		other := f.start(f.open(opts).Drain, h)
		f.drain(f.open(opts), h)
		other.wait()
		if diff := cmp.Diff(jobIDs(n), seen.sorted()); diff != "" {
			f.Errorf("handled (-want +got):\n%s", diff)
		}
	})
}

func TestOnlyOneOfTwoHoldersCommitsAnItem(t *testing.T) {
	t.Parallel()
	for _, first := range []string{"suspended", "successor"} {
		t.Run(first, func(t *testing.T) {
			simulateOrEmulate(t, func(f *fixture) {
				f.seed(1)
				started := make(chan struct{}, 2)
				proceed := map[string]chan struct{}{"suspended": make(chan struct{}), "successor": make(chan struct{})}
				consumer := func(name string) *background {
					defer receive(f, started)
					return f.start(f.open(&queue.Options{Lease: 5 * time.Minute}).Drain, func(_ context.Context, item *queue.Item) error {
						started <- struct{}{}
						<-proceed[name]
						return errors.Join(count(f.client, item), item.Create(f.client.Doc("winners/"+name), fields{}))
					})
				}
				suspended := consumer("suspended")
				f.srv.Advance(6 * time.Minute)
				successor := consumer("successor")

				close(proceed[first])
				f.await("the item is deleted", func() bool { return len(f.docs("jobs")) == 0 })
				close(proceed[map[string]string{"suspended": "successor", "successor": "suspended"}[first]])
				a, b := suspended.wait(), successor.wait()
				if winners := f.docs("winners"); len(winners) != 1 || winners[0].Ref.ID != first || a.Handled+b.Handled != 1 || a.Vanished+b.Vanished != 1 {
					f.Errorf("%d consumers committed; their stats are %+v and %+v", len(winners), a, b)
				}
				f.wantTotal(1)
			})
		})
	}
}

func TestLosingTheLeaseCancelsHandlers(t *testing.T) {
	simulateOrEmulate(t, func(f *fixture) {
		f.seed(1)
		var calls atomic.Int32
		stats := f.drain(f.open(&queue.Options{Lease: 300 * time.Millisecond}), func(ctx context.Context, _ *queue.Item) error {
			if calls.Add(1) > 1 {
				return nil
			}
			_, err := f.client.Doc("jobs_queue/0").Set(ctx, fields{"version": 1, "owner": "rival", "token": "t", "leaseMillis": 100})
			<-ctx.Done()
			return errors.Join(err, ctx.Err())
		})
		if stats.Handled != 1 || stats.LeasesLost != 1 || stats.Retried != 0 {
			f.Errorf("stats are %+v", stats)
		}
	})
}

func TestAHungCommitIsSentAgainInTime(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.seed(5)
		f.srv.Inject(firestoretest.Stall(time.Hour).On(firestoretest.Commit).If(deletes).Times(1))
		ctx, cancel := context.WithTimeout(f.ctx, 30*time.Second) // less than the client's own patience
		defer cancel()
		stats, err := f.open(&queue.Options{Lease: 6 * time.Second}).Drain(ctx, func(_ context.Context, item *queue.Item) error {
			return count(f.client, item)
		})
		f.check(err)
		f.wantStats(stats, queue.Stats{Handled: 5})
		f.wantTotal(5)
	})
}

// holders counts the shards of each consumer that holds any.
func (f *fixture) holders(q *queue.Queue) []int {
	held := map[string]int{}
	for _, s := range f.status(q).Shards {
		if s.Holder != "" {
			held[s.Holder]++
		}
	}
	return slices.Sorted(maps.Values(held))
}

func TestConsumersEvenOutBusyShards(t *testing.T) {
	simulate(t, func(f *fixture) {
		opts := &queue.Options{Shards: 4, Workers: 1, Lease: 2 * time.Second, FetchAhead: 20}
		q := f.open(opts)
		want := f.enqueue(q, 400)
		var seen journal
		evened := make(chan struct{})
		h := func(ctx context.Context, item *queue.Item) error {
			select {
			case <-evened:
			case <-time.After(100 * time.Millisecond):
			}
			return seen.handle(ctx, item)
		}
		runs := []*background{f.start(f.open(opts).Run, h)}
		f.await("one consumer holds all", func() bool { return slices.Equal(f.holders(q), []int{4}) })
		runs = append(runs, f.start(f.open(opts).Run, h))
		f.await("each holds two", func() bool { return slices.Equal(f.holders(q), []int{2, 2}) })
		close(evened)

		f.drain(q, h) // beside them, it still sees the end
		if diff := cmp.Diff(want, seen.sorted()); diff != "" {
			f.Errorf("handled (-want +got):\n%s", diff)
		}
		for _, run := range runs {
			if stats := run.stop(); stats.LeasesLost > 0 {
				f.Errorf("stats are %+v", stats)
			}
		}
	})
}

func TestALongHandlerDoesNotStallAHandOver(t *testing.T) {
	simulateOrEmulate(t, func(f *fixture) {
		f.seed(1)
		started, proceed := make(chan struct{}), make(chan struct{})
		quick, handled := relay()
		run := f.start(f.open(&queue.Options{Lease: 1500 * time.Millisecond}).Run, func(ctx context.Context, item *queue.Item) error {
			if item.Ref.ID != jobID(0) {
				return quick(ctx, item)
			}
			close(started)
			<-proceed
			return nil
		})
		receive(f, started)
		state := f.client.Doc("jobs_queue/0")
		asked, err := state.Update(f.ctx, []firestore.Update{{Path: "wantedBy", Value: "another"}})
		f.check(err)
		f.await("the holder has seen the request", func() bool { return must(state.Get(f.ctx)).UpdateTime.After(asked.UpdateTime) })
		f.put("quick", fields{"created": 1})
		receive(f, handled)

		close(proceed)
		f.await("the shard is given up", func() bool { return must(state.Get(f.ctx)).Data()["owner"] == "" })
		f.wantStats(run.stop(), queue.Stats{Handled: 2})
	})
}

func (f *fixture) needsLocks() {
	if f.srv.Enterprise() {
		f.Skip("the Enterprise edition's transactions hold no locks")
	}
}

func TestAWriteThatWaitsOnALockHoldsUpOnlyItsItem(t *testing.T) {
	simulateOrEmulate(t, func(f *fixture) {
		f.needsLocks()
		const n = 30
		f.seed(n)
		locked := f.client.Doc("accounts/locked")
		must(locked.Set(f.ctx, fields{}))
		holding, release, ended := make(chan struct{}), make(chan struct{}), make(chan error)
		go func() {
			ended <- f.client.RunTransaction(f.ctx, func(_ context.Context, tx *firestore.Transaction) error {
				_, err := tx.Get(locked)
				close(holding)
				<-release
				return err
			}, firestore.MaxAttempts(1))
		}()
		receive(f, holding)

		var seen journal
		opts := &queue.Options{Lease: 1500 * time.Millisecond, FetchAhead: 20}
		h := func(ctx context.Context, item *queue.Item) error {
			if item.Ref.ID == jobID(3) {
				_ = item.Set(locked, fields{"n": firestore.Increment(1)}, firestore.MergeAll)
			}
			return errors.Join(seen.handle(ctx, item), item.Create(f.client.Collection("done").Doc(item.Ref.ID), fields{}))
		}
		first, second := f.start(f.open(opts).Drain, h), f.start(f.open(opts).Drain, h)
		f.await("the others are done", func() bool { return len(f.docs("done")) >= n-1 })
		close(release)
		f.check(<-ended)
		a, b := first.wait(), second.wait()
		if diff := cmp.Diff(jobIDs(n), seen.sorted()); diff != "" || a.LeasesLost+b.LeasesLost > 0 || a.Handled+b.Handled != n {
			f.Errorf("stats are %+v and %+v; handled (-want +got):\n%s", a, b, diff)
		}
		if got := must(locked.Get(f.ctx)).Data()["n"]; got != int64(1) {
			f.Errorf("the blocked write applied %v times", got)
		}
	})
}

func TestShutdownFinishesWhatIsInHand(t *testing.T) {
	f := setup(t)
	f.seed(10)
	opts := &queue.Options{Workers: 3, Lease: time.Hour, Grace: time.Minute}
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	var started atomic.Int32
	stats, err := f.open(opts).Drain(ctx, func(work context.Context, item *queue.Item) error {
		if started.Add(1) == 3 {
			cancel()
		}
		<-ctx.Done()
		_, err := item.Ref.Get(work)
		return errors.Join(err, count(f.client, item))
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("the error is %v", err)
	}
	f.wantStats(stats, queue.Stats{Handled: 3})
	f.wantTotal(3)
	// The hour's lease was given up.
	f.wantStats(f.drain(f.open(nil), succeed), queue.Stats{Handled: 7})
}

func TestAHandlerThatShutdownCutsOffHasMadeAnAttempt(t *testing.T) {
	simulateOrEmulate(t, func(f *fixture) {
		f.seed(1)
		started := make(chan struct{})
		run := f.start(f.open(&queue.Options{Grace: 10 * time.Millisecond}).Run, func(ctx context.Context, _ *queue.Item) error {
			close(started)
			<-ctx.Done()
			return ctx.Err()
		})
		receive(f, started)
		f.wantStats(run.stop(), queue.Stats{Retried: 1})
		f.drain(f.open(nil), func(_ context.Context, item *queue.Item) error {
			if item.Attempt != 2 {
				f.Errorf("after being cut off, the item is at attempt %d", item.Attempt)
			}
			return nil
		})
	})
}

func TestShutdownDoesNotWaitOutAnOutage(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.seed(1)
		outage := f.srv.Inject(firestoretest.Reject(codes.Unavailable).On(firestoretest.Commit).If(deletes))
		onError, errs := firstError()
		run := f.start(f.open(&queue.Options{OnError: onError}).Run, succeed)
		receive(f, outage.Fired())
		run.cancel()
		select {
		case <-run.done:
		case <-time.After(30 * time.Second):
			f.Fatal("Run is still trying to commit")
		}
		if err := receive(f, errs); !strings.Contains(err.Error(), "not committed") {
			f.Errorf("OnError heard %v", err)
		}
		f.wantDocs("jobs", 1)
	})
}

func TestManyWritesThatWaitOnALockLetTheOthersPass(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.needsLocks()
		const n = 200
		f.seed(n)
		locked := f.client.Doc("accounts/locked")
		var drain *background
		f.check(f.client.RunTransaction(f.ctx, func(_ context.Context, tx *firestore.Transaction) error {
			_, _ = tx.Get(locked)
			drain = f.start(f.open(nil).Drain, func(_ context.Context, item *queue.Item) error {
				if item.Data()["created"].(int64)%2 == 0 {
					return item.Set(locked, fields{})
				}
				return nil
			})
			time.Sleep(15 * time.Second)
			f.wantDocs("jobs", n/2)
			return nil
		}))
		f.wantStats(drain.wait(), queue.Stats{Handled: n})
	})
}
