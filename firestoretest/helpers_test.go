package firestoretest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	gtransport "google.golang.org/api/transport/grpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/firestoretest"
)

// fixture is a server with an official client, and a bare stub that retries nothing.
type fixture struct {
	*firestoretest.Server
	t        *testing.T
	ctx      context.Context
	official *firestore.Client
	stub     pb.FirestoreClient
	database string
}

func setup(t *testing.T) *fixture {
	t.Helper()
	t.Parallel()
	srv := firestoretest.New(t)
	return connect(t, srv, srv.ProjectID())
}

// withTimers is setup for a test that waits for timers. On the embedded server it runs on
// a fake clock, so they take no real time.
func withTimers(t *testing.T, opts firestoretest.Options, test func(*testing.T, *fixture)) {
	t.Parallel()
	run := func(t *testing.T) {
		srv := firestoretest.NewWithOptions(t, &opts)
		test(t, connect(t, srv, srv.ProjectID()))
	}
	if opts.NoNetwork = os.Getenv("FIRESTORE_EMULATOR_HOST") == ""; opts.NoNetwork {
		synctest.Test(t, run)
	} else {
		run(t)
	}
}

func connect(t *testing.T, srv *firestoretest.Server, project string) *fixture {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	client, err := firestore.NewClient(ctx, project, srv.ClientOptions()...)
	check(t, err)
	t.Cleanup(func() { client.Close() })
	return &fixture{srv, t, ctx, client, pb.NewFirestoreClient(dial(t, srv)), "projects/" + project + "/databases/(default)"}
}

// dial returns a connection that outlives the server, unless that has no network.
func dial(t *testing.T, srv *firestoretest.Server) *grpc.ClientConn {
	t.Helper()
	if _, _, err := net.SplitHostPort(srv.Addr()); err != nil {
		return must(gtransport.Dial(t.Context(), srv.ClientOptions()...))
	}
	conn, err := grpc.NewClient(srv.Addr(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantCode(t *testing.T, err error, want codes.Code) {
	t.Helper()
	if status.Code(err) != want {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func (f *fixture) name(path string) string { return f.database + "/documents/" + path }

func (f *fixture) write(path string, n int) *pb.Write {
	fields := map[string]*pb.Value{"n": {ValueType: &pb.Value_IntegerValue{IntegerValue: int64(n)}}}
	return &pb.Write{Operation: &pb.Write_Update{Update: &pb.Document{Name: f.name(path), Fields: fields}}}
}

func (f *fixture) commit(writes ...*pb.Write) error {
	_, err := f.stub.Commit(f.ctx, &pb.CommitRequest{Database: f.database, Writes: writes})
	return err
}

// seed writes items/0000 and so on, each with its number in the field n.
func (f *fixture) seed(n int) {
	f.t.Helper()
	var writes []*pb.Write
	for i := range n {
		writes = append(writes, f.write(fmt.Sprintf("items/%04d", i), i))
	}
	check(f.t, f.commit(writes...))
}

func (f *fixture) get(path string) error {
	_, err := f.stub.GetDocument(f.ctx, &pb.GetDocumentRequest{Name: f.name(path)})
	return err
}

// lockingRead begins a transaction by reading path, and returns its ID.
func (f *fixture) lockingRead(path string) (id []byte, err error) {
	stream, err := f.stub.BatchGetDocuments(f.ctx, &pb.BatchGetDocumentsRequest{
		Database:  f.database,
		Documents: []string{f.name(path)},
		ConsistencySelector: &pb.BatchGetDocumentsRequest_NewTransaction{
			NewTransaction: &pb.TransactionOptions{Mode: &pb.TransactionOptions_ReadWrite_{ReadWrite: &pb.TransactionOptions_ReadWrite{}}},
		},
	})
	for err == nil {
		var r *pb.BatchGetDocumentsResponse
		r, err = stream.Recv()
		id = append(id, r.GetTransaction()...)
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return id, err
}
