package sharded_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"sync"
	"time"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/sharded"
)

// connect returns a client of a new in-memory server, and a function that closes both.
func connect(ctx context.Context) (*firestorex.Client, func()) {
	srv, err := firestoretest.Start(nil)
	if err != nil {
		log.Fatal(err)
	}
	client, err := firestorex.NewClient(ctx, srv.ProjectID(), srv.ClientOptions()...)
	if err != nil {
		log.Fatal(err)
	}
	return client, func() {
		client.Close()
		srv.Close()
	}
}

func ExampleCounter() {
	ctx := context.Background()
	client, done := connect(ctx)
	defer done()

	likes, err := sharded.NewCounter(client, client.Doc("posts/p1"), nil)
	if err != nil {
		panic(err)
	}
	var wg sync.WaitGroup
	for range 100 {
		wg.Go(func() {
			if err := likes.Add(ctx, 1); err != nil {
				panic(err)
			}
		})
	}
	wg.Wait()
	fmt.Println(likes.Value(ctx))
	// Output: 100 <nil>
}

// The like is counted only if it is the user's first.
func ExampleCounter_AddTx() {
	ctx := context.Background()
	client, done := connect(ctx)
	defer done()
	likes, err := sharded.NewCounter(client, client.Doc("posts/p1"), nil)
	if err != nil {
		panic(err)
	}

	for range 2 {
		err := client.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error {
			if err := tx.Create(client.Doc("posts/p1/likes/ada"), map[string]any{}); err != nil {
				return err
			}
			return likes.AddTx(tx, 1)
		})
		fmt.Println("liked:", err == nil)
	}
	fmt.Println(likes.Value(ctx))
	// Output:
	// liked: true
	// liked: false
	// 1 <nil>
}

func ExampleTimestamps() {
	ctx := context.Background()
	client, done := connect(ctx)
	defer done()

	stamps, err := sharded.NewTimestamps("trades", "at", 5, nil)
	if err != nil {
		panic(err)
	}
	trades := client.Collection("trades")
	for price := range 4 {
		trade := map[string]any{"price": price, "at": time.Unix(int64(price), 0), "shard": stamps.Shard()}
		if _, _, err := trades.Add(ctx, trade); err != nil {
			panic(err)
		}
	}
	newest, err := stamps.Query(trades.Query, firestore.Desc)
	if err != nil {
		panic(err)
	}
	docs, err := newest.Limit(3).Documents(ctx).GetAll()
	if err != nil {
		panic(err)
	}
	for _, doc := range docs {
		fmt.Println(doc.Data()["price"])
	}
	// Output:
	// 3
	// 2
	// 1
}

func ExampleTimestamps_Verify() {
	ctx := context.Background()
	client, done := connect(ctx)
	defer done()
	stamps, err := sharded.NewTimestamps("trades", "at", 5, nil)
	if err != nil {
		panic(err)
	}
	trades := client.Collection("trades")
	if _, err := trades.Doc("t1").Set(ctx, map[string]any{"at": time.Now()}); err != nil {
		panic(err)
	}

	err = stamps.Verify(ctx, client, trades.Query)
	if missed, ok := errors.AsType[*sharded.UnshardedError](err); ok {
		fmt.Println(missed.Count, missed.Paths)
	}
	// Output: 1 [trades/t1]
}
func ExampleTimestamps_Indexes() {
	stamps, err := sharded.NewTimestamps("trades", "at", 5, &sharded.TimestampOptions{
		Filters: [][]string{{"exchange"}},
	})
	if err != nil {
		panic(err)
	}
	spec := stamps.Indexes()
	for _, index := range spec.Indexes {
		var columns []string
		for _, field := range index.Fields {
			columns = append(columns, field.FieldPath+" "+string(field.Order))
		}
		fmt.Println(strings.Join(columns, ", "))
	}
	for _, override := range spec.FieldOverrides {
		fmt.Println("exempt", override.FieldPath)
	}
	// Output:
	// shard ASCENDING, at ASCENDING
	// shard ASCENDING, at DESCENDING
	// shard ASCENDING, exchange ASCENDING, at ASCENDING
	// shard ASCENDING, exchange ASCENDING, at DESCENDING
	// exempt at
	// exempt shard
}
