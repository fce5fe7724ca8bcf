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
	return LoadStats{m.documents.refused.Load(), m.ends.refused.Load(), m.collections.refused.Load(), m.steppedOver.Load()}
}

const (
	rampStep   = 5 * minute
	rampGrowth = 1.5
	// tracked bounds the documents, collections and indexes that the model
	// follows. It forgets those that were written least recently.
	tracked = 1 << 16
)

type loadModel struct {
	documents, ends, collections limit
	edges                        *simplelru.LRU[string, *edges]
	steppedOver                  atomic.Int64
}

// A limit is a rate that applies to each of many things.
type limit struct {
	rate    float64
	burst   instant
	ramps   bool
	err     error
	buckets *simplelru.LRU[string, *bucket]
	refused atomic.Int64
}

// A bucket takes work while its backlog is shorter than the burst. It takes a
// commit of any size then, and makes later ones pay for it.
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
		ends:        limit{rate: cmp.Or(l.SequentialWrites, 500), burst: second, err: exhausted("an indexed field is sequential.")},
		collections: limit{rate: cmp.Or(l.ColdWrites, 500), burst: second, ramps: true, err: exhausted("the collection is cold.")},
		edges:       newLRU[string, *edges](tracked),
	}
	for _, l := range m.limits() {
		l.buckets = newLRU[string, *bucket](tracked)
	}
	return m
}

func (m *loadModel) limits() []*limit { return []*limit{&m.documents, &m.ends, &m.collections} }

// admit charges a commit to the limits, unless one of them refuses it. A nil
// model admits everything.
func (m *loadModel) admit(changes []*change, sch schema, now instant) error {
	if m == nil {
		return nil
	}
	demand := map[*limit][]string{}
	var added []indexed
	for _, c := range changes {
		collection, _ := cutLast(c.name)
		demand[&m.documents] = append(demand[&m.documents], c.name)
		demand[&m.collections] = append(demand[&m.collections], collection)
		if m.ends.rate > 0 {
			added = append(added, sch.added(c)...)
		}
	}
	for _, a := range added {
		if e, ok := m.edges.Peek(a.index); ok && e.beyond(a.key) {
			demand[&m.ends] = append(demand[&m.ends], a.index)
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
		obtain(m.edges, a.index, func() *edges { return &edges{} }).observe(a.key)
	}
	return nil
}

func (l *limit) bucket(key string, now instant) *bucket {
	b := obtain(l.buckets, key, func() *bucket { return &bucket{rate: l.rate, stepBegan: now} })
	if l.ramps && now-b.stepBegan >= rampStep {
		if b.stepLoad >= b.rate*float64(rampStep/second)/2 {
			b.rate *= rampGrowth
		}
		b.stepBegan, b.stepLoad = now-(now-b.stepBegan)%rampStep, 0
	}
	return b
}

func obtain[V any](cache *simplelru.LRU[string, V], key string, create func() V) V {
	v, ok := cache.Get(key)
	if !ok {
		v = create()
		cache.Add(key, v)
	}
	return v
}

// stepOver counts the entries in a range of ix that had been deleted by time at.
func (m *loadModel) stepOver(ix *index, from, to entry, at instant) {
	var n int64
	ix.past.AscendRange(from, to, func(e entry) bool {
		if e.deleted && e.until <= at {
			n++
		}
		return true
	})
	m.steppedOver.Add(n)
}
