package memstore

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/indexes"
	"github.com/firestorex/firestorex/internal/memstore/clock"
	"github.com/firestorex/firestorex/internal/memstore/listen"
	"github.com/firestorex/firestorex/internal/memstore/load"
	"github.com/firestorex/firestorex/internal/memstore/query"
	"github.com/firestorex/firestorex/internal/memstore/schema"
	"github.com/firestorex/firestorex/internal/memstore/storage"
	"github.com/firestorex/firestorex/internal/memstore/txn"
)

// Options configure a [Store]. The zero value is ready to use.
type Options struct {
	// Now is the store's clock; nil means time.Now. After it jumps forward,
	// call [Store.ClockMoved].
	Now func() time.Time
	// Load turns the load model on.
	Load *load.Limits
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

	enterprise bool
	ttlDelay   clock.Instant
	deployed   atomic.Pointer[schema.Schema]
	compiler   *query.Compiler
	closed     context.Context
	close      context.CancelFunc

	mu                  sync.Mutex
	clock               *clock.Clock
	documents           *storage.Documents
	transactions        *txn.Manager
	listeners           *listen.Hub
	load                *load.Model
	lastServerTimestamp clock.Instant // the latest that a commit has stored
	lastSweep           clock.Instant // when tick last dropped what had expired
	ttlTimer            *time.Timer   // nil without a TTL policy
	clockMoved          chan struct{} // closed and replaced when the clock jumps
}

// New returns an empty store. The caller must close it.
func New(opts Options) *Store {
	if opts.Now == nil {
		opts.Now = time.Now
	}
	s := &Store{
		enterprise: opts.Enterprise,
		ttlDelay:   clock.Instant(opts.TTLDelay.Microseconds()),
		clock:      clock.New(opts.Now),
		load:       load.New(opts.Load),
		clockMoved: make(chan struct{}),
	}
	s.closed, s.close = context.WithCancel(context.Background())
	s.deployed.Store(schema.New(opts.Indexes))
	s.compiler = &query.Compiler{
		Deployed:       s.deployed.Load,
		RequireIndexes: opts.RequireIndexes && !opts.Enterprise,
		Enterprise:     opts.Enterprise,
		Seed:           opts.Seed,
	}
	instance := rand.Uint64() // tells this store's transaction IDs and resume tokens from another's
	s.documents = storage.New(s.clock, opts.History, s.load.SteppedOverCounter())
	s.transactions = txn.NewManager(s.clock, s.documents, instance, opts.Enterprise)
	s.listeners = listen.NewHub(s.documents, s.compiler, instance, s.locked)
	s.locked(func(clock.Instant) { s.scheduleTTL() })
	return s
}

// DeployIndexes adds indexes, exemptions and TTL policies to those that the store
// has, as merging them into an index file and deploying that would.
func (s *Store) DeployIndexes(specs ...indexes.Spec) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deployed.Store(s.deployed.Load().With(specs...))
	s.scheduleTTL()
}

// LoadStats returns the load model's counts so far.
func (s *Store) LoadStats() load.Stats { return s.load.Stats() }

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
	close(s.clockMoved)
	s.clockMoved = make(chan struct{})
}

// tick reads the clock and returns the present time. Now and then it also drops
// expired transactions, old versions and unused indexes. It requires s.mu.
func (s *Store) tick() clock.Instant {
	now := s.clock.Tick()
	if now-s.lastSweep >= 10*clock.Second {
		s.lastSweep = now
		s.transactions.Sweep()
		s.documents.Sweep()
	}
	return now
}

// locked calls f with the present time, holding s.mu.
func (s *Store) locked(f func(now clock.Instant)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f(s.tick())
}
