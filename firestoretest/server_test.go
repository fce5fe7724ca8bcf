package firestoretest_test

import (
	"context"
	"math"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/firestoretest"
)

func TestServersWithOneProjectIDDoNotMeet(t *testing.T) {
	t.Parallel()
	a, b := connect(t, firestoretest.New(t), "shared"), connect(t, firestoretest.New(t), "shared")
	friend := a.official.Doc("users/bob")
	_, err := a.official.Doc("users/ada").Set(a.ctx, map[string]any{"friends": []any{friend}, "text": friend.Path})
	check(t, err)

	err = b.commit(&pb.Write{
		Operation:       b.write("users/ada", 1).GetOperation(),
		CurrentDocument: &pb.Precondition{ConditionType: &pb.Precondition_Exists{Exists: true}},
	})
	wantCode(t, err, codes.NotFound)
	if strings.Contains(err.Error(), b.ProjectID()) {
		t.Errorf("the error shows the upstream's project: %v", err)
	}

	it := a.official.Collection("users").Where("friends", "array-contains", friend).Snapshots(a.ctx)
	defer it.Stop()
	snap, err := it.Next()
	check(t, err)
	doc, err := snap.Documents.Next()
	check(t, err)
	equal(t, "name", doc.Ref.Path, a.name("users/ada"))
	equal(t, "reference", doc.Data()["friends"].([]any)[0].(*firestore.DocumentRef).Path, friend.Path)
	equal(t, "text", doc.Data()["text"].(string), friend.Path)
}

func TestAdvance(t *testing.T) {
	f := setup(t)
	ref, born := f.official.Doc("items/a"), time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC)
	set := func(n int, pre ...firestore.Precondition) time.Time {
		r, err := ref.Update(f.ctx, []firestore.Update{{Path: "n", Value: n}, {Path: "born", Value: born}}, pre...)
		check(t, err)
		return r.UpdateTime
	}
	readAt := func(at time.Time) (*pb.Document, error) {
		selector := &pb.GetDocumentRequest_ReadTime{ReadTime: timestamppb.New(at.Truncate(time.Microsecond))}
		return f.stub.GetDocument(f.ctx, &pb.GetDocumentRequest{Name: ref.Path, ConsistencySelector: selector})
	}
	check(t, f.commit(f.write("items/a", 0)))
	first := set(1)
	f.Advance(time.Minute)
	second := set(2, firestore.LastUpdateTime(first))
	f.Advance(time.Minute)
	third := set(3, firestore.LastUpdateTime(second))

	if second.Sub(first) < time.Minute || third.Sub(second) < time.Minute || f.Now().Before(third) {
		t.Errorf("writes at %v, %v and %v, and now it is %v", first, second, third, f.Now())
	}
	for at, want := range map[time.Time]int64{first: 1, second.Add(-15 * time.Second): 1, second: 2, third.Add(-15 * time.Second): 2, third: 3} {
		doc, err := readAt(at)
		check(t, err)
		equal(t, "n at "+at.String(), doc.GetFields()["n"].GetIntegerValue(), want)
		equal(t, "a timestamp field", doc.GetFields()["born"].GetTimestampValue().AsTime(), born)
	}
	_, err := readAt(f.Now().Add(time.Minute))
	wantCode(t, err, codes.InvalidArgument)
}

func TestSilence(t *testing.T) {
	withTimers(t, firestoretest.Options{}, func(t *testing.T, f *fixture) {
		f.seed(1)
		f.Silence()
		ctx, cancel := context.WithTimeout(f.ctx, 200*time.Millisecond)
		defer cancel()
		_, err := f.stub.Commit(ctx, &pb.CommitRequest{Database: f.database, Writes: []*pb.Write{f.write("items/a", 1)}})
		wantCode(t, err, codes.DeadlineExceeded)
		wantCode(t, connect(t, f.Server, f.ProjectID()).get("items/a"), codes.NotFound)
	})
}

func TestMaxStreams(t *testing.T) {
	withTimers(t, firestoretest.Options{MaxStreams: 1}, func(t *testing.T, f *fixture) {
		f.seed(1)
		in := f.Inject(firestoretest.Stall(time.Hour).Times(1))
		done := make(chan error)
		go func() { done <- f.get("items/0000") }()
		<-in.Fired()

		ctx, cancel := context.WithTimeout(f.ctx, 200*time.Millisecond)
		defer cancel()
		_, err := f.stub.GetDocument(ctx, &pb.GetDocumentRequest{Name: f.name("items/0000")})
		wantCode(t, err, codes.DeadlineExceeded)
		check(t, connect(t, f.Server, f.ProjectID()).get("items/0000"))
		in.Remove()
		check(t, <-done)
	})
}

func TestHealthCheckIsNeitherRecordedNorFaulted(t *testing.T) {
	f := setup(t)
	f.Inject(firestoretest.Reject(codes.Internal))
	_, err := grpc_health_v1.NewHealthClient(dial(t, f.Server)).Check(f.ctx, &grpc_health_v1.HealthCheckRequest{})
	wantCode(t, err, codes.Unimplemented)
	equal(t, "usage", f.Usage(), firestoretest.Usage{})
}

func TestCloseEndsCalls(t *testing.T) {
	f := setup(t)
	it := f.official.Doc("items/a").Snapshots(f.ctx)
	defer it.Stop()
	_, err := it.Next()
	check(t, err)
	in := f.Inject(firestoretest.Stall(time.Hour))
	done := make(chan error)
	go func() { done <- f.get("items/a") }()
	<-in.Fired()
	check(t, f.Close())
	check(t, f.Close())
	wantCode(t, <-done, codes.Unavailable)
}

func TestStartIgnoresTheEnvironment(t *testing.T) {
	for _, variable := range []string{"ENTERPRISE", "REQUIRE_INDEXES", "INDEXES"} {
		t.Setenv("FIRESTORETEST_"+variable, "")
	}
	other := firestoretest.New(t)
	t.Setenv("FIRESTORE_EMULATOR_HOST", other.Addr())
	srv, err := firestoretest.Start(&firestoretest.Options{Addr: ":0"})
	check(t, err)
	defer srv.Close()
	equal(t, "embedded", srv.Embedded(), true)
	equal(t, "on loopback", strings.HasPrefix(srv.Addr(), "127.0.0.1:"), true)
	f := connect(t, srv, "p")
	_, err = f.official.Doc("items/a").Set(f.ctx, map[string]int{"n": 1})
	check(t, err)
	equal(t, "calls to the variable's server", other.Usage().RPCs, 0)

	front := firestoretest.New(t)
	equal(t, "New is embedded", front.Embedded(), false)
	connect(t, front, "p").seed(1)
	equal(t, "writes through New", other.Usage().Writes, 1)
}

func TestBadOptions(t *testing.T) {
	t.Parallel()
	for field, opts := range map[string]firestoretest.Options{
		"Addr":         {Addr: "8080"},
		"Upstream":     {Upstream: "localhost"},
		"NoNetwork":    {NoNetwork: true, Addr: ":0"},
		"NaN":          {Load: &firestoretest.Load{ColdWrites: math.NaN()}},
		"MaxStreams":   {MaxStreams: -1},
		"HistoryBytes": {HistoryBytes: -1},
		"Load":         {Load: &firestoretest.Load{}, Upstream: "127.0.0.1:1"},
	} {
		if _, err := firestoretest.Start(&opts); status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), field) {
			t.Errorf("got %v, want an error that names %s", err, field)
		}
	}
}
