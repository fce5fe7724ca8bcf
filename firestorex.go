package firestorex

import (
	"cmp"
	"context"
	"strings"

	"cloud.google.com/go/firestore"
	apiv1 "cloud.google.com/go/firestore/apiv1"
	"google.golang.org/api/option"

	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/sdk"
	"github.com/firestorex/firestorex/internal/transport"
)

// ErrOutcomeUnknown is matched by [errors.Is] when a write took effect once or
// not at all, and the client could not find out which. After any other error the
// write did not take effect. The error also wraps the failure that left the
// doubt. Its status code is UNKNOWN, or the context's if that ended.
//
// Do not simply repeat the write: read first, or set [Config.Receipts].
var ErrOutcomeUnknown = retry.ErrOutcomeUnknown

// A Client is the official client with firestorex's transport under it. Every
// reference, query and batch made from it, or from the embedded client, has its
// retries, resumed reads and write contract. It is safe for concurrent use.
type Client struct {
	*firestore.Client

	handle

	core      *core.Client
	config    Config
	transport *transport.Transport
	raw       *apiv1.Client
}

// handle leads the packages of this module from a Client to its core.
type handle = core.Handle

// NewClient is [firestore.NewClient]: it takes the same options and honours
// FIRESTORE_EMULATOR_HOST.
func NewClient(ctx context.Context, projectID string, opts ...option.ClientOption) (*Client, error) {
	return NewClientWithConfig(ctx, projectID, Config{}, opts...)
}

// NewClientWithDatabase is [firestore.NewClientWithDatabase].
func NewClientWithDatabase(ctx context.Context, projectID, databaseID string, opts ...option.ClientOption) (*Client, error) {
	if databaseID == "" {
		return nil, errs.Invalid("firestorex: databaseID is empty; use NewClient for the default database")
	}
	return NewClientWithConfig(ctx, projectID, Config{DatabaseID: databaseID}, opts...)
}

// NewClientWithConfig is [NewClient] with settings of firestorex's own.
func NewClientWithConfig(ctx context.Context, projectID string, cfg Config, opts ...option.ClientOption) (*Client, error) {
	if projectID == "" || strings.Contains(projectID, "/") {
		return nil, errs.Invalid("firestorex: projectID must not be empty or hold a slash")
	}
	if err := sdk.Check(); err != nil {
		return nil, err
	}
	values, err := codec.New(&cfg.Codec)
	if err != nil {
		return nil, errs.Invalid("firestorex: Config.Codec: %w", err)
	}
	if err := cfg.validate(); err != nil {
		return nil, errs.Invalid("firestorex: %w", err)
	}
	t, official, err := transport.Open(ctx, projectID, cmp.Or(cfg.DatabaseID, firestore.DefaultDatabaseID), cfg.forTransport(), opts)
	if err != nil {
		return nil, err
	}
	inner := core.New(t, official)
	inner.UseCodec(values)
	inner.SetIndexObservers(cfg.Observers)
	return &Client{Client: official, handle: inner.Handle(), core: inner, config: cfg, transport: t, raw: t.NewGenerated()}, nil
}

// Raw returns the generated client, on the same connections and with the same
// guarantees. Closing either client closes both.
func (c *Client) Raw() *apiv1.Client { return c.raw }

// Database returns the name that [Client.Raw] requests take: "projects/P/databases/D".
func (c *Client) Database() string { return c.core.Database() }

// BulkWriter is [firestore.Client.BulkWriter], paced by [Config.Ramp]. Its End
// and Flush return only when every write has succeeded or failed for good.
//
// Read the jobs' results before ctx ends. After that the SDK may drop a job's
// outcome, and its error then matches both [ErrOutcomeUnknown] and the context's.
func (c *Client) BulkWriter(ctx context.Context) *firestore.BulkWriter {
	return c.Client.BulkWriter(sdk.ForBulkWriter(ctx))
}

// Close fails the calls in progress, closes the connections, a caller's own
// included, and waits for the client's goroutines. Later calls do nothing.
func (c *Client) Close() error { return c.transport.Close() }
