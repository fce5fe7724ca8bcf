package firestoretest_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/firestoretest"
)

func TestRejectDoesNotServe(t *testing.T) {
	f := setup(t)
	f.Inject(firestoretest.Reject(codes.Aborted).On(firestoretest.Commit).
		WithStatus(codes.ResourceExhausted, "slow down").RetryAfter(3 * time.Second))

	s := status.Convert(f.commit(f.write("items/a", 1)))
	equal(t, "code", s.Code(), codes.ResourceExhausted)
	equal(t, "message", s.Message(), "slow down")
	equal(t, "delay", s.Details()[0].(*errdetails.RetryInfo).GetRetryDelay().AsDuration(), 3*time.Second)
	wantCode(t, f.get("items/a"), codes.NotFound)
}

func TestLoseReplyApplies(t *testing.T) {
	f := setup(t)
	f.Inject(firestoretest.LoseReply().Times(1))
	wantCode(t, f.commit(f.write("items/a", 1)), codes.Unavailable)
	check(t, f.get("items/a"))
	equal(t, "usage", f.Usage(firestoretest.Commit), firestoretest.Usage{RPCs: 1, Writes: 1})
}

// pattern gets n missing documents in turn, and marks each rejection with an x.
func (f *fixture) pattern(n int) string {
	marks := slices.Repeat([]byte("."), n)
	for i := range marks {
		if status.Code(f.get(fmt.Sprint("items/", i))) == codes.Internal {
			marks[i] = 'x'
		}
	}
	return string(marks)
}

func TestNarrowing(t *testing.T) {
	t.Parallel()
	all := firestoretest.Reject(codes.Internal)
	odd := func(c firestoretest.Call) bool { return strings.ContainsAny(c.Documents()[0], "13579") }
	for want, fault := range map[string]firestoretest.Fault{
		"xxxxxx": all.On(firestoretest.Commit, firestoretest.GetDocument),
		"......": all.On(firestoretest.Commit),
		"xx....": all.Times(2),
		"..xxx.": all.Skip(2).Times(3),
		"....x.": all.Doc("items/4"),
		".x.x.x": all.If(odd),
		"...x..": all.If(odd).Skip(1).Times(1),
	} {
		t.Run(want, func(t *testing.T) {
			f := setup(t)
			in := f.Inject(fault)
			equal(t, "rejections", f.pattern(6), want)
			equal(t, "hits", in.Hits(), strings.Count(want, "x"))
			in.Remove()
			in.Remove()
			equal(t, "after Remove", f.pattern(6), "......")
		})
	}
}

func TestChanceFollowsSeed(t *testing.T) {
	t.Parallel()
	draw := func(seed uint64) string {
		srv := firestoretest.NewWithOptions(t, &firestoretest.Options{Seed: seed})
		srv.Inject(firestoretest.Reject(codes.Internal).Chance(0.75))
		return connect(t, srv, "p").pattern(100)
	}
	first := draw(1)
	equal(t, "same seed", draw(1), first)
	if n := strings.Count(first, "x"); n < 60 || n > 90 || draw(2) == first {
		t.Errorf("%d hits in 100, or seeds 1 and 2 both gave %s", n, first)
	}
}

func TestOutageEnds(t *testing.T) {
	f := setup(t)
	f.Inject(firestoretest.Reject(codes.Internal).For(time.Hour))
	equal(t, "in the outage", f.pattern(2), "xx")
	f.Heal()
	f.Inject(firestoretest.Reject(codes.Internal).For(time.Nanosecond))
	equal(t, "after it", f.pattern(2), "..")
}

func TestRejectedCallIsNotSeenByLaterFaults(t *testing.T) {
	f := setup(t)
	f.Inject(firestoretest.Reject(codes.Aborted).Times(1))
	f.Inject(firestoretest.LoseReply().Times(1))
	for _, want := range []codes.Code{codes.Aborted, codes.Unavailable, codes.OK} {
		wantCode(t, f.commit(f.write("items/a", 1)), want)
	}
}

func TestStall(t *testing.T) {
	f := setup(t)
	in := f.Inject(firestoretest.Stall(time.Hour).On(firestoretest.Commit))
	done := make(chan error)
	go func() { done <- f.commit(f.write("items/a", 1)) }()
	<-in.Fired()
	wantCode(t, f.get("items/a"), codes.NotFound)
	in.Remove()
	check(t, <-done)
	check(t, f.get("items/a"))
}

func TestCutQuery(t *testing.T) {
	f := setup(t)
	f.seed(10)
	in := f.Inject(firestoretest.Cut(4))
	for range 2 {
		it, n := f.official.Collection("items").Documents(f.ctx), -1
		var err error
		for ; err == nil; n++ {
			_, err = it.Next()
		}
		wantCode(t, err, codes.Unavailable)
		equal(t, "documents before the cut", n, 4)
	}
	_, err := f.official.Collection("items").Limit(2).Documents(f.ctx).GetAll()
	check(t, err)
	check(t, f.get("items/0000"))
	equal(t, "hits", in.Hits(), 2)
}

func TestListenerSurvivesCutAndDelay(t *testing.T) {
	withTimers(t, firestoretest.Options{}, func(t *testing.T, f *fixture) {
		f.seed(3)
		f.Inject(firestoretest.Delay(10 * time.Millisecond))
		in := f.Inject(firestoretest.Cut(2).On(firestoretest.Listen).Times(1))
		it := f.official.Collection("items").Snapshots(f.ctx)
		defer it.Stop()
		snap, err := it.Next()
		check(t, err)
		equal(t, "first results", snap.Size, 3)
		check(t, f.commit(f.write("items/new", 1)))
		snap, err = it.Next()
		check(t, err)
		equal(t, "later results", snap.Size, 4)
		equal(t, "hits", in.Hits(), 1)
		equal(t, "streams", f.Usage(firestoretest.Listen).RPCs, 2)
	})
}

func TestFailWrites(t *testing.T) {
	f := setup(t)
	f.Inject(firestoretest.FailWrites(codes.Aborted).Doc("items/b"))
	f.Inject(firestoretest.FailWrites(codes.Internal).Skip(2).Times(1))
	for _, batch := range []map[string]codes.Code{
		{"a": codes.OK, "b": codes.Aborted, "c": codes.OK, "d": codes.Internal, "e": codes.OK},
		{"b": codes.Aborted},
	} {
		request := &pb.BatchWriteRequest{Database: f.database}
		ids := slices.Sorted(maps.Keys(batch))
		for _, id := range ids {
			request.Writes = append(request.Writes, f.write("items/"+id, 1))
		}
		r, err := f.stub.BatchWrite(f.ctx, request)
		check(t, err)
		for i, id := range ids {
			applied := batch[id] == codes.OK
			equal(t, id+" status", codes.Code(r.GetStatus()[i].GetCode()), batch[id])
			equal(t, id+" has a result", r.GetWriteResults()[i].GetUpdateTime() != nil, applied)
			equal(t, id+" stored", f.get("items/"+id) == nil, applied)
		}
	}
	equal(t, "billed", f.Usage().Writes, 3)
}

// The bounds tell latency from a wait for each message or call, which would take 40 s.
func TestDelayIsLatencyAlone(t *testing.T) {
	const roundTrip = 200 * time.Millisecond
	withTimers(t, firestoretest.Options{}, func(t *testing.T, f *fixture) {
		f.seed(200)
		f.Inject(firestoretest.Reject(codes.Internal).On(firestoretest.GetDocument))
		f.Inject(firestoretest.Delay(roundTrip))
		ctx, cancel := context.WithTimeout(f.ctx, 20*time.Second)
		defer cancel()
		var g errgroup.Group
		for i := range 200 {
			g.Go(func() (err error) {
				start := time.Now()
				if i == 0 {
					_, err = f.official.Collection("items").Documents(ctx).GetAll()
				} else if _, got := f.stub.GetDocument(ctx, &pb.GetDocumentRequest{}); status.Code(got) != codes.Internal {
					err = fmt.Errorf("got %w, want the rejection", got)
				}
				if took := time.Since(start); took < roundTrip {
					t.Errorf("a call took only %v", took)
				}
				return err
			})
		}
		check(t, g.Wait())
	})
}

func TestOnlyAbortedEndsATransaction(t *testing.T) {
	t.Parallel()
	for code, survives := range map[codes.Code]bool{codes.Aborted: false, codes.Unavailable: true} {
		t.Run(code.String(), func(t *testing.T) {
			f := setup(t)
			f.Inject(firestoretest.Delay(0))
			id, err := f.lockingRead("items/a")
			check(t, err)
			f.Inject(firestoretest.Reject(code).Times(1))
			request := &pb.CommitRequest{Database: f.database, Transaction: id, Writes: []*pb.Write{f.write("items/a", 1)}}
			_, err = f.stub.Commit(f.ctx, request)
			wantCode(t, err, code)
			_, err = f.stub.Commit(f.ctx, request)
			equal(t, "the second Commit succeeds", err == nil, survives)
			check(t, f.commit(f.write("items/a", 2)))
		})
	}
}

func TestBadFaultPanics(t *testing.T) {
	f := setup(t)
	for want, fault := range map[string]firestoretest.Fault{
		"zero value":     {},
		"OK is no fault": firestoretest.Reject(codes.OK),
		"no such method": firestoretest.LoseReply().On("Get"),
		"Chance(5)":      firestoretest.LoseReply().Chance(5),
		"Times(-1)":      firestoretest.LoseReply().Times(-1),
		"Cut(-1)":        firestoretest.Cut(-1),
		"Delay(-1s)":     firestoretest.Delay(-time.Second),
		"If needs":       firestoretest.LoseReply().If(nil),
	} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("panicked with %q, want %q", got, want)
				}
			}()
			f.Inject(fault)
		}()
	}
}
