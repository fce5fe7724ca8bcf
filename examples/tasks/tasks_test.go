// The first test of docs/getting-started.md.

package main

import (
	"errors"
	"testing"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
)

func newStore(t *testing.T, server *firestoretest.Server) *Store {
	store, err := NewStore(server.Client(t))
	if err != nil {
		t.Fatal(err)
	}
	return store
}

func TestFinish(t *testing.T) {
	ctx, store := t.Context(), newStore(t, firestoretest.New(t))
	task, err := store.Add(ctx, "Buy milk")
	if err != nil {
		t.Fatal(err)
	}
	if err := store.Finish(ctx, task.ID); err != nil {
		t.Fatal(err)
	}
	if err := store.Finish(ctx, task.ID); !errors.Is(err, ErrAlreadyDone) {
		t.Errorf("finishing it again: %v", err)
	}
	if err := store.Finish(ctx, "no-such-task"); !errors.Is(err, firestorex.ErrNotFound) {
		t.Errorf("finishing a missing task: %v", err)
	}
	if tasks, err := store.Unfinished(ctx); err != nil || len(tasks) != 0 {
		t.Errorf("Unfinished = %v, %v; want none", tasks, err)
	}
}
