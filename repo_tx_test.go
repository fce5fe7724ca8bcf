package firestorex_test

import (
	"context"
	"errors"
	"testing"

	"cloud.google.com/go/firestore"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
)

func inTx[T any](t *testing.T, client *firestorex.Client, repo *firestorex.Repo[T], f func(*firestorex.TxRepo[T]) error) error {
	return client.RunTransaction(t.Context(), func(_ context.Context, tx *firestore.Transaction) error { return f(repo.In(tx)) })
}

func deposit(n int) func(*wallet) error {
	return func(w *wallet) error {
		w.Balance += n
		return nil
	}
}

func TestTxRepoChangesSeveralDocumentsInTwoRoundTrips(t *testing.T) {
	t.Parallel()
	repo, client, srv := repoOf[wallet](t)
	putDoc(t, repo, "a", wallet{Balance: 10})
	putDoc(t, repo, "b", wallet{})
	putDoc(t, repo, "gone", wallet{})
	c := putDoc(t, repo, "c", wallet{})
	srv.ResetUsage()
	var added string
	err := inTx(t, client, repo, func(in *firestorex.TxRepo[wallet]) (err error) {
		if _, err := in.GetMany("a", "b", "c"); err != nil {
			return err
		}
		added, err = in.Add(wallet{Owner: "added"})
		return errors.Join(err,
			errOf(in.Mutate("a", deposit(-3))), errOf(in.Mutate("b", deposit(3))), errOf(in.Mutate("a", deposit(-1))),
			in.Replace("c", wallet{Owner: "replaced"}, c.Version),
			in.Create("d", wallet{Owner: "created"}), in.Update("d", firestore.Update{Path: "balance", Value: 1}),
			in.Delete("gone"))
	})
	if used := srv.Usage(); err != nil || used.RPCs != 2 {
		t.Fatalf("RunTransaction = %v, after %+v", err, used)
	}
	for id, want := range map[string]wallet{
		"a": {Balance: 6}, "b": {Balance: 3}, "c": {Owner: "replaced"}, "d": {Owner: "created", Balance: 1}, added: {Owner: "added"},
	} {
		wantStored(t, repo, id, want)
	}
	wantRepoError(t, errOf(repo.Get(t.Context(), "gone")), firestorex.ErrNotFound, codes.NotFound)
}

func TestTxRepoErrors(t *testing.T) {
	t.Parallel()
	type in = *firestorex.TxRepo[wallet]
	repo, client, _ := repoOf[wallet](t)
	old := putDoc(t, repo, "a", wallet{})
	putDoc(t, repo, "a", wallet{Balance: 1})
	update := firestore.Update{Path: "balance", Value: 2}
	for name, c := range map[string]struct {
		f        func(in) error
		sentinel error
		code     codes.Code
	}{
		"Get":            {func(r in) error { return errOf(r.Get("x")) }, firestorex.ErrNotFound, codes.NotFound},
		"Mutate":         {func(r in) error { return errOf(r.Mutate("x", deposit(1))) }, firestorex.ErrNotFound, codes.NotFound},
		"Update":         {func(r in) error { return r.Update("x", update) }, firestorex.ErrNotFound, codes.NotFound},
		"Update on read": {func(r in) error { _, _ = r.Get("x"); return r.Update("x", update) }, firestorex.ErrNotFound, codes.NotFound},
		"Create":         {func(r in) error { return r.Create("a", wallet{}) }, firestorex.ErrConflict, codes.AlreadyExists},
		"Create on read": {func(r in) error { _, _ = r.Get("a"); return r.Create("a", wallet{}) }, firestorex.ErrConflict, codes.AlreadyExists},
		"Replace":        {func(r in) error { return r.Replace("a", wallet{}, old.Version) }, firestorex.ErrConflict, codes.FailedPrecondition},
		"Replace absent": {func(r in) error { return r.Replace("x", wallet{}, old.Version) }, firestorex.ErrConflict, codes.FailedPrecondition},
		"Replace after Mutate": {func(r in) error {
			read, _ := r.Get("a")
			_, _ = r.Mutate("a", deposit(1))
			return r.Replace("a", read.Data, read.Version)
		}, firestorex.ErrConflict, codes.FailedPrecondition},
	} {
		t.Run(name, func(t *testing.T) { wantRepoError(t, inTx(t, client, repo, c.f), c.sentinel, c.code) })
	}
	wantStored(t, repo, "a", wallet{Balance: 1})
}

func TestTxRepoSavesBytesChangedInAValueThatItRead(t *testing.T) {
	t.Parallel()
	repo, client, _ := repoOf[wallet](t)
	putDoc(t, repo, "a", wallet{Key: []byte{1}})
	err := inTx(t, client, repo, func(in *firestorex.TxRepo[wallet]) error {
		read, err := in.Get("a")
		if err != nil {
			return err
		}
		read.Data.Key[0] = 2
		return errOf(in.Mutate("a", func(w *wallet) error { *w = read.Data; return nil }))
	})
	wantRepoError(t, err, nil, codes.OK)
	wantStored(t, repo, "a", wallet{Key: []byte{2}})
}

func TestTxRepoQueries(t *testing.T) {
	t.Parallel()
	repo, client, _ := repoOf[wallet](t)
	putDoc(t, repo, "a", wallet{Balance: 2})
	putDoc(t, repo, "b", wallet{Balance: 1})
	err := inTx(t, client, repo, func(in *firestorex.TxRepo[wallet]) error {
		n, err := in.Count(t.Context(), repo.Query())
		if err != nil {
			return err
		}
		var order []string
		for doc, err := range in.All(repo.Query().OrderBy("balance", firestore.Asc)) {
			if err != nil {
				return err
			}
			order = append(order, doc.ID)
			if _, err := in.Mutate(doc.ID, deposit(10)); err != nil {
				return err
			}
		}
		if n != 2 || !cmp.Equal(order, []string{"b", "a"}) {
			t.Errorf("Count = %d and All = %v", n, order)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	wantStored(t, repo, "a", wallet{Balance: 12})
	wantStored(t, repo, "b", wallet{Balance: 11})
}

func TestTxRepoAddSettlesALostReply(t *testing.T) {
	t.Parallel()
	repo, client, srv := repoOf[wallet](t)
	putDoc(t, repo, "a", wallet{})
	lost := srv.Inject(firestoretest.LoseReply().On(firestoretest.Commit).Times(1))
	err := inTx(t, client, repo, func(in *firestorex.TxRepo[wallet]) error {
		return errors.Join(errOf(in.Mutate("a", deposit(1))), errOf(in.Add(wallet{})))
	})
	if err != nil || lost.Hits() != 1 {
		t.Fatalf("RunTransaction = %v, with %d replies lost", err, lost.Hits())
	}
	wantStored(t, repo, "a", wallet{Balance: 1})
}

func TestATransactionsDocumentsBelongToIt(t *testing.T) {
	t.Parallel()
	repo, client, srv := repoOf[wallet](t)
	for _, id := range []string{"a", "b", "c", "d"} {
		putDoc(t, repo, id, wallet{Owner: id, Balance: 1})
	}
	srv.ResetUsage()
	err := client.RunTransaction(t.Context(), func(_ context.Context, tx *firestore.Transaction) error {
		one, other, ref := repo.In(tx), repoOn[wallet](t, client).In(tx), repo.Collection().Doc
		err := errors.Join(errOf(one.GetMany("a", "b", "c")),
			errOf(other.Mutate("a", deposit(10))), errOf(one.Mutate("a", deposit(100))),
			tx.Set(ref("b"), wallet{Balance: 10}), errOf(one.Mutate("b", deposit(100))),
			tx.Delete(ref("c")), errOf(one.Upsert("c", deposit(100))),
			tx.Update(ref("d"), []firestore.Update{{Path: "balance", Value: 10}}), errOf(one.Mutate("d", deposit(100))),
			other.Update("a", firestore.Update{Path: "balance", Value: firestore.Increment(1000)}))
		wantRepoError(t, errOf(one.Mutate("a", deposit(1))), nil, codes.FailedPrecondition)
		return err
	})
	if used := srv.Usage(); err != nil || used.Reads != 4 {
		t.Fatalf("RunTransaction = %v, after %+v", err, used)
	}
	for id, want := range map[string]wallet{"a": {Owner: "a", Balance: 1111}, "b": {Balance: 110}, "c": {Balance: 100}, "d": {Owner: "d", Balance: 110}} {
		wantStored(t, repo, id, want)
	}
}

func TestANewAttemptForgetsTheLast(t *testing.T) {
	t.Parallel()
	repo, client, srv := repoOf[wallet](t)
	putDoc(t, repo, "a", wallet{})
	for _, run := range []func(context.Context, func(context.Context, *firestore.Transaction) error, ...firestore.TransactionOption) error{
		client.RunTransaction, client.Client.RunTransaction,
	} {
		srv.Inject(firestoretest.Reject(codes.Aborted).On(firestoretest.Commit).Times(1))
		wantRepoError(t, run(t.Context(), func(_ context.Context, tx *firestore.Transaction) error {
			return errOf(repo.In(tx).Mutate("a", deposit(1)))
		}), nil, codes.OK)
	}
	wantStored(t, repo, "a", wallet{Balance: 2})
}

func TestTxRepoGivesVersionsAfterTheCommit(t *testing.T) {
	t.Parallel()
	repo, client, _ := repoOf[wallet](t)
	versions := map[string]firestorex.Version{}
	for _, id := range []string{"patched", "updated", "deleted", "read"} {
		versions[id] = putDoc(t, repo, id, wallet{}).Version
	}
	var last *firestorex.TxRepo[wallet]
	var added string
	err := inTx(t, client, repo, func(in *firestorex.TxRepo[wallet]) (err error) {
		last = in
		added, err = in.Add(wallet{})
		wantRepoError(t, errOf(in.Version(added)), nil, codes.FailedPrecondition)
		wantRepoError(t, in.DeleteIf("read", versions["patched"]), firestorex.ErrConflict, codes.FailedPrecondition)
		return errors.Join(err, in.Patch("patched", wallet{Owner: "ada"}, versions["patched"], "owner"), in.DeleteIf("deleted", versions["deleted"]),
			in.UpdateIf("updated", versions["updated"], firestore.Update{Path: "balance", Value: 1}), in.Update("updated", firestore.Update{Path: "balance", Value: 1}))
	})
	wantRepoError(t, err, nil, codes.OK)
	for _, id := range []string{added, "patched", "updated", "read"} {
		if version, err := last.Version(id); err != nil || version != getDoc(t, repo, id).Version {
			t.Errorf("Version(%q) = %q, %v, want %q", id, version, err, getDoc(t, repo, id).Version)
		}
	}
	wantRepoError(t, errOf(last.Version("deleted")), firestorex.ErrNotFound, codes.NotFound)
	wantRepoError(t, errOf(last.Version("untouched")), nil, codes.InvalidArgument)
}

func TestAQueryGivesNoCopyThatItsTransactionHasSuperseded(t *testing.T) {
	t.Parallel()
	repo, client, _ := repoOf[wallet](t)
	for _, q := range []firestore.Query{repo.Query(), repo.Query().Select("balance")} {
		setAll(t, client, repo, map[string]wallet{"a": {Balance: 1}, "b": {Balance: 2}, "c": {Balance: 3}})
		var seen []firestorex.Doc[wallet]
		err := inTx(t, client, repo, func(in *firestorex.TxRepo[wallet]) error {
			seen = nil
			for doc, err := range in.All(q) {
				if seen = append(seen, doc); err == nil && doc.ID == "a" {
					err = errors.Join(in.Delete("b"), in.Update("c", firestore.Update{Path: "balance", Value: 30}))
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil || !cmp.Equal(balances(seen), []int{1, 30}) {
			t.Errorf("the loop saw the balances %v: %v", balances(seen), err)
		}
	}
}

func TestATransactionThatHasEndedTakesNoWrite(t *testing.T) {
	t.Parallel()
	repo, client, _ := repoOf[wallet](t)
	stored := putDoc(t, repo, "a", wallet{})
	for _, result := range []error{nil, context.Canceled} {
		var last *firestorex.TxRepo[wallet]
		err := inTx(t, client, repo, func(in *firestorex.TxRepo[wallet]) error {
			last = in
			return errors.Join(errOf(in.Get("a")), result)
		})
		if !errors.Is(err, result) {
			t.Fatal(err)
		}
		wantRepoError(t, last.Set("a", wallet{Balance: 1}), nil, codes.FailedPrecondition)
		wantRepoError(t, errOf(last.Mutate("a", deposit(1))), nil, codes.FailedPrecondition)
		if version, err := last.Version("a"); (version == stored.Version) != (result == nil) {
			t.Errorf("after a transaction that only read and gave %v, Version = %q, %v", result, version, err)
		}
	}
}
