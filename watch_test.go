package firestorex_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/big"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/firestore"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
)

// followParcels returns a function that takes the next snapshot, checks it against a text such as
// "a c: -b@1 +c@1", and returns the error that came with it.
func followParcels(t *testing.T, snapshots iter.Seq2[firestorex.Snapshot[parcel], error]) func(want string) error {
	next, stop := iter.Pull2(snapshots)
	t.Cleanup(stop)
	return func(want string) error {
		t.Helper()
		snapshot, err, _ := next()
		got := docIDs(snapshot.Docs) + ":"
		for _, c := range snapshot.Changes {
			got += map[firestore.DocumentChangeKind]string{
				firestore.DocumentAdded:    fmt.Sprintf(" +%s@%d", c.Doc.ID, c.NewIndex),
				firestore.DocumentRemoved:  fmt.Sprintf(" -%s@%d", c.Doc.ID, c.OldIndex),
				firestore.DocumentModified: fmt.Sprintf(" %s=%d@%d>%d", c.Doc.ID, c.Doc.Data.N, c.OldIndex, c.NewIndex),
			}[c.Kind]
		}
		if got != want || err != nil && want != ":" && !errors.Is(err, firestorex.ErrDecode) {
			t.Fatalf("the snapshot is %q, %v; want %q", got, err, want)
		}
		return err
	}
}

func (d *depot) remove(id string) {
	if err := d.Delete(d.t.Context(), id); err != nil {
		d.t.Fatal(err)
	}
}

func TestWatchGivesResultsAndChanges(t *testing.T) {
	t.Parallel()
	for _, values := range []int{0, 100} {
		t.Run(fmt.Sprint("a list of ", values), func(t *testing.T) {
			t.Parallel()
			d := newDepot(t, map[string]parcel{"a": {N: 1}, "b": {N: 40}, "c": {N: 70}, "d": {N: 95}})
			q := d.OrderBy("n", firestore.Asc).Limit(3)
			if values > 0 {
				q = q.Where("n", "in", upTo(values))
			}
			next := followParcels(t, q.Watch(t.Context()))
			_ = next("a b c: +a@0 +b@1 +c@2")
			d.put(map[string]parcel{"d": {N: 96}}) // out of sight, so no snapshot
			d.put(map[string]parcel{"a": {N: 65}})
			_ = next("b a c: a=65@0>1")
			d.remove("b")
			_ = next("a c d: -b@0 +d@2")
			d.putMisfit("c", 70)
			if bad := firestorex.DecodeErrors(next("a d: -c@1")); len(bad) != 1 || bad[0].ID != "c" {
				t.Errorf("the error names %+v", bad)
			}
			d.put(map[string]parcel{"c": {N: 2}})
			if err := next("c a d: +c@0"); err != nil {
				t.Error(err)
			}
		})
	}
}

// A tally counts how often it is decoded.
type tally int

var talliesDecoded atomic.Int64

func (*tally) UnmarshalFirestore(any) error { talliesDecoded.Add(1); return nil }

func TestAChangeToASnapshotStaysInIt(t *testing.T) {
	t.Parallel()
	type shelf struct {
		Tally tally
		Tags  []string
		Price *big.Rat // a document that has one is decoded for each snapshot
	}
	client := firestoretest.New(t).Client(t)
	repo := repoAt[shelf](t, client, "shelves")
	setAll(t, client, repo, map[string]shelf{"a": {Tags: []string{"x"}}, "b": {Price: big.NewRat(1, 2)}})
	rounds, decodedBefore := 0, talliesDecoded.Load()
	for snapshot, err := range repo.Find().Watch(t.Context()) {
		if err != nil {
			t.Fatal(err)
		}
		a, b := snapshot.Docs[0].Data, snapshot.Docs[1].Data
		if a.Tags[0] != "x" || b.Price.String() != "1/2" {
			t.Fatalf("snapshot %d shows %v and %v", rounds, a, b)
		}
		if rounds++; rounds == 3 {
			break
		}
		a.Tags[0] = "changed"
		b.Price.Neg(b.Price)
		setAll(t, client, repo, map[string]shelf{fmt.Sprint("new", rounds): {}})
	}
	if n := talliesDecoded.Load() - decodedBefore; n != 4+3 {
		t.Errorf("decoded %d times, want once for each of the 4 documents, and b again for each of the 3 snapshots", n)
	}
}

func TestWatchOneDocument(t *testing.T) {
	t.Parallel()
	d := newDepot(t, map[string]parcel{"other": {}})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	next := followParcels(t, d.Watch(ctx, "a"))
	if err := next(":"); err != nil {
		t.Fatal(err)
	}
	d.put(map[string]parcel{"a": {N: 1}})
	_ = next("a: +a@0")
	d.put(map[string]parcel{"a": {N: 2}})
	_ = next("a: a=2@0>0")
	d.remove("a")
	_ = next(": -a@0")
	cancel()
	if err := next(":"); !errors.Is(err, context.Canceled) || status.Code(err) != codes.Canceled {
		t.Errorf("the end of the context gave %v", err)
	}
	if err := followParcels(t, d.Watch(t.Context(), "a/b/c"))(":"); status.Code(err) != codes.InvalidArgument {
		t.Errorf("a bad ID gave %v", err)
	}
}

// onFakeClock runs test on parcels whose server and client wait for no real time.
func onFakeClock(t *testing.T, test func(*testing.T, *depot)) {
	t.Parallel()
	if os.Getenv("FIRESTORE_EMULATOR_HOST") != "" {
		t.Skip("the emulator keeps real time")
	}
	synctest.Test(t, func(t *testing.T) {
		srv := firestoretest.NewWithOptions(t, &firestoretest.Options{NoNetwork: true})
		d := &depot{t: t, srv: srv, client: srv.Client(t)}
		d.Repo = repoAt[parcel](t, d.client, "parcels")
		test(t, d)
	})
}

func TestWatchOutlastsALongOutage(t *testing.T) {
	onFakeClock(t, func(t *testing.T, d *depot) {
		d.put(map[string]parcel{"a": {N: 1}, "b": {N: 50}, "c": {N: 99}})
		next := followParcels(t, d.Where("n", "in", upTo(100)).Watch(t.Context()))
		_ = next("a b c: +a@0 +b@1 +c@2")
		start, outage := time.Now(), d.srv.Inject(firestoretest.Reject(codes.Unavailable).On(firestoretest.Listen))
		time.AfterFunc(5*time.Minute, outage.Remove)
		d.srv.ResetConnections()
		d.remove("a")
		d.put(map[string]parcel{"b": {N: 2}})
		if _ = next("b c: -a@0 b=2@1>0"); time.Since(start) < 5*time.Minute {
			t.Errorf("the snapshot came after %v, during the outage", time.Since(start))
		}

		// A stream that is silent for minutes is replaced, which gives no snapshot.
		var remover sync.WaitGroup
		defer remover.Wait()
		remover.Go(func() { time.Sleep(10 * time.Minute); d.remove("c") })
		_ = next("b: -c@1")
	})
}

func TestWatchNamesWhyTheServerRefuses(t *testing.T) {
	for _, code := range []codes.Code{codes.PermissionDenied, codes.Unauthenticated, codes.Internal, codes.ResourceExhausted} {
		t.Run(code.String(), func(t *testing.T) {
			onFakeClock(t, func(t *testing.T, d *depot) {
				d.srv.Inject(firestoretest.Reject(code).WithStatus(code, "the reason").On(firestoretest.Listen))
				var errs []error
				for _, err := range d.Find().Watch(t.Context()) {
					errs = append(errs, err)
				}
				if len(errs) != 1 || status.Code(errs[0]) != code || !strings.Contains(errs[0].Error(), "the reason") {
					t.Errorf("got %v", errs)
				}
			})
		})
	}
}

func TestWatchEndsWhenTheClientCloses(t *testing.T) {
	t.Parallel()
	d := newDepot(t, nil)
	next := followParcels(t, d.Find().Watch(t.Context()))
	_ = next(":")
	d.client.Close()
	if err := next(":"); status.Code(err) != codes.Canceled {
		t.Errorf("got %v", err)
	}
}

func TestWatchEndsItsStreamOnBreak(t *testing.T) {
	t.Parallel()
	d := newDepot(t, map[string]parcel{"a": {}})
	streams := make(chan context.Context, 10)
	record := func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		streams <- ctx
		return open(ctx, desc, cc, method, opts...)
	}
	conn, err := grpc.NewClient(d.srv.Addr(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStreamInterceptor(record))
	if err != nil {
		t.Fatal(err)
	}
	client, err := firestorex.NewClient(t.Context(), d.srv.ProjectID(), option.WithGRPCConn(conn))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	for snapshot, err := range repoAt[parcel](t, client, "parcels").Where("n", "in", upTo(100)).Watch(t.Context()) {
		if err != nil || len(snapshot.Docs) != 1 || len(streams) != 1 {
			t.Fatalf("got %+v, %v from %d streams", snapshot, err, len(streams))
		}
		break
	}
	select {
	case <-(<-streams).Done():
	case <-time.After(time.Minute):
		t.Error("the stream is still open")
	}
}

func TestWatchOutlastsRefusalsThatPass(t *testing.T) {
	refuse := func(code codes.Code) firestoretest.Fault { return firestoretest.Reject(code).On(firestoretest.Listen) }
	for name, faults := range map[string][]firestoretest.Fault{
		"credentials that expire":    {refuse(codes.Unauthenticated).For(10 * time.Second)},
		"throttling after an outage": {refuse(codes.Unavailable).For(50 * time.Second), refuse(codes.ResourceExhausted).For(80 * time.Second)},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(t *testing.T, d *depot) {
				next := followParcels(t, d.Find().Watch(t.Context()))
				_ = next(":")
				for _, fault := range faults {
					d.srv.Inject(fault)
				}
				d.srv.ResetConnections()
				d.put(map[string]parcel{"a": {}})
				_ = next("a: +a@0")

				d.srv.Inject(refuse(codes.Unauthenticated))
				d.srv.ResetConnections()
				if err := next(":"); status.Code(err) != codes.Unauthenticated {
					t.Errorf("a refusal that lasts gave %v", err)
				}
			})
		})
	}
}

func TestWatchOfAnEmptyListEndsWhenTheClientCloses(t *testing.T) {
	onFakeClock(t, func(t *testing.T, d *depot) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		next := followParcels(t, d.Where("n", "in", []int{}).Watch(ctx))
		_ = next(":")
		d.client.Close()
		if err := next(":"); status.Code(err) != codes.Canceled {
			t.Errorf("got %v", err)
		}
	})
}

// Writers move documents between the parts of a split query and across its limit, while streams
// are cut. The changes must lead from each snapshot to the next, and the last must equal a List.
func TestWatchAgreesWithListThroughCutStreams(t *testing.T) {
	onFakeClock(t, func(t *testing.T, d *depot) {
		random := rand.New(rand.NewPCG(3, 4))
		q := d.Where("n", "in", upTo(100)).OrderBy("n", firestore.Desc).LimitToLast(8)
		d.srv.Inject(firestoretest.Cut(40).On(firestoretest.Listen).Chance(0.8))
		ctx, cancel := context.WithCancel(t.Context())
		var seen []firestorex.Doc[parcel]
		var watcher sync.WaitGroup
		watcher.Go(func() {
			for snapshot, err := range q.Watch(ctx) {
				if err != nil {
					return
				}
				versions := map[string]firestorex.Version{}
				for _, doc := range seen {
					versions[doc.ID] = doc.Version
				}
				for _, c := range snapshot.Changes {
					if versions[c.Doc.ID] = c.Doc.Version; c.Kind == firestore.DocumentRemoved {
						delete(versions, c.Doc.ID)
					}
				}
				if seen = snapshot.Docs; len(seen) != len(versions) || slices.ContainsFunc(seen, func(doc firestorex.Doc[parcel]) bool { return versions[doc.ID] != doc.Version }) {
					t.Errorf("the changes lead to %v, and the snapshot holds %s", versions, docIDs(seen))
				}
			}
		})
		for i := range 200 {
			if id := fmt.Sprint(random.IntN(30)); random.IntN(5) == 0 {
				d.remove(id)
			} else {
				putDoc(t, d.Repo, id, parcel{N: random.Int64N(120)})
			}
			if time.Sleep(time.Millisecond); i%50 == 49 {
				time.Sleep(30 * time.Second)
				synctest.Wait()
				wantListed(ctx, t, q, docIDs(seen))
			}
		}
		cancel()
		watcher.Wait()
	})
}
