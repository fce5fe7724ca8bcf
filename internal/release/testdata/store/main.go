// This program is built with the last release. Its arguments are a project, the name of
// something to store there, and that task's own arguments. It prints, as JSON, what an
// application would have kept outside Firestore.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/cursor"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/indexes"
	. "github.com/firestorex/firestorex/internal/release/testdata/store/sample"
	"github.com/firestorex/firestorex/migrate"
	"github.com/firestorex/firestorex/queue"
	"github.com/firestorex/firestorex/sharded"
)

var (
	ctx    = context.Background()
	client *firestorex.Client
)

func main() {
	task, config := os.Args[2], firestorex.Config{}
	if task == "receipts" {
		config.Receipts = "receipts"
	}
	client = Must(firestorex.NewClientWithConfig(ctx, os.Args[1], config))
	defer client.Close()
	var kept any
	switch task {
	case "documents":
		kept = documents()
	case "rows":
		kept = rows()
	case "counter":
		counter := Must(sharded.NewCounter(client, client.Doc("stats/orders"), nil))
		Check(errors.Join(counter.Add(ctx, 20), counter.Add(ctx, 30), counter.Add(ctx, 1<<60))) // the last levels the shards
	case "receipts":
		CountTwice(client)
	case "enqueue":
		Must(jobs().Enqueue(ctx, map[string]any{"text": strings.Repeat("x", Must(strconv.Atoi(os.Args[3])))}))
	case "reject":
		Must(jobs().Drain(ctx, func(context.Context, *queue.Item) error { return queue.Reject(errors.New("broken")) }))
	case "migration":
		migrateUntil(migrate.Phase(os.Args[3]))
	case "index file":
		stamps := Must(sharded.NewTimestamps("rows", "At", 3, nil))
		kept = Must(indexes.Merge(nil, stamps.Indexes(), jobs().Indexes()))
	default:
		panic("unknown task " + task)
	}
	Check(json.NewEncoder(os.Stdout).Encode(kept))
}

func documents() firestorex.Version {
	Must(Must(firestorex.NewRepo[Lossy](client, "docs")).Set(ctx, Must(ids.Keyed(Secret, "ada@example.com")), Lossy{Day: Day(time.Now())}))
	return Must(Must(firestorex.NewRepo[Whole](client, "docs")).Set(ctx, Must(ids.Scatter("a/é")), NewWhole(client))).Version
}

func rows() map[string]Tokens {
	repo, stamps := Must(firestorex.NewRepo[Row](client, "rows")), Must(sharded.NewTimestamps("rows", "At", 3, nil))
	for n := range int64(6) {
		Must(repo.Add(ctx, Row{
			N: n, Kind: []string{"even", "odd"}[n%2], Long: strings.Repeat(fmt.Sprint(n), 10_000), At: time.Unix(n, 0), Shard: stamps.Shard(),
		}))
	}
	pager, kept := Must(cursor.NewPager(Secret)), map[string]Tokens{}
	for name, q := range Queries(client) {
		second := Must(pager.Page(ctx, q, 2, Must(pager.Page(ctx, q, 2, "")).Next))
		kept[name] = Tokens{Next: second.Next, Prev: second.Prev}
	}
	return kept
}

func jobs() *queue.Queue { return Must(queue.Open(client, client.Collection("jobs"), nil)) }

func migrateUntil(phase migrate.Phase) {
	running, stop := context.WithCancel(ctx)
	defer stop()
	err := Migration(client, func(s migrate.Status) {
		if s.Phase == phase {
			stop()
		}
	}).Run(running)
	if !errors.Is(err, context.Canceled) {
		Check(err)
	}
}
