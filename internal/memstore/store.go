// Package memstore is an in-memory Firestore, to be served over gRPC.
//
// A document is a list of immutable versions. A query is compiled to ranges of
// ordered indexes, which are built on first use and hold order-preserving keys.
// One mutex guards all state; a query holds it only to clone its indexes, so
// scanning and streaming never block a writer.
//
// The files, by job:
//
//   - Values and names: values, bson, decimal, keys, fieldpath, names.
//   - Storage: store, version, history, index.
//   - Writes: write, transform, commit, documents, streams, fixtures, ttl.
//   - Transactions: transaction, locks.
//   - Compiling a query: plan, filter, condition, nearest.
//   - Reads: read, query, scan, aggregate, enterprise, list, partition.
//   - Listeners: listen, target.
//   - The indexes that production would have: deploy, schema.
//   - The load model: load, sequential.
//
// The package shares no ordering or validation code with the client library, so
// that a mistake in one cannot be confirmed by the other. It does share the rules
// on which indexes a query requires, in package indexplan.
package memstore

import (
	"cmp"
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/hashicorp/golang-lru/v2/simplelru"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/indexes"
)

// Options configure a [Store]. The zero value is ready to use.
type Options struct {
	// Now is the store's clock; nil means time.Now. After it jumps forward,
	// call [Store.ClockMoved].
	Now func() time.Time
	// Load turns the load model on.
	Load *Load
	// Indexes are the composite indexes, exemptions and TTL policies of every
	// database in the store.
	Indexes indexes.Spec
	// RequireIndexes refuses a query that Indexes do not serve. The Enterprise
	// edition requires none.
	RequireIndexes bool
	// TTLDelay is how long a document outlives the time in its TTL field.
	TTLDelay time.Duration
	// Enterprise makes transactions optimistic by default, and shuffles results
	// that a query's explicit order does not tell apart.
	Enterprise bool
	// Seed fixes that shuffle.
	Seed uint64
	// History is the number of bytes kept of replaced and deleted versions; 0
	// means 64 MiB. Those of the last minute may take four times as much. A read
	// that needs a version that was dropped fails as too old.
	History int
}

// A Store holds any number of isolated databases and implements
// [pb.FirestoreServer]. Documents in its replies carry their fields already
// encoded, so the fields can be read only on the other side of the wire.
type Store struct {
	pb.UnimplementedFirestoreServer

	now            func() time.Time
	requireIndexes bool
	enterprise     bool
	seed           uint64
	ttlDelay       instant
	deployed       atomic.Pointer[deployment]
	shuffles       atomic.Uint64 // how many queries have been shuffled
	load           *loadModel    // nil when off
	instance       uint64        // tells this store's IDs and tokens from another's
	closed         context.Context
	close          context.CancelFunc

	mu                  sync.Mutex
	last                instant       // the latest time read at or committed at
	lastServerTimestamp instant       // the latest that a commit has stored
	ttlTimer            *time.Timer   // nil without a TTL policy
	lastSweep           instant       // when tick last dropped what had expired
	moved               chan struct{} // closed and replaced when the clock jumps
	groups              map[groupKey]*group
	history             history
	serial              uint64 // numbers transactions and their ages
	open                map[txID]*transaction
	ended               *simplelru.LRU[txID, *transaction]
	locks               lockTable
	listeners           map[*listener]struct{}
}

// New returns an empty store. The caller must close it.
func New(opts Options) *Store {
	s := &Store{
		now:            opts.Now,
		requireIndexes: opts.RequireIndexes && !opts.Enterprise,
		enterprise:     opts.Enterprise,
		seed:           opts.Seed,
		ttlDelay:       instant(opts.TTLDelay.Microseconds()),
		instance:       rand.Uint64(),
		moved:          make(chan struct{}),
		groups:         map[groupKey]*group{},
		history:        history{budget: cmp.Or(opts.History, defaultHistory)},
		open:           map[txID]*transaction{},
		ended:          newLRU[txID, *transaction](endedTransactions),
		locks:          lockTable{documents: map[string]holders{}, ranges: holders{}},
		listeners:      map[*listener]struct{}{},
	}
	if s.now == nil {
		s.now = time.Now
	}
	if opts.Load != nil {
		s.load = newLoadModel(*opts.Load)
	}
	s.closed, s.close = context.WithCancel(context.Background())
	s.deployed.Store(&deployment{})
	s.DeployIndexes(opts.Indexes)
	return s
}

// Close ends lock waits and open Listen and Write streams with UNAVAILABLE.
func (s *Store) Close() {
	s.close()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ttlTimer != nil {
		s.ttlTimer.Stop()
	}
}

// ClockMoved makes lock waits, transaction expiry, TTL policies and the removal of
// old versions catch up with a clock that has jumped.
func (s *Store) ClockMoved() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tick()
	s.deleteExpired()
	close(s.moved)
	s.moved = make(chan struct{})
}

// An instant is a time in microseconds since 1970, the service's precision.
type instant int64

const (
	millisecond instant = 1000
	second              = 1000 * millisecond
	minute              = 60 * second
	hour                = 60 * minute
)

func instantOf(t *timestamppb.Timestamp) instant { return instant(t.AsTime().UnixMicro()) }

func (t instant) proto() *timestamppb.Timestamp { return timestamppb.New(time.UnixMicro(int64(t))) }

// tick returns the present time, which never runs backwards. Every later commit
// gets a greater time, so what is read at this one never changes. Now and then tick
// also drops expired transactions, old versions and unused indexes. It requires s.mu.
func (s *Store) tick() instant {
	s.last = max(s.last, instant(s.now().UnixMicro()))
	if s.last-s.lastSweep >= 10*second {
		s.lastSweep = s.last
		s.sweepTransactions()
		s.trimHistory()
		s.sweepGroups()
	}
	return s.last
}

var errClosed = status.Error(codes.Unavailable, "The server is shutting down.")

func invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

func newLRU[K comparable, V any](size int) *simplelru.LRU[K, V] {
	c, _ := simplelru.NewLRU[K, V](size, nil) // fails only for a size below 1
	return c
}

// locked calls f holding s.mu.
func (s *Store) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}
