package firestoretest_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/indexes"
)

// start returns an embedded server with exactly these options, whatever the
// environment says.
func start(t *testing.T, opts firestoretest.Options) *fixture {
	t.Helper()
	srv, err := firestoretest.Start(&opts)
	check(t, err)
	t.Cleanup(func() { check(t, srv.Close()) })
	return connect(t, srv, srv.ProjectID())
}

func (f *fixture) set(path string, data map[string]any) {
	f.t.Helper()
	_, err := f.official.Doc(path).Set(f.ctx, data)
	check(f.t, err)
}

func (f *fixture) ids(q firestore.Query) (ids []string) {
	f.t.Helper()
	docs, err := q.Documents(f.ctx).GetAll()
	check(f.t, err)
	for _, doc := range docs {
		ids = append(ids, doc.Ref.ID)
	}
	return ids
}

func TestRequireIndexes(t *testing.T) {
	t.Parallel()
	exempt := indexes.Spec{FieldOverrides: []indexes.FieldOverride{{CollectionGroup: "items", FieldPath: "exempt"}}}
	documents := func(ctx context.Context, q firestore.Query) error {
		_, err := q.Documents(ctx).GetAll()
		return err
	}
	equals := func(path string) firestore.EntityFilter {
		return firestore.PropertyFilter{Path: path, Operator: "==", Value: 1}
	}
	type run func(ctx context.Context, c *firestore.Client, items firestore.Query) error
	for name, c := range map[string]struct {
		run  run
		want string
	}{
		"composite": {func(ctx context.Context, _ *firestore.Client, q firestore.Query) error {
			return documents(ctx, q.Where("a", "==", 1).OrderBy("b", firestore.Desc))
		}, "The query requires an index."},
		"or": {func(ctx context.Context, _ *firestore.Client, q firestore.Query) error {
			either := firestore.OrFilter{Filters: []firestore.EntityFilter{equals("a"), equals("b")}}
			return documents(ctx, q.WhereEntity(either).OrderBy("c", firestore.Asc))
		}, "The query requires multiple indexes."},
		"group": {func(ctx context.Context, c *firestore.Client, _ firestore.Query) error {
			return documents(ctx, c.CollectionGroup("items").OrderBy("a", firestore.Desc))
		}, "The query requires a COLLECTION_GROUP_DESC index for collection items and field a."},
		"exempt field": {func(ctx context.Context, _ *firestore.Client, q firestore.Query) error {
			return documents(ctx, q.Where("exempt", "array-contains", 1))
		}, "The query requires a COLLECTION_CONTAINS index for collection items and field exempt."},
		"sum": {func(ctx context.Context, _ *firestore.Client, q firestore.Query) error {
			q = q.Where("a", "==", 1)
			_, err := q.NewAggregationQuery().WithSum("b", "total").Get(ctx)
			return err
		}, "The query requires an index."},
		"listener": {func(ctx context.Context, _ *firestore.Client, q firestore.Query) error {
			it := q.OrderBy("a", firestore.Asc).OrderBy("b", firestore.Asc).Snapshots(ctx)
			defer it.Stop()
			_, err := it.Next()
			return err
		}, "The query requires an index."},
		"vector": {func(ctx context.Context, _ *firestore.Client, q firestore.Query) error {
			_, err := q.FindNearest("v", firestore.Vector64{1, 2}, 1, firestore.DistanceMeasureCosine, nil).Documents(ctx).GetAll()
			return err
		}, "Missing vector index configuration."},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			try := func(f *fixture) error { return c.run(f.ctx, f.official, f.official.Collection("items").Query) }
			check(t, try(start(t, firestoretest.Options{Indexes: exempt})))
			check(t, try(start(t, firestoretest.Options{Indexes: exempt, RequireIndexes: true, Enterprise: true})))

			f := start(t, firestoretest.Options{Indexes: exempt, RequireIndexes: true})
			f.ids(f.official.Collection("items").Where("a", "==", 1).Where("b", "==", 1))
			err := try(f)
			wantCode(t, err, codes.FailedPrecondition)
			sentence, file, _ := strings.Cut(status.Convert(err).Message(), " Add this to firestore.indexes.json: ")
			equal(t, "refusal", sentence, c.want)
			missing, err := indexes.Parse([]byte(file))
			check(t, err)
			f.DeployIndexes(missing)
			check(t, try(f))
		})
	}
}

var sessionsExpire = indexes.Spec{FieldOverrides: []indexes.FieldOverride{{CollectionGroup: "sessions", FieldPath: "meta.expires", TTL: true}}}

func expires(at any) map[string]any { return map[string]any{"meta": map[string]any{"expires": at}} }

func TestTTL(t *testing.T) {
	t.Parallel()
	f := start(t, firestoretest.Options{Indexes: sessionsExpire})
	sessions, soon := f.official.CollectionGroup("sessions").Query, f.Now().Add(time.Hour)
	for path, at := range map[string]any{
		"sessions/past": f.Now().Add(-time.Hour), "sessions/soon": soon, "sessions/renewed": soon, "users/u/sessions/nested": soon,
		"sessions/text": "2001-01-01T00:00:00Z", "sessions/null": nil, "sessions/array": []any{soon}, "sessions/soon/other/a": soon,
	} {
		f.set(path, expires(at))
	}
	f.set("sessions/renewed", expires(soon.Add(time.Hour)))
	listener := f.official.Doc("sessions/soon").Snapshots(f.ctx)
	defer listener.Stop()
	_, err := listener.Next()
	check(t, err)
	equal(t, "before the clock moves", len(f.ids(sessions)), 7)

	f.Advance(30 * time.Minute)
	equal(t, "after 30 minutes", fmt.Sprint(f.ids(sessions)), "[array null renewed soon text nested]")
	f.Advance(31 * time.Minute)
	equal(t, "after an hour", fmt.Sprint(f.ids(sessions)), "[array null renewed text]")
	check(t, f.get("sessions/soon/other/a"))
	doc, err := listener.Next()
	check(t, err)
	equal(t, "the listener's document exists", doc.Exists(), false)
}

func TestTTLWaitsForItsDelayAndForLocks(t *testing.T) {
	t.Parallel()
	f := start(t, firestoretest.Options{TTLDelay: 24 * time.Hour})
	f.set("sessions/a", expires(f.Now()))
	f.DeployIndexes(sessionsExpire)
	f.Advance(24*time.Hour - 20*time.Second)
	_, err := f.lockingRead("sessions/a")
	check(t, err)
	f.Advance(30 * time.Second)
	check(t, f.get("sessions/a"))
	f.Advance(time.Minute)
	wantCode(t, f.get("sessions/a"), codes.NotFound)
}

func TestEnterpriseTTLReadsArrays(t *testing.T) {
	t.Parallel()
	f := start(t, firestoretest.Options{Indexes: sessionsExpire, Enterprise: true})
	f.set("sessions/a", expires([]any{"x", f.Now(), f.Now().Add(time.Second)}))
	f.Advance(time.Minute)
	wantCode(t, f.get("sessions/a"), codes.NotFound)
}

func TestEnterpriseOrdersOnlyAsAsked(t *testing.T) {
	t.Parallel()
	open := func(seed uint64) (*fixture, firestore.Query) {
		f := start(t, firestoretest.Options{Enterprise: true, Seed: seed})
		var writes []*pb.Write
		for i := range 40 {
			writes = append(writes, f.write(fmt.Sprintf("items/%d-%02d", i/10, i), i/10))
		}
		check(t, f.commit(writes...))
		return f, f.official.Collection("items").Query
	}
	f, items := open(1)
	first := f.ids(items)
	byName := f.ids(items.OrderBy(firestore.DocumentID, firestore.Asc))
	equal(t, "the same documents", slices.Equal(slices.Sorted(slices.Values(first)), byName), true)
	equal(t, "unordered results are in order of name", slices.Equal(first, byName), false)
	equal(t, "a second run has the same order", slices.Equal(first, f.ids(items)), false)
	for seed, want := range map[uint64]bool{1: true, 2: false} {
		other, items := open(seed)
		equal(t, fmt.Sprint("the same order under seed ", seed), slices.Equal(first, other.ids(items)), want)
	}

	byN := func(a, b string) int { return strings.Compare(a[:1], b[:1]) }
	ordered := f.ids(items.OrderBy("n", firestore.Asc))
	equal(t, "ordered by n", len(ordered) == 40 && slices.IsSortedFunc(ordered, byN), true)
	equal(t, "ties are in order of name", slices.IsSorted(ordered), false)
	equal(t, "an inequality orders", slices.IsSortedFunc(f.ids(items.Where("n", ">", 0)), byN), false)
	equal(t, "an inequality beside an order by name", slices.Equal(f.ids(items.Where("n", ">", 0).OrderBy(firestore.DocumentID, firestore.Asc)), byName[10:]), true)
	equal(t, "a cursor and a limit", f.ids(items.OrderBy("n", firestore.Desc).StartAfter(3).Limit(1))[0][:1], "2")
}

func TestEnterpriseTransactionsAreOptimistic(t *testing.T) {
	t.Parallel()
	f := start(t, firestoretest.Options{Enterprise: true})
	id, err := f.lockingRead("items/a")
	check(t, err)
	check(t, f.commit(f.write("items/a", 1)))
	_, err = f.stub.Commit(f.ctx, &pb.CommitRequest{Database: f.database, Transaction: id, Writes: []*pb.Write{f.write("items/a", 2)}})
	wantCode(t, err, codes.Aborted)
}

func TestServerTimestampsOfSuccessiveCommitsDiffer(t *testing.T) {
	t.Parallel()
	f := start(t, firestoretest.Options{})
	var previous time.Time
	for range 100 {
		w := f.write("items/a", 1)
		w.UpdateTransforms = []*pb.DocumentTransform_FieldTransform{{
			FieldPath:     "at",
			TransformType: &pb.DocumentTransform_FieldTransform_SetToServerValue{SetToServerValue: pb.DocumentTransform_FieldTransform_REQUEST_TIME},
		}}
		r, err := f.stub.Commit(f.ctx, &pb.CommitRequest{Database: f.database, Writes: []*pb.Write{w}})
		check(t, err)
		at := r.WriteResults[0].TransformResults[0].GetTimestampValue().AsTime()
		if !at.After(previous) || at.Nanosecond()%1e6 != 0 || at.After(r.CommitTime.AsTime()) || at.After(f.Now()) {
			t.Fatalf("stamped %v after %v, committed at %v", at, previous, r.CommitTime.AsTime())
		}
		previous = at
	}
}

func TestTheOfficialClientsBSONTypesAreStored(t *testing.T) {
	t.Parallel()
	type values struct {
		ID      firestore.BSONObjectID
		Int     firestore.BSONInt32
		Decimal firestore.BSONDecimal128
		Regex   firestore.BSONRegex
		Time    firestore.BSONTimestamp
		Min     firestore.BSONMinKey
		Max     firestore.BSONMaxKey
	}
	f := start(t, firestoretest.Options{})
	want := values{ID: "507f1f77bcf86cd799439011", Int: 7, Decimal: "1.50", Regex: firestore.BSONRegex{Pattern: "^a", Options: "i"}, Time: firestore.BSONTimestamp{Seconds: 1, Increment: 2}}
	_, err := f.official.Doc("items/a").Set(f.ctx, want)
	check(t, err)
	doc, err := f.official.Collection("items").Where("ID", "==", want.ID).Documents(f.ctx).Next()
	check(t, err)
	var got values
	check(t, doc.DataTo(&got))
	equal(t, "values", got, want)
}

func TestEnvironmentChoosesTheKindOfServer(t *testing.T) {
	file := filepath.Join(t.TempDir(), "firestore.indexes.json")
	check(t, os.WriteFile(file, []byte(`{"indexes": [{"collectionGroup": "items", "queryScope": "COLLECTION",
		"fields": [{"fieldPath": "a", "order": "ASCENDING"}, {"fieldPath": "b", "order": "ASCENDING"}]}]}`), 0o600))
	t.Setenv("FIRESTORE_EMULATOR_HOST", start(t, firestoretest.Options{}).Addr())
	t.Setenv("FIRESTORETEST_ENTERPRISE", "0")
	t.Setenv("FIRESTORETEST_REQUIRE_INDEXES", "1")
	t.Setenv("FIRESTORETEST_INDEXES", file)
	f := connect(t, firestoretest.New(t), "p")
	equal(t, "embedded and Standard", f.Embedded() && !f.Enterprise(), true)
	items := f.official.Collection("items").Where("a", "==", 1)
	f.ids(items.OrderBy("b", firestore.Asc))
	_, err := items.OrderBy("c", firestore.Asc).Documents(f.ctx).GetAll()
	wantCode(t, err, codes.FailedPrecondition)

	t.Setenv("FIRESTORETEST_ENTERPRISE", "true")
	equal(t, "Enterprise", firestoretest.New(t).Enterprise(), true)
	equal(t, "Start is Enterprise", start(t, firestoretest.Options{}).Enterprise(), false)
}
