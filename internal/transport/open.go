package transport

import (
	"context"
	"runtime"
	"strings"
	"sync"
	"weak"

	"cloud.google.com/go/firestore"
	apiv1 "cloud.google.com/go/firestore/apiv1"
	"google.golang.org/api/option"

	"github.com/firestorex/firestorex/internal/local"
	"github.com/firestorex/firestorex/internal/readtime"
	"github.com/firestorex/firestorex/internal/sdk"
	"github.com/firestorex/firestorex/internal/transport/conn"
	"github.com/firestorex/firestorex/internal/transport/rpc"
)

// Open connects as the official SDK would with opts. It returns the transport over
// those connections, and an official client that sends every call through it.
func Open(ctx context.Context, projectID, databaseID string, config Config, opts []option.ClientOption) (*Transport, *firestore.Client, error) {
	if err := sdk.Check(); err != nil {
		return nil, nil, err
	}
	life, clock := rpc.NewLifetime(), &readtime.Clock{}
	var server *local.Option
	for _, opt := range opts {
		if o, ok := opt.(*local.Option); ok {
			server, clock.Skipped = o, o.Skipped
		}
	}
	pool, err := conn.Open(ctx, life, opts, server)
	if err != nil {
		return nil, nil, err
	}
	t := newTransport(config, life, clock, pool.Send)
	t.pool, t.shares = pool, !pool.Customised || config.SameCredentials
	official, err := firestore.NewClientWithDatabase(ctx, projectID, databaseID, sdk.OnPool(facade{t: t, forSDK: true}, opts)...)
	if err != nil {
		_ = t.Close()
		return nil, nil, err
	}
	t.database, t.clientHeader = DatabaseOf(official), sdk.ClientHeader(sdk.Generated(official))
	t.serve(sdk.Generated(official))
	return t, official, nil
}

// DatabaseOf returns "projects/P/databases/D" for an official client.
func DatabaseOf(official *firestore.Client) string {
	return strings.TrimSuffix(official.Collection("c").Path, "/documents/c")
}

// transports finds the transport of a generated client, for the packages that are given
// nothing else. An entry lasts until our client is closed, or another's is collected.
var transports sync.Map // weak.Pointer[apiv1.Client] to *Transport

// serve makes t the only one to retry the calls of c, which sends through t.
func (t *Transport) serve(c *apiv1.Client) {
	sdk.TurnOffRetries(c)
	if t.pool != nil {
		key := weak.Make(c)
		transports.Store(key, t)
		context.AfterFunc(t.life.Context, func() { transports.Delete(key) })
	}
}

// Of returns the transport under c if c is one of ours. For any other generated client,
// gRPC or REST, it returns a transport on top of c that can run transactions and
// queries. The caller keeps c alive while it does.
func Of(c *apiv1.Client) *Transport {
	key := weak.Make(c)
	found, ok := transports.Load(key)
	if !ok {
		send := func(ctx context.Context, call rpc.Call) rpc.Stream { return conn.SendThrough(ctx, key.Value(), call) }
		t := newTransport(Config{}, rpc.NewLifetime(), &readtime.Clock{}, send)
		t.Transactions.Synchronous = sdk.IsREST(c)
		if found, ok = transports.LoadOrStore(key, t); !ok {
			runtime.AddCleanup(c, func(key weak.Pointer[apiv1.Client]) { transports.Delete(key) }, key)
		}
	}
	t, _ := found.(*Transport)
	return t
}

// NewGenerated returns a generated client whose calls go through t. Whoever has it may
// change its CallOptions, since the library uses others.
func (t *Transport) NewGenerated() *apiv1.Client { return t.newGenerated(false) }

// Generated returns the library's generated client, for the RPCs that it does not send
// by [Transport.Send]. own is as in [rpc.Call].
func (t *Transport) Generated(own bool) *apiv1.Client {
	if own {
		return t.ownRaw()
	}
	return t.raw()
}

func (t *Transport) lazyGenerated(own bool) func() *apiv1.Client {
	return sync.OnceValue(func() *apiv1.Client { return t.newGenerated(own) })
}

func (t *Transport) newGenerated(own bool) *apiv1.Client {
	c, _ := apiv1.NewClient(context.Background(), sdk.OnPool(facade{t: t, own: own}, nil)...) // sdk.Check has seen this succeed
	t.serve(c)
	return c
}
