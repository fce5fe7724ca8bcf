package firestoretest

import (
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/firestorex/firestorex/indexes"
	"github.com/firestorex/firestorex/internal/errs"
)

// Options configure a [Server]. A nil *Options means the defaults.
type Options struct {
	// Addr is the address to listen on. The default is a free port on
	// 127.0.0.1, and an address with no host is on 127.0.0.1 too. The server
	// checks no credentials: whoever can reach it can read and write everything.
	Addr string

	// ProjectID is the project of [Server.Client] and of fixtures. The default is
	// a random ID.
	ProjectID string

	// Upstream is the host and port of an emulator, or of another Server, that
	// holds the data in place of the embedded store.
	Upstream string

	// MaxStreams caps the calls open at once on each connection. Further calls
	// wait in the client. The default is no cap.
	MaxStreams int

	// Seed fixes the draws of [Fault.Chance], and the arbitrary order of results
	// under Enterprise.
	Seed uint64

	// Only the embedded store has the options below.

	// NoNetwork connects clients through pipes in memory, and opens no port. The
	// server and its clients can then run inside a testing/synctest bubble, where
	// timeouts and pauses take no real time. Only the clients of [Server.Client] and
	// [Server.ClientOptions] can reach it. In a bubble, use the official SDK's
	// constructor only while FIRESTORE_EMULATOR_HOST is unset: it dials that address
	// whatever its options say, and an open socket stops the bubble's clock.
	NoNetwork bool

	// Indexes are the composite indexes, exemptions and TTL policies of every
	// database on the server. [Server.DeployIndexes] adds to them. They decide
	// which queries RequireIndexes allows, which documents expire, how many index
	// entries a document has, and what the load model counts.
	Indexes indexes.Spec

	// RequireIndexes makes a query, an aggregation or a listener that Indexes do
	// not serve fail with FAILED_PRECONDITION, as it would in production. The
	// error ends with the JSON to add to firestore.indexes.json.
	RequireIndexes bool

	// TTLDelay is how long a document outlives the time in its TTL field, on the
	// server's clock. Production typically takes up to 24 hours. By default the
	// first [Server.Advance] that passes the time deletes the document.
	TTLDelay time.Duration

	// Enterprise models two things that the Enterprise edition does differently.
	// Results that a query's OrderBy does not tell apart come in an arbitrary
	// order, a new one for each query. Transactions are optimistic: they lock
	// nothing, and are aborted if what they read changes. That edition requires no
	// indexes, so RequireIndexes then has no effect.
	Enterprise bool

	// Load turns on a model of production's write limits, which refuses commits
	// that pass them. &Load{} has the published limits.
	Load *Load

	// HistoryBytes bounds the replaced and deleted versions that are kept for
	// reads at a past time. The default is 64 MiB.
	HistoryBytes int
}

// needsStore reports whether o sets something that only the embedded store has.
func (o Options) needsStore() bool {
	return o.NoNetwork || !reflect.ValueOf(o.Indexes).IsZero() || o.RequireIndexes || o.TTLDelay != 0 || o.Enterprise || o.Load != nil || o.HistoryBytes != 0
}

func (o Options) validate() error {
	_, _, upstreamErr := net.SplitHostPort(o.Upstream)
	switch {
	case strings.Contains(o.ProjectID, "/"):
		return invalidArgument("Options.ProjectID must not hold a slash")
	case o.MaxStreams < 0 || o.MaxStreams > math.MaxInt32:
		return invalidArgument("Options.MaxStreams is %d; want 0 to %d", o.MaxStreams, math.MaxInt32)
	case o.HistoryBytes < 0:
		return invalidArgument("Options.HistoryBytes is %d; it must not be negative", o.HistoryBytes)
	case o.TTLDelay < 0:
		return invalidArgument("Options.TTLDelay is %v; it must not be negative", o.TTLDelay)
	case o.Load != nil && slices.ContainsFunc([]float64{o.Load.DocumentWrites, o.Load.SequentialWrites, o.Load.ColdWrites}, math.IsNaN):
		return invalidArgument("Options.Load has a rate that is NaN")
	case o.NoNetwork && o.Addr != "":
		return invalidArgument("Options.NoNetwork opens no port, so it cannot have an Addr")
	case o.Upstream != "" && o.needsStore():
		return invalidArgument("Options.NoNetwork, Indexes, RequireIndexes, TTLDelay, Enterprise, Load and HistoryBytes are for the embedded store, not for an Upstream")
	case o.Upstream != "" && upstreamErr != nil:
		return invalidArgument("Options.Upstream: %v", upstreamErr)
	}
	return nil
}

func invalidArgument(format string, args ...any) error {
	return errs.Invalid("firestoretest: "+format, args...)
}

// withEnvironment returns o with the settings of the variables that [New] lists.
// They do not apply to a server that is given an Upstream.
func (o Options) withEnvironment() (Options, error) {
	if o.Upstream != "" {
		return o, nil
	}
	err := errors.Join(
		switchOn(&o.Enterprise, "FIRESTORETEST_ENTERPRISE"),
		switchOn(&o.RequireIndexes, "FIRESTORETEST_REQUIRE_INDEXES"),
	)
	if err != nil {
		return o, err
	}
	path := os.Getenv("FIRESTORETEST_INDEXES")
	if path != "" {
		spec, err := indexes.ReadFile(path)
		if err != nil {
			return o, fmt.Errorf("firestoretest: FIRESTORETEST_INDEXES: %w", err)
		}
		o.Indexes = indexes.Union(spec, o.Indexes)
	}
	if path == "" && !o.needsStore() {
		o.Upstream = strings.TrimPrefix(os.Getenv("FIRESTORE_EMULATOR_HOST"), "http://")
	}
	return o, nil
}

// switchOn sets option if the environment variable is true.
func switchOn(option *bool, variable string) error {
	text := os.Getenv(variable)
	on, err := strconv.ParseBool(text)
	if text != "" && err != nil {
		return invalidArgument("%s is %q; want 1 or 0", variable, text)
	}
	*option = *option || on
	return nil
}
