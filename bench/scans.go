package main

import (
	"context"
	"crypto/sha256"
	"sync/atomic"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex/bench/harness"
	"github.com/firestorex/firestorex/cursor"
)

// loopPage is the page size of the hand-written cursor loop.
const loopPage = 500

func init() {
	harness.Register(harness.Table{Name: "results", Title: "Large results", Run: results,
		Note: "A whole collection by each route, with a consumer that does nothing more. " +
			"On the emulator, one round of the larger size can take half as long again as the next, for either client."})
	harness.Register(harness.Table{Name: "scan", Title: "Full scans", Run: scans,
		Note: "The consumer decodes each document and hashes 16 KB. The cursor loop is Google's recipe, 500 documents a query. " +
			"Tuned code reads one stream, as docstore does, and so starts over if that breaks. " +
			"The emulator goes through the whole collection for each page, which the service does not: it gets the smaller one, and flatters the first ratio."})
}

func results(b *harness.B) {
	for _, size := range []struct{ n, rounds int }{{b.Size(10_000, 100), 9}, {b.Size(100_000, 1000), 7}} {
		env, n := b.Emulator(link), size.n
		env.Seed("items", n, small)
		row := func(call string) harness.Row {
			r := callRow(env, call+" of "+count(n))
			r.Metric, r.Ops, r.Rounds, r.Cold = harness.Total, 1, size.rounds, n > 10_000
			return r
		}
		versus(b, row("Query"), queryAll("items", n, skip))
		b.Compare(row("Repo.All"), harness.Ours(repoAll(openRepo(b, env, "items"), n, idle)),
			harness.Rival(official, queryAll("items", n, decode)(env.Official)))
		versusRaw(b, row("Raw RunQuery"), rawQuery(env, "items", n))
	}
}

func scans(b *harness.B) {
	scan(b, b.Embedded(link, nil), b.Size(100_000, 2000))
	scan(b, b.Emulator(link), b.Size(10_000, 1000))
}

var block [16 << 10]byte

func work() { sha256.Sum256(block[:]) }

func consume(snap *firestore.DocumentSnapshot) error {
	work()
	return decode(snap)
}

func scan(b *harness.B, env *harness.Env, n int) {
	env.Seed("items", n, small)
	store := openDocstore(b, env, "items")
	b.Check(queryAll("items", n, skip)(env.Official)(b.Ctx, 0)) // warms the server
	loop := harness.Rival("cursor loop", func(ctx context.Context, _ int) error { return cursorLoop(ctx, env.Official.Collection("items"), n) })
	row := harness.Row{Name: "`Repo.All` of " + count(n), Env: env, Least: 1, Metric: harness.Total, Ops: 1, Rounds: 3, Cold: true, Target: harness.AtLeast(2)}
	b.Compare(row, harness.Ours(repoAll(openRepo(b, env, "items"), n, work)), loop,
		harness.Rival(tuned, queryAll("items", n, consume)(env.Official)),
		harness.Rival(viaDocstore, func(ctx context.Context, _ int) error {
			got := 0
			err := eachStored(ctx, store.Query(), func(*storeItem) { work(); got++ })
			return wantCount(got, n, err)
		}))

	row.Name, row.Least, row.Target = "`cursor.Scan` of "+count(n)+", 4 workers", 0, harness.Target{}
	b.Compare(row, harness.Ours(func(ctx context.Context, _ int) error {
		var got atomic.Int64
		err := cursor.Scan(ctx, env.Client.Collection("items").Query, 4, func(_ context.Context, snap *firestore.DocumentSnapshot) error {
			got.Add(1)
			return consume(snap)
		})
		return wantCount(int(got.Load()), n, err)
	}), harness.Rival(tuned, queryAll("items", n, consume)(env.Official)))
}

func cursorLoop(ctx context.Context, items *firestore.CollectionRef, want int) error {
	q := items.OrderBy(firestore.DocumentID, firestore.Asc).Limit(loopPage)
	for got := 0; ; {
		snaps, err := q.Documents(ctx).GetAll()
		if err != nil {
			return err
		}
		for _, snap := range snaps {
			if err := consume(snap); err != nil {
				return err
			}
		}
		if got += len(snaps); len(snaps) < loopPage {
			return wantCount(got, want, nil)
		}
		q = q.StartAfter(snaps[len(snaps)-1])
	}
}
