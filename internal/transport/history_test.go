package transport_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/firestorex/firestorex"
	ft "github.com/firestorex/firestorex/firestoretest"
	"google.golang.org/grpc/codes"
)

type data = map[string]any

// afterLostReply loses the reply of the next commit, and has a rival act before the client can look.
func (r *rig) afterLostReply(fault ft.Fault, rival func(*firestore.DocumentRef) error) {
	ref := r.srv.Client(r.T).Doc("c/d")
	r.srv.Inject(fault)
	r.srv.Inject(beforeCall(ft.BatchGetDocuments, 1, func() {
		if err := rival(ref); err != nil {
			r.Error(err)
		}
	}))
}

func setTo(n int64) func(*firestore.DocumentRef) error {
	return func(ref *firestore.DocumentRef) error { _, err := ref.Set(context.Background(), record{n}); return err }
}

func remove(ref *firestore.DocumentRef) error { _, err := ref.Delete(context.Background()); return err }

func TestWriteIsNotRepeatedOverWhatCameAfterIt(t *testing.T) {
	t.Parallel()
	update := func(ref *firestore.DocumentRef) error {
		_, err := ref.Update(context.Background(), []firestore.Update{{Path: "n", Value: 1}, {Path: "at", Value: firestore.ServerTimestamp}})
		return err
	}
	everyKindOfValue := func(ref *firestore.DocumentRef) error {
		_, err := ref.Set(context.Background(), data{
			"n": 1, "time": time.Unix(1, 1001), "nan": math.NaN(), "none": nil, "empty": data{}, "bytes": []byte{},
			"deep": data{"odd name": []any{data{"t": time.Unix(2, 2002)}}, "tags": firestore.ArrayUnion("a", 1), "gone": firestore.ArrayRemove("b")},
			"top":  firestore.FieldTransformMaximum(7),
		}, firestore.MergeAll)
		return err
	}
	busy := func(ref *firestore.DocumentRef) (err error) {
		for n := range int64(30) {
			err = errors.Join(err, setTo(31-n)(ref))
		}
		return err
	}
	for name, tc := range map[string]struct {
		exists      bool
		ours, rival func(*firestore.DocumentRef) error
		want        int64
	}{
		"set, then overwritten":        {true, setTo(1), setTo(2), 2},
		"set, then deleted":            {true, setTo(1), remove, -1},
		"new, then overwritten":        {false, setTo(1), setTo(2), 2},
		"new, then deleted":            {false, setTo(1), remove, -1},
		"set, then written many times": {true, setTo(1), busy, 2},
		"a set that changes nothing":   {true, setTo(0), setTo(2), 2},
		"update, then overwritten":     {true, update, setTo(2), 2},
		"merge, then overwritten":      {true, everyKindOfValue, setTo(2), 2},
		"delete, then created again":   {true, remove, setTo(2), 2},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, firestorex.Config{})
			if tc.exists {
				r.set("c/d", 0)
			}
			r.afterLostReply(loseCommit, tc.rival)
			r.ok(tc.ours(r.c.Doc("c/d")))
			equal(r, "looked", len(r.srv.Calls(ft.BatchGetDocuments)) > 0, true)
			equal(r, "stored", r.stored(r.c.Doc("c/d")), tc.want)
		})
	}
}

func TestWriteThatIsNotInTheHistoryIsSentAgain(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	// The document held the same content a moment ago, which must not pass for ours.
	ref := r.set("c/d", 1)
	r.set("c/d", 0)
	r.afterLostReply(dropCommit, setTo(2))
	r.set("c/d", 1)
	equal(r, "stored", r.stored(ref), 1)

	stamp := func() time.Time {
		result, err := ref.Set(r.ctx, data{"at": firestore.ServerTimestamp}, firestore.MergeAll)
		r.ok(err)
		return result.UpdateTime
	}
	first := stamp()
	r.srv.Inject(dropCommit)
	equal(r, "an old stamp is not taken for ours", stamp().After(first), true)
}

func TestRecoveredReplyIsTheLostOne(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	r.srv.Inject(loseCommit)
	result, err := r.c.Doc("c/d").Set(r.ctx, record{1})
	r.ok(err)
	snap, err := r.c.Doc("c/d").Get(r.ctx)
	r.ok(err)
	equal(r, "update time", result.UpdateTime, snap.UpdateTime)
	equal(r, "commits", len(r.srv.Calls(ft.Commit)), 1)
}

func TestCreateIsNotRepeatedAfterItsDocumentWasConsumed(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	r.afterLostReply(loseCommit, remove)
	_, err := r.c.Doc("c/d").Create(r.ctx, record{1})
	r.unknown(err) // a rival could have created the same
	equal(r, "stored", r.stored(r.c.Doc("c/d")), -1)
}

func TestRefusalIsDefiniteWhenTheHistoryLacksTheWrite(t *testing.T) {
	onEitherBackEnd(t, firestorex.Config{}, func(r *rig) {
		r.afterLostReply(dropCommit, setTo(2))
		_, err := r.c.Doc("c/d").Create(r.ctx, record{1})
		r.code(err, codes.AlreadyExists)

		r.srv.Inject(dropCommit)
		_, err = r.c.Doc("c/missing").Update(r.ctx, []firestore.Update{{Path: "n", Value: 1}})
		r.code(err, codes.NotFound)
	})
}

func TestWriteIsInDoubtIfItsHistoryCannotBeRead(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	r.srv.Inject(loseCommit)
	r.srv.Inject(ft.Reject(codes.PermissionDenied).On(ft.BatchGetDocuments))
	_, err := r.c.Doc("c/d").Set(r.ctx, record{1})
	r.unknown(err)
	equal(r, "commits", len(r.srv.Calls(ft.Commit)), 1)
}

func TestWriteOnlyTransactionAppliesOnce(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	rival := r.srv.Client(t).Doc("c/d")
	r.srv.Inject(beforeCall(ft.Commit, 2, func() { _ = setTo(2)(rival) })) // as the commit is sent again
	r.srv.Inject(loseCommit)
	f, runs := counted(func(_ context.Context, tx *firestore.Transaction) error { return tx.Set(r.c.Doc("c/d"), record{1}) })
	r.ok(r.c.RunTransaction(r.ctx, f))
	equal(r, "runs", runs.Load(), 1)
	equal(r, "stored", r.stored(rival), 2)
}

func TestLostBatchIsLookedForWithOneRead(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	rival := r.srv.Client(t)
	r.srv.Inject(ft.LoseReply().On(ft.BatchWrite).Times(1))
	equal(r, "RPCs", r.methods(func() { r.ok(errors.Join(r.bulk(r.c.BulkWriter(r.ctx), 20, setRecord)...)) }), "[BatchWrite BatchGetDocuments]")

	r.srv.Inject(ft.LoseReply().On(ft.BatchWrite).Times(1))
	r.srv.Inject(beforeCall(ft.BatchGetDocuments, 1, func() { _ = setTo(-7)(rival.Doc("bulk/3")) }))
	r.ok(errors.Join(r.bulk(r.c.BulkWriter(r.ctx), 5, func(w *firestore.BulkWriter, ref *firestore.DocumentRef, i int) (*firestore.BulkWriterJob, error) {
		return setRecord(w, ref, i+100)
	})...))
	equal(r, "stored", fmt.Sprint(r.stored(r.c.Doc("bulk/2")), r.stored(r.c.Doc("bulk/3"))), "102 -7")
}

//nolint:staticcheck // batches are still a route for writes
func TestBatchThatWritesOneDocumentTwice(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	ref := r.c.Doc("c/d")
	stored := func() string {
		snap, err := ref.Get(r.ctx)
		r.ok(err)
		return fmt.Sprint(snap.Data())
	}

	// The merged field is there already, but the delete has yet to remove the other.
	_, err := ref.Set(r.ctx, data{"n": 1, "other": 2})
	r.ok(err)
	r.srv.Inject(dropCommit)
	_, err = r.c.Batch().Delete(ref).Set(ref, data{"n": 1}, firestore.MergeAll).Commit(r.ctx)
	r.ok(err)
	equal(r, "after a delete and a merge", stored(), "map[n:1]")

	// These give another order when they are applied again.
	r.srv.Inject(loseCommit)
	_, err = r.c.Batch().Set(ref, data{"tags": firestore.ArrayRemove("a")}, firestore.MergeAll).
		Set(ref, data{"tags": firestore.ArrayUnion("a", "b")}, firestore.MergeAll).Commit(r.ctx)
	equal(r, "after a remove and a union", stored(), "map[n:1 tags:[a b]]")
	r.unknown(err)

	// The document is absent as it would be afterwards, but the update needs it.
	r.srv.Inject(dropCommit)
	missing := r.c.Doc("c/missing")
	_, err = r.c.Batch().Update(missing, []firestore.Update{{Path: "n", Value: 1}}).Delete(missing).Commit(r.ctx)
	equal(r, "an update of nothing fails", err != nil, true)
}

func TestWriteIsToldFromThoseCloseToIt(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		r.srv.Inject(ft.Delay(20 * time.Millisecond))

		// The document was absent a moment ago, but that was before the client's own bulk write.
		r.ok(errors.Join(r.bulk(r.c.BulkWriter(r.ctx), 1, setRecord)...))
		r.srv.Inject(dropCommit)
		r.ok(remove(r.c.Doc("bulk/0")))
		equal(r, "stored", r.stored(r.c.Doc("bulk/0")), -1)

		// A rival follows within 3 ms, and the clocks have a minute to drift before the client can look.
		rival := r.srv.Client(r.T).Doc("c/d")
		time.AfterFunc(3*time.Millisecond, func() { _ = setTo(2)(rival) })
		r.srv.Inject(loseCommit.RetryAfter(50 * time.Second))
		equal(r, "stored", r.stored(r.set("c/d", 1)), 2)
	})
}

// The first attempt lives on after its connection has broken, and applies after the client has looked for it.
func TestWriteThatAppliesAfterTheLookIsNotRepeated(t *testing.T) {
	t.Parallel()
	update := func(ref *firestore.DocumentRef) error {
		_, err := ref.Update(context.Background(), []firestore.Update{{Path: "n", Value: 1}})
		return err
	}
	for name, tc := range map[string]struct {
		exists bool
		method ft.Method
		late   func(*firestore.DocumentRef) error // does what the first attempt would
		ours   func(*rig, *firestore.DocumentRef) error
	}{
		"set":    {exists: true, method: ft.Commit, late: setTo(1)},
		"new":    {method: ft.Commit, late: setTo(1)},
		"update": {exists: true, method: ft.Commit, late: update},
		"delete": {exists: true, method: ft.Commit, late: remove},
		"bulk": {true, ft.BatchWrite, setTo(1), func(r *rig, ref *firestore.DocumentRef) error {
			return r.bulk(r.c.BulkWriter(r.ctx), 1, func(w *firestore.BulkWriter, _ *firestore.DocumentRef, _ int) (*firestore.BulkWriterJob, error) {
				return w.Set(ref, record{1})
			})[0]
		}},
		"UpdateDocument": {true, ft.UpdateDocument, setTo(1), func(r *rig, ref *firestore.DocumentRef) error {
			_, err := r.c.Raw().UpdateDocument(r.ctx, &pb.UpdateDocumentRequest{Document: &pb.Document{Name: ref.Path, Fields: map[string]*pb.Value{"n": integer(1)}}})
			return err
		}},
		"DeleteDocument": {true, ft.DeleteDocument, remove, func(r *rig, ref *firestore.DocumentRef) error {
			return r.c.Raw().DeleteDocument(r.ctx, &pb.DeleteDocumentRequest{Name: ref.Path})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, firestorex.Config{})
			ref, other := r.c.Doc("c/d"), r.srv.Client(t).Doc("c/d")
			if tc.exists {
				r.set("c/d", 0)
			}
			r.srv.Inject(beforeCall(tc.method, 2, func() {
				if err := errors.Join(tc.late(other), setTo(2)(other)); err != nil {
					r.Error(err)
				}
			}))
			r.srv.Inject(ft.Reject(codes.Unavailable).On(tc.method).Times(1))
			if tc.ours == nil {
				r.ok(tc.late(ref))
			} else {
				r.ok(tc.ours(r, ref))
			}
			equal(r, "stored", r.stored(ref), 2)
		})
	}
}

func TestWriteThatIsSentAgainGetsThroughToABusyDocument(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	ref, rival := r.set("c/d", 0), r.srv.Client(t).Doc("c/d")
	var ours atomic.Int64
	r.srv.Inject(ft.Stall(0).On(ft.Commit).If(func(call ft.Call) bool { // a rival comes just before each of our attempts
		if commit, _ := call.Request.(*pb.CommitRequest); commit.GetWrites()[0].GetUpdate().GetFields()["n"].GetIntegerValue() == 1 {
			_ = setTo(10 + ours.Add(1))(rival)
		}
		return false
	}))
	r.srv.Inject(dropCommit.Skip(1))
	r.ok(setTo(1)(ref))
	equal(r, "stored", r.stored(ref), 1)
	equal(r, "attempts", ours.Load(), 3)
}
