package firestorex

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/indexes"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/transport"
	"github.com/firestorex/firestorex/ramp"
)

// Config holds a client's settings. The zero value of each is the safe default.
type Config struct {
	// DatabaseID names the database. The default is "(default)".
	DatabaseID string

	// Receipts is the path of a collection for commit receipts; "" writes none.
	// A receipt goes in the same commit as each transaction, increment and write
	// with a precondition, at the price of one more billed write, and settles
	// its outcome whenever the server can be reached. [Client.Indexes] has the
	// TTL policy that removes receipts after a day.
	Receipts string

	// Codec adjusts how Repo and packages bulk, queue and migrate store Go values.
	// The SDK's own calls keep the SDK's encoding.
	Codec codec.Options

	// Ramp paces bulk writes, for each collection ID. Other calls are never held back.
	Ramp ramp.Options

	// Observers are told about every call.
	Observers []Observer

	// Timeout is how long a call whose context has no deadline may go without
	// progress, retries included. The bytes of a large message count as progress.
	//
	// If it is zero, calls are retried for a minute and a write waits a minute for its
	// reply. A get or a query that has not failed then waits for as long as the server
	// takes, as it does on the official client. Too low a value leaves slow writes in
	// doubt, and fails queries whose first result takes long to find.
	Timeout time.Duration

	// DisableHedging stops the client from sending a slow read a second time. Hedging
	// adds at most 5% to the reads of single documents, and repeats any other read that
	// has had no reply for a third of Timeout.
	DisableHedging bool

	// SameCredentials promises that every call has the same credentials, apart from
	// what its context's metadata says.
	//
	// Concurrent calls share RPCs and cached reads only if the server would take their
	// callers to be the same. A connection, a dial option or a token provider of your
	// own could choose credentials from the context unseen, so with option.WithGRPCConn,
	// WithGRPCDialOption or WithAuthCredentials nothing is shared unless this is set.
	// If it is set wrongly, one caller can read and write with another's rights.
	SameCredentials bool

	// StaleCacheBytes bounds the cache of documents read at a past time. The
	// default is 16 MiB. If negative, stale reads are neither cached nor shared.
	StaleCacheBytes int
}

const defaultStaleCacheBytes = 16 << 20

// forTransport fills in the defaults of c, which must be valid.
func (c Config) forTransport() transport.Config {
	return transport.Config{
		Timeout:         c.Timeout,
		Receipts:        c.Receipts,
		Hedge:           !c.DisableHedging,
		CacheBytes:      max(cmp.Or(c.StaleCacheBytes, defaultStaleCacheBytes), 0),
		SameCredentials: c.SameCredentials,
		Observers:       slices.Clone(c.Observers),
		Ramp:            c.Ramp,
	}
}

func (c Config) validate() error {
	switch {
	case strings.Contains(c.DatabaseID, "/"):
		return errors.New("Config.DatabaseID holds a slash; give the ID alone")
	case c.Timeout < 0:
		return fmt.Errorf("Config.Timeout is %v; it must not be negative", c.Timeout)
	case slices.Contains(c.Observers, nil):
		return errors.New("Config.Observers holds a nil observer")
	}
	if _, err := ramp.New(&c.Ramp); err != nil {
		return fmt.Errorf("Config.Ramp: %w", err)
	}
	if c.Receipts == "" {
		return nil
	}
	segments := strings.Split(c.Receipts, "/")
	for _, segment := range segments {
		if err := ids.Validate(segment); err != nil {
			return fmt.Errorf("Config.Receipts: %w", err)
		}
	}
	if len(segments)%2 == 0 {
		return errors.New("Config.Receipts is the path of a document, not of a collection")
	}
	return nil
}

// Indexes returns the TTL policy and index exemptions that [Config.Receipts]
// needs. It is empty for a client without receipts.
func (c *Client) Indexes() indexes.Spec {
	if c.config.Receipts == "" {
		return indexes.Spec{}
	}
	group := path.Base(c.config.Receipts)
	return indexes.Spec{FieldOverrides: []indexes.FieldOverride{
		{CollectionGroup: group, FieldPath: "*", Indexes: []indexes.FieldIndex{}},
		{CollectionGroup: group, FieldPath: core.ReceiptExpiry, TTL: true, Indexes: []indexes.FieldIndex{}},
	}}
}
