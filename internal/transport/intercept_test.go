package transport_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"cloud.google.com/go/rpcreplay"
	"github.com/firestorex/firestorex"
	ft "github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/sharded"
	"github.com/firestorex/firestorex/stale"
	"github.com/googleapis/gax-go/v2/callctx"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
)

// ownConnection returns a caller's own connection to the rig's server.
func (r *rig) ownConnection(opts ...grpc.DialOption) option.ClientOption {
	conn, err := grpc.NewClient("passthrough:///"+r.srv.Addr(), append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	r.ok(err)
	return option.WithGRPCConn(conn)
}

func (r *rig) ours(cfg firestorex.Config, opts ...option.ClientOption) *firestorex.Client {
	c, err := firestorex.NewClientWithConfig(r.ctx, r.srv.ProjectID(), cfg, opts...)
	r.ok(err)
	r.Cleanup(func() { _ = c.Close() })
	return c
}

// gRPC tells through a call's options whether it was sent, and an interceptor may drop those.
func TestInterceptorCannotMakeALostReplyLookUnsent(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	intercepted := func(keepsOptions bool, timeout time.Duration) *firestore.DocumentRef {
		return r.ours(firestorex.Config{Timeout: timeout}, r.ownConnection(grpc.WithUnaryInterceptor(
			func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
				if !keepsOptions {
					opts = nil
				}
				return next(ctx, method, req, reply, cc, opts...)
			}))).Doc("c/d")
	}
	r.srv.Inject(loseCommit)
	_, err := intercepted(false, 0).Set(r.ctx, plusOne, firestore.MergeAll)
	r.unknown(err)
	equal(r, "commits", len(r.srv.Calls(ft.Commit)), 1)

	ref := intercepted(true, 200*time.Millisecond)
	r.ok(r.srv.Close())
	_, err = ref.Set(r.ctx, plusOne, firestore.MergeAll)
	equal(r, "failed for certain", err != nil && !errors.Is(err, firestorex.ErrOutcomeUnknown), true)
}

func TestRecordedCallsReplay(t *testing.T) {
	t.Parallel()
	kinds := slices.Concat(readKinds, plainKinds, deleteKinds, []string{"create", "increment", "write-only transaction"})
	ours := func(r *rig, conn option.ClientOption) client { return r.ours(firestorex.Config{}, conn) }
	official := func(r *rig, conn option.ClientOption) client {
		c, err := firestore.NewClient(r.ctx, r.srv.ProjectID(), conn)
		r.ok(err)
		r.Cleanup(func() { _ = c.Close() })
		return c
	}
	for name, tc := range map[string]struct {
		records func(*rig, option.ClientOption) client
		kinds   []string
	}{
		"from the official client": {official, kinds}, // whose transactions begin in another way
		"from ours":                {ours, append(kinds, "transaction")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			srv := ft.NewWithOptions(t, &ft.Options{RequireIndexes: true}) // embedded, so it wants no credentials
			r := &rig{T: t, ctx: t.Context(), srv: srv}
			play := func(c client) {
				random, state := rand.New(rand.NewPCG(1, 1)), pair{}
				for _, kind := range slices.Concat(tc.kinds, tc.kinds) {
					o := randomOp(random, []string{kind})
					var want result
					state, want = o.apply(state)
					equal(r, kind, o.run(r.ctx, c, "docs"), want)
				}
			}
			var tape bytes.Buffer
			recorder, err := rpcreplay.NewRecorderWriter(&tape, nil)
			r.ok(err)
			play(tc.records(r, r.ownConnection(recorder.DialOptions()...)))
			r.ok(recorder.Close())

			srv.Inject(ft.Reject(codes.PermissionDenied))
			replayer, err := rpcreplay.NewReplayerReader(&tape)
			r.ok(err)
			play(ours(r, r.ownConnection(replayer.DialOptions()...)))
		})
	}
}

type userKey struct{}

// users is credentials that come from each call's context. It counts the calls of each user.
type users struct {
	mu    sync.Mutex
	calls map[string]int
}

func (u *users) GetRequestMetadata(ctx context.Context, _ ...string) (map[string]string, error) {
	name, _ := ctx.Value(userKey{}).(string)
	u.mu.Lock()
	defer u.mu.Unlock()
	u.calls[name]++
	return map[string]string{"authorization": "Bearer owner"}, nil
}

func (*users) RequireTransportSecurity() bool { return false }

func TestEveryCallerReachesTheServerWithTheirOwnCredentials(t *testing.T) {
	t.Parallel()
	withMetadata := func(ctx context.Context, name string) context.Context {
		return metadata.AppendToOutgoingContext(ctx, "x-user", name)
	}
	withHeader := func(ctx context.Context, name string) context.Context { return callctx.SetHeaders(ctx, "x-user", name) }
	for name, way := range map[string]struct {
		ownConnection bool
		visibly       func(context.Context, string) context.Context // nil if only the credentials tell callers apart
	}{
		"dial option": {}, "own connection": {ownConnection: true}, "metadata": {visibly: withMetadata}, "callctx": {visibly: withHeader},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, firestorex.Config{})
			seen := &users{calls: map[string]int{}}
			opts := []option.ClientOption{r.ownConnection(grpc.WithPerRPCCredentials(seen))}
			if !way.ownConnection {
				opts = append(r.srv.ClientOptions(), option.WithGRPCDialOption(grpc.WithPerRPCCredentials(seen)))
			}
			c := r.ours(firestorex.Config{SameCredentials: way.visibly != nil}, opts...)
			repo, err := firestorex.NewRepo[record](c, "c")
			r.ok(err)
			counter, err := sharded.NewCounter(c, c.Doc("counters/a"), nil)
			r.ok(err)
			written, err := c.Doc("c/d").Set(r.ctx, record{1})
			r.ok(err)
			r.srv.Inject(ft.Delay(5 * time.Millisecond)) // so that calls overlap

			for what, call := range map[string]func(context.Context) error{
				"get": func(ctx context.Context) error { _, err := repo.Get(ctx, "d"); return err },
				"stale": func(ctx context.Context) error {
					_, err := c.Doc("c/d").Get(stale.At(ctx, written.UpdateTime))
					return err
				},
				"count": func(ctx context.Context) error { return counter.Add(ctx, 1) },
				"mutate": func(ctx context.Context) error {
					_, err := repo.Mutate(ctx, "d", func(v *record) error { v.N++; return nil })
					return err
				},
			} {
				r.ok(together(8, func(i int) error {
					user := fmt.Sprint(what, i)
					ctx := context.WithValue(r.ctx, userKey{}, user)
					if way.visibly != nil {
						ctx = way.visibly(ctx, user)
					}
					err := call(ctx)
					seen.mu.Lock()
					defer seen.mu.Unlock()
					if seen.calls[user] == 0 {
						return fmt.Errorf("%s was served on another's credentials, with the error %w", user, err)
					}
					return err
				}))
			}
		})
	}
}

// The SDK's Stop only closes the sending side, which leaves gRPC a goroutine for the stream.
func TestStoppedListenerEndsItsStream(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	r.set("c/d", 1)
	opened := make(chan context.Context, 1)
	c := r.ours(firestorex.Config{}, append(r.srv.ClientOptions(), option.WithGRPCDialOption(grpc.WithStreamInterceptor(
		func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
			opened <- ctx
			return next(ctx, desc, cc, method, opts...)
		})))...)
	listener := c.Doc("c/d").Snapshots(r.ctx)
	_, err := listener.Next()
	r.ok(err)
	listener.Stop()
	equal(r, "the stream has ended", (<-opened).Err() != nil, true)
}
