package main

import (
	"context"
	"errors"

	"cloud.google.com/go/firestore"
	"gocloud.dev/docstore"

	"github.com/firestorex/firestorex/bench/harness"
)

func init() {
	harness.Register(harness.Table{Name: "repo-calls", Title: "Repo's calls", Run: func(b *harness.B) {
		env := b.Emulator(shortLink)
		env.Seed("items", few, small)
		repoReads(b, env)
		repoWrites(b, env)
	}, Note: "`Repo` beside the official calls that do the same, with `DataTo` where it decodes. Documents of 100 B, one caller."})
}

func repoReads(b *harness.B, env *harness.Env) {
	repo, store := openRepo(b, env, "items"), openDocstore(b, env, "items")
	b.Compare(callRow(env, "Get"), harness.Ours(repoGet(repo)),
		harness.Rival(official, getTyped(env.Official)),
		harness.Rival(viaDocstore, func(ctx context.Context, i int) error { return store.Get(ctx, &storeItem{ID: harness.ID(i % few)}) }))

	ids := make([]string, few)
	for i := range ids {
		ids[i] = harness.ID(i)
	}
	b.Compare(callRow(env, "GetMany of 10"),
		harness.Ours(func(ctx context.Context, _ int) error { return harness.Err(repo.GetMany(ctx, ids...)) }),
		harness.Rival(official, func(ctx context.Context, _ int) error {
			snaps, err := env.Official.GetAll(ctx, itemRefs(env.Official, "items", few))
			for _, snap := range snaps {
				err = errors.Join(err, decode(snap))
			}
			return err
		}),
		harness.Rival(viaDocstore, func(ctx context.Context, _ int) error { return getStored(ctx, store, ids) }))

	b.Compare(callRow(env, "All of 10"), harness.Ours(repoAll(repo, few, idle)),
		harness.Rival(official, queryAll("items", few, decode)(env.Official)))

	pager := newPager(b)
	b.Compare(callRow(env, "Page of 10"),
		harness.Ours(func(ctx context.Context, _ int) error {
			return harness.Err(repo.Page(ctx, pager, repo.Query(), few, ""))
		}),
		harness.Rival(official, onItems(func(ctx context.Context, items *firestore.CollectionRef, _ int) error {
			return each(items.Limit(few).Documents(ctx), few, decode)
		})(env.Official)))

	b.Compare(callRow(env, "Count"),
		harness.Ours(func(ctx context.Context, _ int) error { return harness.Err(repo.Count(ctx, repo.Query())) }),
		harness.Rival(official, countItems(env.Official)))
}

func getStored(ctx context.Context, store *docstore.Collection, ids []string) error {
	actions := store.Actions()
	for _, id := range ids {
		actions.Get(&storeItem{ID: id})
	}
	return actions.Do(ctx)
}

func repoWrites(b *harness.B, env *harness.Env) {
	items, written, store := openRepo(b, env, "items"), openRepo(b, env, "written"), openDocstore(b, env, "written")
	b.Compare(callRow(env, "Set"), harness.Ours(repoSet(written, small)),
		harness.Rival(official, set(small)(env.Official)),
		harness.Rival(viaDocstore, func(ctx context.Context, i int) error {
			return store.Put(ctx, newStoreItem(harness.ID(i%spread), harness.NewItem(fresh(), small)))
		}))
	compare := func(name string, theirs clientOp, ours harness.Op) {
		b.Compare(callRow(env, name), harness.Ours(ours), harness.Rival(official, theirs(env.Official)))
	}
	compare("Add", add, func(ctx context.Context, _ int) error {
		return harness.Err(written.Add(ctx, harness.NewItem(0, small)))
	})
	compare("Create", create, func(ctx context.Context, _ int) error {
		return harness.Err(written.Create(ctx, harness.ID(fresh()), harness.NewItem(0, small)))
	})
	compare("Update", update, func(ctx context.Context, i int) error {
		return items.Update(ctx, harness.ID(i%few), firestore.Update{Path: "n", Value: fresh()})
	})
	compare("Delete", remove, func(ctx context.Context, _ int) error { return written.Delete(ctx, harness.ID(fresh())) })

	doc, err := items.Get(b.Ctx, harness.ID(0))
	b.Check(err)
	compare("Replace", replace(b, env), func(ctx context.Context, _ int) (err error) {
		doc, err = items.Replace(ctx, doc.ID, harness.NewItem(fresh(), small), doc.Version)
		return err
	})

	row := callRow(env, "Mutate")
	row.Least = 2
	b.Compare(row, harness.Ours(func(ctx context.Context, _ int) error { return repoIncrement(ctx, items, 2) }),
		harness.Rival(official, func(ctx context.Context, _ int) error {
			return increment(ctx, env.Official, env.Official.RunTransaction, 3)
		}))
}

// replace rewrites item 1 if it is as the last operation left it.
func replace(b *harness.B, env *harness.Env) clientOp {
	snap, err := itemRef(env.Official, "items", 1).Get(b.Ctx)
	b.Check(err)
	version := snap.UpdateTime
	return onItems(func(ctx context.Context, items *firestore.CollectionRef, _ int) error {
		item := harness.NewItem(fresh(), small)
		fields := []firestore.Update{{Path: "n", Value: item.N}, {Path: "name", Value: item.Name}, {Path: "open", Value: item.Open}, {Path: "text", Value: item.Text}}
		result, err := items.Doc(harness.ID(1)).Update(ctx, fields, firestore.LastUpdateTime(version))
		if err == nil {
			version = result.UpdateTime
		}
		return err
	})
}
