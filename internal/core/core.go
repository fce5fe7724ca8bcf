// Package core is what the repositories and the patterns get from a client: its
// reads and writes in terms of protos, its clock and its retry policy. Every call
// here keeps the write contract and is retried by the transport, so callers add
// no retries of their own, and errors have the status code that the server gave.
package core

import (
	"context"
	"sync"
	"time"

	"cloud.google.com/go/firestore"
	apiv1 "cloud.google.com/go/firestore/apiv1"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/sdk"
	"github.com/firestorex/firestorex/internal/transport"
	"github.com/firestorex/firestorex/ramp"
)

// A Client reaches one database. It is safe for concurrent use.
type Client struct {
	*shared
	own   bool
	route *routing // nil unless the client comes from [Client.Routed]
}

// shared is what a Client and its [Client.Own] view have in common.
type shared struct {
	transport *transport.Transport
	sdk       *firestore.Client
	database  string
	state     sync.Map // see [State]
}

// New returns the Client for an official client that sends through t.
func New(t *transport.Transport, official *firestore.Client) *Client {
	return &Client{shared: &shared{transport: t, sdk: official, database: transport.DatabaseOf(official)}}
}

// A Handle is embedded, unexported, in firestorex.Client. It lets [Of] find the
// Client without adding a name to the public API.
type Handle struct{ client *Client }

// Handle returns the handle that leads to c.
func (c *Client) Handle() Handle { return Handle{c} }

func (h Handle) coreClient() *Client { return h.client }

// Of returns the Client of a *firestorex.Client.
func Of[C any, P interface {
	*C
	coreClient() *Client
}](c P) (*Client, error) {
	if c == nil || c.coreClient() == nil {
		return nil, errs.Invalid("the client is nil")
	}
	return c.coreClient(), nil
}

// OfSDK returns a Client on the connections of an official client, which may
// be the one inside a firestorex client or may stand alone. It is for packages that
// are given only a query or a transaction, and has none of firestorex.Config.
func OfSDK(official *firestore.Client) (*Client, error) {
	if err := sdk.Check(); err != nil {
		return nil, err
	}
	if official == nil {
		return nil, errs.Invalid("the client is nil")
	}
	return New(transport.Of(sdk.Generated(official)), official), nil
}

// Own returns a view of c whose calls are reported to observers as the library's
// own housekeeping. They are billed like any other, but are no reason for advice.
func (c *Client) Own() *Client { return &Client{shared: c.shared, own: true, route: c.route} }

// Database returns "projects/P/databases/D".
func (c *Client) Database() string { return c.database }

// SDK returns the official client, for making references and snapshots.
func (c *Client) SDK() *firestore.Client { return c.sdk }

// Raw returns the generated client, for the RPCs that have no method here:
// listings and partitions. It adds the routing headers itself.
func (c *Client) Raw() *apiv1.Client { return c.transport.Generated(c.own) }

// Now returns the server's time. The estimate is never ahead, so a read at it is never
// in the future. It costs a read only if no reply has told the time of late.
func (c *Client) Now(ctx context.Context) (time.Time, error) {
	return c.transport.Now(ctx, c.database)
}

// Backoff returns the client's pacing for a retry that only the caller can make,
// such as after a lost race. It honours Config.Timeout.
func (c *Client) Backoff() retry.Loop { return c.transport.Policy.Loop() }

// Timeout returns Config.Timeout, or its default.
func (c *Client) Timeout() time.Duration { return c.transport.Policy.Timeout() }

// Closed returns a channel that is closed when the client is.
func (c *Client) Closed() <-chan struct{} { return c.transport.Policy.Closed() }

// Ramp returns the limiter of bulk writes that all collections with this ID share.
func (c *Client) Ramp(collectionID string) *ramp.Limiter { return c.transport.Ramps.Of(collectionID) }

// Caller tells who the server will take the caller under ctx to be. Two callers
// may share an RPC or a cached result only if both report true and the same
// text. It reports false if credentials could be chosen in a way that we cannot see.
func (c *Client) Caller(ctx context.Context) (string, bool) { return c.transport.Caller(ctx) }

// State returns the one value of type S that belongs to c, which starts as the
// zero value. A package keeps there what all its users of one client share.
func State[S any](c *Client) *S {
	if c.route != nil {
		return stateIn[S](&c.route.state)
	}
	return stateIn[S](&c.state)
}

func stateIn[S any](states *sync.Map) *S {
	key := (*S)(nil)
	found, ok := states.Load(key)
	if !ok {
		found, _ = states.LoadOrStore(key, new(S))
	}
	state, _ := found.(*S)
	return state
}
