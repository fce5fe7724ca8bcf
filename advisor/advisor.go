// Package advisor watches a client's traffic for what Firestore's best
// practices warn against and no emulator notices.
//
// An [Advisor] only looks. It sends nothing, starts no goroutine and keeps under
// 32 MB whatever the traffic, by forgetting what it has seen least recently. It
// shows no field value, and no name that looks personal. It sees one process, so
// its rates are lower bounds.
//
// Put it in [firestorex.Config.Observers]. Then read [Advisor.Findings], serve
// the report, or let [ForTest] fail a test. [Advisor.Propose] turns the traffic
// into entries for firestore.indexes.json.
package advisor

import (
	"cmp"
	"context"
	"hash/maphash"
	"sync"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/indexes"
	"github.com/firestorex/firestorex/internal/indexplan"
	"github.com/firestorex/firestorex/internal/redact"
	"github.com/firestorex/firestorex/internal/transport/rpc"
	"github.com/firestorex/firestorex/internal/wire"
)

// Options adjusts an [Advisor]. The zero value is ready to use.
type Options struct {
	// Indexes is the content of your index file, from [indexes.ReadFile].
	// Without it every field counts as indexed, and an index is reported missing
	// only when the server refuses a query, which no emulator does.
	Indexes *indexes.Spec
	// WarmRate is the operations a second that your collections are known to
	// take, from which the ramp rule starts. Less than 500 means 500.
	WarmRate float64
	// Ignore drops the findings for which it returns true. It runs on the
	// goroutines of the client's callers, and must not call the Advisor.
	Ignore func(Finding) bool
}

// An Advisor is a [firestorex.Observer] that gathers findings. It is safe for
// concurrent use, and several clients of one database may share it.
type Advisor struct {
	file      indexes.Spec
	catalog   *indexplan.Catalog
	hasFile   bool
	startRate float64
	findings  findings
	redacted  redact.Collections

	mu             sync.Mutex // guards the rest
	collections    lruMap[collection]
	lastCollection *collection // the most recently used, which most calls use again
	documents      lruMap[document]
	ranges         lruMap[keyRange]
	series         lruMap[sequenceDetector] // one for each parent and prefix of new IDs
	scans          lruMap[repeatedScan]
	transactions   lruMap[transaction]
	plannedShapes  lruMap[bool] // shapes of query whose indexes have been worked out
	queries        queryLog
	heat           heatSample
	evictedCost    firestorex.Cost // of collections that were evicted
	buffer         []byte          // scratch space
}

// New returns an Advisor that has seen nothing. opts may be nil.
func New(opts *Options) *Advisor {
	opts = cmp.Or(opts, &Options{})
	a := &Advisor{
		catalog:       indexplan.NewCatalog(),
		hasFile:       opts.Indexes != nil,
		startRate:     coldRate,
		findings:      findings{ignore: opts.Ignore, byRule: map[string]map[string]Finding{}},
		documents:     newLRUMap[document](20_000, nil),
		ranges:        newLRUMap[keyRange](2000, nil),
		series:        newLRUMap[sequenceDetector](4000, nil),
		scans:         newLRUMap[repeatedScan](2000, nil),
		transactions:  newLRUMap[transaction](4000, nil),
		plannedShapes: newLRUMap[bool](4000, nil),
		queries:       queryLog{byCollection: map[string]*queryUse{}},
	}
	a.collections = newLRUMap(200, func(_ uint64, c *collection) { a.evictedCost = sum(a.evictedCost, c.cost) })
	if a.hasFile {
		a.file = indexes.Union(*opts.Indexes).Resolve()
		a.catalog.Add(a.file)
	}
	if opts.WarmRate > coldRate {
		a.startRate = opts.WarmRate
	}
	return a
}

// A call is an event, with what the Advisor works out while it checks the rules.
type call struct {
	*firestorex.Event
	// collection stands in for Event.Collection, which may have to be hidden.
	collection string
	end        time.Time
	// personalFields are the top-level fields, in any of the call's writes, under
	// which personal data seems to be spread over several names.
	personalFields map[string]bool
	// uncharged is the cost that no collection has been charged yet.
	uncharged firestorex.Cost
}

var _ indexes.Observer = (*Advisor)(nil)

// Observe implements [firestorex.Observer].
func (a *Advisor) Observe(_ context.Context, e *firestorex.Event) {
	if e == nil || e.Method == "RunTransaction" { // its RPCs have been seen
		return
	}
	c := &call{Event: e, end: e.Start.Add(e.Duration), uncharged: e.Cost}
	var oneName [1]docName // so that a call on one document allocates nothing here
	names, writes := documentsOf(e, oneName[:0])
	if len(names) > 0 {
		c.collection = names[0].collection
	} else {
		c.collection = a.redacted.Of(e)
	}
	if !e.Own {
		a.checkContent(c, names, writes) // takes the longest, and needs no lock
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	for i, name := range names {
		if writes == nil {
			a.observeRead(c, name)
		} else {
			a.observeWrite(c, name, writes[i])
		}
	}
	if len(names) == 0 {
		a.observeQuery(c)
	}
	a.checkTransaction(c, max(len(names)-len(writes), e.Documents), len(writes)) // missing documents are locked too

	first := a.collection(c.collection)
	first.cost = sum(first.cost, c.uncharged)
	if len(writes) == 0 && e.Collection != "" && e.RPCs > 0 && !e.Own {
		a.checkRamp(first, c.end)
	}
}

// documentsOf appends to names those of the documents that a call reads or writes. If
// it writes them, writes has the write for each name.
func documentsOf(e *firestorex.Event, names []docName) (_ []docName, writes []*pb.Write) {
	switch r := e.Request.(type) {
	case *pb.CommitRequest:
		writes = r.GetWrites()
	case *pb.BatchGetDocumentsRequest:
		for _, name := range r.GetDocuments() {
			names = append(names, parseName(name))
		}
	case *pb.GetDocumentRequest:
		names = append(names, parseName(r.GetName()))
	case *pb.CreateDocumentRequest:
		r = wire.Shallow(r)
		r.DocumentId = cmp.Or(r.GetDocumentId(), ids.New()) // stands for the one that the server draws
		writes = rpc.WritesIn(r)
	default:
		writes = rpc.WritesIn(r)
	}
	for _, w := range writes {
		names = append(names, parseName(wire.Target(w)))
	}
	return names, writes
}

var seed = maphash.MakeSeed()

func hash(s string) uint64 { return maphash.String(seed, s) }

// An lruMap holds a value for each of the keys last used. Keys are hashes, so that
// an entry's size does not depend on the traffic.
type lruMap[V any] struct{ *simplelru.LRU[uint64, *V] }

func newLRUMap[V any](size int, evicted func(uint64, *V)) lruMap[V] {
	cache, _ := simplelru.NewLRU(size, evicted) // fails only for a size below 1
	return lruMap[V]{cache}
}

// at returns the value for key, which starts as the zero value.
func (r lruMap[V]) at(key uint64) *V {
	v, ok := r.Get(key)
	if !ok {
		v = new(V)
		r.Add(key, v)
	}
	return v
}
