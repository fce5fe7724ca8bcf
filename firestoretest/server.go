package firestoretest

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"os"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"github.com/firestorex/firestorex/indexes"
)

// maxRequest is well over the service's 10 MiB, so that the back end is the one
// to refuse a large request, with its own status.
const maxRequest = 64 << 20

// Options configure a [Server]. A nil *Options means the defaults.
type Options struct {
	// Addr is the address to listen on. The default is a free port on
	// 127.0.0.1, and an address with no host is on 127.0.0.1 too. The server
	// checks no credentials: whoever can reach it can read and write everything.
	Addr string

	// Upstream is the host and port of an emulator, or of another Server, that
	// holds the data in place of the embedded store.
	Upstream string

	// MaxStreams caps the calls open at once on each connection. Further calls
	// wait in the client. The default is no cap.
	MaxStreams int

	// Seed fixes the draws of [Fault.Chance].
	Seed uint64

	// Load turns on a model of production's write limits, which refuses commits
	// that pass them. &Load{} has the published limits.
	Load *Load

	// Indexes declares exemptions and composite indexes to the load model and to
	// the limit on a document's index entries. Queries never need it.
	Indexes indexes.Spec

	// HistoryBytes bounds the replaced and deleted versions that are kept for
	// reads at a past time. The default is 64 MiB.
	HistoryBytes int
}

// needsStore reports whether o sets something that only the embedded store has.
func (o Options) needsStore() bool {
	return o.Load != nil || o.HistoryBytes != 0 || !reflect.ValueOf(o.Indexes).IsZero()
}

func (o Options) validate() error {
	if o.MaxStreams < 0 || o.MaxStreams > math.MaxInt32 {
		return fmt.Errorf("firestoretest: Options.MaxStreams is %d; want 0 to %d", o.MaxStreams, math.MaxInt32)
	}
	if o.HistoryBytes < 0 {
		return fmt.Errorf("firestoretest: Options.HistoryBytes is %d; it must not be negative", o.HistoryBytes)
	}
	if o.Upstream != "" && o.needsStore() {
		return errors.New("firestoretest: Options.Load, Indexes and HistoryBytes are for the embedded store, not for an Upstream")
	}
	if _, _, err := net.SplitHostPort(o.Upstream); o.Upstream != "" && err != nil {
		return fmt.Errorf("firestoretest: Options.Upstream: %w", err)
	}
	return nil
}

// A Server is a Firestore on a local port. Its methods are safe to call from
// many goroutines.
type Server struct {
	project string
	clock   *clock
	backend backend
	faults  faults
	journal journal
	link    *link
	port    *port
	grpc    *grpc.Server
	http    *http.Server
	serving sync.WaitGroup

	mu     sync.Mutex
	conns  []*grpc.ClientConn // handed out by ClientOptions
	closed bool
}

// A backend holds the data.
type backend interface {
	serve(rpc) error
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

// New starts an empty server that is closed when the test ends. Where
// FIRESTORE_EMULATOR_HOST is set it stands in front of that emulator, and keeps
// its data apart from every other server's, under any project ID.
func New(t testing.TB) *Server {
	t.Helper()
	return NewWithOptions(t, nil)
}

// NewWithOptions is [New] with options. With Load, Indexes or HistoryBytes the
// server is embedded whatever the environment says.
func NewWithOptions(t testing.TB, opts *Options) *Server {
	t.Helper()
	o := *cmp.Or(opts, &Options{})
	if o.Upstream == "" && !o.needsStore() {
		o.Upstream = strings.TrimPrefix(os.Getenv("FIRESTORE_EMULATOR_HOST"), "http://")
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
	s := &Server{
		project: "test-" + strings.ToLower(rand.Text()[:12]),
		clock:   new(clock),
		faults:  faults{seed: o.Seed},
		link:    newLink(),
	}
	var err error
	if s.backend, err = s.open(o, isolate); err != nil {
		return nil, err
	}
	if s.port, err = openPort(o.Addr, s.link); err != nil {
		return nil, errors.Join(err, s.backend.close())
	}
	s.grpc = grpc.NewServer(
		grpc.UnknownServiceHandler(s.handle),
		grpc.MaxRecvMsgSize(maxRequest),
		grpc.MaxConcurrentStreams(uint32(o.MaxStreams)),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Nanosecond, PermitWithoutStream: true}),
		// Fixed windows spare a probing ping after each request, and standing
		// workers spare growing a new stack for it.
		grpc.StaticStreamWindowSize(maxRequest),
		grpc.StaticConnWindowSize(maxRequest),
		grpc.NumStreamWorkers(uint32(runtime.GOMAXPROCS(0))),
		grpc.WaitForHandlers(true),
	)
	s.http = &http.Server{Handler: s.httpHandler(), ReadHeaderTimeout: time.Minute}
	// Both end when Close stops them.
	s.serving.Go(func() { _ = s.grpc.Serve(s.port.grpc) })
	s.serving.Go(func() { _ = s.http.Serve(s.port.http) })
	return s, nil
}

func (s *Server) open(o Options, isolate bool) (backend, error) {
	if o.Upstream == "" {
		return newEmbedded(o, s.clock), nil
	}
	return newProxy(o.Upstream, s.clock, s.project, isolate)
}

// Addr returns the server's host and port, in the form that
// FIRESTORE_EMULATOR_HOST takes.
func (s *Server) Addr() string { return s.port.tcp.Addr().String() }

// ProjectID returns a project ID that no other server has. Clients may use any
// other as well; projects and databases are isolated from each other.
func (s *Server) ProjectID() string { return s.project }

// Embedded reports whether the data is in this process, and not in an emulator
// or another upstream server.
func (s *Server) Embedded() bool {
	_, ok := s.backend.(*embedded)
	return ok
}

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
