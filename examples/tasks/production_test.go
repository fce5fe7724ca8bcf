// The tests of docs/getting-started.md for what goes wrong only in production.

package main

import (
	"testing"

	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/indexes"
)

func TestALostReplyAddsOneTask(t *testing.T) {
	server := firestoretest.New(t)
	store := newStore(t, server)
	fault := server.Inject(firestoretest.LoseReply().On(firestoretest.Commit).Times(1))
	if _, err := store.Add(t.Context(), "Buy milk"); err != nil || fault.Hits() != 1 {
		t.Fatalf("Add = %v after %d lost replies", err, fault.Hits())
	}
	if tasks, err := store.Unfinished(t.Context()); err != nil || len(tasks) != 1 {
		t.Errorf("Unfinished = %v, %v; want one task", tasks, err)
	}
}

func TestQueriesHaveTheirIndexes(t *testing.T) {
	deployed, err := indexes.ReadFile("firestore.indexes.json")
	if err != nil {
		t.Fatal(err)
	}
	server := firestoretest.NewWithOptions(t, &firestoretest.Options{Indexes: deployed, RequireIndexes: true})
	if _, err := newStore(t, server).Unfinished(t.Context()); err != nil {
		t.Error(err)
	}
}
