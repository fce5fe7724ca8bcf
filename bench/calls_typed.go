package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/bench/harness"
	"github.com/firestorex/firestorex/queue"
)

func init() {
	harness.Register(harness.Table{Name: "typed-calls", Title: "Patches, totals, listeners and jobs", Run: func(b *harness.B) {
		for _, size := range []int{small, 100_000} {
			env := b.Emulator(shortLink)
			env.Seed("items", few, size)
			row := func(name string, least int) harness.Row {
				return harness.Row{Name: fmt.Sprintf("%s, %s B", name, count(size)), Env: env, Least: least, Budget: 200 * time.Millisecond}
			}
			typedWrites(b, env, row, size)
			typedReads(b, env, row)
			queueCalls(b, env, row, size)
		}
	}, Note: "Each beside the official calls that do the same. The official `Patch` is an update and a get, since ours returns the whole document. " +
		"Its unique value is a transaction that queries for the value first. Its jobs are plain creates, which no queue could schedule."})
}

// A rowMaker returns the row for a call that needs at least so many round trips.
type rowMaker func(name string, least int) harness.Row

func typedWrites(b *harness.B, env *harness.Env, row rowMaker, size int) {
	items := openRepo(b, env, "items")
	b.Compare(row("`Patch`", 1), harness.Ours(func(ctx context.Context, _ int) error {
		return harness.Err(items.Patch(ctx, harness.ID(0), harness.Item{N: int64(fresh())}, "", "n"))
	}), harness.Rival(official, func(ctx context.Context, i int) error {
		return errors.Join(update(env.Official)(ctx, 0), getTyped(env.Official)(ctx, i))
	}))

	doc, err := items.Get(b.Ctx, harness.ID(4))
	b.Check(err)
	snap, err := itemRef(env.Official, "items", 5).Get(b.Ctx)
	b.Check(err)
	updated := snap.UpdateTime
	b.Compare(row("`UpdateIf`", 1), harness.Ours(func(ctx context.Context, _ int) (err error) {
		doc.Version, err = items.UpdateIf(ctx, doc.ID, doc.Version, firestore.Update{Path: "n", Value: fresh()})
		return err
	}), harness.Rival(official, func(ctx context.Context, _ int) error {
		result, err := snap.Ref.Update(ctx, []firestore.Update{{Path: "n", Value: fresh()}}, firestore.LastUpdateTime(updated))
		if err == nil {
			updated = result.UpdateTime
		}
		return err
	}))

	b.Compare(row("`Upsert`", 2), harness.Ours(func(ctx context.Context, _ int) error {
		return harness.Err(items.Upsert(ctx, harness.ID(2), func(item *harness.Item) error { item.N++; return nil }))
	}), harness.Rival(official, func(ctx context.Context, _ int) error {
		return increment(ctx, env.Official, env.Official.RunTransaction, 3)
	}))

	type member struct {
		Email string `firestore:"email" firestorex:"unique"`
		Text  string `firestore:"text"`
	}
	text := harness.NewItem(0, size).Text
	members, err := firestorex.NewRepo[member](env.Client, "members")
	b.Check(err)
	others := env.Official.Collection("others")
	b.Compare(row("`Add` with a unique value", 2), harness.Ours(func(ctx context.Context, _ int) error {
		return harness.Err(members.Add(ctx, member{fmt.Sprint(fresh()), text}))
	}), harness.Rival(official, func(ctx context.Context, _ int) error {
		m := member{fmt.Sprint(fresh()), text}
		return env.Official.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error {
			holders, err := tx.Documents(others.Where("email", "==", m.Email).Limit(1)).GetAll()
			return errors.Join(wantCount(len(holders), 0, err), tx.Create(others.NewDoc(), m))
		})
	}))
}

func typedReads(b *harness.B, env *harness.Env, row rowMaker) {
	ours, theirs := openRepo(b, env, "items").OrderBy("n", firestore.Asc), env.Official.Collection("items").OrderBy("n", firestore.Asc)
	b.Compare(row("`First`", 1), harness.Ours(func(ctx context.Context, _ int) error { return harness.Err(ours.First(ctx)) }),
		harness.Rival(official, func(ctx context.Context, _ int) error { return harness.Err(listItems(ctx, theirs.Limit(1))) }))
	b.Compare(row("`Sum`", 1), harness.Ours(func(ctx context.Context, _ int) error { return harness.Err(ours.Sum(ctx, "n")) }),
		harness.Rival(official, func(ctx context.Context, _ int) error {
			return harness.Err(theirs.NewAggregationQuery().WithSum("n", "sum").Get(ctx))
		}))
	b.Compare(row("`Avg`", 1), harness.Ours(func(ctx context.Context, _ int) error {
		_, _, err := ours.Avg(ctx, "n")
		return err
	}), harness.Rival(official, func(ctx context.Context, _ int) error {
		return harness.Err(theirs.NewAggregationQuery().WithAvg("n", "avg").Get(ctx))
	}))
	b.Compare(row("`Watch` of 10, to the first snapshot", 1), harness.Ours(firstSnapshot(ours, few)),
		harness.Rival(official, func(ctx context.Context, _ int) error {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			snapshot, err := theirs.Snapshots(ctx).Next()
			if err != nil {
				return err
			}
			return each(snapshot.Documents, few, decode)
		}))
}

// firstSnapshot watches q until its first snapshot, which must hold want documents.
func firstSnapshot(q firestorex.Query[harness.Item], want int) harness.Op {
	return func(ctx context.Context, _ int) error {
		for snapshot, err := range q.Watch(ctx) {
			return wantCount(len(snapshot.Docs), want, err)
		}
		return errors.New("the watch gave no snapshot")
	}
}

func queueCalls(b *harness.B, env *harness.Env, row rowMaker, size int) {
	jobs, job := openQueue(b, env.Client, "jobs", nil), harness.NewItem(0, size)
	create := harness.Rival(official, func(ctx context.Context, _ int) error {
		return harness.Err(env.Official.Collection("plain").NewDoc().Create(ctx, job))
	})
	b.Compare(row("`Enqueue` with `At`", 1), harness.Ours(func(ctx context.Context, _ int) error {
		return harness.Err(jobs.Enqueue(ctx, job, queue.At(time.Now().Add(time.Hour))))
	}), create)
	b.Compare(row("`Enqueue` with `Key`", 1), harness.Ours(func(ctx context.Context, _ int) error {
		return harness.Err(jobs.Enqueue(ctx, job, queue.Key(fmt.Sprint(fresh()))))
	}), create)
	b.Compare(row("`Queue.Status`", 0), harness.Ours(func(ctx context.Context, _ int) error { return harness.Err(jobs.Status(ctx)) }))
}
