package transport_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/firestorex/firestorex"
	ft "github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/internal/local"
	"github.com/firestorex/firestorex/internal/sdk"
	"github.com/firestorex/firestorex/stale"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"
)

func TestCallersRideOutAnOutageTogether(t *testing.T) {
	t.Parallel()
	for _, extra := range []time.Duration{0, 2 * roundTrip, 4 * roundTrip} {
		length := 5*time.Second + extra // which puts its end at another point between two retries
		t.Run(length.String(), func(t *testing.T) {
			onFakeClock(t, firestorex.Config{}, func(r *rig) {
				refs := r.seed(100)
				r.srv.Inject(ft.Delay(roundTrip))
				outage, start := r.srv.Inject(ft.Reject(codes.Unavailable).For(length)), time.Now()
				r.ok(together(len(refs), func(i int) (err error) {
					switch i % 4 {
					case 0:
						_, err = refs[i].Get(r.ctx)
					case 1:
						_, err = r.c.Collection("rows").Limit(3).Documents(r.ctx).GetAll()
					case 2:
						_, err = refs[i].Set(r.ctx, record{})
					default:
						err = r.c.RunTransaction(r.ctx, addTo(refs[i]))
					}
					return err
				}))
				atMost(r, "RPCs during the outage", outage.Hits(), 600)
				// One retry finds the service back, and a transaction then takes three round trips.
				atMost(r, "time after the outage", time.Since(start)-length, 100*time.Millisecond+5*roundTrip)
			})
		})
	}
}

func TestIncrementWaitsOutAKnownOutage(t *testing.T) {
	onEitherBackEnd(t, firestorex.Config{}, func(r *rig) {
		ref := r.set("c/d", 0)
		outage := r.srv.Inject(ft.Reject(codes.Unavailable).RetryAfter(time.Hour)) // so each Get gives up at once
		for outage.Hits() < 8 {
			_, _ = ref.Get(r.ctx)
		}
		outage.Remove()
		r.srv.Inject(ft.Reject(codes.Unavailable).Times(2))
		_, err := ref.Set(r.ctx, plusOne, firestore.MergeAll)
		r.ok(err)
		equal(r, "count", r.stored(ref), 1)
	})
}

// Some reads outlive their caller, to learn a transaction's ID or to serve others.
func TestRetriesEndWithTheirCaller(t *testing.T) {
	t.Parallel()
	for name, read := range map[string]func(context.Context, *rig) error{
		"transaction": func(ctx context.Context, r *rig) error { return r.c.RunTransaction(ctx, addTo(r.c.Doc("c/d"))) },
		"shared":      func(ctx context.Context, r *rig) error { _, err := r.c.Doc("c/d").Get(stale.Context(ctx)); return err },
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, firestorex.Config{}, func(r *rig) {
				ctx, cancel := context.WithCancel(r.ctx)
				defer cancel()
				r.srv.Inject(beforeCall(ft.BatchGetDocuments, 1, cancel))
				r.srv.Inject(ft.Reject(codes.Unavailable))
				r.code(read(ctx, r), codes.Canceled)
				time.Sleep(time.Minute)
				equal(r, "RPCs", r.srv.Usage().RPCs, 1)
			})
		})
	}
}

func TestRefusalsUntilTheTimeoutLeaveNoDoubt(t *testing.T) {
	onFakeClock(t, firestorex.Config{Timeout: 3 * time.Second}, func(r *rig) {
		r.srv.Inject(ft.Reject(codes.ResourceExhausted))
		r.ok(together(50, func(int) error {
			_, err := r.c.Raw().Commit(r.ctx, &pb.CommitRequest{Database: r.c.Database(), Writes: []*pb.Write{increment(r.c.Doc("c/d"))}})
			if status.Code(err) != codes.ResourceExhausted {
				return fmt.Errorf("want the server's refusal, got %w", err)
			}
			return nil
		}))
	})
}

func TestServerThatComesBackOnItsPort(t *testing.T) {
	t.Parallel()
	first, err := ft.Start(nil)
	r := &rig{T: t, ctx: t.Context(), srv: first}
	r.ok(err)
	const writers = 19
	refused := make(chan struct{}, 1000) // a commit has found the port closed
	r.c = r.ours(firestorex.Config{}, &local.Option{Addr: first.Addr()}, option.WithGRPCDialOption(grpc.WithUnaryInterceptor(
		func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			err := next(ctx, method, req, reply, cc, opts...)
			if status.Code(err) == codes.Unavailable {
				refused <- struct{}{}
			}
			return err
		})))
	ref := r.set("c/d", 0)
	r.ok(first.Close())
	sdk.Connection(r.c.Raw()).WaitForStateChange(r.ctx, connectivity.Ready)

	r.ok(together(1+writers, func(i int) (err error) {
		if i > 0 {
			_, err = ref.Set(r.ctx, plusOne, firestore.MergeAll)
			return err
		}
		<-refused
		second, err := ft.Start(&ft.Options{Addr: first.Addr()})
		if err == nil {
			t.Cleanup(func() { _ = second.Close() })
		}
		return err
	}))
	equal(r, "count", r.stored(ref), writers)
}

func TestRetryInfoIsHonoured(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	r.srv.Inject(ft.Reject(codes.ResourceExhausted).RetryAfter(time.Hour).Times(1))
	_, err := r.c.Doc("c/d").Get(r.ctx)
	r.code(err, codes.ResourceExhausted) // the wait would outlast the timeout
	equal(r, "RPCs", r.srv.Usage().RPCs, 1)
}

func TestTroubleOnOneDocumentSparesOthers(t *testing.T) {
	onEitherBackEnd(t, firestorex.Config{}, func(r *rig) {
		const callers = 40
		hot, calm := r.set("c/hot", 0), r.set("c/calm", 0)
		queued := make(chan struct{})
		r.srv.Inject(beforeCall(ft.BatchGetDocuments, 2*callers+5, func() { close(queued) })) // all have tried twice
		trouble := r.srv.Inject(ft.Reject(codes.Unavailable).Doc("c/hot"))
		stuck := make(chan error)
		go func() {
			stuck <- together(callers, func(int) error { _, err := hot.Get(r.ctx); return err })
		}()
		<-queued

		var ahead atomic.Int64
		r.srv.Inject(ft.Reject(codes.Unavailable).Doc("c/calm").Times(1))
		before := trouble.Hits()
		r.srv.Inject(ft.Stall(0).If(func(call ft.Call) bool {
			if slices.Contains(call.Documents(), "c/calm") {
				ahead.Store(int64(trouble.Hits() - before))
			}
			return false
		}))
		r.stored(calm)
		if ahead.Load() > callers/2 {
			r.Errorf("a retry for another document waited behind %d of the hot one's", ahead.Load())
		}
		trouble.Remove()
		r.ok(<-stuck)
	})
}

func TestSlowServerKeepsItsConnection(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		ref := r.set("c/d", 0)
		r.srv.Inject(ft.Stall(8 * time.Second).Times(1))
		_, err := ref.Set(r.ctx, plusOne, firestore.MergeAll)
		r.ok(err)
	})
}

func TestListenersDoNotBlockCalls(t *testing.T) {
	t.Parallel()
	srv := ft.NewWithOptions(t, &ft.Options{MaxStreams: 100})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	r := &rig{t, ctx, srv, srv.Client(t)}
	r.ok(together(150, func(i int) error {
		_, err := r.c.Doc(fmt.Sprint("c/", i)).Snapshots(ctx).Next()
		return err
	}))
	equal(r, "stored", r.stored(r.set("c/d", 1)), 1)
}
