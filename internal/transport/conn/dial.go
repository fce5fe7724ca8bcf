package conn

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	apiv1 "cloud.google.com/go/firestore/apiv1"
	"google.golang.org/api/option"
	"google.golang.org/api/option/internaloption"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/firestorex/firestorex/internal/local"
	"github.com/firestorex/firestorex/internal/sdk"
	"github.com/firestorex/firestorex/internal/transport/rpc"
)

// Open connects as the official SDK would with opts. server is the test server
// that opts name, or nil. Credentials are loaded here, under ctx, and never again.
func Open(ctx context.Context, life *rpc.Lifetime, opts []option.ClientOption, server *local.Option) (*Pool, error) {
	settings := sdk.ReadOptions(opts)
	p := &Pool{life: life, minimum: max(settings.PoolSize, 1)}
	switch emulator := os.Getenv("FIRESTORE_EMULATOR_HOST"); {
	case settings.Pool != nil:
		l := newLink(false)
		l.conn, l.intercepted = settings.Pool, true
		p.Customised, p.links = true, []*link{l}
		return p, nil
	case settings.Conn != nil && (server == nil || settings.Conn != server.Conn):
		l := newLink(false)
		l.use(settings.Conn, true)
		p.Customised, p.links = true, []*link{l}
		return p, nil
	case server != nil:
		p.Customised, p.dial = len(settings.DialOptions) > 0, emulatorDialer(server.Addr, server.Dial, settings.DialOptions)
	case emulator != "": // the SDK ignores dial options and credentials here, too
		p.dial = emulatorDialer(emulator, nil, nil)
	default:
		p.Customised = len(settings.DialOptions) > 0 || settings.OwnTokenProvider
		if err := p.dialService(ctx, opts, settings); err != nil {
			return nil, err
		}
	}
	for p.dial != nil && len(p.links) < p.minimum {
		if err := p.grow(ctx, false); err != nil {
			_ = p.Close()
			return nil, err
		}
	}
	if p.dial != nil {
		life.Go(p.watchLinks)
	}
	return p, nil
}

// dialService makes the first connection to the service, and arranges for later ones
// to use the very credentials that it loaded.
func (p *Pool) dialService(ctx context.Context, opts []option.ClientOption, settings sdk.Settings) error {
	endpoint := cmp.Or(settings.Endpoint, "firestore.googleapis.com")
	opts = append(slices.Clone(opts), option.WithGRPCConnectionPool(1))
	p.dial = func(ctx context.Context, l *link) (*grpc.ClientConn, error) {
		var defaults []option.ClientOption
		for _, opt := range l.dialOptions(networkTo(endpoint)) {
			defaults = append(defaults, option.WithGRPCDialOption(opt))
		}
		// The generated client dials, so that none of its defaults is copied here.
		client, err := apiv1.NewClient(ctx, append(defaults, opts...)...)
		if err != nil {
			return nil, err
		}
		return sdk.Connection(client), nil
	}
	if err := p.grow(ctx, false); err != nil || !settings.LoadsCredentials {
		return err
	}
	if loaded := sdk.CredentialsOf(p.links[0].conn.Conn()); loaded == nil {
		p.dial = nil
	} else {
		opts = slices.Concat([]option.ClientOption{option.WithGRPCDialOption(grpc.WithPerRPCCredentials(loaded))}, opts,
			[]option.ClientOption{option.WithoutAuthentication(), internaloption.SkipDialSettingsValidation()})
	}
	return nil
}

func emulatorDialer(addr string, network dialFunc, extra []grpc.DialOption) func(context.Context, *link) (*grpc.ClientConn, error) {
	addr = strings.TrimPrefix(strings.TrimPrefix(addr, "http://"), "https://")
	if network == nil {
		network = networkTo(addr)
	}
	if !strings.Contains(addr, "://") {
		addr = "passthrough:///" + addr
	}
	return func(_ context.Context, l *link) (*grpc.ClientConn, error) {
		conn, err := grpc.NewClient(addr, slices.Concat(l.dialOptions(network), []grpc.DialOption{
			grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithPerRPCCredentials(local.Owner{}),
		}, extra)...)
		if err != nil {
			return nil, fmt.Errorf("firestorex: dialing the emulator: %w", err)
		}
		return conn, nil
	}
}

// A dialFunc opens a network connection.
type dialFunc = func(ctx context.Context, addr string) (net.Conn, error)

// networkTo returns a plain TCP dialer, or nil if the way to target is one that only
// gRPC's own dialer knows: a proxy, or a scheme such as unix.
func networkTo(target string) dialFunc {
	host := strings.TrimPrefix(strings.TrimPrefix(target, "dns:///"), "passthrough:///")
	proxy, err := http.ProxyFromEnvironment(&http.Request{URL: &url.URL{Scheme: "https", Host: host}})
	if proxy != nil || err != nil || strings.Contains(host, "/") || strings.HasPrefix(host, "unix") {
		return nil
	}
	return func(ctx context.Context, addr string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", addr)
	}
}

// dialOptions apply to every connection that we dial, unless the caller's override
// them. Fixed windows save the ping that gRPC otherwise sends with each reply to size
// them, and larger buffers save system calls on large documents and long streams.
func (l *link) dialOptions(network dialFunc) []grpc.DialOption {
	options := []grpc.DialOption{
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32), grpc.MaxCallSendMsgSize(math.MaxInt32)),
		grpc.WithStaticStreamWindowSize(4 << 20),
		grpc.WithStaticConnWindowSize(32 << 20),
		grpc.WithReadBufferSize(256 << 10),
		grpc.WithWriteBufferSize(256 << 10),
		grpc.WithStatsHandler(frameWatcher{&l.Link}),
	}
	if network == nil {
		return options
	}
	return append(options, grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) {
		conn, err := network(ctx, addr)
		if err != nil {
			return nil, err
		}
		return &countedConn{conn, &l.Link}, nil
	}))
}
