package firestoretest

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/test/bufconn"
)

// http2Preface is how every gRPC connection begins, and no HTTP/1 request does.
const http2Preface = "PRI "

// A port accepts the server's connections. Like Google's emulator it speaks both
// gRPC and HTTP/1, so it hands each connection to one of two listeners.
type port struct {
	listener net.Listener
	// dial connects to listener if that accepts pipes, and is otherwise nil.
	dial       func(context.Context, string) (net.Conn, error)
	link       *link
	grpc, http *protocolListener
	accepting  sync.WaitGroup
	routing    sync.WaitGroup
	closed     atomic.Bool
}

// pipeBuffer is how many bytes a pipe holds in each direction, as a socket's buffers would.
const pipeBuffer = 256 << 10

// openPipes returns a port that has no socket, and is reached through its dial function.
func openPipes(link *link) *port {
	pipes := bufconn.Listen(pipeBuffer)
	p := newPort(pipes, link)
	p.dial = func(ctx context.Context, _ string) (net.Conn, error) { return pipes.DialContext(ctx) }
	return p
}

func openPort(addr string, link *link) (*port, error) {
	host, number, err := net.SplitHostPort(cmp.Or(addr, ":0"))
	if err != nil {
		return nil, invalidArgument("Options.Addr: %v", err)
	}
	l, err := net.Listen("tcp", net.JoinHostPort(cmp.Or(host, "127.0.0.1"), number))
	if err != nil {
		return nil, fmt.Errorf("firestoretest: %w", err)
	}
	return newPort(l, link), nil
}

func newPort(l net.Listener, link *link) *port {
	p := &port{listener: l, link: link, grpc: newListener(l.Addr()), http: newListener(l.Addr())}
	p.accepting.Go(p.accept)
	return p
}

func (p *port) accept() {
	for {
		accepted, err := p.listener.Accept()
		if err != nil && p.closed.Load() {
			return
		}
		if err != nil { // such as running out of file descriptors, which passes
			time.Sleep(10 * time.Millisecond)
			continue
		}
		c := p.link.add(accepted)
		p.routing.Go(func() { p.route(c) })
	}
}

// route looks at the first bytes of c to choose its listener.
func (p *port) route(c *conn) {
	first := make([]byte, 128) // room for all that a gRPC client sends before it hears back
	n, err := io.ReadAtLeast(c.Conn, first, len(http2Preface))
	if err != nil {
		_ = c.Close()
		return
	}
	c.unread = first[:n]
	to := p.http
	if string(first[:len(http2Preface)]) == http2Preface {
		to = p.grpc
	}
	select {
	case to.conns <- c:
	case <-c.untilClosed.Done():
	}
}

// close stops accepting, and closes every connection.
func (p *port) close() error {
	p.closed.Store(true)
	err := p.listener.Close()
	p.accepting.Wait()
	for _, c := range p.link.connections() {
		_ = c.Close() // it fails only if the connection has closed already
	}
	p.routing.Wait()
	return err
}

// A protocolListener is the [net.Listener] for one of a port's protocols.
type protocolListener struct {
	addr   net.Addr
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func newListener(addr net.Addr) *protocolListener {
	return &protocolListener{addr: addr, conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (l *protocolListener) Addr() net.Addr { return l.addr }

func (l *protocolListener) Accept() (net.Conn, error) {
	select {
	case c := <-l.conns:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *protocolListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}
