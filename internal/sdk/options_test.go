package sdk

import (
	"context"
	"testing"

	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/firestorex/firestorex/internal/local"
)

// Check does not cover these two, since they have a cautious answer to fall back on.
// This test tells us when an upgrade of gRPC has cost users the optimisations.
func TestAConnectionShowsItsCredentialsAndInterceptors(t *testing.T) {
	interceptor := grpc.WithChainUnaryInterceptor(func(context.Context, string, any, any, *grpc.ClientConn, grpc.UnaryInvoker, ...grpc.CallOption) error {
		return nil
	})
	ofStreams := grpc.WithStreamInterceptor(func(context.Context, *grpc.StreamDesc, *grpc.ClientConn, string, grpc.Streamer, ...grpc.CallOption) (grpc.ClientStream, error) {
		return nil, nil
	})
	for i, extra := range []grpc.DialOption{grpc.WithUserAgent("plain"), interceptor, ofStreams} {
		want := i > 0
		conn, err := grpc.NewClient("passthrough:///127.0.0.1:1", extra, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithPerRPCCredentials(local.Owner{}))
		if err != nil {
			t.Fatal(err)
		}
		if MayIntercept(conn) != want || CredentialsOf(conn) != (local.Owner{}) {
			t.Errorf("intercepts: %t, want %t; credentials: %v", MayIntercept(conn), want, CredentialsOf(conn))
		}
		_ = conn.Close()
	}
}

func TestOptionsAreRead(t *testing.T) {
	got := ReadOptions([]option.ClientOption{option.WithEndpoint("e"), option.WithGRPCConnectionPool(3), option.WithGRPCDialOption(grpc.WithUserAgent("a"))})
	if got.Endpoint != "e" || got.PoolSize != 3 || len(got.DialOptions) != 1 || !got.LoadsCredentials || got.OwnTokenProvider {
		t.Errorf("got %+v", got)
	}
	if ReadOptions([]option.ClientOption{option.WithAPIKey("k")}).LoadsCredentials {
		t.Error("an API key loads no credentials")
	}
}
