package transport_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/firestorex/firestorex"
	ft "github.com/firestorex/firestorex/firestoretest"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

type txFunc = func(context.Context, *firestore.Transaction) error

// expired is what production says of any transaction that is no longer open.
const expired = "The referenced transaction has expired or is no longer valid."

// counted returns f and the number of times that it has run.
func counted(f txFunc) (txFunc, *atomic.Int64) {
	var runs atomic.Int64
	return func(ctx context.Context, tx *firestore.Transaction) error {
		runs.Add(1)
		return f(ctx, tx)
	}, &runs
}

func TestTransactionRoundTrips(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	ref, coll := r.set("c/d", 0), r.c.Collection("c")
	get := func(_ context.Context, tx *firestore.Transaction) error { _, err := tx.Get(ref); return err }
	for _, tc := range []struct {
		f    txFunc
		opts []firestore.TransactionOption
		want string
	}{
		{f: addTo(ref), want: "[BatchGetDocuments Commit]"},
		{f: get, want: "[BatchGetDocuments Commit]"},
		{f: get, opts: []firestore.TransactionOption{firestore.ReadOnly}, want: "[BatchGetDocuments]"},
		{f: func(context.Context, *firestore.Transaction) error { return nil }, want: "[]"},
		{f: func(_ context.Context, tx *firestore.Transaction) error { return tx.Set(ref, record{1}) }, want: "[BeginTransaction Commit]"},
		{f: func(_ context.Context, tx *firestore.Transaction) error {
			return tx.Set(ref, plusOne, firestore.MergeAll)
		}, want: "[BeginTransaction Commit]"},
		{f: func(ctx context.Context, tx *firestore.Transaction) error {
			_, err := coll.NewAggregationQuery().WithCount("n").Transaction(tx).Get(context.WithoutCancel(r.ctx))
			return errors.Join(err, get(ctx, tx))
		}, want: "[RunAggregationQuery BatchGetDocuments Commit]"},
		{f: func(ctx context.Context, tx *firestore.Transaction) error {
			_, err := tx.Documents(coll).Next() // and never drained
			return errors.Join(err, get(ctx, tx))
		}, want: "[RunQuery BatchGetDocuments Commit]"},
	} {
		var response firestore.CommitResponse
		equal(r, "RPCs", r.methods(func() {
			r.ok(r.c.RunTransaction(r.ctx, tc.f, append(tc.opts, firestore.WithCommitResponseTo(&response))...))
		}), tc.want)
		equal(r, "commit time is recent", r.srv.Now().Sub(response.CommitTime()).Abs() < time.Minute || !r.srv.Embedded(), true) // the emulator gives an empty commit no time
	}
	equal(r, "count", r.stored(ref), 2)
}

func TestConcurrentFirstReadsShareATransaction(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	refs := r.seed(8)
	r.srv.ResetUsage()
	r.ok(r.c.RunTransaction(r.ctx, func(_ context.Context, tx *firestore.Transaction) error {
		return together(len(refs), func(i int) error { _, err := tx.Get(refs[i]); return err })
	}))
	begun := 0
	for _, call := range r.srv.Calls(ft.BatchGetDocuments) {
		if request, _ := call.Request.(*pb.BatchGetDocumentsRequest); request.GetNewTransaction().GetReadWrite() != nil {
			begun++
		}
	}
	equal(r, "transactions begun", begun, 1)
}

func TestTransactionSurvivesFaults(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		fault ft.Fault
		runs  int64
	}{
		"aborted commits":    {ft.Reject(codes.Aborted).On(ft.Commit).Times(6), 7},
		"aborted read":       {ft.Reject(codes.Aborted).On(ft.BatchGetDocuments).Skip(1).Times(1), 2},
		"expired":            {ft.Reject(codes.InvalidArgument).WithStatus(codes.InvalidArgument, expired).On(ft.Commit).Times(1), 2},
		"first read lost":    {ft.LoseReply().ReleaseLocks().On(ft.BatchGetDocuments).Times(1), 1},
		"first read cut":     {ft.Cut(0).ReleaseLocks().On(ft.BatchGetDocuments).Times(1), 1},
		"later read refused": {ft.Reject(codes.Unavailable).On(ft.BatchGetDocuments).Skip(1).Times(2), 1},
		"commit dropped":     {dropCommit, 1},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, firestorex.Config{})
			a, b := r.set("c/a", 0), r.set("c/b", 0)
			r.srv.Inject(tc.fault)
			f, runs := counted(func(ctx context.Context, tx *firestore.Transaction) error {
				if err := addTo(a, b)(ctx, tx); err != nil {
					return errors.New(err.Error()) // the status is lost, as with %v
				}
				return nil
			})
			r.ok(r.c.RunTransaction(r.ctx, f))
			equal(r, "runs", runs.Load(), tc.runs)
			equal(r, "sum", r.stored(a)+r.stored(b), 2)
		})
	}
}

func TestRetryKeepsItsPlace(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	ref := r.set("c/d", 0)
	r.srv.ResetUsage()
	r.srv.Inject(ft.Reject(codes.Aborted).On(ft.Commit).Times(1))
	r.ok(r.c.RunTransaction(r.ctx, addTo(ref)))
	aborted, _ := r.srv.Calls(ft.Commit)[0].Request.(*pb.CommitRequest)
	again, _ := r.srv.Calls(ft.BatchGetDocuments)[1].Request.(*pb.BatchGetDocumentsRequest)
	equal(r, "has an ID", len(aborted.GetTransaction()) > 0, true)
	equal(r, "retry_transaction", string(again.GetNewTransaction().GetReadWrite().GetRetryTransaction()), string(aborted.GetTransaction()))
}

func TestLostCommitNeverRunsTwice(t *testing.T) {
	t.Parallel()
	for name, cfg := range map[string]firestorex.Config{"plain": {}, "receipts": withReceipts} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, cfg)
			ref := r.set("c/d", 0)
			for i, run := range []func(context.Context, txFunc, ...firestore.TransactionOption) error{r.c.RunTransaction, r.c.Client.RunTransaction} {
				r.srv.Inject(loseCommit)
				r.srv.Inject(ft.Reject(codes.Aborted).On(ft.Commit).Skip(1).Times(1)) // production's answer to the resend
				f, runs := counted(addTo(ref))
				if err := run(r.ctx, f); cfg.Receipts == "" {
					r.unknown(err)
				} else {
					r.ok(err)
				}
				r.srv.Heal()
				equal(r, "runs", runs.Load(), 1)
				equal(r, "count", r.stored(ref), int64(i+1))
			}
		})
	}
}

func TestCommitShownNotToHaveAppliedRunsAgain(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	ref := r.set("c/d", 0)
	r.srv.Inject(dropCommit)
	r.srv.Inject(ft.Reject(codes.Aborted).On(ft.Commit).Times(1))
	f, runs := counted(addTo(ref))
	r.ok(r.c.RunTransaction(r.ctx, f))
	equal(r, "runs", runs.Load(), 2)
	equal(r, "count", r.stored(ref), 1)
}

// A transaction may be closed because its first Commit is still being served.
func TestExpiryDoesNotDisproveACommit(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	ref := r.set("c/d", 0)
	r.srv.Inject(dropCommit)
	r.srv.Inject(ft.Reject(codes.Aborted).WithStatus(codes.Aborted, expired).On(ft.Commit).Times(1))
	f, runs := counted(addTo(ref))
	r.unknown(r.c.RunTransaction(r.ctx, f))
	equal(r, "runs", runs.Load(), 1)
}

func TestReadInATransactionKeepsItsCode(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	r.srv.Inject(ft.Reject(codes.Internal).On(ft.BatchGetDocuments))
	r.code(r.c.RunTransaction(r.ctx, addTo(r.c.Doc("c/d"))), codes.Internal)
}

func TestAttemptsAreBounded(t *testing.T) {
	onEitherBackEnd(t, firestorex.Config{}, func(r *rig) {
		ref := r.set("c/d", 0)
		r.srv.Inject(ft.Reject(codes.Aborted).On(ft.Commit))
		for _, body := range []txFunc{addTo(ref), func(_ context.Context, tx *firestore.Transaction) error { return tx.Delete(ref) }} {
			f, runs := counted(body)
			r.code(r.c.RunTransaction(r.ctx, f, firestore.MaxAttempts(3)), codes.Aborted)
			r.code(r.c.RunTransaction(r.ctx, f, firestore.MaxAttempts(0)), codes.InvalidArgument)
			equal(r, "runs", runs.Load(), 3)
		}
		hasty := r.srv.ClientWithConfig(r.T, firestorex.Config{Timeout: 200 * time.Millisecond})
		r.code(hasty.RunTransaction(r.ctx, addTo(hasty.Doc("c/d"))), codes.Aborted) // by time
	})
}

func TestAFunctionsOwnAbortGetsAsManyRunsAsInTheSDK(t *testing.T) {
	onEitherBackEnd(t, firestorex.Config{}, func(r *rig) {
		for want, opts := range map[int64][]firestore.TransactionOption{5: nil, 7: {firestore.MaxAttempts(7)}, 1: {firestore.ReadOnly}} {
			f, runs := counted(func(context.Context, *firestore.Transaction) error { return status.Error(codes.Aborted, "again") })
			r.code(r.c.RunTransaction(r.ctx, f, opts...), codes.Aborted)
			equal(r, "runs", runs.Load(), want)
		}
	})
}

func TestSlowFunctionGetsTheSDKsFiveAttempts(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		ref := r.set("c/d", 0)
		r.srv.Inject(ft.Reject(codes.Aborted).On(ft.Commit).Times(4))
		r.ok(r.c.RunTransaction(r.ctx, func(ctx context.Context, tx *firestore.Transaction) error {
			time.Sleep(40 * time.Second)
			return addTo(ref)(ctx, tx)
		}))
	})
}

func TestTransactionsBeginSeparatelyForAWhileAfterALostReply(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		ref := r.set("c/d", 0)
		r.srv.Inject(ft.LoseReply().Times(1))
		r.stored(ref)
		run := func() { r.ok(r.c.RunTransaction(r.ctx, addTo(ref))) }
		equal(r, "just after", r.methods(run), "[BeginTransaction BatchGetDocuments Commit]")
		time.Sleep(2 * time.Minute)
		equal(r, "later", r.methods(run), "[BatchGetDocuments Commit]")
	})
}

func TestTheSDKsOwnRunnerSurvivesExpiryAndNanoseconds(t *testing.T) {
	onEitherBackEnd(t, firestorex.Config{}, func(r *rig) {
		ref := r.set("c/d", 0)
		r.srv.Inject(ft.Reject(codes.InvalidArgument).WithStatus(codes.InvalidArgument, expired).ReleaseLocks().On(ft.Commit).Times(1))
		f, runs := counted(addTo(ref))
		r.ok(r.c.Client.RunTransaction(r.ctx, f))
		equal(r, "runs", runs.Load(), 2)

		snap, err := ref.Get(r.ctx)
		r.ok(err)
		r.set("c/d", 9)
		r.ok(r.c.Client.RunTransaction(r.ctx, func(_ context.Context, tx *firestore.Transaction) error {
			then, err := tx.Get(ref)
			equal(r, "the number then", err == nil && number(then) == 1, true)
			return nil
		}, firestore.TransactionReadTime(snap.UpdateTime.Add(123*time.Nanosecond))))
	})
}

func TestLocksAreReleased(t *testing.T) {
	onEitherBackEnd(t, firestorex.Config{}, func(r *rig) {
		ref := r.set("c/d", 0)
		errOwn := errors.New("no")
		then := func(end func() error) txFunc {
			return func(ctx context.Context, tx *firestore.Transaction) error { r.ok(addTo(ref)(ctx, tx)); return end() }
		}
		equal(r, "after an error", r.methods(func() {
			equal(r, "error", r.c.RunTransaction(r.ctx, then(func() error { return errOwn })), errOwn)
		}), "[BatchGetDocuments Rollback]")
		equal(r, "after a panic", r.methods(func() {
			defer func() { equal(r, "panic", fmt.Sprint(recover()), "boom") }()
			_ = r.c.RunTransaction(r.ctx, then(func() error { panic("boom") }))
		}), "[BatchGetDocuments Rollback]")

		// The caller leaves before the first read has told the transaction's ID.
		ctx, cancel := context.WithCancel(r.ctx)
		defer cancel()
		r.srv.Inject(beforeCall(ft.BatchGetDocuments, 1, cancel))
		stall := r.srv.Inject(ft.Stall(time.Hour).Times(1))
		rolledBack := r.srv.Inject(ft.Stall(0).On(ft.Rollback))
		r.code(r.c.RunTransaction(ctx, addTo(ref)), codes.Canceled)
		stall.Remove()
		<-rolledBack.Fired()
		equal(r, "count", r.stored(ref), 0)
	})
}

func TestTransactionMisuse(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	ref := r.set("c/d", 0)
	var leaked *firestore.Transaction
	err := r.c.RunTransaction(r.ctx, func(ctx context.Context, tx *firestore.Transaction) error {
		leaked = tx
		return r.c.RunTransaction(ctx, addTo(ref))
	})
	equal(r, "nested", fmt.Sprint(err), "firestore: nested transaction")
	_, err = leaked.Get(ref)
	r.code(err, codes.FailedPrecondition)
}
