package firestorex_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
)

// A crowd is enough callers for most of them to share requests.
const crowd = 200

// storeCrowd gives document number i the balance i.
func storeCrowd(t *testing.T, repo *firestorex.Repo[wallet], client *firestorex.Client, srv *firestoretest.Server) {
	err := inTx(t, client, repo, func(in *firestorex.TxRepo[wallet]) (err error) {
		for i := range crowd {
			err = errors.Join(err, in.Set(fmt.Sprint(i), wallet{Balance: i, Key: []byte{1}}))
		}
		return err
	})
	wantRepoError(t, err, nil, codes.OK)
	srv.ResetUsage()
}

// getAtOnce runs get for each of a crowd of callers, on a slow link.
func getAtOnce(srv *firestoretest.Server, get func(i int)) {
	defer srv.Inject(firestoretest.Delay(15 * time.Millisecond)).Remove()
	var callers sync.WaitGroup
	start := make(chan struct{})
	for i := range crowd {
		callers.Go(func() { <-start; get(i) })
	}
	close(start)
	callers.Wait()
}

func TestConcurrentGetsShareRequests(t *testing.T) {
	walletsOnFakeClock(t, func(t *testing.T, repo *firestorex.Repo[wallet], client *firestorex.Client, srv *firestoretest.Server) {
		storeCrowd(t, repo, client, srv)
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
		if used := srv.Usage(); used.RPCs > 64+4+2 { // those that go alone, those that start a shared request, and two for the rest
			t.Errorf("%d gets cost %+v", crowd, used)
		}
	})
}

func TestAFewGetsWaitForNothing(t *testing.T) {
	walletsOnFakeClock(t, func(t *testing.T, repo *firestorex.Repo[wallet], client *firestorex.Client, srv *firestoretest.Server) {
		storeCrowd(t, repo, client, srv)
		began := time.Now()
		getAtOnce(srv, func(i int) {
			if i < 64 {
				getDoc(t, repo, fmt.Sprint(i))
			}
		})
		if used := srv.Usage(); used.RPCs != 64 {
			t.Errorf("64 gets took %v and cost %+v", time.Since(began), used)
		}
	})
}

func TestGetsOfDifferentCallersShareNothing(t *testing.T) {
	walletsOnFakeClock(t, func(t *testing.T, repo *firestorex.Repo[wallet], client *firestorex.Client, srv *firestoretest.Server) {
		storeCrowd(t, repo, client, srv)
		getAtOnce(srv, func(i int) {
			ctx, meter := metadata.AppendToOutgoingContext(t.Context(), "x-user", fmt.Sprint(i%2)), (*firestorex.Meter)(nil)
			if i%10 == 0 {
				ctx, meter = firestorex.WithMeter(ctx)
			}
			wantRepoError(t, errOf(repo.Get(ctx, fmt.Sprint(i))), nil, codes.OK)
			if meter != nil && meter.Cost().Reads != 1 {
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
	})
}

func TestASharedGetFailsOrIsCancelledAlone(t *testing.T) {
	walletsOnFakeClock(t, func(t *testing.T, repo *firestorex.Repo[wallet], client *firestorex.Client, srv *firestoretest.Server) {
		storeCrowd(t, repo, client, srv)
		srv.Inject(firestoretest.Reject(codes.PermissionDenied).Doc("things/77"))
		getAtOnce(srv, func(i int) {
			ctx, want := t.Context(), codes.OK
			if i == 77 {
				want = codes.PermissionDenied
			} else if i%3 == 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, 10*time.Millisecond)
				defer cancel()
				want = codes.DeadlineExceeded
			}
			wantRepoError(t, errOf(repo.Get(ctx, fmt.Sprint(i))), nil, want)
		})
	})
}

func TestGetsPassStalledRequests(t *testing.T) {
	walletsOnFakeClock(t, func(t *testing.T, repo *firestorex.Repo[wallet], client *firestorex.Client, srv *firestoretest.Server) {
		storeCrowd(t, repo, client, srv)
		stall := srv.Inject(firestoretest.Stall(time.Hour).Doc("things/77"))
		var stalled sync.WaitGroup
		for range crowd {
			stalled.Go(func() { _, _ = repo.Get(t.Context(), "77") })
		}
		time.Sleep(time.Second)
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		wantRepoError(t, errOf(repo.Get(ctx, "1")), nil, codes.OK)
		stall.Remove()
		stalled.Wait()
	})
}

func TestAGetSeesTheWriteBeforeIt(t *testing.T) {
	t.Parallel()
	repo, _, _ := repoOf[wallet](t)
	putDoc(t, repo, "a", wallet{})
	ctx, stop := context.WithCancel(t.Context())
	var readers sync.WaitGroup
	for range 96 {
		readers.Go(func() {
			for ctx.Err() == nil {
				_, _ = repo.Get(ctx, "a")
			}
		})
	}
	for i := range 10 {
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

func TestASharedGetReturnsWhenItsDocumentArrives(t *testing.T) {
	walletsOnFakeClock(t, func(t *testing.T, repo *firestorex.Repo[wallet], _ *firestorex.Client, srv *firestoretest.Server) {
		for i := range crowd {
			putDoc(t, repo, fmt.Sprint(i), wallet{Key: make([]byte, 10_000)})
		}
		srv.Throttle(firestoretest.ToClient, 2_000_000) // so that all take a second
		defer srv.Heal()
		var early atomic.Int64
		began := time.Now()
		getAtOnce(srv, func(i int) {
			if getDoc(t, repo, fmt.Sprint(i)); time.Since(began) < time.Second/2 {
				early.Add(1)
			}
		})
		if n := early.Load(); n < crowd/4 || n > crowd*3/4 {
			t.Errorf("%d of %d gets returned in the first half of the transfer", n, crowd)
		}
	})
}
