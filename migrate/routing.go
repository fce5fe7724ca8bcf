package migrate

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/retry"
)

const (
	// holdRefreshes is how long a busy process holds the share, in units of
	// Refresh. It renews the hold when half is left, and the first process to do so
	// spares all others the write.
	holdRefreshes = 16
	// maxRemembered bounds the migrations and collections that a client keeps track of.
	maxRemembered = 4096
)

// A registry holds one value for each key that was used recently. The client
// keeps it, so that all its Migrations share the values.
type registry[V any] struct {
	once   sync.Once
	values *lru.Cache[string, V]
}

func (r *registry[V]) get(key string, create func() V) V {
	r.once.Do(func() { r.values, _ = lru.New[string, V](maxRemembered) }) // fails only for a size below 1
	value, ok := r.values.Get(key)
	if ok {
		return value
	}
	value = create()
	if first, ok, _ := r.values.PeekOrAdd(key, value); ok {
		return first
	}
	return value
}

// A stateCache is what a client last learned of one migration's state.
type stateCache struct {
	latest  atomic.Pointer[cachedState]
	loading *semaphore.Weighted // lets one caller at a time read the state
	// overRamp is set when the ramp turns a read away and can still grow, until the state is next read.
	overRamp atomic.Bool
	holding  atomic.Bool // a hold is being written
}

type cachedState struct {
	*state // never changed
	asked  time.Time
}

func (m *Migration) stateCache() *stateCache {
	return core.State[registry[*stateCache]](m.client).get(m.store.name, func() *stateCache {
		return &stateCache{loading: semaphore.NewWeighted(1)}
	})
}

// An ifNotStarted says what recentState does about a migration that has not started.
type ifNotStarted int

const (
	trustCache ifNotStarted = iota // rely on a recent read that found none
	lookAgain                      // look whether it has started since
	startIt                        // start it, as a write must
)

// recentState returns the state as it was at most Refresh before the call. So
// whoever changes the state and then waits for Refresh knows that every later
// call sees the change, without hearing from any process. Callers must not
// change the result.
func (m *Migration) recentState(ctx context.Context, unstarted ifNotStarted) (*state, error) {
	cache, called := m.stateCache(), time.Now()
	usable := func(c *cachedState) bool {
		switch {
		case c == nil:
			return false
		case c.Phase != NotStarted:
			return called.Sub(c.asked) < c.Refresh && m.checkPlan(c.state) == nil
		case unstarted == trustCache:
			return called.Sub(c.asked) < m.opts.Refresh
		default:
			return unstarted == lookAgain && c.asked.After(called)
		}
	}
	if c := cache.latest.Load(); usable(c) {
		return c.state, nil
	}
	if cache.loading.Acquire(ctx, 1) != nil {
		return nil, retry.Ended(ctx, nil)
	}
	defer cache.loading.Release(1)
	if c := cache.latest.Load(); usable(c) {
		return c.state, nil
	}

	load, asked := m.load, time.Now()
	if unstarted == startIt {
		load = m.loadOrStart
	}
	s, err := load(ctx)
	if err != nil {
		return nil, err
	}
	cache.latest.Store(&cachedState{s, asked})
	if cache.overRamp.Swap(false) && s.holdIsDue() && !cache.holding.Swap(true) {
		go func() {
			defer cache.holding.Store(false)
			m.holdShare(context.WithoutCancel(ctx), *s)
		}()
	}
	return s, nil
}

// holdShare keeps Run from going on to the cut-over, after which every read
// goes to the new collection whatever the ramp says. No caller waits for it, and
// Config.Timeout bounds it.
func (m *Migration) holdShare(ctx context.Context, s state) {
	s.HeldUntil = s.readTime.Add(holdRefreshes * s.Refresh)
	_ = m.store.save(ctx, &s) // the next refresh tries again
}

// holdIsDue reports whether a busy process should begin or renew a hold.
func (s *state) holdIsDue() bool {
	return s.Phase == Shifting && s.mayBeHeld() && s.heldFor() < holdRefreshes*s.Refresh/2
}

type routingKey struct{}

// WithKey returns a context under which a read through a migration picks a side
// by key rather than by the document's ID. With a user's ID as the key, all of
// that user's reads move at once, as far as the ramp allows.
func WithKey(ctx context.Context, key string) context.Context {
	return context.WithValue(ctx, routingKey{}, key)
}

// readsNew reports whether n documents, the first of which has this ID, are
// looked for in the new collection. A key's hash is fixed, so as the share grows
// the key moves once.
//
// Of the reads whose keys have moved, the new collection gets as many as the ramp
// allows, however few the keys. That traffic is what makes the ramp grow.
func (m *Migration) readsNew(ctx context.Context, s *state, id string, n int) bool {
	key, ok := ctx.Value(routingKey{}).(string)
	if !ok {
		key = id
	}
	if !s.Phase.cutOver() && 100*hashToFraction(key) >= float64(s.Percent) {
		return false
	}
	ramp := m.client.Ramp(m.to.ID)
	if !s.Phase.cutOver() && !m.takeReads(ramp.Rate(), n) {
		if !ramp.AtMax() { // otherwise there is nothing for Run to wait for
			m.stateCache().overRamp.Store(true)
		}
		return false
	}
	ramp.Record(n)
	return true
}

// takeReads reports whether n more reads of the new collection stay within
// perSecond, and counts them if so. It never waits.
func (m *Migration) takeReads(perSecond float64, n int) bool {
	burst := int(min(max(perSecond, 1), 1e9))
	bucket := core.State[registry[*rate.Limiter]](m.client).get(m.to.ID, func() *rate.Limiter {
		return rate.NewLimiter(rate.Limit(perSecond), burst)
	})
	bucket.SetLimit(rate.Limit(perSecond))
	bucket.SetBurst(burst)
	return bucket.AllowN(time.Now(), min(n, burst))
}

// hashToFraction maps a key evenly onto [0, 1).
func hashToFraction(key string) float64 {
	digest := sha256.Sum256([]byte(key))
	return float64(binary.BigEndian.Uint32(digest[:])) / (1 << 32)
}
