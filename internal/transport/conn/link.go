package conn

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	gtransport "google.golang.org/api/transport/grpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/stats"

	"github.com/firestorex/firestorex/internal/sdk"
	"github.com/firestorex/firestorex/internal/transport/rpc"
)

// A link is one connection, with what is known of its load and health.
type link struct {
	rpc.Link
	conn         gtransport.ConnPool
	forListeners bool
	// intercepted is set if the caller's code may see the calls on this connection.
	// They then have the form that the SDK gives them, with no shortcuts.
	intercepted bool
	reconnect   rate.Sometimes

	streams atomic.Int32 // open on the wire
	waiting atomic.Int32 // calls that are blocked on a reply
	health
}

func newLink(forListeners bool) *link {
	l := &link{forListeners: forListeners, reconnect: rate.Sometimes{Interval: 200 * time.Millisecond}}
	l.markAlive()
	return l
}

func (l *link) use(conn *grpc.ClientConn, customised bool) {
	l.conn, l.intercepted = singleConn{conn}, customised && sdk.MayIntercept(conn)
}

// A singleConn gives one connection the methods of a caller's pool of them.
type singleConn struct{ *grpc.ClientConn }

func (c singleConn) Conn() *grpc.ClientConn { return c.ClientConn }
func (singleConn) Num() int                 { return 1 }

// A countedConn counts the bytes of a link. Messages alone would not tell a large
// one on a slow connection from no answer at all.
type countedConn struct {
	net.Conn
	link *rpc.Link
}

func (c *countedConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	c.link.BytesIn.Add(int64(n))
	return n, err
}

func (c *countedConn) Write(b []byte) (int, error) {
	n, err := c.Conn.Write(b)
	c.link.BytesOut.Add(int64(n))
	return n, err
}

// Close discards what a silent connection has not delivered. The system would otherwise
// go on trying, and a write whose caller has given up could land after later ones.
func (c *countedConn) Close() error {
	if tcp, ok := c.Conn.(*net.TCPConn); ok && c.link.Silent.Load() {
		_ = tcp.SetLinger(0) // it fails only if the connection has closed already
	}
	return c.Conn.Close()
}

// A slot is one stream's place on its link.
type slot struct {
	link        *link
	stopSilence func() bool // nil unless the stream wants to hear of silence
	released    atomic.Bool
}

func (s *slot) release() {
	if s.released.Swap(true) {
		return
	}
	s.link.streams.Add(-1)
	if s.stopSilence != nil {
		s.stopSilence()
	}
}

type slotKey struct{}

// framingBytes is more than HTTP/2 and TLS add to a small message or a set of headers.
const framingBytes = 64

// A frameWatcher counts what has come in whole on a link. It also releases a stream's
// slot when the server ends the stream. gRPC tells of that in no other way until the
// consumer has read every reply, and one that takes the first result of a query often
// never does.
type frameWatcher struct{ link *rpc.Link }

func (w frameWatcher) HandleRPC(ctx context.Context, event stats.RPCStats) {
	switch event := event.(type) {
	case *stats.InHeader:
		w.count(event.WireLength)
	case *stats.InPayload:
		w.count(event.WireLength)
	case *stats.InTrailer:
		w.count(event.WireLength)
		if s, ok := ctx.Value(slotKey{}).(*slot); ok {
			s.release()
		}
	}
}

func (w frameWatcher) count(bytes int) { w.link.BytesOfWhole.Add(int64(bytes + framingBytes)) }

func (frameWatcher) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context   { return ctx }
func (frameWatcher) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (frameWatcher) HandleConn(context.Context, stats.ConnStats)                       {}
