package main

import (
	"testing"
	"time"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/migrate"
)

func (r rig) startMigration(from, to string, opts migrate.Options) *migrate.Migration {
	r.Helper()
	opts.Refresh = 10 * time.Millisecond
	m, err := migrate.New(r.client, r.client.Collection(from), r.client.Collection(to), &opts)
	r.must(nil, err)
	r.must(nil, m.Set(r.Context(), "a", map[string]any{"text": "a"}))
	return m
}

func TestMigrationsAreListedAndRolledBack(t *testing.T) {
	r := newRig(t)
	r.run(0, "", "migrate list").says("no migrations")
	r.run(exitFailure, "", "migrate rollback users").says("no migration from or to users")
	r.run(exitFailure, "", "migrate rollback states/none")
	if writes := r.srv.Usage().Writes; writes > 0 {
		t.Fatalf("there were %d writes", writes)
	}

	m := r.startMigration("users", "people", migrate.Options{})
	r.startMigration("people", "folk"+hostile, migrate.Options{})
	r.startMigration("old", "new", migrate.Options{State: r.client.Doc("states/own")})
	type note struct{ Text string }
	r.store("a", "notes/a")
	notes, err := firestorex.NewRepo[note](r.client, "notes")
	r.must(nil, err)
	r.must(migrate.Backfill(r.Context(), notes, "shout", func(n *note) error { n.Text += "!"; return nil }, nil))

	r.run(0, "", "migrate list").says("users people surveying", `folk\x1b`, "shout notes finished 0 of 1")
	for _, line := range []string{"delete users/a --dry-run", "export users"} {
		r.run(0, "", line).says("A migration from users to people (surveying) keeps documents in both")
	}
	r.run(0, "", "migrate status states/own").says("From old To new Phase surveying")
	r.must(r.client.Doc("states/own").Set(r.Context(), map[string]any{"phase": "shifting", "total": 7, "percent": 25, "heldUntil": r.srv.Now().Add(time.Hour)}, firestore.MergeAll))
	r.run(0, "", "migrate status states/own").says("Documents 7 Reads moved 25%, held")
	r.run(exitFailure, "", "migrate rollback people").says("several migrations")
	if got := decode[migration](r.run(0, "", "migrate rollback users --json")); got.Phase != migrate.RolledBack {
		t.Errorf("got %+v", got)
	}
	if status, err := m.Status(r.Context()); err != nil || status.Phase != migrate.RolledBack {
		t.Errorf("the application sees %+v, %v", status, err)
	}
}
