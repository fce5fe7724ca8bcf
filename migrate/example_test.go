package migrate_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/migrate"
)

// Sequential IDs move to scattered ones, while the application goes on using
// the IDs that it knows.
func Example() {
	ctx := context.Background()
	client, stop := exampleClient(ctx)
	defer stop()

	m, err := migrate.New(client, client.Collection("customers"), client.Collection("customers_v2"), &migrate.Options{
		NewID:   ids.Scatter,
		OldID:   ids.Unscatter,
		Refresh: time.Millisecond, // keeps this example short
	})
	if err != nil {
		panic(err)
	}
	if err := m.Set(ctx, "Customer2", map[string]any{"name": "Grace"}); err != nil {
		panic(err)
	}
	if err := m.Run(ctx); err != nil {
		panic(err)
	}

	snap, err := m.Get(ctx, "Customer1")
	if err != nil {
		panic(err)
	}
	fmt.Println(snap.Ref.ID, "is", snap.Data()["name"])
	removed, err := m.RemoveOld(ctx, nil)
	if err != nil {
		panic(err)
	}
	fmt.Println("removed", removed)
	// Output:
	// Customer1 is Ada
	// removed 2
}

type Customer struct {
	Name  string `firestore:"name"`
	Cents int64  `firestore:"cents"`
	Tier  string `firestore:"tier"`
}

func ExampleNewRepo() {
	ctx := context.Background()
	client, stop := exampleClient(ctx)
	defer stop()

	m, err := migrate.New(client, client.Collection("customers"), client.Collection("customers_v2"), &migrate.Options{
		NewID: ids.Scatter,
		OldID: ids.Unscatter,
	})
	if err != nil {
		panic(err)
	}
	customers, err := migrate.NewRepo[Customer](m) // was firestorex.NewRepo[Customer](client, "customers")
	if err != nil {
		panic(err)
	}

	if err := customers.Update(ctx, "Customer1", firestore.Update{Path: "cents", Value: firestore.Increment(250)}); err != nil {
		panic(err)
	}
	copies, err := client.Collection("customers_v2").Documents(ctx).GetAll()
	if err != nil {
		panic(err)
	}
	fmt.Println(copies[0].Data())
	// Output: map[cents:250 name:Ada]
}

func ExampleNewTargetRepo() {
	ctx := context.Background()
	client, stop := exampleClient(ctx)
	defer stop()
	m, err := migrate.New(client, client.Collection("customers"), client.Collection("customers_v2"), &migrate.Options{
		NewID:   ids.Scatter,
		OldID:   ids.Unscatter,
		Refresh: time.Millisecond, // keeps this example short
	})
	if err != nil {
		panic(err)
	}
	if err := m.Run(ctx); err != nil {
		panic(err)
	}

	customers, err := migrate.NewTargetRepo[Customer](m) // was migrate.NewRepo[Customer](m)
	if err != nil {
		panic(err)
	}
	id, err := ids.Scatter("Customer2")
	if err != nil {
		panic(err)
	}
	if _, err := customers.Create(ctx, id, Customer{Name: "Grace"}); err != nil {
		panic(err)
	}

	old, err := client.Doc("customers/Customer2").Get(ctx)
	if err != nil {
		panic(err)
	}
	fmt.Println(old.Data()["name"])
	// Output: Grace
}

func ExampleBackfill() {
	ctx := context.Background()
	client, stop := exampleClient(ctx)
	defer stop()
	customers, err := firestorex.NewRepo[Customer](client, "customers")
	if err != nil {
		panic(err)
	}

	stats, err := migrate.Backfill(ctx, customers, "welcome-credit", func(c *Customer) error {
		c.Cents += 500
		return nil
	}, nil)
	if failed, ok := errors.AsType[*migrate.BackfillError](err); ok {
		for _, f := range failed.Failures {
			fmt.Println(f.Path, f.Err)
		}
	}
	fmt.Println(stats.Changed, err)

	stats, err = migrate.BackfillQuery(ctx, customers.Where("cents", ">=", 500), "gold-tier", func(c *Customer) error {
		c.Tier = "gold"
		return nil
	}, &migrate.BackfillOptions{DryRun: true})
	fmt.Println(stats.Changed, err)
	// Output:
	// 1 <nil>
	// 1 <nil>
}

// exampleClient returns a client of an embedded server that holds one customer.
func exampleClient(ctx context.Context) (client *firestorex.Client, stop func()) {
	srv, err := firestoretest.Start(nil)
	if err != nil {
		panic(err)
	}
	if client, err = firestorex.NewClient(ctx, "demo", srv.ClientOptions()...); err != nil {
		panic(err)
	}
	if _, err := client.Doc("customers/Customer1").Set(ctx, map[string]any{"name": "Ada"}); err != nil {
		panic(err)
	}
	return client, func() { _, _ = client.Close(), srv.Close() }
}
