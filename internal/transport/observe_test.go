package transport_test

import (
	"context"
	"fmt"
	"testing"

	"cloud.google.com/go/firestore"
	"github.com/firestorex/firestorex"
	ft "github.com/firestorex/firestorex/firestoretest"
	"google.golang.org/grpc/codes"
)

// events passes on a line for each event.
type events chan string

func (ev events) Observe(_ context.Context, e *firestorex.Event) {
	ev <- fmt.Sprintf("%s %s: docs %d, RPCs %d, retries %d, resumes %d, unknown %d, cost %v, failed %t",
		e.Method, e.Collection, e.Documents, e.RPCs, e.Retries, e.Resumes, e.Unknown, e.Cost, e.Err != nil)
}

func TestObserversSeeWhatTheTransportDid(t *testing.T) {
	seen := make(events, 10)
	r := newRig(t, firestorex.Config{Observers: []firestorex.Observer{seen}})
	expect := func(lines ...string) {
		t.Helper()
		for _, line := range lines {
			equal(r, "event", <-seen, line)
		}
	}
	refs := r.seed(4)
	expect("BeginTransaction : docs 0, RPCs 1, retries 0, resumes 0, unknown 0, cost {0 0 0}, failed false",
		"Commit rows: docs 0, RPCs 1, retries 0, resumes 0, unknown 0, cost {0 4 0}, failed false",
		"RunTransaction : docs 0, RPCs 0, retries 0, resumes 0, unknown 0, cost {0 0 0}, failed false")

	r.srv.Inject(ft.Reject(codes.Unavailable).Times(1))
	r.srv.Inject(ft.Cut(2).Times(1))
	_, err := r.c.Collection("rows").OrderBy(firestore.DocumentID, firestore.Asc).Documents(r.ctx).GetAll()
	r.ok(err)
	expect("RunQuery rows: docs 4, RPCs 3, retries 1, resumes 1, unknown 0, cost {4 0 0}, failed false")

	it := r.c.Collection("rows").Documents(r.ctx)
	_, err = it.Next()
	r.ok(err)
	it.Stop()
	expect("RunQuery rows: docs 1, RPCs 1, retries 0, resumes 0, unknown 0, cost {1 0 0}, failed false")

	r.srv.Inject(loseCommit)
	_, err = refs[0].Set(r.ctx, plusOne, firestore.MergeAll)
	r.unknown(err)
	expect("Commit rows: docs 0, RPCs 1, retries 0, resumes 0, unknown 1, cost {0 1 0}, failed true")

	snapshots := r.c.Collection("rows").Snapshots(r.ctx)
	defer snapshots.Stop()
	_, err = snapshots.Next()
	r.ok(err)
	expect("Listen rows: docs 0, RPCs 1, retries 0, resumes 0, unknown 0, cost {0 0 0}, failed false",
		"Listen rows: docs 4, RPCs 0, retries 0, resumes 0, unknown 0, cost {4 0 0}, failed false")
}

func TestMetersNest(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	outerCtx, outer := firestorex.WithMeter(r.ctx)
	innerCtx, inner := firestorex.WithMeter(outerCtx)
	ref := r.set("c/d", 0)
	r.ok(r.c.RunTransaction(innerCtx, addTo(ref)))
	_, err := ref.Delete(outerCtx)
	r.ok(err)
	equal(r, "inner", inner.Cost(), firestorex.Cost{Reads: 1, Writes: 1})
	equal(r, "outer", outer.Cost(), firestorex.Cost{Reads: 1, Writes: 1, Deletes: 1})
}
