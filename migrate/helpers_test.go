package migrate_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	gocmp "github.com/google/go-cmp/cmp"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/bulk"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/migrate"
	"github.com/firestorex/firestorex/ramp"
)

type (
	fields   = map[string]any
	contents = map[string]fields // by document ID
)

const statePath = "admin/move"

var openRamp = firestorex.Config{Ramp: ramp.Options{Start: 1e6}}

// A world is a server with the collections "old" and "new".
type world struct {
	*testing.T
	srv    *firestoretest.Server
	client *firestorex.Client
}

// inWorld runs test in parallel with the others. On the embedded server its clock is a
// fake one, which jumps over the migration's pauses. The emulator needs the real clock.
func inWorld(t *testing.T, test func(*testing.T, world)) {
	t.Parallel()
	if os.Getenv("FIRESTORE_EMULATOR_HOST") != "" {
		test(t, newWorld(t, nil))
		return
	}
	synctest.Test(t, func(t *testing.T) { test(t, newWorld(t, &firestoretest.Options{NoNetwork: true})) })
}

func newWorld(t *testing.T, opts *firestoretest.Options) world {
	srv := firestoretest.NewWithOptions(t, opts)
	return world{t, srv, srv.ClientWithConfig(t, openRamp)}
}

func (w world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w world) refused(err error, want string) {
	w.Helper()
	if err == nil || !strings.HasPrefix(err.Error(), "migrate: ") || !strings.Contains(err.Error(), want) {
		w.Errorf("got %v, want an error with %q", err, want)
	}
}

// failedAt checks that err is about the document at path, and does not quote its ID.
func (w world) failedAt(err error, path, want string) {
	w.Helper()
	w.refused(err, want)
	if failure, ok := errors.AsType[*migrate.DocumentError](err); !ok || failure.Path != path || strings.Contains(err.Error(), path) {
		w.Errorf("got %v (%+v), want a failure of %s that keeps the ID out of its text", err, failure, path)
	}
}

// elsewhere returns w with a client of its own, as another process would have.
func (w world) elsewhere() world {
	w.client = w.srv.ClientWithConfig(w, openRamp)
	return w
}

// process returns a new handle, with a short Refresh unless opts has one.
func (w world) process(opts migrate.Options) *migrate.Migration {
	w.Helper()
	opts.Refresh = cmp.Or(opts.Refresh, 20*time.Millisecond)
	opts.State = w.client.Doc(statePath)
	m, err := migrate.New(w.client, w.client.Collection("old"), w.client.Collection("new"), &opts)
	w.must(err)
	return m
}

// runUntil runs a process that crashes when stop returns true.
func (w world) runUntil(opts migrate.Options, stop func(migrate.Status) bool) {
	w.Helper()
	ctx, cancel := context.WithCancel(w.Context())
	defer cancel()
	opts.Progress = func(s migrate.Status) {
		if stop(s) {
			cancel()
		}
	}
	if err := w.process(opts).Run(ctx); ctx.Err() == nil || err != nil && !errors.Is(err, context.Canceled) {
		w.Fatalf("Run = %v, want it interrupted", err)
	}
}

func in(p migrate.Phase) func(migrate.Status) bool {
	return func(s migrate.Status) bool { return s.Phase == p }
}

func docID(i int) string { return fmt.Sprintf("doc%05d", i) }

// seed fills the old collection with sequential IDs.
func (w world) seed(n int) contents { return w.seedAs(n, docID) }

func (w world) seedAs(n int, docID func(int) string) contents {
	w.Helper()
	writer, err := bulk.NewWriter(w.Context(), w.client, nil)
	w.must(err)
	docs := contents{}
	for i := range n {
		docs[docID(i)] = fields{"n": int64(i)}
		w.must(writer.Set(w.client.Collection("old").Doc(docID(i)), docs[docID(i)]))
	}
	w.must(writer.Close())
	return docs
}

// bypass writes to one side, or deletes from it if data is nil.
func (w world) bypass(path string, data fields) {
	w.Helper()
	var err error
	if data == nil {
		_, err = w.client.Doc(path).Delete(w.Context())
	} else {
		_, err = w.client.Doc(path).Set(w.Context(), data)
	}
	w.must(err)
}

func (w world) contents(collection string) contents {
	w.Helper()
	snaps, err := w.client.Collection(collection).OrderBy(firestore.DocumentID, firestore.Asc).Documents(w.Context()).GetAll()
	w.must(err)
	docs := contents{}
	for _, snap := range snaps {
		docs[snap.Ref.ID] = snap.Data()
	}
	return docs
}

var samePath = gocmp.Comparer(func(a, b *firestore.DocumentRef) bool { return a.Path == b.Path })

func (w world) holds(collection string, want contents) {
	w.Helper()
	if diff := gocmp.Diff(want, w.contents(collection), samePath); diff != "" {
		w.Errorf("the collection %s (-want +got):\n%s", collection, diff)
	}
}

func (w world) status(m *migrate.Migration) migrate.Status {
	w.Helper()
	s, err := m.Status(w.Context())
	w.must(err)
	return s
}

// reshaping scatters the IDs, and renames the field "n" to "count".
var reshaping = migrate.Options{NewID: ids.Scatter, OldID: ids.Unscatter, Transform: rename("n", "count"), Restore: rename("count", "n")}

func rename(from, to string) func(string, fields) (fields, error) {
	return func(_ string, data fields) (fields, error) {
		data[to] = data[from]
		delete(data, from)
		return data, nil
	}
}

func (w world) reshaped(docs contents) contents {
	out := contents{}
	for id, data := range docs {
		out[w.scattered(id)] = fields{"count": data["n"]}
	}
	return out
}

func (w world) scattered(id string) string {
	scattered, err := ids.Scatter(id)
	w.must(err)
	return scattered
}

func increment(snap *firestore.DocumentSnapshot) (any, error) {
	return fields{"n": snap.Data()["n"].(int64) + 1}, nil
}

// isCopy reports whether a call is a commit of Run's copies, as opposed to a
// write by the application or a checkpoint.
func isCopy(call firestoretest.Call) bool {
	commit, ok := call.Request.(*pb.CommitRequest)
	return ok && commit.Writes[len(commit.Writes)-1].UpdateMask != nil
}
