package sdk

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	apiv1 "cloud.google.com/go/firestore/apiv1"
	"github.com/googleapis/gax-go/v2"
	"google.golang.org/grpc"
)

// TurnOffRetries makes c send each call once and with no timeout of its own, since
// the transport under it sees to both. Its tracing, metrics and logging stay. The
// opening of a Listen or a Write stream is still retried by c, as it has no request yet.
func TurnOffRetries(c *apiv1.Client) {
	listen, write := c.CallOptions.Listen, c.CallOptions.Write
	for _, field := range reflect.ValueOf(c.CallOptions).Elem().Fields() {
		if options, ok := reflect.TypeAssert[[]gax.CallOption](field); ok {
			field.Set(reflect.ValueOf(append(slices.Clip(options), once...)))
		}
	}
	c.CallOptions.Listen, c.CallOptions.Write = listen, write
}

var once = []gax.CallOption{gax.WithRetry(nil), gax.WithTimeout(0)}

// ClientHeader returns the value of x-goog-api-client that c sends, or "".
func ClientHeader(c *apiv1.Client) string {
	v := reflect.ValueOf(c)
	for _, name := range []string{"internalClient", "xGoogHeaders"} {
		for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
			v = v.Elem()
		}
		if v.Kind() != reflect.Struct {
			return ""
		}
		v = v.FieldByName(name)
	}
	if v.Kind() != reflect.Slice || v.Len() != 2 || v.Index(0).String() != "x-goog-api-client" {
		return ""
	}
	return v.Index(1).String()
}

// IsREST reports whether c speaks REST and not gRPC.
func IsREST(c *apiv1.Client) bool { return Connection(c) == nil }

// Connection returns a connection of c's.
func Connection(c *apiv1.Client) *grpc.ClientConn {
	return c.Connection() //nolint:staticcheck // it is the only way to the connection
}

// checkGenerated makes a generated client on a pool that has no connection.
func checkGenerated() error {
	pool := emptyPool{new(grpc.ClientConn)}
	c, err := apiv1.NewClient(context.Background(), OnPool(pool, nil)...)
	switch {
	case err != nil:
		return err
	case Connection(c) != pool.ClientConn:
		return errors.New("the generated client ignores the connection pool that it is given")
	case ClientHeader(c) == "":
		return errors.New("the generated client keeps its x-goog-api-client header elsewhere")
	}
	TurnOffRetries(c)
	var settings gax.CallSettings
	for _, option := range c.CallOptions.Commit {
		option.Resolve(&settings)
	}
	timeout := find[gax.CallSettings, time.Duration]("timeout")
	if timeout.err != nil || *timeout.in(&settings) != 0 || settings.Retry != nil {
		return errors.New("the generated client's retries and timeouts cannot be turned off")
	}
	return nil
}

type emptyPool struct{ *grpc.ClientConn }

func (p emptyPool) Conn() *grpc.ClientConn { return p.ClientConn }
func (emptyPool) Num() int                 { return 1 }
