package sharded_test

import (
	"context"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/internal/local"
	"github.com/firestorex/firestorex/sharded"
)

func TestMain(m *testing.M) {
	// With this variable set, the SDK opens a connection for each client and never closes it.
	if os.Getenv("FIRESTORE_EMULATOR_HOST") != "" {
		os.Exit(m.Run())
	}
	goleak.VerifyTestMain(m)
}

const (
	counterPath = "counters/likes"
	shardsPath  = counterPath + "/shards"
	fencesPath  = counterPath + "/firestorex_fences"
)

var (
	oneShard = &sharded.CounterOptions{Shards: 1}
	errLost  = status.Error(codes.Unavailable, "connection reset")
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// withServer runs test on a fake clock, which jumps over the pauses between retries,
// unless the server is the emulator.
func withServer(t *testing.T, test func(*testing.T, *firestoretest.Server)) {
	if os.Getenv("FIRESTORE_EMULATOR_HOST") != "" {
		test(t, firestoretest.New(t))
		return
	}
	synctest.Test(t, func(t *testing.T) { test(t, firestoretest.NewWithOptions(t, &firestoretest.Options{NoNetwork: true})) })
}

func newCounter(t testing.TB, c *firestorex.Client, opts *sharded.CounterOptions) *sharded.Counter {
	t.Helper()
	counter, err := sharded.NewCounter(c, c.Doc(counterPath), opts)
	check(t, err)
	return counter
}

func wantValue(t testing.TB, counter *sharded.Counter, want int64) {
	t.Helper()
	if got, err := counter.Value(t.Context()); got != want || err != nil {
		t.Fatalf("Value = %d, %v; want %d", got, err, want)
	}
}

func documents(t testing.TB, c *firestorex.Client, collection string) []*firestore.DocumentSnapshot {
	t.Helper()
	docs, err := c.Collection(collection).OrderBy(firestore.DocumentID, firestore.Asc).Documents(t.Context()).GetAll()
	check(t, err)
	return docs
}

// seed stores counts in the shards "0", "1" and so on, as another program would.
func seed(t testing.TB, c *firestorex.Client, counts ...any) {
	t.Helper()
	for i, count := range counts {
		_, err := c.Collection(shardsPath).Doc(string(rune('0'+i))).Set(t.Context(), map[string]any{"Count": count})
		check(t, err)
	}
}

// together runs f on n goroutines and fails the test on the first error.
func together(t testing.TB, n int, f func(i int) error) {
	t.Helper()
	var g errgroup.Group
	for i := range n {
		g.Go(func() error { return f(i) })
	}
	check(t, g.Wait())
}

// tamper returns a client whose first commit is left to f, which can deliver it
// when it likes, and answers for it.
func tamper(t testing.TB, srv *firestoretest.Server, f func(deliver func() error) error) *firestorex.Client {
	t.Helper()
	var used atomic.Bool
	intercept := func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		if _, ok := req.(*pb.CommitRequest); !ok || used.Swap(true) {
			return invoke(ctx, method, req, reply, cc, opts...)
		}
		// A call that never had a peer would count as unsent.
		_ = invoke(ctx, method, &pb.CommitRequest{}, &pb.CommitResponse{}, cc, opts...)
		return f(func() error { return invoke(context.WithoutCancel(ctx), method, req, reply, cc) })
	}
	conn, err := grpc.NewClient("passthrough:///"+srv.Addr(), grpc.WithUnaryInterceptor(intercept),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithPerRPCCredentials(local.Owner{}))
	check(t, err)
	c, err := firestorex.NewClientWithConfig(t.Context(), srv.ProjectID(), firestorex.Config{SameCredentials: true}, option.WithGRPCConn(conn))
	check(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}
