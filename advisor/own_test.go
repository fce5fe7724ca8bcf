package advisor_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/firestore"
	"golang.org/x/sync/errgroup"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/advisor"
	"github.com/firestorex/firestorex/bulk"
	"github.com/firestorex/firestorex/cursor"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/indexes"
	"github.com/firestorex/firestorex/migrate"
	"github.com/firestorex/firestorex/queue"
	"github.com/firestorex/firestorex/ramp"
	"github.com/firestorex/firestorex/sharded"
)

func newPager(t *testing.T) *cursor.Pager {
	t.Helper()
	pager, err := cursor.NewPager([]byte("a 32-byte key for the page tests"))
	if err != nil {
		t.Fatal(err)
	}
	return pager
}

// times calls f n times, from several goroutines.
func times(n int, f func(i int) error) error {
	var g errgroup.Group
	g.SetLimit(16)
	for i := range n {
		g.Go(func() error { return f(i) })
	}
	return g.Wait()
}

// The index file is empty, so this also shows that no feature needs an entry in it to run.
func TestTheLibrarysOwnTrafficGivesNoFinding(t *testing.T) {
	t.Parallel()
	for name, work := range map[string]func(context.Context, *testing.T, *firestorex.Client) error{
		"counter": useCounter, "queue": useQueue, "pages": usePages, "migration": useMigration, "receipts": useReceipts,
		"recursive delete": func(ctx context.Context, _ *testing.T, c *firestorex.Client) error {
			_, err := bulk.DeleteCollection(ctx, c, c.Collection("old"), nil)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The old collection is one that the advisor would complain of.
			unwatched := newRig(t, nil)
			unwatched.commit(600, 300, func(i int) (string, data) { return fmt.Sprint("old/Customer", i), data{"created": rising(i)} })
			adv := advisor.ForTest(t, &advisor.Options{Indexes: &indexes.Spec{}})
			c := unwatched.server.ClientWithConfig(t, firestorex.Config{
				Receipts: "receipts", Ramp: ramp.Options{Start: 1e6}, Observers: []firestorex.Observer{adv},
			})
			if err := work(t.Context(), t, c); err != nil {
				t.Fatal(err)
			}
			if !strings.Contains(report(t, adv), "Cost by collection") {
				t.Error("the advisor saw no traffic")
			}
		})
	}
}

func useCounter(ctx context.Context, _ *testing.T, c *firestorex.Client) error {
	counter, err := sharded.NewCounter(c, c.Doc("likes/post"), &sharded.CounterOptions{Shards: 1})
	for i := 0; i < 400 && err == nil; i++ {
		if err = counter.Add(ctx, 1); i == 150 {
			err = counter.SetShards(999)
		}
	}
	if err != nil {
		return err
	}
	_, err = counter.Value(ctx)
	return errors.Join(err, counter.Delete(ctx))
}

func useQueue(ctx context.Context, _ *testing.T, c *firestorex.Client) error {
	q, err := queue.Open(c, c.Collection("old"), &queue.Options{FetchAhead: 150, Backoff: func(int) time.Duration { return 0 }})
	if err != nil {
		return err
	}
	err = times(200, func(i int) error {
		_, err := q.Enqueue(ctx, data{"n": i})
		return err
	})
	if err != nil {
		return err
	}
	_, err = q.Drain(ctx, func(_ context.Context, item *queue.Item) error {
		if item.Ref.ID == "Customer7" {
			return errors.New(strings.Repeat("a long complaint ", 200))
		}
		return nil
	})
	return err
}

func usePages(ctx context.Context, t *testing.T, c *firestorex.Client) error {
	q, pager := c.Collection("old").OrderBy("created", firestore.Desc), newPager(t)
	page, err := pager.Page(ctx, q, 20, "")
	for err == nil && page.Next != "" {
		page, err = pager.Page(ctx, q, 20, page.Next)
	}
	for err == nil && page.Prev != "" {
		page, err = pager.Page(ctx, q, 20, page.Prev)
	}
	for _, failure := range cursor.All(ctx, q) {
		err = errors.Join(err, failure)
	}
	return err
}

func useMigration(ctx context.Context, _ *testing.T, c *firestorex.Client) error {
	m, err := migrate.New(c, c.Collection("old"), c.Collection("new"), &migrate.Options{
		NewID: ids.Scatter, OldID: ids.Unscatter, Refresh: 20 * time.Millisecond,
	})
	if err != nil {
		return err
	}
	if err := errors.Join(m.Set(ctx, "Customer1", data{}), m.Delete(ctx, "Customer2"), m.Run(ctx)); err != nil {
		return err
	}
	_, err = m.RemoveOld(ctx, nil)
	return err
}

func useReceipts(ctx context.Context, _ *testing.T, c *firestorex.Client) error {
	return times(300, func(int) error {
		_, err := c.Collection("tallies").NewDoc().Set(ctx, data{"n": firestore.Increment(1)}, firestore.MergeAll)
		return err
	})
}

func TestABulkLoadAtTheDefaultPaceGivesNoFinding(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cfg := firestorex.Config{Observers: []firestorex.Observer{advisor.ForTest(t, nil)}}
		c := firestoretest.NewWithOptions(t, &firestoretest.Options{NoNetwork: true}).ClientWithConfig(t, cfg)
		w, err := bulk.NewWriter(t.Context(), c, nil)
		for i := 0; i < 1400 && err == nil; i++ {
			err = w.Set(c.Collection("items").NewDoc(), data{"n": i})
		}
		if err := errors.Join(err, w.Close()); err != nil {
			t.Fatal(err)
		}
	})
}
