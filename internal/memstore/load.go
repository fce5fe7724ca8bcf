package memstore

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Load sets the limits of the load model, in writes a second of the server's
// clock. Zero means the default, and a negative rate turns that limit off. A
// commit that meets a limit is refused whole and changes nothing.
//
// The rates are Google's published guidance. Production slows down before it
// refuses and has no sharp thresholds, so the model compares designs; it does not
// predict throughput.
type Load struct {
	// DocumentWrites is the sustained rate for one document, after a burst of
	// five seconds' worth. Beyond it commits get ABORTED. The default is 1, from
	// the documentation of Firebase's Distributed Counter extension.
	DocumentWrites float64
	// SequentialWrites is the rate at which one end of an index takes entries, as
	// when an indexed field keeps rising or falling. Beyond it commits get
	// RESOURCE_EXHAUSTED. The default is 500, from Firestore's best practices.
	SequentialWrites float64
	// ColdWrites is the rate that a new collection takes. It grows by half after
	// every five minutes in which at least half of it was used. Beyond it commits
	// get RESOURCE_EXHAUSTED. The default is 500, from the "500/50/5" rule in
	// Firestore's best practices.
	ColdWrites float64
}

// LoadStats counts what the load model has seen. It is zero while the model is off.
type LoadStats struct {
	// HotDocument, SequentialIndex and ColdCollection count the commits that each
	// limit refused. Each write of a BatchWrite is a commit.
	HotDocument, SequentialIndex, ColdCollection int64
	// SteppedOver counts the deleted index entries that queries scanned past. An
	// entry lingers for as long as the version that it belonged to is kept.
	SteppedOver int64
}

// LoadStats returns the load model's counts so far.
func (s *Store) LoadStats() LoadStats {
	m := s.load
	if m == nil {
		return LoadStats{}
	}
	return LoadStats{m.documents.refused.Load(), m.indexEnds.refused.Load(), m.collections.refused.Load(), m.steppedOver.Load()}
}

const (
	rampInterval = 5 * minute
	rampGrowth   = 1.5
	// tracked bounds the documents, collections and indexes that the model
	// follows. It forgets those that were written least recently.
	tracked = 1 << 16
)

type loadModel struct {
	documents, indexEnds, collections limit
	keyExtent                         *simplelru.LRU[string, *keyExtent]
	steppedOver                       atomic.Int64
}

// A limit is a rate that applies separately to each document, index or collection.
type limit struct {
	rate    float64
	burst   instant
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
	busyUntil instant
	stepBegan instant
	stepLoad  float64
}

func newLoadModel(l Load) *loadModel {
	exhausted := func(why string) error {
		return status.Error(codes.ResourceExhausted, "This database has either exceeded their daily quota or the ramp up limit for writes: "+why)
	}
	m := &loadModel{
		documents:   limit{rate: cmp.Or(l.DocumentWrites, 1), burst: 5 * second, err: errContention},
		indexEnds:   limit{rate: cmp.Or(l.SequentialWrites, 500), burst: second, err: exhausted("an indexed field is sequential.")},
		collections: limit{rate: cmp.Or(l.ColdWrites, 500), burst: second, ramps: true, err: exhausted("the collection is cold.")},
		keyExtent:   newLRU[string, *keyExtent](tracked),
	}
	for _, l := range m.limits() {
		l.buckets = newLRU[string, *bucket](tracked)
	}
	return m
}

func (m *loadModel) limits() []*limit { return []*limit{&m.documents, &m.indexEnds, &m.collections} }

// admit charges a commit to the limits, unless one of them refuses it. A nil
// model admits everything.
func (m *loadModel) admit(changes []*change, sch schema, now instant) error {
	if m == nil {
		return nil
	}
	demand := map[*limit][]string{}
	var added []addedEntry
	for _, c := range changes {
		collection, _ := cutLast(c.name)
		demand[&m.documents] = append(demand[&m.documents], c.name)
		demand[&m.collections] = append(demand[&m.collections], collection)
		if m.indexEnds.rate > 0 {
			added = append(added, sch.addedEntries(c)...)
		}
	}
	for _, a := range added {
		if e, ok := m.keyExtent.Peek(a.index); ok && e.beyond(a.key) {
			demand[&m.indexEnds] = append(demand[&m.indexEnds], a.index)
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
			b.busyUntil = max(b.busyUntil, now) + instant(min(float64(second)/b.rate, float64(hour)))
			b.stepLoad++
		}
	}
	for _, a := range added {
		getOrAdd(m.keyExtent, a.index, func() *keyExtent { return &keyExtent{} }).observe(a.key)
	}
	return nil
}

func (l *limit) bucket(key string, now instant) *bucket {
	b := getOrAdd(l.buckets, key, func() *bucket { return &bucket{rate: l.rate, stepBegan: now} })
	if l.ramps && now-b.stepBegan >= rampInterval {
		if b.stepLoad >= b.rate*float64(rampInterval/second)/2 {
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

// countDeletedEntries counts the entries in a range of ix that had been deleted by time at.
func (m *loadModel) countDeletedEntries(ix *index, from, to entry, at instant) {
	var n int64
	ix.past.AscendRange(from, to, func(e entry) bool {
		if e.deleted && e.until <= at {
			n++
		}
		return true
	})
	m.steppedOver.Add(n)
}
