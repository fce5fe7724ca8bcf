// Package load models production's limits on the rate of writes.
package load

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/memstore/clock"
	"github.com/firestorex/firestorex/internal/memstore/resource"
	"github.com/firestorex/firestorex/internal/memstore/schema"
	"github.com/firestorex/firestorex/internal/memstore/storage"
	"github.com/firestorex/firestorex/internal/memstore/txn"
)

// Limits are the model's rates, in writes a second. firestoretest.Load has the same
// fields, and describes them.
type Limits struct{ DocumentWrites, SequentialWrites, ColdWrites float64 }

// Stats are the model's counts. firestoretest.LoadStats has the same fields, and
// describes them.
type Stats struct{ HotDocument, SequentialIndex, ColdCollection, SteppedOver int64 }

const (
	rampInterval = 5 * clock.Minute
	rampGrowth   = 1.5
	// tracked bounds the documents, collections and indexes that the model
	// follows. It forgets those that were written least recently.
	tracked = 1 << 16
)

// A Model refuses the commits that pass its limits. A nil *Model is one that is
// turned off: it admits everything and counts nothing.
type Model struct {
	documents, indexEnds, collections limit
	extents                           *simplelru.LRU[string, *keyExtent]
	steppedOver                       atomic.Int64
}

// A limit is a rate that applies separately to each document, index or collection.
type limit struct {
	rate    float64
	burst   clock.Instant
	ramps   bool
	err     error
	buckets *simplelru.LRU[string, *bucket]
	refused atomic.Int64
}

// A bucket is the state of a limit for one document, index or collection. Each write
// adds 1/rate seconds to its backlog. While the backlog is shorter than the burst
// it admits a commit of any size, and a large one makes later commits wait longer.
type bucket struct {
	rate      float64
	busyUntil clock.Instant
	// For a limit that ramps: when the present five minutes began, and their writes.
	stepBegan clock.Instant
	stepLoad  float64
}

// New returns a model with the given limits, or nil if there are none.
func New(l *Limits) *Model {
	if l == nil {
		return nil
	}
	exhausted := func(why string) error {
		return status.Error(codes.ResourceExhausted, "This database has either exceeded their daily quota or the ramp up limit for writes: "+why)
	}
	m := &Model{
		documents:   limit{rate: cmp.Or(l.DocumentWrites, 1), burst: 5 * clock.Second, err: txn.ErrContention},
		indexEnds:   limit{rate: cmp.Or(l.SequentialWrites, 500), burst: clock.Second, err: exhausted("an indexed field is sequential.")},
		collections: limit{rate: cmp.Or(l.ColdWrites, 500), burst: clock.Second, ramps: true, err: exhausted("the collection is cold.")},
		extents:     newLRU[*keyExtent](),
	}
	for _, l := range m.limits() {
		l.buckets = newLRU[*bucket]()
	}
	return m
}

// Stats returns the counts so far.
func (m *Model) Stats() Stats {
	if m == nil {
		return Stats{}
	}
	return Stats{m.documents.refused.Load(), m.indexEnds.refused.Load(), m.collections.refused.Load(), m.steppedOver.Load()}
}

// SteppedOverCounter returns the counter behind [Stats.SteppedOver], for scans to add to.
func (m *Model) SteppedOverCounter() *atomic.Int64 {
	if m == nil {
		return nil
	}
	return &m.steppedOver
}

func (m *Model) limits() []*limit { return []*limit{&m.documents, &m.indexEnds, &m.collections} }

// Admit charges a commit to the limits, unless one of them refuses it.
func (m *Model) Admit(changes []*storage.Change, sch *schema.Schema, now clock.Instant) error {
	if m == nil {
		return nil
	}
	demand := map[*limit][]string{}
	var added []schema.AddedEntry
	for _, c := range changes {
		collection, _ := resource.CutLast(c.Name)
		demand[&m.documents] = append(demand[&m.documents], c.Name)
		demand[&m.collections] = append(demand[&m.collections], collection)
		if m.indexEnds.rate > 0 {
			added = append(added, sch.AddedEntries(c)...)
		}
	}
	for _, a := range added {
		if e, ok := m.extents.Peek(a.Index); ok && e.beyond(a.Key) {
			demand[&m.indexEnds] = append(demand[&m.indexEnds], a.Index)
		}
	}
	limits := slices.DeleteFunc(m.limits(), func(l *limit) bool { return l.rate < 0 })
	for _, l := range limits {
		if slices.ContainsFunc(demand[l], func(key string) bool { return l.bucket(key, now).busyUntil-now >= l.burst }) {
			l.refused.Add(1)
			return l.err
		}
	}
	for _, l := range limits {
		for _, key := range demand[l] {
			b := l.bucket(key, now)
			b.busyUntil = max(b.busyUntil, now) + clock.Instant(min(float64(clock.Second)/b.rate, float64(clock.Hour)))
			b.stepLoad++
		}
	}
	for _, a := range added {
		getOrAdd(m.extents, a.Index, func() *keyExtent { return &keyExtent{} }).observe(a.Key)
	}
	return nil
}

func (l *limit) bucket(key string, now clock.Instant) *bucket {
	b := getOrAdd(l.buckets, key, func() *bucket { return &bucket{rate: l.rate, stepBegan: now} })
	if l.ramps && now-b.stepBegan >= rampInterval {
		if b.stepLoad >= b.rate*float64(rampInterval/clock.Second)/2 {
			b.rate *= rampGrowth
		}
		b.stepBegan, b.stepLoad = now-(now-b.stepBegan)%rampInterval, 0
	}
	return b
}

func getOrAdd[V any](cache *simplelru.LRU[string, V], key string, create func() V) V {
	v, ok := cache.Get(key)
	if !ok {
		v = create()
		cache.Add(key, v)
	}
	return v
}

func newLRU[V any]() *simplelru.LRU[string, V] {
	cache, _ := simplelru.NewLRU[string, V](tracked, nil) // fails only for a size below 1
	return cache
}
