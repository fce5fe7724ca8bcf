// Migrate moves a collection from sequential IDs to scattered ones while an
// application keeps writing to it, and draws a progress bar.
//
// It runs on the embedded server, at the pace of a cold collection.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"cloud.google.com/go/firestore"
	"golang.org/x/sync/errgroup"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/bulk"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/migrate"
)

const customers = 500

type customer struct {
	Orders int `firestore:"orders"`
}

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	srv, err := firestoretest.Start(&firestoretest.Options{NoNetwork: true})
	if err != nil {
		return err
	}
	defer srv.Close()
	client, err := firestorex.NewClient(ctx, "demo", srv.ClientOptions()...)
	if err != nil {
		return err
	}
	defer client.Close()

	from, to := client.Collection("customers"), client.Collection("customers_v2")
	if err := seed(ctx, client, from); err != nil {
		return err
	}
	m, err := migrate.New(client, from, to, &migrate.Options{
		NewID:    ids.Scatter,
		OldID:    ids.Unscatter,
		Refresh:  250 * time.Millisecond,
		Progress: func(s migrate.Status) { fmt.Fprint(out, "\r", bar(s)) },
	})
	if err != nil {
		return err
	}
	repo, err := migrate.NewRepo[customer](m)
	if err != nil {
		return err
	}

	placed, err := migrateUnderTraffic(ctx, m, repo)
	if err != nil {
		return err
	}

	// The next deployment of the application uses the new collection.
	moved, err := migrate.NewTargetRepo[customer](m)
	if err != nil {
		return err
	}
	stored, err := countOrders(ctx, moved)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "\n%d orders were placed meanwhile, and %s holds %d\n", placed, to.ID, stored)

	removed, err := m.RemoveOld(ctx, nil)
	fmt.Fprintf(out, "%d documents were removed from %s\n", removed, from.ID)
	return err
}

func seed(ctx context.Context, client *firestorex.Client, coll *firestore.CollectionRef) error {
	w, err := bulk.NewWriter(ctx, client, nil)
	if err != nil {
		return err
	}
	for i := 0; i < customers && err == nil; i++ {
		//firestorevet:ignore sequentialid these are the IDs that the example migrates away from
		err = w.Create(coll.Doc(customerID(i)), customer{})
	}
	return errors.Join(err, w.Close())
}

// migrateUnderTraffic places orders until the migration has finished.
func migrateUnderTraffic(ctx context.Context, m *migrate.Migration, repo *firestorex.Repo[customer]) (placed int, err error) {
	g, ctx := errgroup.WithContext(ctx)
	finished := make(chan struct{})
	g.Go(func() error {
		defer close(finished)
		return m.Run(ctx)
	})
	g.Go(func() error {
		for tick := time.Tick(20 * time.Millisecond); ; placed++ {
			select {
			case <-finished:
				return nil
			case <-tick:
			}
			if err := placeOrder(ctx, repo, customerID(rand.IntN(customers))); err != nil {
				return err
			}
		}
	})
	err = g.Wait()
	return placed, err
}

// placeOrder is the application's code, which does not know of the migration.
func placeOrder(ctx context.Context, repo *firestorex.Repo[customer], id string) error {
	return repo.Update(ctx, id, firestore.Update{Path: "orders", Value: firestore.Increment(1)})
}

func countOrders(ctx context.Context, repo *firestorex.Repo[customer]) (total int, err error) {
	docs, err := repo.Find().List(ctx)
	for _, doc := range docs {
		total += doc.Data.Orders
	}
	return total, err
}

func customerID(i int) string { return fmt.Sprintf("Customer%d", i) }

// bar draws how far the present phase has come.
func bar(s migrate.Status) string {
	const width = 30
	percent := s.Percent
	if s.Phase == migrate.Copying || s.Phase == migrate.Verifying {
		percent = 100 * s.Visited / max(s.Total, 1)
	}
	filled := strings.Repeat("#", width*percent/100)
	return fmt.Sprintf("%-9s [%-*s] %3d%%", s.Phase, width, filled, percent)
}
