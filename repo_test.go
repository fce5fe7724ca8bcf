package firestorex_test

import (
	"bytes"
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
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/cursor"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/stale"
)

type wallet struct {
	Owner   string `firestore:"owner"`
	Balance int    `firestore:"balance"`
	Key     []byte `firestore:"key,omitempty"`
	Note    any    `firestore:"note,omitempty"`
}

// repoOf returns a repository for "things" on a server of its own.
func repoOf[T any](t testing.TB) (*firestorex.Repo[T], *firestorex.Client, *firestoretest.Server) {
	t.Helper()
	srv := firestoretest.New(t)
	client := srv.Client(t)
	return repoOn[T](t, client), client, srv
}

// walletsOnFakeClock runs test with a repository like that of [repoOf], on the embedded server,
// where waiting takes no real time.
func walletsOnFakeClock(t *testing.T, test func(*testing.T, *firestorex.Repo[wallet], *firestorex.Client, *firestoretest.Server)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		srv := firestoretest.NewWithOptions(t, &firestoretest.Options{NoNetwork: true})
		client := srv.Client(t)
		test(t, repoOn[wallet](t, client), client, srv)
	})
}

func repoOn[T any](t testing.TB, client *firestorex.Client) *firestorex.Repo[T] {
	t.Helper()
	repo, err := firestorex.NewRepo[T](client, "things")
	if err != nil {
		t.Fatal(err)
	}
	return repo
}

func putDoc[T any](t testing.TB, repo *firestorex.Repo[T], id string, v T) firestorex.Doc[T] {
	t.Helper()
	doc, err := repo.Set(t.Context(), id, v)
	if err != nil {
		t.Fatal(err)
	}
	return doc
}

func getDoc[T any](t testing.TB, repo *firestorex.Repo[T], id string) firestorex.Doc[T] {
	t.Helper()
	doc, err := repo.Get(t.Context(), id)
	if err != nil {
		t.Fatal(err)
	}
	return doc
}

func wantStored[T any](t *testing.T, repo *firestorex.Repo[T], id string, want T) {
	t.Helper()
	if diff := cmp.Diff(want, getDoc(t, repo, id).Data); diff != "" {
		t.Errorf("document %s (-want +got):\n%s", id, diff)
	}
}

// wantRepoError checks that err has the code, and matches sentinel and no other.
func wantRepoError(t *testing.T, err, sentinel error, code codes.Code) {
	t.Helper()
	if status.Code(err) != code {
		t.Errorf("error %v has the code %v, want %v", err, status.Code(err), code)
	}
	for _, other := range []error{firestorex.ErrNotFound, firestorex.ErrConflict, firestorex.ErrOutcomeUnknown, ids.ErrInvalid} {
		if want := errors.Is(sentinel, other); errors.Is(err, other) != want {
			t.Errorf("errors.Is(%v, %v) is not %t", err, other, want)
		}
	}
}

func errOf[T any](_ T, err error) error { return err }

func TestRepoStoresEveryKindOfType(t *testing.T) {
	t.Parallel()
	roundTrip(t, wallet{Owner: "ada", Balance: 1})
	roundTrip(t, &wallet{Owner: "ada", Key: []byte{1}})
	roundTrip(t, map[string]any{"a.b": int64(1), "m": map[string]any{}})
	roundTrip(t, map[string]int{})
}

func roundTrip[T any](t *testing.T, v T) {
	t.Helper()
	repo, _, _ := repoOf[T](t)
	added, err := repo.Add(t.Context(), v)
	if err != nil || len(added.ID) != 20 {
		t.Fatalf("Add = %v, %v", added, err)
	}
	if diff := cmp.Diff(added, getDoc(t, repo, added.ID)); diff != "" {
		t.Errorf("%T (-Add +Get):\n%s", v, diff)
	}
	mutated, err := repo.Mutate(t.Context(), added.ID, func(*T) error { return nil })
	if diff := cmp.Diff(added, mutated); err != nil || diff != "" {
		t.Errorf("%T (-Add +Mutate): %v\n%s", v, err, diff)
	}
}

func TestNewRepoRefusesBadArguments(t *testing.T) {
	t.Parallel()
	_, client, _ := repoOf[wallet](t)
	for _, path := range [][]string{nil, {"users", "u"}} {
		wantRepoError(t, errOf(firestorex.NewRepo[wallet](client, path...)), nil, codes.InvalidArgument)
	}
	for _, path := range [][]string{{""}, {"users/u/orders"}, {"users", "u/secrets/s", "orders"}, {"users", "..", "orders"}} {
		wantRepoError(t, errOf(firestorex.NewRepo[wallet](client, path...)), ids.ErrInvalid, codes.InvalidArgument)
	}
	wantRepoError(t, errOf(firestorex.NewRepo[wallet](nil, "c")), nil, codes.InvalidArgument)
	wantRepoError(t, errOf(firestorex.NewRepo[[]wallet](client, "c")), nil, codes.InvalidArgument)
	wantRepoError(t, errOf(firestorex.NewRepo[map[int]int](client, "c")), nil, codes.InvalidArgument)

	orders, err := firestorex.NewRepo[wallet](client, "users", "u", "orders")
	if err != nil || orders.Collection().Path != client.Collection("users/u/orders").Path {
		t.Errorf("NewRepo = %v, %v", orders, err)
	}
}

func TestRepoChecksIDsBeforeAnyRPC(t *testing.T) {
	t.Parallel()
	repo, client, srv := repoOf[wallet](t)
	ctx, version := t.Context(), putDoc(t, repo, "a", wallet{}).Version
	update, nothing := firestore.Update{Path: "balance", Value: 1}, func(*wallet) error { return nil }
	srv.ResetUsage()
	for _, id := range []string{"", "a/b/c", "a/", ".", "..", "__x__", "\xff", strings.Repeat("x", 1501)} {
		errs := []error{
			errOf(repo.Ref(id)), errOf(repo.Get(ctx, id)), errOf(repo.GetMany(ctx, "a", id)),
			errOf(repo.Create(ctx, id, wallet{})), errOf(repo.Set(ctx, id, wallet{})), errOf(repo.Replace(ctx, id, wallet{}, version)),
			repo.Update(ctx, id, update), repo.Delete(ctx, id), errOf(repo.Mutate(ctx, id, nothing)),
		}
		errs = append(errs, client.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error {
			in := repo.In(tx)
			errs = append(errs, errOf(in.Get(id)), errOf(in.GetMany("a", id)), in.Create(id, wallet{}), in.Set(id, wallet{}),
				in.Replace(id, wallet{}, version), in.Update(id, update), errOf(in.Mutate(id, nothing)))
			return in.Delete(id)
		}))
		for _, err := range errs {
			wantRepoError(t, err, ids.ErrInvalid, codes.InvalidArgument)
		}
	}
	if used := srv.Usage(); used.RPCs != 0 {
		t.Errorf("bad IDs cost %+v", used)
	}
}

func TestRepoWrites(t *testing.T) {
	t.Parallel()
	repo, _, _ := repoOf[wallet](t)
	ctx := t.Context()
	raise := firestore.Update{Path: "balance", Value: firestore.Increment(5)}
	wantRepoError(t, errOf(repo.Get(ctx, "a")), firestorex.ErrNotFound, codes.NotFound)
	wantRepoError(t, repo.Update(ctx, "a", raise), firestorex.ErrNotFound, codes.NotFound)
	wantRepoError(t, repo.Delete(ctx, "a"), nil, codes.OK)

	wantRepoError(t, errOf(repo.Create(ctx, "a", wallet{Owner: "ada"})), nil, codes.OK)
	wantRepoError(t, errOf(repo.Create(ctx, "a", wallet{Owner: "bob"})), firestorex.ErrConflict, codes.AlreadyExists)
	wantRepoError(t, repo.Update(ctx, "a", raise), nil, codes.OK)
	wantRepoError(t, repo.Update(ctx, "a"), nil, codes.InvalidArgument)
	wantStored(t, repo, "a", wallet{Owner: "ada", Balance: 5})

	wantRepoError(t, repo.Delete(ctx, "a"), nil, codes.OK)
	wantRepoError(t, errOf(repo.Get(ctx, "a")), firestorex.ErrNotFound, codes.NotFound)
}

func TestRepoReplaceChecksTheVersion(t *testing.T) {
	t.Parallel()
	repo, _, _ := repoOf[wallet](t)
	ctx := t.Context()
	first := putDoc(t, repo, "a", wallet{Balance: 1})
	second, err := repo.Replace(ctx, "a", wallet{Balance: 2}, first.Version)
	if err != nil || second.Version == first.Version || second.Version != getDoc(t, repo, "a").Version {
		t.Fatalf("Replace = %v, %v", second, err)
	}
	wantRepoError(t, errOf(repo.Replace(ctx, "a", wallet{}, first.Version)), firestorex.ErrConflict, codes.FailedPrecondition)
	wantRepoError(t, errOf(repo.Replace(ctx, "gone", wallet{}, second.Version)), firestorex.ErrConflict, codes.FailedPrecondition)
	for _, bad := range []firestorex.Version{"", "v1.", "v1.0", "v1.-5", "v1.zzzzzzzzzzzz", "v1.!", "v2.abc"} {
		wantRepoError(t, errOf(repo.Replace(ctx, "a", wallet{}, bad)), nil, codes.InvalidArgument)
	}
	wantStored(t, repo, "a", wallet{Balance: 2})
}

func TestRepoOpensAGoldenVersion(t *testing.T) {
	t.Parallel()
	repo, _, srv := repoOf[wallet](t)
	golden, err := os.ReadFile("testdata/version.txt")
	if err != nil {
		t.Fatal(err)
	}
	_, err = repo.Replace(t.Context(), "a", wallet{}, firestorex.Version(bytes.TrimSpace(golden)))
	wantRepoError(t, err, firestorex.ErrConflict, codes.FailedPrecondition)
	sent := srv.Calls(firestoretest.Commit)[0].Request.(*pb.CommitRequest).GetWrites()[0].GetCurrentDocument().GetUpdateTime().AsTime()
	if want := time.Date(2026, 1, 1, 0, 0, 0, 123456000, time.UTC); !sent.Equal(want) {
		t.Errorf("the version names %v, want %v", sent, want)
	}
}

func TestRepoCountRespectsItsQuery(t *testing.T) {
	t.Parallel()
	repo, client, _ := repoOf[wallet](t)
	first := putDoc(t, repo, "a", wallet{Balance: 1})
	putDoc(t, repo, "b", wallet{Balance: 2})
	then := client.Collection("things").WithReadOptions(firestore.ReadTime(first.UpdateTime)).Query
	ascending := repo.Query().OrderBy("balance", firestore.Asc)
	for name, q := range map[string]firestore.Query{"WithReadOptions": then, "LimitToLast": ascending.LimitToLast(1)} {
		if n, err := repo.Count(t.Context(), q); n != 1 || err != nil {
			t.Errorf("%s: Count = %d, %v, want 1", name, n, err)
		}
	}
	if snaps, err := ascending.Documents(t.Context()).GetAll(); err != nil || snaps[0].Ref.ID != "a" {
		t.Errorf("Count reversed its caller's query, or %v", err)
	}
}

func TestRepoGetMany(t *testing.T) {
	t.Parallel()
	repo, _, srv := repoOf[wallet](t)
	putDoc(t, repo, "a", wallet{Balance: 1})
	putDoc(t, repo, "b", wallet{Balance: 2})
	srv.ResetUsage()
	docs, err := repo.GetMany(t.Context(), "b", "missing", "a", "b")
	if got := balances(docs); err != nil || !cmp.Equal(got, []int{2, 1, 2}) {
		t.Errorf("GetMany = %v, %v", got, err)
	}
	if docs, err := repo.GetMany(t.Context()); err != nil || len(docs) != 0 || srv.Usage().RPCs != 1 {
		t.Errorf("GetMany() = %v, %v, after %+v", docs, err, srv.Usage())
	}
}

func balances(docs []firestorex.Doc[wallet]) (all []int) {
	for _, doc := range docs {
		all = append(all, doc.Data.Balance)
	}
	return all
}

func TestRepoAfterALostReply(t *testing.T) {
	t.Parallel()
	repo, _, srv := repoOf[wallet](t)
	ctx := t.Context()
	loseOne := firestoretest.LoseReply().On(firestoretest.Commit).Times(1)

	srv.Inject(loseOne)
	added, err := repo.Add(ctx, wallet{Owner: "ada"})
	if diff := cmp.Diff(added, getDoc(t, repo, added.ID)); err != nil || diff != "" {
		t.Fatalf("Add: %v (-Add +Get):\n%s", err, diff)
	}
	srv.Inject(loseOne)
	wantRepoError(t, errOf(repo.Create(ctx, "a", wallet{})), firestorex.ErrOutcomeUnknown, codes.Unknown)
	srv.Inject(loseOne)
	wantRepoError(t, errOf(repo.Replace(ctx, added.ID, wallet{}, added.Version)), firestorex.ErrOutcomeUnknown, codes.Unknown)
	if n, err := repo.Count(ctx, repo.Query()); n != 2 || err != nil {
		t.Errorf("Count = %d, %v, want 2", n, err)
	}
}

func TestRepoErrorsOfAnOutage(t *testing.T) {
	t.Parallel()
	srv := firestoretest.New(t)
	srv.Inject(firestoretest.Reject(codes.Unavailable))
	reads := func(ctx context.Context, repo *firestorex.Repo[wallet]) []error {
		return []error{
			errOf(repo.Get(ctx, "a")), errOf(repo.GetMany(ctx, "a")), errOf(repo.Count(ctx, repo.Query())), errOf(repo.Mutate(ctx, "a", deposit(1))),
		}
	}
	for _, err := range reads(t.Context(), repoOn[wallet](t, srv.ClientWithConfig(t, firestorex.Config{Timeout: 200 * time.Millisecond}))) {
		if code := status.Code(err); code != codes.Unavailable && code != codes.DeadlineExceeded { // an attempt may be cut short
			t.Errorf("error %v has the code %v", err, code)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	for _, err := range reads(ctx, repoOn[wallet](t, srv.Client(t))) {
		if wantRepoError(t, err, nil, codes.DeadlineExceeded); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("error %v does not match the context's", err)
		}
	}
}

func TestRepoErrorsHoldNoValues(t *testing.T) {
	t.Parallel()
	type narrow struct {
		Small  int8
		Vector firestore.Vector64
		Inner  struct{ Count int }
	}
	raw, client, _ := repoOf[map[string]any](t)
	typed, ctx := repoOn[narrow](t, client), t.Context()
	check := func(err error, code codes.Code, mention string) {
		t.Helper()
		wantRepoError(t, err, nil, code)
		if text := fmt.Sprintf("%v %+v", err, errors.Unwrap(err)); strings.Contains(text, "4711") || !strings.Contains(text, mention) {
			t.Errorf("error %q should mention %q and no value", text, mention)
		}
	}
	for mention, stored := range map[string]map[string]any{
		"Small":             {"Small": 4711},
		"Count":             {"Inner": map[string]any{"Count": 4711.5}},
		"Vector":            {"Vector": "4711"},
		"does not fit int8": {"Small": "4711"},
	} {
		putDoc(t, raw, "a", stored)
		check(errOf(typed.Get(ctx, "a")), codes.FailedPrecondition, mention)
		check(errOf(typed.Mutate(ctx, "a", func(*narrow) error { return nil })), codes.FailedPrecondition, mention)
	}
	inArray := map[string]any{"list": []any{map[string]any{"pin": 4711, "at": firestore.ServerTimestamp}}}
	check(errOf(raw.Add(ctx, inArray)), codes.InvalidArgument, "array")
	check(errOf(raw.Add(ctx, map[string]any{"n": uint64(1<<63 + 4711)})), codes.InvalidArgument, "field n")
	check(errOf(raw.Add(ctx, map[string]any{"s": "4711\xff"})), codes.InvalidArgument, "UTF-8")
	check(errOf(raw.Add(ctx, map[string]any{"s": strings.Repeat("4711", 300_000)})), codes.InvalidArgument, "")
	check(errOf(raw.Add(ctx, nil)), codes.InvalidArgument, "is nil")
	check(raw.Update(ctx, "a", firestore.Update{Value: "4711"}), codes.InvalidArgument, "FieldPath")
	check(client.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error {
		return raw.In(tx).Set("a", inArray)
	}), codes.InvalidArgument, "array")
}

type audit struct {
	Created time.Time `firestore:"created,serverTimestamp"`
}

type stamped struct {
	audit
	Text    string
	Seen    *time.Time `firestore:",serverTimestamp"`
	Nested  audit      `firestore:"nested"`
	ByName  map[string]*audit
	Skipped audit `firestore:"-"`
}

func TestRepoKeepsServerTimestamps(t *testing.T) {
	t.Parallel()
	repo, client, _ := repoOf[stamped](t)
	ctx, all := t.Context(), cmp.AllowUnexported(stamped{})
	doc := putDoc(t, repo, "a", stamped{ByName: map[string]*audit{"x.y": {}}})
	if got := getDoc(t, repo, "a").Data; got.Created.IsZero() || got.ByName["x.y"].Created.IsZero() || !cmp.Equal(got, doc.Data, all) {
		t.Fatalf("Set returned %+v and stored %+v", doc.Data, got)
	}
	want := doc.Data
	want.Text = "replaced"
	for _, save := range []func() error{
		func() error { return errOf(repo.Replace(ctx, "a", want, doc.Version)) },
		func() error {
			return client.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error { return repo.In(tx).Set("a", want) })
		},
	} {
		if err := save(); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, getDoc(t, repo, "a").Data, all); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	}
}

func TestRepoQueries(t *testing.T) {
	t.Parallel()
	repo, client, srv := repoOf[wallet](t)
	ctx := t.Context()
	for i := range 6 {
		putDoc(t, repo, ids.New(), wallet{Balance: i})
	}
	q := repo.Query().Where("balance", ">", 0).OrderBy("balance", firestore.Asc)
	pager, err := cursor.NewPager(make([]byte, 32))
	if err != nil {
		t.Fatal(err)
	}
	first, err1 := repo.Page(ctx, pager, q, 3, "")
	second, err2 := repo.Page(ctx, pager, q, 3, first.Next)
	back, err3 := repo.Page(ctx, pager, q, 3, second.Prev)
	got := [][]int{balances(first.Docs), balances(second.Docs), balances(back.Docs)}
	if err := errors.Join(err1, err2, err3); err != nil || second.Next != "" || second.Prev == "" || !cmp.Equal(got, [][]int{{1, 2, 3}, {4, 5}, {1, 2, 3}}) {
		t.Errorf("pages = %v, %v", got, err)
	}
	if _, err := repo.Page(ctx, pager, q, 3, "forged"); !errors.Is(err, cursor.ErrBadToken) {
		t.Errorf("a forged token gave %v", err)
	}
	wantRepoError(t, errOf(repo.Page(ctx, nil, q, 3, "")), nil, codes.InvalidArgument)
	if _, err := repo.Count(ctx, firestore.Query{}); err == nil {
		t.Error("Count accepted the zero Query")
	}

	srv.Advance(time.Minute)
	putDoc(t, repoOn[map[string]any](t, client), "odd", map[string]any{"balance": 2.5})
	if n, err := repo.Count(stale.Context(ctx), q); n != 5 || err != nil {
		t.Errorf("stale Count = %d, %v, want 5", n, err)
	}
	var seen []string
	for doc, err := range repo.All(ctx, q) {
		if err != nil {
			seen = append(seen, doc.ID)
		} else if seen = append(seen, fmt.Sprint(doc.Data.Balance)); doc.Data.Balance == 4 {
			break
		}
	}
	if want := []string{"1", "2", "odd", "3", "4"}; !cmp.Equal(seen, want) {
		t.Errorf("All = %v, want %v", seen, want)
	}
}

func BenchmarkRepoDecode(b *testing.B) {
	repo, _, _ := repoOf[wallet](b)
	snap, err := repo.Collection().Doc(putDoc(b, repo, "a", wallet{Owner: "ada", Key: []byte("k"), Note: 1}).ID).Get(b.Context())
	if err != nil {
		b.Fatal(err)
	}
	b.Run("DataTo", func(b *testing.B) {
		for b.Loop() {
			_ = snap.DataTo(new(wallet))
		}
	})
	b.Run("Repo", func(b *testing.B) {
		for b.Loop() {
			_, _ = repo.Decode(snap)
		}
	})
}
