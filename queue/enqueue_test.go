package queue_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"github.com/google/go-cmp/cmp"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/queue"
)

// enqueue adds n items in one transaction and returns their IDs, sorted.
func (f *fixture) enqueue(q *queue.Queue, n int) (ids []string) {
	f.Helper()
	f.check(f.client.RunTransaction(f.ctx, func(_ context.Context, tx *firestore.Transaction) error {
		ids = nil
		for range n {
			ref, err := q.EnqueueTx(tx, fields{})
			if err != nil {
				return err
			}
			ids = append(ids, ref.ID)
		}
		return nil
	}))
	slices.Sort(ids)
	return ids
}

func TestEnqueueStampsOnlyWhatLacksAnOrder(t *testing.T) {
	f := setup(t)
	type job struct {
		Name    string    `firestore:"name"`
		Created time.Time `firestore:"created"`
		Sent    time.Time `firestore:"sent,serverTimestamp"`
	}
	const stamped = "the server's time"
	given := time.Unix(1e9, 0).UTC()
	for _, tc := range []struct {
		orderBy string
		data    any
		want    fields
	}{
		{"", fields{"n": 1, "f": 1.0}, fields{"n": int64(1), "f": 1.0, "created": stamped}},
		{"", fields{"created": nil}, fields{"created": stamped}},
		{"", fields{"created": firestore.ServerTimestamp}, fields{"created": stamped}},
		{"", fields{"created": 0}, fields{"created": int64(0)}},
		{"", job{Name: "a"}, fields{"name": "a", "created": stamped, "sent": stamped}},
		{"", &job{Created: given}, fields{"name": "", "created": given, "sent": stamped}},
		{"meta.at", fields{"meta": fields{"by": "ada"}}, fields{"meta": fields{"by": "ada", "at": stamped}}},
		{"meta.at", fields{}, fields{"meta": fields{"at": stamped}}},
	} {
		ref, err := f.open(&queue.Options{OrderBy: tc.orderBy}).Enqueue(f.ctx, tc.data)
		f.check(err)
		snap, err := ref.Get(f.ctx)
		f.check(err)
		recent := cmp.FilterValues(func(a, b any) bool { return a == stamped || b == stamped }, cmp.Comparer(func(a, b any) bool {
			if a == stamped {
				a = b
			}
			at, _ := a.(time.Time)
			return at.After(given)
		}))
		if diff := cmp.Diff(tc.want, snap.Data(), recent); diff != "" {
			t.Errorf("Enqueue(%v) (-want +got):\n%s", tc.data, diff)
		}
	}
}

func TestEnqueueRefusesBadItems(t *testing.T) {
	f := setup(t)
	q := f.open(&queue.Options{OrderBy: "meta.at"})
	for _, data := range []any{nil, 42, fields{"c": make(chan int)}, fields{"meta": firestore.ServerTimestamp}, fields{"meta": "text"}} {
		if _, err := q.Enqueue(f.ctx, data); err == nil || !strings.HasPrefix(err.Error(), "queue: ") {
			t.Errorf("Enqueue(%v): %v", data, err)
		}
	}
	if _, err := q.EnqueueTx(nil, fields{}); err == nil {
		t.Error("EnqueueTx took a nil transaction")
	}
	if used := f.srv.Usage(); used.RPCs > 0 {
		t.Errorf("usage is %+v", used)
	}
}

func TestAResentEnqueueDoesNotBringTheItemBack(t *testing.T) {
	t.Parallel()
	for name, enqueue := range map[string]func(*fixture, *queue.Queue) error{
		"alone": func(f *fixture, q *queue.Queue) error {
			_, err := q.Enqueue(f.ctx, fields{})
			return err
		},
		"in a transaction": func(f *fixture, q *queue.Queue) error {
			err := f.client.RunTransaction(f.ctx, func(_ context.Context, tx *firestore.Transaction) error {
				_, err := q.EnqueueTx(tx, fields{})
				return err
			})
			if errors.Is(err, firestorex.ErrOutcomeUnknown) {
				return nil // the transaction's own contract
			}
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulateOrEmulate(t, func(f *fixture) {
				q, err := queue.Open(f.client, f.jobs, nil)
				f.check(err)
				resend := f.srv.Inject(firestoretest.Stall(time.Hour).On(firestoretest.Commit).Skip(1).Times(1))
				f.srv.Inject(firestoretest.LoseReply().On(firestoretest.Commit).Times(1))
				result := make(chan error)
				go func() { result <- enqueue(f, q) }()
				receive(f, resend.Fired())
				f.wantStats(f.drain(q, succeed), queue.Stats{Handled: 1})
				resend.Remove()
				f.check(receive(f, result))
				f.wantDocs("jobs", 0)
			})
		})
	}
}

func TestConsumersDeleteReceiptsOnceTheyExpire(t *testing.T) {
	t.Parallel()
	const receipts = "jobs_queue/0/jobs_receipts"
	for _, mode := range []string{"Drain", "Run"} {
		t.Run(mode, func(t *testing.T) {
			simulateOrEmulate(t, func(f *fixture) {
				q := f.open(nil)
				for _, wait := range []time.Duration{time.Hour, 20 * time.Hour, 5 * time.Hour} {
					_, err := q.Enqueue(f.ctx, fields{})
					f.check(err)
					f.srv.Advance(wait)
				}
				if mode == "Run" {
					f.start(q.Run, succeed)
					f.await("receipts are deleted", func() bool { return len(f.docs(receipts)) < 3 })
				} else {
					f.drain(q, succeed)
				}
				f.wantDocs(receipts, 1)
			})
		})
	}
}

func TestEnqueueTxIsUndoneWithItsTransaction(t *testing.T) {
	f := setup(t)
	q := f.open(nil)
	err := f.client.RunTransaction(f.ctx, func(_ context.Context, tx *firestore.Transaction) error {
		_, err := q.EnqueueTx(tx, fields{})
		return errors.Join(err, errBroken)
	})
	if !errors.Is(err, errBroken) {
		t.Errorf("the error is %v", err)
	}
	f.wantDocs("jobs", 0)
}

func TestAConsumerFindsShardsThatItWasNotToldOf(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"Drain", "Run"} {
		t.Run(mode, func(t *testing.T) {
			simulateOrEmulate(t, func(f *fixture) {
				want := f.enqueue(f.open(&queue.Options{Shards: 4}), 100)
				for _, shard := range []string{"jobs", "jobs_queue/1/jobs", "jobs_queue/2/jobs", "jobs_queue/3/jobs"} {
					if len(f.docs(shard)) == 0 {
						f.Errorf("%s got no item", shard)
					}
				}
				var seen journal
				if mode == "Run" {
					f.start(f.open(nil).Run, seen.handle)
					f.await("all are handled", func() bool { return len(seen.inOrder()) >= len(want) })
				} else {
					f.drain(f.open(nil), seen.handle)
				}
				if diff := cmp.Diff(want, seen.sorted()); diff != "" {
					f.Errorf("handled (-want +got):\n%s", diff)
				}
			})
		})
	}
}

func TestDrainFollowsAChainOfItemsAcrossShards(t *testing.T) {
	simulateOrEmulate(t, func(f *fixture) {
		q := f.open(&queue.Options{Shards: 3})
		f.put("first", fields{"created": 100})
		stats := f.drain(q, func(_ context.Context, item *queue.Item) error {
			if n := item.Data()["created"].(int64); n > 91 {
				return item.Enqueue(q, fields{"created": n - 1}) // each behind the last
			}
			return nil
		})
		f.wantStats(stats, queue.Stats{Handled: 10})
	})
}
