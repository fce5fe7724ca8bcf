// Quickstart shows seven of Firestore's best practices on one client. It starts
// its own in-memory server, so it needs no project, credentials or emulator.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"time"

	"cloud.google.com/go/firestore"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/cursor"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/queue"
	"github.com/firestorex/firestorex/sharded"
	"github.com/firestorex/firestorex/stale"
)

// A Customer is stored with the official SDK's struct tags.
type Customer struct {
	Name   string `firestore:"name"`
	Points int    `firestore:"points"`
}

// An Email is a job in a queue.
type Email struct {
	Subject string `firestore:"subject"`
}

// A tour holds what the steps share.
type tour struct {
	server    *firestoretest.Server
	client    *firestorex.Client
	customers *firestorex.Repo[Customer]
	firstID   string
}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	server, err := firestoretest.Start(nil)
	if err != nil {
		return err
	}
	defer server.Close()

	// This is the one line to change: it takes what firestore.NewClient takes.
	client, err := firestorex.NewClient(ctx, "quickstart", server.ClientOptions()...)
	if err != nil {
		return err
	}
	defer client.Close()

	customers, err := firestorex.NewRepo[Customer](client, "customers")
	if err != nil {
		return err
	}
	t := &tour{server: server, client: client, customers: customers}
	for _, step := range []func(context.Context) error{
		t.scatterIDs, t.pageWithCursors, t.drainAQueue, t.retryATransaction, t.readStale, t.fanOut, t.countInShards,
	} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// IDs that count up send every new write to one server. Scattered ones do not.
func (t *tour) scatterIDs(ctx context.Context) error {
	fmt.Println("1. Scattered IDs")
	for n := 1; n <= 3; n++ {
		name := fmt.Sprint("Customer", n)
		id, err := ids.Scatter(name)
		if err != nil {
			return err
		}
		if _, err := t.customers.Create(ctx, id, Customer{Name: name, Points: 10 * n}); err != nil {
			return err
		}
		t.firstID = cmp.Or(t.firstID, id)
		fmt.Printf("   %s is stored as %s\n", name, id)
	}
	return nil
}

// An offset is billed for every document that it skips. A cursor is free.
func (t *tour) pageWithCursors(ctx context.Context) error {
	fmt.Println("2. Cursor pages")
	key := make([]byte, 32) // seals the tokens; a service keeps its key secret and stable
	rand.Read(key)
	pager, err := cursor.NewPager(key)
	if err != nil {
		return err
	}
	byPoints := t.customers.OrderBy("points", firestore.Desc)
	for n, token := 1, ""; n == 1 || token != ""; n++ {
		page, err := byPoints.Page(ctx, pager, 2, token)
		if err != nil {
			return err
		}
		for _, customer := range page.Docs {
			fmt.Printf("   page %d: %s\n", n, customer.Data.Name)
		}
		token = page.Next
	}
	return nil
}

// A query that starts at the front of a queue steps over all that was deleted.
// Drain starts at a checkpoint, and still loses nothing.
func (t *tour) drainAQueue(ctx context.Context) error {
	fmt.Println("3. Queue draining")
	emails, err := queue.OpenTyped[Email](t.client, t.client.Collection("emails"), &queue.Options{Workers: 1})
	if err != nil {
		return err
	}
	for _, subject := range []string{"Welcome", "Your receipt"} {
		if _, err := emails.Enqueue(ctx, Email{Subject: subject}); err != nil {
			return err
		}
	}
	_, err = emails.Drain(ctx, func(_ context.Context, job *queue.Job[Email]) error {
		fmt.Printf("   sent %q\n", job.Value.Subject)
		return nil
	})
	return err
}

// Contention aborts transactions. They run again, and take effect once.
func (t *tour) retryATransaction(ctx context.Context) error {
	fmt.Println("4. Transaction retries")
	t.server.Inject(firestoretest.Reject(codes.Aborted).On(firestoretest.Commit).Times(2))
	attempts := 0
	var customer Customer
	err := t.client.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) (err error) {
		attempts++
		customer, err = t.customers.In(tx).Mutate(t.firstID, func(c *Customer) error {
			c.Points += 5
			return nil
		})
		return err
	})
	if err != nil {
		return err
	}
	fmt.Printf("   %s has %d points after %d attempts\n", customer.Name, customer.Points, attempts)
	return nil
}

// A read from 15 seconds ago can be answered by the nearest replica alone.
func (t *tour) readStale(ctx context.Context) error {
	fmt.Println("5. Stale reads")
	t.server.Advance(time.Minute)
	if err := t.customers.Update(ctx, t.firstID, firestore.Update{Path: "points", Value: 99}); err != nil {
		return err
	}
	past, err := t.customers.Get(stale.Context(ctx), t.firstID)
	if err != nil {
		return err
	}
	fmt.Printf("   Customer1 has 99 points now; the snapshot from 15 seconds ago shows %d\n", past.Data.Points)
	return nil
}

// Reads that do not depend on each other need not wait for each other.
func (t *tour) fanOut(ctx context.Context) error {
	fmt.Println("6. Fan-out")
	g := firestorex.NewGroup(ctx)
	customer := firestorex.Go(g, func(ctx context.Context) (firestorex.Doc[Customer], error) {
		return t.customers.Get(ctx, t.firstID)
	})
	total := firestorex.Go(g, t.customers.Find().Count)
	if err := g.Wait(); err != nil {
		return err
	}
	fmt.Printf("   %s is one of %d customers\n", customer.Value().Data.Name, total.Value())
	return nil
}

// One document takes only so many writes a second. A counter spreads them.
func (t *tour) countInShards(ctx context.Context) error {
	fmt.Println("7. Sharded counters")
	visits, err := sharded.NewCounter(t.client, t.client.Doc("counters/visits"), nil)
	if err != nil {
		return err
	}
	var visitors errgroup.Group
	for range 100 {
		visitors.Go(func() error { return visits.Add(ctx, 1) })
	}
	if err := visitors.Wait(); err != nil {
		return err
	}
	total, err := visits.Value(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("   100 visitors at once were counted as %d\n", total)
	return nil
}
