// Package local is how firestoretest points a firestorex client at its server.
package local

import (
	"context"
	"net"
	"time"

	"google.golang.org/api/option/internaloption"
	"google.golang.org/grpc"
)

// Option is a client option that the official SDK ignores. A firestorex client
// dials Addr as it would an emulator, in preference to FIRESTORE_EMULATOR_HOST,
// and with whatever dial options the caller adds.
type Option struct {
	internaloption.EmbeddableAdapter

	// Addr is the server's host and port.
	Addr string
	// Conn is the connection that the options beside this one give to official
	// clients. A firestorex client makes its own instead, as it does in production.
	Conn *grpc.ClientConn
	// Skipped, if set, returns how far a test has moved the server's clock. The
	// client takes that time to have passed for itself too.
	Skipped func() time.Duration
	// Dial, if set, replaces the network, so that a test can run on a fake clock.
	Dial func(ctx context.Context, addr string) (net.Conn, error)
}

// Owner is the credential that an emulator takes for an administrator's.
type Owner struct{}

// GetRequestMetadata returns the emulator's fixed token.
func (Owner) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer owner"}, nil
}

// RequireTransportSecurity reports false: the token is no secret.
func (Owner) RequireTransportSecurity() bool { return false }
