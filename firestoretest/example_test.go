package firestoretest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/firestore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/indexes"
	"github.com/firestorex/firestorex/stale"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Outside a test, start a server and pass its options to a client of either kind.
func Example() {
	ctx := context.Background()
	srv, err := firestoretest.Start(nil)
	if err != nil {
		panic(err)
	}
	defer srv.Close()
	client, err := firestore.NewClient(ctx, srv.ProjectID(), srv.ClientOptions()...)
	if err != nil {
		panic(err)
	}
	defer client.Close()

	must(client.Doc("users/ada").Set(ctx, map[string]any{"born": 1815}))
	fmt.Println(must(client.Doc("users/ada").Get(ctx)).Data())
	// Output: map[born:1815]
}

func ExampleServer_Inject() {
	ctx := context.Background()
	srv := must(firestoretest.Start(nil))
	defer srv.Close()
	client := must(firestorex.NewClient(ctx, srv.ProjectID(), srv.ClientOptions()...))
	defer client.Close()
	post := client.Doc("posts/p1")

	srv.Inject(firestoretest.Delay(2 * time.Millisecond))
	srv.Inject(firestoretest.Reject(codes.Unavailable).On(firestoretest.BatchGetDocuments).Times(2))
	lost := srv.Inject(firestoretest.LoseReply().On(firestoretest.Commit).Doc("posts/p1"))

	_, err := post.Set(ctx, map[string]any{"likes": firestore.Increment(1)}, firestore.MergeAll)
	fmt.Println("in doubt:", errors.Is(err, firestorex.ErrOutcomeUnknown), "after", lost.Hits(), "lost reply")
	lost.Remove()
	fmt.Println(must(post.Get(ctx)).Data())
	// Output:
	// in doubt: true after 1 lost reply
	// map[likes:1]
}

func ExampleServer_PauseOpenConnections() {
	ctx := context.Background()
	srv := must(firestoretest.Start(nil))
	defer srv.Close()
	client := must(firestorex.NewClient(ctx, srv.ProjectID(), srv.ClientOptions()...))
	defer client.Close()
	post := client.Doc("posts/p1")
	must(post.Set(ctx, map[string]any{"likes": 1}))

	resume := srv.PauseOpenConnections(firestoretest.BothWays)
	time.AfterFunc(10*time.Millisecond, resume)
	srv.Throttle(firestoretest.ToServer, 100_000)

	must(post.Update(ctx, []firestore.Update{{Path: "likes", Value: firestore.Increment(1)}}))
	fmt.Println(must(post.Get(ctx)).Data())
	// Output: map[likes:2]
}

func ExampleServer_Measure() {
	ctx := context.Background()
	srv := must(firestoretest.Start(nil))
	defer srv.Close()
	client := must(firestorex.NewClient(ctx, srv.ProjectID(), srv.ClientOptions()...))
	defer client.Close()
	for n := range 30 {
		must(client.Doc(fmt.Sprint("items/", n)).Set(ctx, map[string]any{"n": n}))
	}

	used := srv.Measure(func() {
		must(client.Collection("items").Offset(20).Limit(5).Documents(ctx).GetAll())
	})
	fmt.Printf("%+v\n", used)
	// Output: {RPCs:1 Reads:25 Writes:0 Deletes:0}
}

func ExampleServer_Advance() {
	ctx := context.Background()
	srv := must(firestoretest.Start(nil))
	defer srv.Close()
	client := must(firestorex.NewClient(ctx, srv.ProjectID(), srv.ClientOptions()...))
	defer client.Close()
	product := client.Doc("products/p1")

	must(product.Set(ctx, map[string]any{"price": 10}))
	srv.Advance(time.Minute)
	must(product.Set(ctx, map[string]any{"price": 12}))
	fmt.Println(must(product.Get(stale.Context(ctx))).Data())
	// Output: map[price:10]
}

func TestProfileCostsOneRead(t *testing.T) {
	t.Parallel()
	srv := firestoretest.New(t)
	client := srv.Client(t)
	if _, err := client.Doc("users/ada").Set(t.Context(), map[string]any{"born": 1815}); err != nil {
		t.Fatal(err)
	}

	used := srv.Measure(func() {
		if _, err := client.Doc("users/ada").Get(t.Context()); err != nil {
			t.Error(err)
		}
	})
	if used.Reads != 1 {
		t.Errorf("the profile costs %d reads, want 1", used.Reads)
	}
}

func TestUserQueriesHaveTheirIndexes(t *testing.T) {
	t.Parallel()
	deployed, err := indexes.ReadFile("testdata/firestore.indexes.json")
	if err != nil {
		t.Fatal(err)
	}
	srv := firestoretest.NewWithOptions(t, &firestoretest.Options{Indexes: deployed, RequireIndexes: true})
	if err := srv.LoadFixtures("testdata/users.json"); err != nil {
		t.Fatal(err)
	}

	londoners := srv.Client(t).Collection("users").Where("address.city", "==", "London")
	if docs, err := londoners.OrderBy("born", firestore.Asc).Documents(t.Context()).GetAll(); len(docs) != 1 {
		t.Errorf("oldest first: %d users and %v, want 1", len(docs), err)
	}
	_, err = londoners.OrderBy("born", firestore.Desc).Documents(t.Context()).GetAll()
	if !srv.Enterprise() && status.Code(err) != codes.FailedPrecondition {
		t.Errorf("youngest first: got %v, want a missing index", err)
	}
}

func TestAWriteOutlastsAPause(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		srv := firestoretest.NewWithOptions(t, &firestoretest.Options{NoNetwork: true})
		time.AfterFunc(20*time.Second, srv.PauseAllConnections(firestoretest.BothWays))
		if _, err := srv.Client(t).Doc("users/ada").Set(t.Context(), map[string]any{"born": 1815}); err != nil {
			t.Error(err)
		}
	})
}
