package firestorex_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
)

const crowd = 100

// crowdRepo returns a repository in which document number i has the balance i.
func crowdRepo(t *testing.T) (*firestorex.Repo[wallet], *firestorex.Client, *firestoretest.Server) {
	repo, client, srv := repoOf[wallet](t)
	err := inTx(t, client, repo, func(in *firestorex.TxRepo[wallet]) (err error) {
		for i := range crowd {
			err = errors.Join(err, in.Set(fmt.Sprint(i), wallet{Balance: i, Key: []byte{1}}))
		}
		return err
	})
	wantRepoError(t, err, nil, codes.OK)
	srv.ResetUsage()
	return repo, client, srv
}

// getAtOnce runs get for each of a crowd of callers, on a slow link.
func getAtOnce(srv *firestoretest.Server, get func(i int)) {
	defer srv.Inject(firestoretest.Delay(20 * time.Millisecond)).Remove()
	var callers sync.WaitGroup
	start := make(chan struct{})
	for i := range crowd {
		callers.Go(func() { <-start; get(i) })
	}
	close(start)
	callers.Wait()
}

func TestConcurrentGetsShareRequests(t *testing.T) {
	t.Parallel()
	repo, _, srv := crowdRepo(t)
	getAtOnce(srv, func(i int) {
		if i%10 == 9 {
			wantRepoError(t, errOf(repo.Get(t.Context(), "missing")), firestorex.ErrNotFound, codes.NotFound)
			return
		}
		doc, err := repo.Get(t.Context(), fmt.Sprint(i/2))
		if err != nil || doc.Data.Balance != i/2 || doc.Data.Key[0] != 1 {
			t.Errorf("Get of %d = %+v, %v", i/2, doc, err)
			return
		}
		doc.Data.Key[0]++ // which the other caller for this document must not see
	})
	if used := srv.Usage(); used.RPCs > crowd/2 {
		t.Errorf("%d gets cost %+v", crowd, used)
	}
}

func TestGetsOfDifferentCallersShareNothing(t *testing.T) {
	t.Parallel()
	repo, _, srv := crowdRepo(t)
	getAtOnce(srv, func(i int) {
		ctx, meter := metadata.AppendToOutgoingContext(t.Context(), "x-user", fmt.Sprint(i%2)), (*firestorex.Meter)(nil)
		if i%10 == 0 {
			ctx, meter = firestorex.WithMeter(ctx)
		}
		wantRepoError(t, errOf(repo.Get(ctx, fmt.Sprint(i))), nil, codes.OK)
		if meter != nil && meter.Cost().Reads < 1 || meter != nil && meter.Cost().Reads > 2 { // a hedge may add one
			t.Errorf("a get was metered as %+v", meter.Cost())
		}
	})
	for _, call := range srv.Calls(firestoretest.BatchGetDocuments) {
		users := map[byte]bool{}
		for _, name := range call.Request.(*pb.BatchGetDocumentsRequest).GetDocuments() {
			users[name[len(name)-1]%2] = true
		}
		if len(users) > 1 {
			t.Errorf("two users shared the request %v", call.Request)
		}
	}
}

func TestASharedGetFailsOrIsCancelledAlone(t *testing.T) {
	t.Parallel()
	repo, _, srv := crowdRepo(t)
	srv.Inject(firestoretest.Reject(codes.PermissionDenied).Doc("things/77"))
	getAtOnce(srv, func(i int) {
		ctx, want := t.Context(), codes.OK
		if i == 77 {
			want = codes.PermissionDenied
		} else if i%3 == 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, 10*time.Millisecond)
			defer cancel()
			_, _ = repo.Get(ctx, fmt.Sprint(i))
			return
		}
		wantRepoError(t, errOf(repo.Get(ctx, fmt.Sprint(i))), nil, want)
	})
}

func TestGetsPassStalledRequests(t *testing.T) {
	t.Parallel()
	repo, client, srv := crowdRepo(t)
	stall := srv.Inject(firestoretest.Stall(time.Hour).Doc("things/77"))
	var stalled sync.WaitGroup
	for range crowd {
		stalled.Go(func() { _, _ = repo.Get(t.Context(), "77") })
	}
	for client.WaitingToGet() < crowd {
		time.Sleep(time.Millisecond)
	}
	// A get that begins now may be sent with some of those, but not all later ones can be.
	for passed := false; !passed; {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		passed = errOf(repo.Get(ctx, "1")) == nil
		cancel()
	}
	stall.Remove()
	stalled.Wait()
}

func TestAGetSeesTheWriteBeforeIt(t *testing.T) {
	t.Parallel()
	repo, _, _ := repoOf[wallet](t)
	putDoc(t, repo, "a", wallet{})
	ctx, stop := context.WithCancel(t.Context())
	var readers sync.WaitGroup
	for range 16 {
		readers.Go(func() {
			for ctx.Err() == nil {
				_, _ = repo.Get(ctx, "a")
			}
		})
	}
	for i := range 30 {
		putDoc(t, repo, "a", wallet{Balance: i})
		wantStored(t, repo, "a", wallet{Balance: i})
	}
	stop()
	readers.Wait()
}

func TestADocumentThatDoesNotFitIsIdentified(t *testing.T) {
	t.Parallel()
	repo, client, _ := repoOf[wallet](t)
	ctx := t.Context()
	putDoc(t, repo, "a", wallet{})
	putDoc(t, repoOn[map[string]any](t, client), "odd", map[string]any{"balance": "x"})
	docs, errMany := repo.GetMany(ctx, "odd", "a")
	if len(docs) != 1 || docs[0].ID != "a" {
		t.Errorf("GetMany = %v", docs)
	}
	for _, err := range []error{errMany, errOf(repo.Get(ctx, "odd")), errOf(repo.Mutate(ctx, "odd", deposit(1))), errOf(repo.Upsert(ctx, "odd", deposit(1)))} {
		wantRepoError(t, err, nil, codes.FailedPrecondition)
		if misfit, ok := errors.AsType[*firestorex.DecodeError](err); !ok || !errors.Is(err, firestorex.ErrDecode) || misfit.ID != "odd" || misfit.Path != "things/odd" {
			t.Errorf("error %v does not identify the document", err)
		}
	}
}
