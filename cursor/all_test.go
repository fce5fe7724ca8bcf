package cursor_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"go.uber.org/goleak"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/cursor"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/stale"
)

// many is enough for the embedded server to partition.
const many = 1600

// wantRun checks that docs are those numbered from first up to end.
func wantRun(t *testing.T, docs []*firestore.DocumentSnapshot, first, end int) {
	t.Helper()
	if len(docs) != end-first {
		t.Fatalf("got %d documents, want %d", len(docs), end-first)
	}
	for i, doc := range docs {
		if doc.Ref.ID != strconv.Itoa(first+i) || !doc.ReadTime.Equal(docs[0].ReadTime) {
			t.Fatalf("document %d is %s as of %v, want %d as of %v", i, doc.Ref.ID, doc.ReadTime, first+i, docs[0].ReadTime)
		}
	}
}

func TestAll(t *testing.T) {
	t.Parallel()
	withEachClient(t, func(t *testing.T, srv *firestoretest.Server, c *firestore.Client) {
		ctx, q := t.Context(), numbers(t, c, many)

		t.Run("limit and offset", func(t *testing.T) {
			wantRun(t, must(readAll(ctx, q.Offset(7).Limit(1200).Select())), 7, 1207)
			wantRun(t, must(readAll(ctx, q.Limit(1000))), 0, 1000)
			wantRun(t, must(readAll(ctx, q.Limit(0))), 0, 0)
			wantRun(t, must(readAll(ctx, q.StartAt(100).EndBefore(1100))), 100, 1100)
			for phrase, q := range map[string]firestore.Query{"LimitToLast": q.LimitToLast(1), "negative": q.Limit(-1), "operator": q.Where("n", "", 1)} {
				_, err := readAll(ctx, q)
				wantError(t, err, phrase)
			}
		})
		t.Run("cut streams", func(t *testing.T) {
			defer srv.Inject(firestoretest.Cut(300)).Remove()
			wantRun(t, must(readAll(ctx, q.Offset(5))), 5, many)
			wantRun(t, must(readAll(ctx, q.Limit(700).Select())), 0, 700)
			wantRun(t, must(readAll(ctx, q.Limit(600))), 0, 600)
		})
		t.Run("a failure ends it", func(t *testing.T) {
			defer srv.Inject(firestoretest.Cut(10).WithStatus(codes.PermissionDenied, "no longer allowed")).Remove()
			var errs []codes.Code
			for _, err := range cursor.All(ctx, q) {
				if err != nil {
					errs = append(errs, status.Code(err))
				}
			}
			if !slices.Equal(errs, []codes.Code{codes.PermissionDenied}) {
				t.Errorf("got the errors %v", errs)
			}
		})
		t.Run("cancelling ends it at once", func(t *testing.T) {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			var errs []error
			for _, err := range cursor.All(ctx, q) {
				errs = append(errs, err)
				cancel()
			}
			if len(errs) != 2 || !errors.Is(errs[1], context.Canceled) {
				t.Errorf("got %d results, ending in %v", len(errs), errs[len(errs)-1])
			}
		})
		t.Run("writes meanwhile", func(t *testing.T) {
			srv.Advance(time.Minute)
			defer srv.Inject(firestoretest.Cut(1000)).Remove()
			var docs []*firestore.DocumentSnapshot
			for doc, err := range cursor.All(ctx, q) {
				if docs = append(docs, must(doc, err)); len(docs) == 1 {
					put(t, c, map[string]fields{"c/0": {"n": many}, "c/1500": {"n": -1}, "c/new": {"n": 1400}})
				}
			}
			wantRun(t, docs, 0, many)
			wantRun(t, must(readAll(stale.Context(ctx), q)), 0, many)
		})
	})
}

func TestAllStopsOnBreak(t *testing.T) {
	srv, c := start(t)
	q := numbers(t, c, many)
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	used := srv.Measure(func() {
		for doc, err := range cursor.All(t.Context(), q) {
			if must(doc, err).Ref.ID == "3" {
				break
			}
		}
	})
	if used.RPCs != 1 {
		t.Errorf("breaking off used %+v", used)
	}
}

func TestAllIsOneRequestWithItsFullOrder(t *testing.T) {
	t.Parallel()
	srv, c := start(t)
	q := numbers(t, c, many)
	wantRun(t, must(readAll(t.Context(), q)), 0, many)
	calls := srv.Calls(firestoretest.RunQuery)
	order := calls[0].Request.(*pb.RunQueryRequest).GetStructuredQuery().GetOrderBy()
	if len(calls) != 1 || len(order) != 2 || order[1].GetField().GetFieldPath() != firestore.DocumentID {
		t.Errorf("made %d requests, the first in the order %v", len(calls), order)
	}
}

func TestAllHoldsFewLargeDocuments(t *testing.T) {
	const count, size = 40, 900_000
	srv, c := start(t)
	if !srv.Embedded() {
		t.Skip("too much data for a shared emulator")
	}
	for i := range count {
		put(t, c, map[string]fields{fmt.Sprint("c/", i): {"blob": make([]byte, size)}})
	}
	heap := func() int64 {
		runtime.GC()
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	before, most, seen := heap(), int64(0), 0
	for doc, err := range cursor.All(t.Context(), c.Collection("c").Query) {
		must(doc, err)
		most, seen = max(most, heap()-before), seen+1
		must(c.Doc("other/d").Set(t.Context(), fields{"n": seen})) // a consumer that is slower than the stream
	}
	if seen != count || most > count*size/2 {
		t.Errorf("saw %d documents, and the heap grew by %d MB", seen, most>>20)
	}
}

// scan returns the results of a scan in the order of their numeric IDs.
func scan(ctx context.Context, q firestore.Query, workers int) (docs []*firestore.DocumentSnapshot, err error) {
	var mu sync.Mutex
	err = cursor.Scan(ctx, q, workers, func(_ context.Context, doc *firestore.DocumentSnapshot) error {
		mu.Lock()
		defer mu.Unlock()
		docs = append(docs, doc)
		return nil
	})
	slices.SortFunc(docs, func(a, b *firestore.DocumentSnapshot) int {
		return must(strconv.Atoi(a.Ref.ID)) - must(strconv.Atoi(b.Ref.ID))
	})
	return docs, err
}

func TestScan(t *testing.T) {
	t.Parallel()
	withEachClient(t, func(t *testing.T, srv *firestoretest.Server, c *firestore.Client) {
		ctx, byN := t.Context(), numbers(t, c, many)
		nested := map[string]fields{}
		for i := many; i < 2*many; i++ {
			nested[fmt.Sprintf("c/%d/c/%d", 1+i%3, i)] = fields{"nested": true}
		}
		put(t, c, nested)
		group := c.CollectionGroup("c").Query

		t.Run("in parts", func(t *testing.T) {
			srv.ResetUsage()
			wantRun(t, must(scan(ctx, group, 8)), 0, 2*many)
			ranges := 0
			for _, call := range srv.Calls(firestoretest.RunQuery) {
				if call.Request.(*pb.RunQueryRequest).GetStructuredQuery().GetEndAt() != nil {
					ranges++
				}
			}
			if srv.Embedded() && ranges < 2 {
				t.Errorf("%d queries read a part", ranges)
			}
			wantRun(t, must(scan(ctx, c.Collection("c").Query, 8)), 0, many)
			wantRun(t, must(scan(ctx, group.Where("nested", "==", true), 8)), many, 2*many)
		})
		t.Run("no partitions", func(t *testing.T) {
			wantRun(t, must(scan(ctx, byN.StartAt(3).Limit(50), 8)), 3, 53)
			defer srv.Inject(firestoretest.Reject(codes.Unimplemented).On(firestoretest.PartitionQuery)).Remove()
			wantRun(t, must(scan(ctx, group, 8)), 0, 2*many)
		})
		t.Run("workers run at once and stop at an error", func(t *testing.T) {
			const workers = 4
			arrived, failure := make(chan struct{}, 2*many), errors.New("failed")
			err := cursor.Scan(ctx, group, workers, func(ctx context.Context, _ *firestore.DocumentSnapshot) error {
				if arrived <- (struct{}{}); len(arrived) == workers {
					return failure
				}
				<-ctx.Done()
				return nil
			})
			if !errors.Is(err, failure) || len(arrived) != workers {
				t.Errorf("got %v after %d calls", err, len(arrived))
			}
		})
		t.Run("bad arguments", func(t *testing.T) {
			_, err := scan(ctx, group, 0)
			wantError(t, err, "workers")
			wantError(t, cursor.Scan(ctx, group, 1, nil), "nil")
		})
	})
}

func TestScanTakesPartitionsInAnyOrder(t *testing.T) {
	t.Parallel()
	srv, c := start(t)
	numbers(t, c, 100)
	put(t, c, map[string]fields{"c/5/c/100": {}, "c/5-/c/101": {}})
	split := func(_ context.Context, _ string, req, reply any, _ *grpc.ClientConn, _ grpc.UnaryInvoker, _ ...grpc.CallOption) error {
		resp := reply.(*pb.PartitionQueryResponse)
		for _, path := range []string{"c/70", "c/5-/c/101", "c/5/c/100", "c/20", "c/__id7__", "c/70", "c/gone"} {
			name := &pb.Value_ReferenceValue{ReferenceValue: req.(*pb.PartitionQueryRequest).GetParent() + "/" + path}
			resp.Partitions = append(resp.Partitions, &pb.Cursor{Values: []*pb.Value{{ValueType: name}}})
		}
		return nil
	}
	conn := must(grpc.NewClient(srv.Addr(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithUnaryInterceptor(split)))
	c = must(firestore.NewClient(t.Context(), srv.ProjectID(), option.WithGRPCConn(conn)))
	defer c.Close()

	for _, tc := range []struct {
		q           firestore.Query
		docs, parts int
	}{{c.CollectionGroup("c").Query, 102, 8}, {c.Collection("c").Query, 100, 6}} {
		used := srv.Measure(func() { wantRun(t, must(scan(t.Context(), tc.q, 3)), 0, tc.docs) })
		if used.RPCs != 1+tc.parts {
			t.Errorf("%d documents took %d queries, want one and then %d parts", tc.docs, used.RPCs, tc.parts)
		}
	}
}
