package advisor_test

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/firestore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/advisor"
	"github.com/firestorex/firestorex/bulk"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/indexes"
	"github.com/firestorex/firestorex/migrate"
	"github.com/firestorex/firestorex/queue"
	"github.com/firestorex/firestorex/sharded"
)

type order struct {
	Number string    `firestore:"number" firestorex:"unique"`
	Status string    `firestore:"status"`
	Total  int64     `firestore:"total"`
	Tags   []string  `firestore:"tags"`
	Note   string    `firestore:"note"`
	Placed time.Time `firestore:"placed"`
}

// A shop is an application with a front end, which the advisor watches, and a
// back office, which runs elsewhere.
type shop struct {
	*testing.T
	client *firestorex.Client
	orders *firestorex.Repo[order]
	sold   *sharded.Counter
	mail   *queue.Queue
	events *sharded.Timestamps
}

func (s *shop) must(_ any, err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func openShop(t *testing.T, opts firestoretest.Options, observers ...firestorex.Observer) *shop {
	opts.NoNetwork = true
	srv, err := firestoretest.Start(&opts)
	s := &shop{T: t}
	s.must(nil, err)
	t.Cleanup(func() { s.must(nil, srv.Close()) })
	s.client = srv.ClientWithConfig(t, firestorex.Config{Receipts: "receipts", Observers: observers})
	var errs [4]error
	s.orders, errs[0] = firestorex.NewRepo[order](s.client, "orders")
	s.sold, errs[1] = sharded.NewCounter(s.client, s.client.Doc("totals/sold"), nil)
	s.mail, errs[2] = queue.Open(s.client, s.client.Collection("mail"), &queue.Options{Shards: 3})
	s.events, errs[3] = sharded.NewTimestamps("events", "at", 4, nil)
	s.must(nil, errors.Join(errs[:]...))
	return s
}

func (s *shop) features() []indexes.Spec {
	return []indexes.Spec{s.client.Indexes(), s.sold.Indexes(), s.mail.Indexes(), s.events.Indexes()}
}

// frontEnd writes through every feature, and reads through none but the orders.
func (s *shop) frontEnd() {
	ctx := s.Context()
	for i := range 60 {
		time.Sleep(time.Second)
		s.must(s.orders.Add(ctx, order{time.Now().String(), "open", int64(i), []string{"gift"}, strings.Repeat("x", 2000), time.Now()}))
		s.must(nil, s.client.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error {
			_, err := s.mail.EnqueueTx(tx, data{"n": i})
			return errors.Join(err, s.sold.AddTx(tx, 1), tx.Create(s.client.Collection("events").NewDoc(), data{"at": time.Now(), "shard": s.events.Shard()}))
		}))
	}
	s.must(s.mail.Enqueue(ctx, data{"n": -1}, queue.At(time.Now().Add(time.Hour)), queue.Key("later")))
	open := s.orders.Where("status", "==", "open")
	s.must(open.OrderBy("placed", firestore.Desc).Limit(5).List(ctx))
	s.must(open.OrderBy("placed", firestore.Desc).LimitToLast(5).List(ctx))
	s.must(open.Sum(ctx, "total"))
	s.must(s.orders.Find(firestorex.Or(firestorex.Where("total", ">", 50), firestorex.Where("tags", "array-contains", "gift"))).Count(ctx))
	s.must(firestorex.CollectionGroup[order](s.client, "orders").Where("status", "in", []string{"open", "paid"}).List(ctx))
	for snapshot, err := range open.OrderBy("total", firestore.Desc).Watch(ctx) {
		s.must(snapshot, err)
		break
	}
}

func (s *shop) backOffice() {
	ctx := s.Context()
	stats, err := s.mail.Drain(ctx, func(_ context.Context, item *queue.Item) error {
		if item.Data()["n"] == int64(7) {
			return errors.New("undeliverable")
		}
		return nil
	})
	s.must(stats, err)
	if got, err := s.mail.Status(ctx); err != nil || got.Ready != 0 || got.Scheduled != 1 || got.Dead != 1 {
		s.Errorf("the queue's status is %+v, %v", got, err)
	}
	for letter, err := range s.mail.DeadLetters(ctx) {
		s.must(letter, err)
		s.must(nil, s.mail.Requeue(ctx, letter.ID))
	}
	s.must(nil, s.sold.Add(ctx, 1))
	if n, err := s.sold.Value(ctx); n != 61 || err != nil {
		s.Errorf("the counter is %d, %v", n, err)
	}
	latest, err := s.events.Query(s.client.Collection("events").Query, firestore.Desc)
	s.must(nil, err)
	s.must(latest.Limit(3).Documents(ctx).GetAll())
	s.must(migrate.Backfill(ctx, s.orders, "close", func(o *order) error { o.Status = "closed"; return nil }, nil))
	s.must(migrate.ListBackfills(ctx, s.client))
	s.must(bulk.DeleteCollection(ctx, s.client, s.client.Collection("events"), nil))
	s.must(nil, s.sold.Delete(ctx))
}

// deployable returns what a user would deploy after merging spec into a new index file.
func deployable(t *testing.T, spec indexes.Spec) firestoretest.Options {
	t.Helper()
	file := filepath.Join(t.TempDir(), "firestore.indexes.json")
	merged := indexes.MergeFile(file, spec)
	deployed, err := indexes.ReadFile(file)
	if err := errors.Join(merged, err); err != nil {
		t.Fatal(err)
	}
	return firestoretest.Options{Indexes: deployed, RequireIndexes: true}
}

func TestAnApplicationRunsOnTheProposal(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := advisor.New(nil)
		staging := openShop(t, firestoretest.Options{}, a)
		staging.frontEnd()

		for _, features := range [][]indexes.Spec{staging.features(), {staging.events.Indexes()}} {
			opts := deployable(t, a.Propose(indexes.Spec{}, features...).WithExemptions())
			again := advisor.New(&advisor.Options{Indexes: &opts.Indexes})
			production := openShop(t, opts, again)
			production.frontEnd()
			production.backOffice()
			for _, f := range again.Findings() {
				if f.Rule == advisor.RuleMissingIndex {
					t.Error(f)
				}
			}
			if _, err := production.orders.Where("note", "==", "").List(t.Context()); status.Code(err) != codes.FailedPrecondition {
				t.Errorf("a query on the exempt field gave %v", err)
			}
		}
	})
}

// During a migration the application writes both collections, and queries only the old one.
func TestNoExemptionForTheTargetOfAMigration(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := advisor.New(nil)
		s := openShop(t, firestoretest.Options{}, a)
		m, err := migrate.New(s.client, s.client.Collection("old"), s.client.Collection("new"), nil)
		s.must(nil, err)
		s.must(nil, m.Set(t.Context(), "a", data{"name": "saw"}))
		s.must(s.client.Collection("old").OrderBy("name", firestore.Desc).Documents(t.Context()).GetAll())
		s.must(s.client.Doc("other/a").Set(t.Context(), data{"size": 1}))

		const syncRecords = "nonce keeps 1" // the migration's own, which nothing queries
		if got := exemptions(a.Propose(indexes.Spec{})); !slices.Equal(got, []string{syncRecords, "size keeps 1"}) {
			t.Errorf("the exemptions are %q", got)
		}
		if got := a.Propose(override("new", "*")).Needed.Resolve().FieldIndexes("new", "name"); len(got) != 3 {
			t.Errorf("the proposal overrides a file that exempts the new collection on purpose: %v", got)
		}
		everyField := indexes.Spec{Required: []indexes.RequiredIndex{indexes.RequireOrder("other", "*", indexes.Descending)}}
		if got := exemptions(a.Propose(indexes.Spec{}, everyField)); !slices.Equal(got, []string{syncRecords}) {
			t.Errorf("with every field required, the exemptions are %q", got)
		}
	})
}
