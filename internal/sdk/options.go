package sdk

import (
	"errors"
	"reflect"
	"runtime"
	"slices"

	"google.golang.org/api/option"
	gtransport "google.golang.org/api/transport/grpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

// Settings is what a caller's client options say about connections.
type Settings struct {
	Endpoint    string
	Conn        *grpc.ClientConn
	Pool        gtransport.ConnPool
	PoolSize    int
	DialOptions []grpc.DialOption
	// LoadsCredentials is set unless the caller gave an API key or turned authentication off.
	LoadsCredentials bool
	// OwnTokenProvider is set by option.WithAuthCredentials. Such a provider is given
	// the context of each call, and so may choose another identity for each.
	OwnTokenProvider bool
}

// ReadOptions returns what opts say. They are opaque, and apply themselves to a
// struct in an internal package, whose fields are found by name.
func ReadOptions(opts []option.ClientOption) Settings {
	settings, _ := readOptions(option.ClientOption.Apply, opts)
	return settings
}

func checkOptions() error {
	_, err := readOptions(option.ClientOption.Apply, nil)
	return err
}

func readOptions[S any](apply func(option.ClientOption, *S), opts []option.ClientOption) (Settings, error) {
	applied := new(S)
	for _, opt := range opts {
		apply(opt, applied)
	}
	var err error
	provider := reflect.ValueOf(applied).Elem().FieldByName("AuthCredentials")
	if provider.Kind() != reflect.Pointer {
		return Settings{}, errors.New("client options have no field AuthCredentials")
	}
	settings := Settings{
		Endpoint:         valueOf[string](applied, "Endpoint", &err),
		Conn:             valueOf[*grpc.ClientConn](applied, "GRPCConn", &err),
		Pool:             valueOf[gtransport.ConnPool](applied, "GRPCConnPool", &err),
		PoolSize:         valueOf[int](applied, "GRPCConnPoolSize", &err),
		DialOptions:      valueOf[[]grpc.DialOption](applied, "GRPCDialOpts", &err),
		LoadsCredentials: !valueOf[bool](applied, "NoAuth", &err) && valueOf[string](applied, "APIKey", &err) == "",
		OwnTokenProvider: !provider.IsNil(),
	}
	return settings, err
}

// valueOf returns a field of s. If there is none of that type, it adds to *err.
func valueOf[F, S any](s *S, name string, err *error) (value F) {
	f := find[S, F](name)
	if f.err != nil {
		*err = errors.Join(*err, f.err)
		return value
	}
	return *f.in(s)
}

// OnPool returns the options that make a client send every call to pool. It no longer
// dials with opts, but still takes its logger and its project from them.
func OnPool(pool gtransport.ConnPool, opts []option.ClientOption) []option.ClientOption {
	return slices.Concat([]option.ClientOption{closeSpareConn(option.ClientOption.Apply)}, opts,
		[]option.ClientOption{option.WithGRPCConn(nil), gtransport.WithConnPool(pool)})
}

// closeSpareConn returns an option that closes the connection set by the options
// before it. Under FIRESTORE_EMULATOR_HOST the SDK dials one whatever it is given,
// and would leak it. The argument only names the type that options apply to.
func closeSpareConn[S any](func(option.ClientOption, *S)) option.ClientOption {
	closer, _ := any(connCloser[S]{}).(option.ClientOption)
	return closer
}

type connCloser[S any] struct{}

func (connCloser[S]) Apply(settings *S) {
	if conn := valueOf[*grpc.ClientConn](settings, "GRPCConn", new(error)); conn != nil {
		_ = conn.Close()
	}
}

// The next two look inside a gRPC connection. They only allow optimisations, so if
// gRPC moves these fields they give the cautious answer and [Check] does not fail.
var (
	connCredentials       = find[grpc.ClientConn, []credentials.PerRPCCredentials]("dopts", "copts", "PerRPCCredentials")
	connUnaryInterceptor  = find[grpc.ClientConn, grpc.UnaryClientInterceptor]("dopts", "unaryInt")
	connStreamInterceptor = find[grpc.ClientConn, grpc.StreamClientInterceptor]("dopts", "streamInt")
)

// CredentialsOf returns the credentials that the SDK loaded when it dialled conn,
// or nil if they cannot be had. They come before any in the caller's dial options.
func CredentialsOf(conn *grpc.ClientConn) credentials.PerRPCCredentials {
	if connCredentials.err != nil || len(*connCredentials.in(conn)) == 0 {
		return nil
	}
	return (*connCredentials.in(conn))[0]
}

// MayIntercept reports whether conn may have an interceptor.
func MayIntercept(conn *grpc.ClientConn) bool {
	if connUnaryInterceptor.err != nil || connStreamInterceptor.err != nil || *connUnaryInterceptor.in(conn) != nil {
		return true
	}
	stream := *connStreamInterceptor.in(conn) // gRPC installs one of its own
	return stream != nil && runtime.FuncForPC(reflect.ValueOf(stream).Pointer()).Name() != "google.golang.org/grpc.defaultStreamInterceptor"
}
