package firestoretest

import (
	"context"
	"fmt"
	"math"
	"testing"

	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/internal/local"
)

// Client returns a new firestorex client of this server, with the default
// settings. It is closed when the test ends.
func (s *Server) Client(t testing.TB) *firestorex.Client {
	t.Helper()
	return s.ClientWithConfig(t, firestorex.Config{})
}

// ClientWithConfig is [Server.Client] with settings.
func (s *Server) ClientWithConfig(t testing.TB, cfg firestorex.Config) *firestorex.Client {
	t.Helper()
	c, err := firestorex.NewClientWithConfig(context.Background(), s.project, cfg, s.localOption(nil))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := c.Close(); err != nil {
			t.Error(err)
		}
	})
	return c
}

// ClientOptions returns the options that connect one client to this server: a
// firestorex client, an official one or the generated one. They win over
// FIRESTORE_EMULATOR_HOST. Closing a client closes the connection in them, so
// call ClientOptions again for each client. A firestorex client also applies any
// dial options that are passed beside them, such as interceptors.
func (s *Server) ClientOptions() []option.ClientOption {
	var pipes []grpc.DialOption
	if s.port.dial != nil {
		pipes = append(pipes, grpc.WithContextDialer(s.port.dial))
	}
	conn, err := dial(s.Addr(), pipes...)
	if err != nil {
		panic(err) // the address is the listener's own
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		_ = conn.Close()
	} else {
		s.conns = append(s.conns, conn)
	}
	return []option.ClientOption{option.WithGRPCConn(conn), s.localOption(conn)}
}

func (s *Server) localOption(conn *grpc.ClientConn) option.ClientOption {
	return &local.Option{Addr: s.Addr(), Conn: conn, Skipped: s.clock.skipped, Dial: s.port.dial}
}

// dial returns a connection to an emulator. It connects on first use.
func dial(addr string, extra ...grpc.DialOption) (*grpc.ClientConn, error) {
	conn, err := grpc.NewClient("passthrough:///"+addr, append(extra,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithPerRPCCredentials(local.Owner{}),
		grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
	)...)
	if err != nil {
		return nil, fmt.Errorf("firestoretest: %w", err)
	}
	return conn, nil
}
