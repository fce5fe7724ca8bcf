// This program is built with the last release. It stores one of everything that has a
// format of its own, and prints what an application would have kept outside Firestore.
package main

import (
	"context"
	"encoding/json"
	"math/big"
	"os"
	"time"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/cursor"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/sharded"
)

type order struct {
	Number  int64             `firestore:"number"`
	Labels  map[string]string `firestore:"labels"`
	Lines   []line            `firestore:"lines"`
	UUID    [16]byte          `firestore:"uuid"`
	Total   big.Int           `firestore:"total"` // which that release stored as {}
	Created time.Time         `firestore:"created,serverTimestamp"`
	Shard   int               `firestore:"shard"`
}

type line struct {
	Price float64
	Blob  []byte
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func main() {
	ctx, secret := context.Background(), []byte(os.Args[2])
	client := must(firestorex.NewClientWithConfig(ctx, os.Args[1], firestorex.Config{Receipts: "receipts"}))
	defer client.Close()
	orders := must(firestorex.NewRepo[order](client, "orders"))
	stamps := must(sharded.NewTimestamps("orders", "created", 3, nil))
	counter := must(sharded.NewCounter(client, client.Doc("stats/orders"), nil))

	var version firestorex.Version
	for n := range int64(5) {
		version = must(orders.Create(ctx, must(ids.Scatter(string(rune('a'+n)))), order{
			Number: n, Labels: map[string]string{"odd name": "é"}, Lines: []line{{19.99, []byte{0, 1}}}, UUID: [16]byte{15: 7}, Shard: stamps.Shard(),
		})).Version
		must(0, counter.Add(ctx, 10))
	}
	must(0, counter.Add(ctx, 1<<60)) // which levels the shards
	must(orders.Set(ctx, must(ids.Keyed(secret, "ada@example.com")), order{Number: -1, Shard: 9}))
	q := orders.Query().Where("number", ">=", 0).OrderBy("number", firestore.Asc)
	pager := must(cursor.NewPager(secret))
	second := must(orders.Page(ctx, pager, q, 2, must(orders.Page(ctx, pager, q, 2, "")).Next))
	must(0, json.NewEncoder(os.Stdout).Encode(map[string]string{"Version": string(version), "Next": second.Next, "Prev": second.Prev}))
}
