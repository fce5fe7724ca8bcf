package release_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/cursor"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/indexes"
	"github.com/firestorex/firestorex/internal/release"
	"github.com/firestorex/firestorex/internal/release/testdata/store/sample"
	"github.com/firestorex/firestorex/migrate"
	"github.com/firestorex/firestorex/queue"
	"github.com/firestorex/firestorex/sharded"
)

// Packages queue and migrate have more tests of this kind: waiting jobs, consumers of both
// releases side by side, and a migration in each phase.
func TestWhatTheLastReleaseStoredOpens(t *testing.T) {
	program := release.Build(t, "testdata/store")
	for name, test := range map[string]func(*fixture){
		"documents, IDs and versions":     testDocuments,
		"page tokens":                     testPageTokens,
		"timestamp shards":                testTimestampShards,
		"counter shards and fences":       testCounter,
		"receipts":                        testReceipts,
		"dead letters":                    testDeadLetters,
		"jobs added to a converted queue": testProducer,
		"a migration before its cut-over": func(f *fixture) { testMigration(f, migrate.Shifting) },
		"a migration after its cut-over":  func(f *fixture) { testMigration(f, migrate.Finished) },
		"an index file":                   testIndexFile,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			srv := firestoretest.New(t)
			test(&fixture{t, t.Context(), program, srv, srv.Client(t)})
		})
	}
}

type fixture struct {
	*testing.T
	ctx     context.Context
	program string
	srv     *firestoretest.Server
	client  *firestorex.Client
}

func must[T any](v T, err error) T { return sample.Must(v, err) }

// store runs the release's program, and returns what it printed.
func (f *fixture) store(task ...string) []byte {
	cmd := exec.CommandContext(f.ctx, f.program, append([]string{f.srv.ProjectID()}, task...)...)
	cmd.Env, cmd.Stderr = []string{"FIRESTORE_EMULATOR_HOST=" + f.srv.Addr()}, f.Output()
	return must(cmd.Output())
}

func decode[T any](printed []byte) (v T) {
	sample.Check(json.Unmarshal(printed, &v))
	return v
}

func (f *fixture) expect(what string, got, want any) {
	f.Helper()
	samePath := cmp.Comparer(func(a, b *firestore.DocumentRef) bool { return a.Path == b.Path })
	if diff := cmp.Diff(want, got, samePath, protocmp.Transform()); diff != "" {
		f.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func (f *fixture) docs(collection string) []*firestore.DocumentSnapshot {
	return must(f.client.Collection(collection).Documents(f.ctx).GetAll())
}

// loseRequest makes the next commit fail in a way that leaves its client in doubt.
func (f *fixture) loseRequest() {
	f.srv.Inject(firestoretest.Reject(codes.Unavailable).On(firestoretest.Commit).Times(1))
}

func testDocuments(f *fixture) {
	version := decode[firestorex.Version](f.store("documents"))

	repo, id := must(firestorex.NewRepo[sample.Whole](f.client, "docs")), must(ids.Scatter("a/é"))
	doc, stored := must(repo.Get(f.ctx, id)), must(must(repo.Ref(id)).Get(f.ctx)).Data()
	f.expect("the value", doc.Data, sample.NewWhole(f.client))
	f.expect("its key", must(ids.Unscatter(doc.ID)), "a/é")
	f.expect("its version", doc.Version, version)
	must(repo.Replace(f.ctx, id, doc.Data, version))
	f.expect("the document, written again", must(must(repo.Ref(id)).Get(f.ctx)).Data(), stored)

	keyed := must(ids.Keyed(sample.Secret, "ada@example.com"))
	lossy := must(must(firestorex.NewRepo[sample.Lossy](f.client, "docs")).Get(f.ctx, keyed)).Data
	f.expect("what was stored as {} is zero", lossy.Total.Sign() == 0 && time.Time(lossy.Day).IsZero(), true)
	f.expect("the server's time is missing", lossy.Created.IsZero(), false)
}

func testPageTokens(f *fixture) {
	tokens, pager := decode[map[string]sample.Tokens](f.store("rows")), must(cursor.NewPager(sample.Secret))
	idsOf := func(docs []*firestore.DocumentSnapshot) (list []string) {
		for _, doc := range docs {
			list = append(list, doc.Ref.ID)
		}
		return list
	}
	for name, q := range sample.Queries(f.client) {
		all := idsOf(must(q.Documents(f.ctx).GetAll()))
		if f.srv.Embedded() { // the emulator cannot read IDs in descending order
			f.expect(name+": the page before", idsOf(must(pager.Page(f.ctx, q, 2, tokens[name].Prev)).Docs), all[:2])
		}
		f.expect(name+": the next page", idsOf(must(pager.Page(f.ctx, q, 2, tokens[name].Next)).Docs), all[4:])
	}
	typed := must(firestorex.NewRepo[sample.Row](f.client, "rows")).Where("N", ">=", 0).OrderBy("N", firestore.Asc)
	f.expect("a typed query's next page begins with", must(typed.Page(f.ctx, pager, 2, tokens["range"].Next)).Docs[0].Data.N, int64(4))
}

func testTimestampShards(f *fixture) {
	f.store("rows")
	newest := must(must(sharded.NewTimestamps("rows", "At", 3, nil)).Query(f.client.Collection("rows").Query, firestore.Desc))
	var got []any
	for _, doc := range must(newest.Documents(f.ctx).GetAll()) {
		got = append(got, doc.Data()["N"])
	}
	f.expect("the rows", fmt.Sprint(got), "[5 4 3 2 1 0]")
}

func testCounter(f *fixture) {
	const fences = "stats/orders/firestorex_fences"
	f.loseRequest()
	f.store("counter")
	f.expect("the release's fences", len(f.docs(fences)), 1)

	counter := must(sharded.NewCounter(f.client, f.client.Doc("stats/orders"), nil))
	sample.Check(counter.Add(f.ctx, -1<<60))
	f.expect("the total", must(counter.Value(f.ctx)), int64(50))

	f.srv.Advance(2 * time.Hour)
	f.loseRequest()
	sample.Check(counter.Add(f.ctx, 1))
	f.expect("the total after a lost request", must(counter.Value(f.ctx)), int64(51))
	f.expect("fences, once ours has cleared the expired one", len(f.docs(fences)), 1)
}

// No client reads another's receipts. What must last is that one TTL policy removes them all.
func testReceipts(f *fixture) {
	client := f.srv.ClientWithConfig(f.T, firestorex.Config{Receipts: "receipts"})
	stallSecond := firestoretest.Stall(time.Hour).On(firestoretest.Commit).Skip(1).Times(1)
	f.srv.Inject(stallSecond)
	f.store("receipts")
	f.srv.Inject(stallSecond)
	sample.CountTwice(client)

	forms := map[string]int{}
	for _, receipt := range f.docs("receipts") {
		fields := receipt.Data()
		fields["expires"] = fmt.Sprintf("%T", fields["expires"])
		forms[fmt.Sprint(fields)]++
	}
	f.expect("the receipts of both releases", forms, map[string]int{"map[expires:time.Time v:1]": 2, "map[expires:time.Time v:1 void:true]": 2})
	if f.srv.Embedded() {
		f.srv.DeployIndexes(client.Indexes())
		f.srv.Advance(25 * time.Hour)
		f.expect("receipts after a day", len(f.docs("receipts")), 0)
	}
}

// drain returns the lengths of the jobs' texts, in ascending order.
func (f *fixture) drain() (lengths []int) {
	q := must(queue.Open(f.client, f.client.Collection("jobs"), &queue.Options{Workers: 1}))
	must(q.Drain(f.ctx, func(_ context.Context, item *queue.Item) error {
		lengths = append(lengths, len(item.Data()["text"].(string)))
		return nil
	}))
	slices.Sort(lengths)
	return lengths
}

func testDeadLetters(f *fixture) {
	const large = 1<<20 - 120 // fits in a job, but is stored in parts in a dead letter
	f.store("enqueue", "5")
	f.store("enqueue", fmt.Sprint(large))
	f.store("reject")
	inParts := must(f.client.Collection("jobs_dead").Where("parts", ">", 0).Documents(f.ctx).GetAll())
	f.expect("letters in parts", len(inParts), 1)

	q := must(queue.Open(f.client, f.client.Collection("jobs"), nil))
	for letter, err := range q.DeadLetters(f.ctx) {
		sample.Check(err)
		f.expect("a letter", []any{letter.Error, letter.Attempts}, []any{"broken", 1})
		sample.Check(q.Requeue(f.ctx, letter.ID))
	}
	f.expect("the requeued jobs", f.drain(), []int{5, large})
	f.expect("letters and parts left", len(must(f.client.CollectionGroup("jobs_dead").Documents(f.ctx).GetAll())), 0)
}

func testProducer(f *fixture) {
	f.store("enqueue", "1")
	f.expect("the first job", f.drain(), []int{1})
	f.expect("the queue's format", f.docs("jobs_queue")[0].Data()["version"], int64(2))
	f.store("enqueue", "2")
	f.expect("the second job", f.drain(), []int{2})
}

func testMigration(f *fixture, phase migrate.Phase) {
	for _, path := range []string{"old/ada", "old/bob", "old/ada/notes/n"} {
		must(f.client.Doc(path).Set(f.ctx, map[string]any{"was": path, "friend": f.client.Doc("old/bob")}))
	}
	f.store("migration", string(phase))
	f.srv.Advance(2 * time.Hour) // so that no history shows how the copies were made

	m := sample.Migration(f.client, nil)
	f.expect("the phase", must(m.Status(f.ctx)).Phase, phase)
	sample.Check(m.Verify(f.ctx))
	sample.Check(m.Mutate(f.ctx, "bob", func(doc *firestore.DocumentSnapshot) (any, error) { return doc.Data(), nil }))
	sample.Check(m.Run(f.ctx))
	f.expect("documents removed", must(m.RemoveOld(f.ctx, nil)), 3)
	ada, bob := "new/"+must(ids.Scatter("ada")), "new/"+must(ids.Scatter("bob"))
	for path, was := range map[string]string{ada: "old/ada", bob: "old/bob", ada + "/notes/n": "old/ada/notes/n"} {
		f.expect(path, must(f.client.Doc(path).Get(f.ctx)).Data()["was"], was)
	}
}

func testIndexFile(f *fixture) {
	file := decode[[]byte](f.store("index file"))
	stamps := must(sharded.NewTimestamps("rows", "At", 3, nil))
	jobs := must(queue.Open(f.client, f.client.Collection("jobs"), nil))
	f.expect("its composite indexes", len(must(indexes.Parse(file)).Indexes), 2)

	merged := must(indexes.Parse(must(indexes.Merge(file, stamps.Indexes(), jobs.Indexes()))))
	fresh := must(indexes.Parse(must(indexes.Merge(nil, stamps.Indexes(), jobs.Indexes()))))
	f.expect("what it lacks once it is merged again", indexes.Union(merged, fresh), indexes.Union(merged))
}
