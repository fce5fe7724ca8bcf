package transport_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/firestorex/firestorex"
	ft "github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/stale"
	"github.com/googleapis/gax-go/v2/callctx"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
)

func TestStaleReadsShareOneRPC(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	ref := r.c.Doc("c/d")
	_, err := ref.Set(r.ctx, map[string][]byte{"b": {1}})
	r.ok(err)
	r.srv.Advance(time.Minute)
	get := func(ctx context.Context) error {
		snap, err := ref.Get(ctx)
		if err != nil {
			return err
		}
		var doc map[string][]byte
		if err := snap.DataTo(&doc); err != nil || doc["b"][0] != 1 {
			return fmt.Errorf("read %v, %w", doc, err)
		}
		doc["b"][0]++ // must not reach the next reader
		return nil
	}
	ctx := stale.Context(r.ctx)
	equal(r, "stale RPCs", r.srv.Measure(func() {
		r.ok(together(50, func(int) error { return get(ctx) }))
		r.ok(get(ctx))
	}).RPCs, 1)
	equal(r, "strong RPCs", r.srv.Measure(func() { r.ok(together(10, func(int) error { return get(r.ctx) })) }).RPCs, 10)
	asUser := metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer owner")
	equal(r, "RPCs with the caller's own token", r.srv.Measure(func() { _ = get(asUser) }).RPCs, 1)
}

func TestLeavingASharedReadSparesTheOthers(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		ref := r.set("c/d", 1)
		time.Sleep(time.Minute)
		ctx := stale.Context(r.ctx)
		r.srv.Inject(ft.Stall(2 * time.Second))
		r.ok(together(2, func(i int) error {
			if i == 0 {
				hasty, cancel := context.WithTimeout(ctx, time.Second)
				defer cancel()
				_, err := ref.Get(hasty)
				equal(r, "the one who left ran out of time", errors.Is(err, context.DeadlineExceeded), true)
				return nil
			}
			time.Sleep(time.Millisecond)
			_, err := ref.Get(ctx)
			return err
		}))
	})
}

// Each way to choose credentials for one call, and whether two callers then share a read.
func TestOnlyCallersWhoAreTheSameShareAStaleRead(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	r.set("c/d", 1)
	r.srv.Advance(time.Minute)
	intercepted := append(r.srv.ClientOptions(), option.WithGRPCDialOption(grpc.WithUserAgent("any dial option")))
	open := func(cfg firestorex.Config) *firestorex.Client {
		c, err := firestorex.NewClientWithConfig(r.ctx, r.srv.ProjectID(), cfg, intercepted...)
		r.ok(err)
		t.Cleanup(func() { _ = c.Close() })
		return c
	}
	byMetadata := func(ctx context.Context, user string) context.Context {
		return metadata.AppendToOutgoingContext(ctx, "x-user", user)
	}
	byCallContext := func(ctx context.Context, user string) context.Context { return callctx.SetHeaders(ctx, "x-user", user) }
	unseen := func(ctx context.Context, _ string) context.Context { return ctx }
	for name, tc := range map[string]struct {
		c      *firestorex.Client
		as     func(context.Context, string) context.Context
		second string
		reads  int
	}{
		"equal metadata":           {r.srv.Client(t), byMetadata, "ada", 1},
		"other metadata":           {r.srv.Client(t), byMetadata, "bob", 2},
		"other callctx headers":    {r.srv.Client(t), byCallContext, "bob", 2},
		"a dial option":            {open(firestorex.Config{}), unseen, "bob", 2},
		"a dial option, made safe": {open(firestorex.Config{SameCredentials: true}), unseen, "bob", 1},
	} {
		ctx := stale.At(r.ctx, r.srv.Now().Add(-time.Second))
		equal(r, name, r.srv.Measure(func() {
			for _, user := range []string{"ada", tc.second} {
				_, err := tc.c.Doc("c/d").Get(tc.as(ctx, user))
				r.ok(err)
			}
		}).RPCs, tc.reads)
	}
}

func TestSharedReadIsRetriedForThoseWhoStay(t *testing.T) {
	onEitherBackEnd(t, firestorex.Config{}, func(r *rig) {
		ref := r.set("c/d", 1)
		r.srv.Advance(time.Minute)
		ctx := stale.Context(r.ctx)
		first, cancel := context.WithCancel(ctx)
		defer cancel()
		r.srv.Inject(beforeCall(ft.BatchGetDocuments, 3, cancel))
		outage := r.srv.Inject(ft.Reject(codes.Unavailable).Times(4))
		go func() { _, _ = ref.Get(first) }()
		<-outage.Fired()
		_, err := ref.Get(ctx)
		r.ok(err)
	})
}

func TestStaleCacheIsBoundedInBytes(t *testing.T) {
	r := newRig(t, firestorex.Config{StaleCacheBytes: 25_000})
	for _, id := range []string{"a", "b", "c"} {
		_, err := r.c.Doc("c/"+id).Set(r.ctx, map[string][]byte{"b": make([]byte, 10_000)})
		r.ok(err)
	}
	r.srv.Advance(time.Minute)
	ctx := stale.Context(r.ctx)
	var rpcs []int
	for _, id := range []string{"a", "b", "a", "c", "a", "b"} {
		rpcs = append(rpcs, r.srv.Measure(func() { _, _ = r.c.Doc("c/" + id).Get(ctx) }).RPCs)
	}
	equal(r, "RPCs", fmt.Sprint(rpcs), "[1 1 0 1 0 1]")
}
