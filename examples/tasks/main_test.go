package main

import (
	"testing"

	"github.com/firestorex/firestorex/firestoretest"
)

func TestRunAddsItsArguments(t *testing.T) {
	server := firestoretest.New(t)
	t.Setenv("FIRESTORE_EMULATOR_HOST", server.Addr())
	if err := run(server.ProjectID(), []string{"Buy milk", "Call Ada"}); err != nil {
		t.Fatal(err)
	}
	tasks, err := newStore(t, server).Unfinished(t.Context())
	if err != nil || len(tasks) != 2 {
		t.Errorf("Unfinished = %v, %v; want two tasks", tasks, err)
	}
}
