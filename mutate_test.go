package firestorex_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/stale"
)

func TestMutateAlone(t *testing.T) {
	t.Parallel()
	repo, _, srv := repoOf[wallet](t)
	ctx, refusal := t.Context(), errors.New("no")
	putDoc(t, repo, "a", wallet{Key: []byte{1}})
	for _, c := range []struct {
		id   string
		f    func(*wallet) error
		err  error
		cost firestoretest.Usage
	}{
		{"a", deposit(1), nil, firestoretest.Usage{RPCs: 2, Reads: 1, Writes: 1}},
		{"a", func(w *wallet) error { w.Key[0]++; return nil }, nil, firestoretest.Usage{RPCs: 2, Reads: 1, Writes: 1}},
		{"a", deposit(0), nil, firestoretest.Usage{RPCs: 1, Reads: 1}},
		{"a", func(w *wallet) error { w.Balance = 9; return refusal }, refusal, firestoretest.Usage{RPCs: 1, Reads: 1}},
		{"x", deposit(1), firestorex.ErrNotFound, firestoretest.Usage{RPCs: 1, Reads: 1}},
	} {
		srv.ResetUsage()
		doc, err := repo.Mutate(stale.Context(ctx), c.id, c.f)
		if used := srv.Usage(); !errors.Is(err, c.err) || used != c.cost {
			t.Errorf("Mutate = %v and cost %+v, want %v and %+v", err, used, c.err, c.cost)
		}
		if stored := getDoc(t, repo, "a"); err == nil && fmt.Sprint(doc) != fmt.Sprint(stored) {
			t.Errorf("Mutate returned %v and stored %v", doc, stored)
		}
	}
	wantStored(t, repo, "a", wallet{Balance: 1, Key: []byte{2}})
	wantRepoError(t, errOf(repo.Mutate(ctx, "a", nil)), nil, codes.InvalidArgument)
}

func TestMutateKeepsWhatTheTypeDoesNotKnow(t *testing.T) {
	t.Parallel()
	type (
		object = map[string]any
		line   struct {
			SKU string `firestore:"sku" firestorex:"key"`
			N   int    `firestore:"n"`
		}
		order struct {
			Title   string            // stored as "title"
			Absent  int               `firestore:"absent"`
			Whole   int               `firestore:"whole"`
			Coupon  string            `firestore:"coupon,omitempty"`
			Main    line              `firestore:"main"`
			Edited  []line            `firestore:"edited"`
			Shifted []line            `firestore:"shifted"`
			Labels  map[string]string `firestore:"odd.name"`
		}
	)
	item := func(sku string, n int64) object { return object{"sku": sku, "n": n, "extra": sku} }
	change := func(o *order) error {
		o.Title, o.Coupon, o.Main.N, o.Edited[1].N = "new", "", 2, 2
		o.Edited = append(o.Edited, line{SKU: "z"})
		o.Shifted = append(o.Shifted[1:], line{SKU: "z"})
		delete(o.Labels, "a`b")
		return nil
	}
	raw, client, _ := repoOf[object](t)
	orders := repoOn[order](t, client)
	for id, mutate := range map[string]func(string) error{
		"plain": func(id string) error { return errOf(orders.Mutate(t.Context(), id, change)) },
		"tx": func(id string) error {
			return inTx(t, client, orders, func(in *firestorex.TxRepo[order]) error { return errOf(in.Mutate(id, change)) })
		},
	} {
		putDoc(t, raw, id, object{
			"title": "old", "whole": 3.0, "coupon": "c", "unknown": firestore.Vector64{1}, "main": item("m", 1),
			"edited": []any{item("a", 1), item("b", 1)}, "shifted": []any{item("a", 1), item("b", 1)}, "odd.name": object{"a`b": "x", "c": "y"},
		})
		if err := mutate(id); err != nil {
			t.Fatal(err)
		}
		z := object{"sku": "z", "n": int64(0)}
		wantStored(t, raw, id, object{
			"title": "new", "absent": int64(0), "whole": 3.0, "unknown": firestore.Vector64{1}, "main": item("m", 2),
			"edited": []any{item("a", 1), item("b", 2), z}, "shifted": []any{item("b", 1), z}, "odd.name": object{"c": "y"},
		})
	}
}

func TestMutateDecodesReferencesThatWork(t *testing.T) {
	t.Parallel()
	type linked struct {
		Links map[string][]*firestore.DocumentRef
	}
	repo, client, _ := repoOf[*linked](t)
	putDoc(t, repo, "a", &linked{map[string][]*firestore.DocumentRef{"self": {client.Doc("things/a")}}})
	_, err := repo.Mutate(t.Context(), "a", func(l **linked) error { return errOf((*l).Links["self"][0].Get(t.Context())) })
	wantRepoError(t, err, nil, codes.OK)
	wantRepoError(t, errOf(repo.Mutate(t.Context(), "a", func(l **linked) error { *l = nil; return nil })), nil, codes.InvalidArgument)
}

func TestMutateStampsOnlyZeroTimes(t *testing.T) {
	t.Parallel()
	repo, _, srv := repoOf[stamped](t)
	first := putDoc(t, repo, "a", stamped{}).Data
	srv.Advance(time.Second)
	doc, err := repo.Mutate(t.Context(), "a", func(s *stamped) error { s.Seen = nil; return nil })
	stored := getDoc(t, repo, "a").Data
	if err != nil || !stored.Created.Equal(first.Created) || !stored.Seen.After(*first.Seen) || !doc.Data.Seen.Equal(*stored.Seen) {
		t.Errorf("from %+v, Mutate returned %+v, %v and stored %+v", first, doc.Data, err, stored)
	}
}

// A mutation is one caller of [together].
type mutation struct {
	ctx context.Context
	f   func(*wallet) error

	doc      firestorex.Doc[wallet]
	err      error
	panicked any
	done     chan struct{}
}

// together queues the mutations of document "a" in order behind a stalled read,
// so that they meet in one batch, and returns when that read is let go.
func together(t *testing.T, repo *firestorex.Repo[wallet], client *firestorex.Client, srv *firestoretest.Server, all ...*mutation) {
	stall := srv.Inject(firestoretest.Stall(time.Hour).On(firestoretest.BatchGetDocuments))
	defer stall.Remove()
	for i, m := range all {
		if m.done = make(chan struct{}); m.ctx == nil {
			m.ctx = t.Context()
		}
		go func() {
			defer close(m.done)
			defer func() { m.panicked = recover() }()
			m.doc, m.err = repo.Mutate(m.ctx, "a", m.f)
		}()
		for client.WaitingToMutate() <= i {
			time.Sleep(100 * time.Microsecond)
		}
	}
}

func awaitMutations(all ...*mutation) {
	for _, m := range all {
		<-m.done
	}
}

func TestMutateSharesACommit(t *testing.T) {
	t.Parallel()
	repo, client, srv := repoOf[wallet](t)
	putDoc(t, repo, "a", wallet{Key: []byte{1}})
	refusal := errors.New("no")
	first, last, looks := &mutation{f: deposit(1)}, &mutation{f: deposit(10)}, &mutation{f: deposit(0)}
	fails := &mutation{f: func(w *wallet) error { w.Balance, w.Key[0] = 100, 100; return refusal }}
	panics := &mutation{f: func(w *wallet) error { w.Balance = 1000; panic("kaboom") }}
	srv.ResetUsage()
	together(t, repo, client, srv, first, fails, panics, last, looks)
	awaitMutations(first, fails, panics, last, looks)

	if used := srv.Usage(firestoretest.Commit); used.RPCs != 1 {
		t.Errorf("the commits cost %+v, want one", used)
	}
	if !errors.Is(fails.err, refusal) || panics.panicked != "kaboom" {
		t.Errorf("the callers got the error %v and the panic %v", fails.err, panics.panicked)
	}
	if got := balances([]firestorex.Doc[wallet]{first.doc, last.doc, looks.doc}); !slices.Equal(got, []int{1, 11, 11}) {
		t.Errorf("the callers got %v", got)
	}
	if first.doc.Data.Key[0] = 7; last.doc.Data.Key[0] != 1 {
		t.Error("two results share memory")
	}
	wantStored(t, repo, "a", wallet{Balance: 11, Key: []byte{1}})
	// Saving the first result would undo the last change.
	wantRepoError(t, errOf(repo.Replace(t.Context(), "a", first.doc.Data, first.doc.Version)), firestorex.ErrConflict, codes.FailedPrecondition)
	wantRepoError(t, errOf(repo.Replace(t.Context(), "a", last.doc.Data, last.doc.Version)), nil, codes.OK)
}

func TestMutateChangesThatCancelOut(t *testing.T) {
	t.Parallel()
	repo, client, srv := repoOf[wallet](t)
	putDoc(t, repo, "a", wallet{Owner: "ada"})
	up, down := &mutation{f: deposit(1)}, &mutation{f: deposit(-1)}
	together(t, repo, client, srv, up, down)
	awaitMutations(up, down)
	wantRepoError(t, errors.Join(up.err, down.err), nil, codes.OK)
	wantRepoError(t, errOf(repo.Replace(t.Context(), "a", up.doc.Data, up.doc.Version)), firestorex.ErrConflict, codes.FailedPrecondition)
	wantStored(t, repo, "a", wallet{Owner: "ada"})
}

func TestMutateFailsABadValueAlone(t *testing.T) {
	t.Parallel()
	repo, client, srv := repoOf[wallet](t)
	putDoc(t, repo, "a", wallet{})
	var all []*mutation
	for _, bad := range []any{
		strings.Repeat("x", 1<<20), strings.Repeat("x", 11<<20), "\xff", make(chan int), [][]int{{1}},
		map[string]any{"__x__": 1}, map[string]any{"n": firestore.Increment(1)},
	} {
		all = append(all, &mutation{f: deposit(1)}, &mutation{f: func(w *wallet) error { w.Balance, w.Note = -100, bad; return nil }})
	}
	together(t, repo, client, srv, all...)
	awaitMutations(all...)
	for i, m := range all {
		if bad := i%2 == 1; bad != (m.err != nil) || errors.Is(m.err, firestorex.ErrOutcomeUnknown) {
			t.Errorf("caller %d got %v", i, m.err)
		}
	}
	wantStored(t, repo, "a", wallet{Balance: len(all) / 2})
}

func TestMutateDoesNotAnswerFromAStateThatNeverWas(t *testing.T) {
	t.Parallel()
	repo, client, srv := repoOf[wallet](t)
	putDoc(t, repo, "a", wallet{Balance: 1})
	withdraw := func(w *wallet) error {
		if w.Balance--; w.Balance < 0 {
			return errors.New("empty")
		}
		return nil
	}
	first, second := &mutation{f: withdraw}, &mutation{f: withdraw}
	srv.Inject(firestoretest.Reject(codes.PermissionDenied).On(firestoretest.Commit).Times(1))
	together(t, repo, client, srv, first, second)
	awaitMutations(first, second)
	wantRepoError(t, first.err, nil, codes.PermissionDenied)
	wantRepoError(t, second.err, nil, codes.OK)
	wantStored(t, repo, "a", wallet{})
}

func TestMutateCallerLeavesBeforeTheCommit(t *testing.T) {
	t.Parallel()
	repo, client, srv := repoOf[wallet](t)
	putDoc(t, repo, "a", wallet{})
	ctx, cancel := context.WithCancel(t.Context())
	leaves := &mutation{ctx: ctx, f: deposit(100)}
	stays := &mutation{f: func(w *wallet) error {
		cancel()
		<-leaves.done
		return deposit(1)(w)
	}}
	together(t, repo, client, srv, leaves, stays)
	awaitMutations(leaves, stays)
	wantRepoError(t, leaves.err, nil, codes.Canceled)
	wantRepoError(t, stays.err, nil, codes.OK)
	wantStored(t, repo, "a", wallet{Balance: 1})
}

func TestMutateCallerLeavesDuringTheCommit(t *testing.T) {
	t.Parallel()
	repo, client, srv := repoOf[wallet](t)
	putDoc(t, repo, "a", wallet{})
	ctx, cancel := context.WithCancel(t.Context())
	leaves, stays := &mutation{ctx: ctx, f: deposit(100)}, &mutation{f: deposit(1)}
	stall := srv.Inject(firestoretest.Stall(time.Hour).On(firestoretest.Commit))
	together(t, repo, client, srv, leaves, stays)
	<-stall.Fired()
	cancel()
	<-leaves.done
	stall.Remove()
	<-stays.done
	wantRepoError(t, leaves.err, firestorex.ErrOutcomeUnknown, codes.Canceled)
	wantRepoError(t, stays.err, nil, codes.OK)
	wantStored(t, repo, "a", wallet{Balance: 101})
}

func TestMutateAloneSaysWhyTimeRanOut(t *testing.T) {
	walletsOnFakeClock(t, func(t *testing.T, repo *firestorex.Repo[wallet], _ *firestorex.Client, srv *firestoretest.Server) {
		putDoc(t, repo, "a", wallet{})
		srv.Inject(firestoretest.Reject(codes.Aborted).WithStatus(codes.Aborted, "too hot").On(firestoretest.Commit).RetryAfter(time.Minute))
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		_, err := repo.Mutate(ctx, "a", deposit(1))
		if wantRepoError(t, err, nil, codes.DeadlineExceeded); !strings.Contains(fmt.Sprint(err), "too hot") {
			t.Errorf("Mutate = %v, which lacks the cause", err)
		}
	})
}

func TestMutateInsideMutate(t *testing.T) {
	walletsOnFakeClock(t, func(t *testing.T, repo *firestorex.Repo[wallet], _ *firestorex.Client, _ *firestoretest.Server) {
		ctx := t.Context()
		putDoc(t, repo, "a", wallet{})
		putDoc(t, repo, "b", wallet{})
		nested := func(inner string) error {
			return errOf(repo.Mutate(ctx, "a", func(w *wallet) error {
				w.Balance += 100
				return errOf(repo.Mutate(ctx, inner, deposit(1)))
			}))
		}
		wantRepoError(t, nested("b"), nil, codes.OK)

		if err := nested("a"); err == nil || !strings.Contains(err.Error(), "must not block") {
			t.Errorf("for the same document: %v", err)
		}
		wantStored(t, repo, "a", wallet{Balance: 101})
	})
}

func TestMutateOutlastsASteadyRival(t *testing.T) {
	t.Parallel()
	repo, _, srv := repoOf[wallet](t)
	putDoc(t, repo, "a", wallet{})
	ref, rivals := repo.Collection().Doc("a"), 0
	doc, err := repo.Mutate(t.Context(), "a", func(w *wallet) error {
		reads := srv.Calls(firestoretest.BatchGetDocuments)
		if reads[len(reads)-1].Request.(*pb.BatchGetDocumentsRequest).GetNewTransaction() == nil {
			rivals++
			if _, err := ref.Update(t.Context(), []firestore.Update{{Path: "balance", Value: firestore.Increment(1)}}); err != nil {
				return err
			}
		}
		return deposit(100)(w)
	})
	if err != nil || rivals == 0 || doc.Data.Balance != 100+rivals || doc.Version != getDoc(t, repo, "a").Version {
		t.Errorf("Mutate = %v, %v, after %d rival writes", doc, err, rivals)
	}
}

func TestMutateKeepsTheWriteContractUnderFaults(t *testing.T) {
	t.Parallel()
	type ledger map[string]int
	srv := firestoretest.NewWithOptions(t, &firestoretest.Options{Seed: 1})
	repos := []*firestorex.Repo[ledger]{repoOn[ledger](t, srv.Client(t)), repoOn[ledger](t, srv.Client(t))}
	putDoc(t, repos[0], "a", ledger{})
	srv.Inject(firestoretest.LoseReply().On(firestoretest.Commit).Chance(0.15))
	srv.Inject(firestoretest.Reject(codes.Aborted).Chance(0.1))
	var results sync.Map
	var succeeded atomic.Int64
	var callers sync.WaitGroup
	for caller := range 16 {
		callers.Go(func() {
			for i := range 15 {
				timeout := time.Minute
				if caller%4 == 0 {
					timeout = time.Duration(i) * time.Millisecond
				}
				ctx, cancel := context.WithTimeout(t.Context(), timeout)
				key := fmt.Sprint("k", caller, "_", i)
				_, err := repos[caller/8].Mutate(ctx, "a", func(l *ledger) error { (*l)[key]++; return nil })
				cancel()
				if results.Store(key, err); err == nil {
					succeeded.Add(1)
				} else if timeout == time.Minute && !errors.Is(err, firestorex.ErrOutcomeUnknown) {
					t.Errorf("a patient caller got %v", err)
				}
			}
		})
	}
	callers.Wait()
	srv.Heal()
	stored := getDoc(t, repos[0], "a").Data
	for key, result := range results.Range {
		err, _ := result.(error)
		if n := stored[key.(string)]; n > 1 || !errors.Is(err, firestorex.ErrOutcomeUnknown) && (n == 1) != (err == nil) {
			t.Errorf("%s applied %d times and returned %v", key, n, err)
		}
	}
	if succeeded.Load() == 0 {
		t.Error("no call succeeded")
	}
}

func TestMutateRefusesToGuess(t *testing.T) {
	t.Parallel()
	type member struct{ Name string }
	type team struct{ Members []member }
	raw, client, _ := repoOf[map[string]any](t)
	stored := map[string]any{"Members": []any{map[string]any{"Name": "bob", "admin": true}}}
	putDoc(t, raw, "a", stored)
	_, err := repoOn[team](t, client).Mutate(t.Context(), "a", func(v *team) error { v.Members[0].Name = "eve"; return nil })
	if wantRepoError(t, err, nil, codes.FailedPrecondition); !strings.Contains(fmt.Sprint(err), "field Members") {
		t.Errorf("the error does not name the field: %v", err)
	}
	wantStored(t, raw, "a", stored)
}

func TestMutateSharesOnlyBetweenEqualCallers(t *testing.T) {
	t.Parallel()
	repo, client, srv := repoOf[wallet](t)
	putDoc(t, repo, "a", wallet{})
	var all []*mutation
	for _, user := range []string{"ada", "bob", "ada"} {
		all = append(all, &mutation{ctx: metadata.AppendToOutgoingContext(t.Context(), "x-user", user), f: deposit(1)})
	}
	srv.ResetUsage()
	together(t, repo, client, srv, all...)
	awaitMutations(all...)
	if used := srv.Usage(firestoretest.Commit); used.Writes != 2 {
		t.Errorf("two users' commits cost %+v, want 2 writes", used)
	}
	wantStored(t, repo, "a", wallet{Balance: 3})
}

func TestUpsertFromManyCallers(t *testing.T) {
	t.Parallel()
	srv := firestoretest.New(t)
	repos := []*firestorex.Repo[*wallet]{repoOn[*wallet](t, srv.Client(t)), repoOn[*wallet](t, srv.Client(t))}
	const callers = 20
	seen := make([]int, callers)
	var all sync.WaitGroup
	for i := range callers {
		all.Go(func() {
			doc, err := repos[i%2].Upsert(t.Context(), "a", func(w **wallet) error { return deposit(1)(*w) })
			if err != nil || doc.CreateTime.IsZero() {
				t.Errorf("Upsert = %+v, %v", doc, err)
				return
			}
			seen[doc.Data.Balance-1]++
		})
	}
	all.Wait()
	if slices.Contains(seen, 0) {
		t.Errorf("each balance was returned this often: %v", seen)
	}

	// A function that changes nothing still creates the document, and one that fails does not.
	created, err := repos[0].Upsert(t.Context(), "b", func(**wallet) error { return nil })
	if diff := cmp.Diff(getDoc(t, repos[0], "b"), created); err != nil || diff != "" {
		t.Errorf("Upsert: %v (-Get +Upsert):\n%s", err, diff)
	}
	wantRepoError(t, errOf(repos[0].Upsert(t.Context(), "c", func(**wallet) error { return errors.New("no") })), nil, codes.Unknown)
	wantRepoError(t, errOf(repos[0].Get(t.Context(), "c")), firestorex.ErrNotFound, codes.NotFound)
}

func BenchmarkMutateFrom64Callers(b *testing.B) {
	repo, _, _ := repoOf[wallet](b)
	putDoc(b, repo, "a", wallet{Owner: "ada", Note: "some text"})
	b.SetParallelism(max(64/runtime.GOMAXPROCS(0), 1))
	b.ResetTimer()
	b.RunParallel(func(more *testing.PB) {
		for more.Next() {
			if _, err := repo.Mutate(b.Context(), "a", deposit(1)); err != nil {
				b.Error(err)
			}
		}
	})
}
