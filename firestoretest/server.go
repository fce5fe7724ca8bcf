package firestoretest

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
)

// maxRequest is well over the service's 10 MiB, so that the back end is the one
// to refuse a large request, with its own status.
const maxRequest = 64 << 20

// A Server is a Firestore on a local port. Its methods are safe to call from
// many goroutines.
type Server struct {
	project    string
	enterprise bool
	clock      *clock
	backend    backend
	faults     faults
	journal    journal
	link       *link
	port       *port
	grpc       *grpc.Server
	http       *http.Server
	serving    sync.WaitGroup

	mu     sync.Mutex
	conns  []*grpc.ClientConn // handed out by ClientOptions
	closed bool
}

// A backend holds the data.
type backend interface {
	serve(rpc) error
	// put stores fixtures in a database, which is given by its full name.
	put(ctx context.Context, database string, writes []*pb.Write) error
	// clear deletes every document of a database.
	clear(ctx context.Context, project, database string) error
	// clockMoved expires whatever a jump of the server's clock has made too old.
	clockMoved()
	expireTransactions()
	close() error
}

// Start starts a server, whatever the environment says. Unless opts names an
// Upstream, it holds its data in memory. The caller must close it.
func Start(opts *Options) (*Server, error) {
	return start(*cmp.Or(opts, &Options{}), false)
}

// New starts an empty server that is closed when the test ends. The environment
// can change it, so that one suite runs against each kind of database:
//
//   - FIRESTORE_EMULATOR_HOST: the server stands in front of that emulator, and
//     keeps its data apart from every other server's, under any project ID.
//   - FIRESTORETEST_ENTERPRISE=1 sets [Options.Enterprise].
//   - FIRESTORETEST_REQUIRE_INDEXES=1 sets [Options.RequireIndexes].
//   - FIRESTORETEST_INDEXES names a firestore.indexes.json, which is added to
//     [Options.Indexes].
//
// With any of the last three the server is embedded.
func New(t testing.TB) *Server {
	t.Helper()
	return NewWithOptions(t, nil)
}

// NewWithOptions is [New] with options. With one that only the embedded store
// has, the server is embedded whatever FIRESTORE_EMULATOR_HOST says.
func NewWithOptions(t testing.TB, opts *Options) *Server {
	t.Helper()
	o, err := cmp.Or(opts, &Options{}).withEnvironment()
	if err != nil {
		t.Fatal(err)
	}
	s, err := start(o, true)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return s
}

func start(o Options, isolate bool) (*Server, error) {
	if err := o.validate(); err != nil {
		return nil, err
	}
	id := "test-" + strings.ToLower(rand.Text()[:12])
	s := &Server{
		project:    cmp.Or(o.ProjectID, id),
		enterprise: o.Enterprise,
		clock:      new(clock),
		faults:     faults{seed: o.Seed},
		link:       newLink(),
	}
	var err error
	if s.backend, err = s.open(o, id, isolate); err != nil {
		return nil, err
	}
	if o.NoNetwork {
		s.port = openPipes(s.link)
	} else if s.port, err = openPort(o.Addr, s.link); err != nil {
		return nil, errors.Join(err, s.backend.close())
	}
	s.grpc = grpc.NewServer(
		grpc.UnknownServiceHandler(s.handle),
		grpc.MaxRecvMsgSize(maxRequest),
		grpc.MaxConcurrentStreams(uint32(o.MaxStreams)),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Nanosecond, PermitWithoutStream: true}),
		// Both save CPU. With fixed flow-control windows gRPC sends no ping after
		// each request to size them, and reused goroutines need not grow new stacks.
		grpc.StaticStreamWindowSize(maxRequest),
		grpc.StaticConnWindowSize(maxRequest),
		grpc.NumStreamWorkers(uint32(runtime.GOMAXPROCS(0))),
		grpc.WaitForHandlers(true),
	)
	s.http = s.newHTTPServer()
	// Both end when Close stops them.
	s.serving.Go(func() { _ = s.grpc.Serve(s.port.grpc) })
	s.serving.Go(func() { _ = s.http.Serve(s.port.http) })
	return s, nil
}

func (s *Server) open(o Options, id string, isolate bool) (backend, error) {
	if o.Upstream == "" {
		return newEmbedded(o, s.clock), nil
	}
	return newProxy(o.Upstream, s.clock, id, isolate)
}

// Addr returns the server's host and port, in the form that
// FIRESTORE_EMULATOR_HOST takes. With [Options.NoNetwork] it is a name that
// cannot be dialled.
func (s *Server) Addr() string { return s.port.listener.Addr().String() }

// ProjectID returns [Options.ProjectID], or else an ID that no other server has.
// Clients may use any other as well; projects and databases are isolated from each
// other.
func (s *Server) ProjectID() string { return s.project }

// Embedded reports whether the data is in this process, and not in an emulator
// or another upstream server.
func (s *Server) Embedded() bool {
	_, ok := s.backend.(*embedded)
	return ok
}

// Enterprise reports whether the server models the Enterprise edition, so that a
// test that relies on the Standard edition's order or locks can skip itself.
func (s *Server) Enterprise() bool { return s.enterprise }

// Close stops the server, ends its calls and waits for them. Closing it again
// does nothing.
func (s *Server) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	for _, conn := range s.conns {
		_ = conn.Close() // its client may have closed it already
	}
	err := errors.Join(s.port.close(), s.http.Close())
	s.grpc.Stop()
	s.serving.Wait()
	return errors.Join(err, s.backend.close())
}
