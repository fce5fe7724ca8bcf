package lostvalue

import (
	"context"
	"errors"
	"fmt"

	"cases/lostvalue/model"
	"cloud.google.com/go/firestore"
)

type (
	Post struct {
		*Base
		Title string `help:"see firestore: the manual"`
	}
	fields map[string]any
)

func newPost() *Post { return &Post{Base: &Base{}} }

func (fields) normalize() {}

func embeddedPointers(ctx context.Context, ref *firestore.DocumentRef, p Post) {
	ref.Set(ctx, Post{Title: "x"}) // want `Post.Base is an embedded pointer`

	ref.Set(ctx, p)
	ref.Set(ctx, newPost())
	ref.Set(ctx, struct{ P []Post }{P: []Post{{Base: &Base{}}}})
	ref.Set(ctx, model.NewUser())
}

func errorsAndSnapshots(ctx context.Context, ref *firestore.DocumentRef, snap *firestore.DocumentSnapshot, err error) {
	ref.Set(ctx, map[string]any{"cause": err})                                  // want `the value is an error`
	ref.Update(ctx, []firestore.Update{{Path: "cause", Value: errors.New("")}}) // want `the value is an error`
	ref.Set(ctx, snap)                                                          // want `none of its fields`

	ref.Set(ctx, map[string]any{"cause": err.Error()})
	ref.Set(ctx, snap.Data())
}

func changedBeforeTheWrite(ctx context.Context, c *firestore.Client, ref *firestore.DocumentRef, n uint64) {
	overwritten := map[string]any{"n": n}
	overwritten["n"] = int64(n)
	ref.Set(ctx, overwritten)

	storedTwice := map[string]any{}
	storedTwice["n"] = n
	storedTwice["n"] = int64(n)
	ref.Set(ctx, storedTwice)

	byMethod := fields{"n": n}
	byMethod.normalize()
	ref.Set(ctx, byMethod)

	envelope := Envelope{Body: n}
	envelope.Body = int64(n)
	ref.Set(ctx, &envelope)

	updates := []firestore.Update{{Path: "n", Value: n}}
	updates[0].Value = int64(n)
	ref.Update(ctx, updates)

	aliased := map[string]any{"n": n}
	alias := aliased
	delete(alias, "n")
	ref.Set(ctx, aliased)

	outside := map[string]any{"n": n}
	clean(outside)
	c.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error { return tx.Set(ref, outside) })
}

func unchangedBeforeTheWrite(ctx context.Context, c *firestore.Client, ref *firestore.DocumentRef, n uint64) {
	data := map[string]any{"n": n} // want `is refused`
	data["other"] = uint(1)        // want `is refused`
	fmt.Println(data["n"], len(data))
	c.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error { return tx.Set(ref, data) })
}

func helpersThatChoose(ctx context.Context, ref *firestore.DocumentRef, n uint64) {
	saveOrMerge(ctx, ref, Base{}, false)
	saveIfPlain(ctx, ref, n)
	saveNumber(ctx, ref, n)
}

func saveOrMerge(ctx context.Context, ref *firestore.DocumentRef, v any, merge bool) {
	if merge {
		ref.Set(ctx, v, firestore.MergeAll)
	} else {
		ref.Set(ctx, v)
	}
}

func isPlain(any) bool { return false }

func saveIfPlain(ctx context.Context, ref *firestore.DocumentRef, v any) {
	if isPlain(v) {
		ref.Set(ctx, Envelope{v})
	}
}

func saveNumber[T int64 | uint64](ctx context.Context, ref *firestore.DocumentRef, v T) {
	if _, ok := any(v).(uint64); !ok {
		ref.Set(ctx, Envelope{v})
	}
}
