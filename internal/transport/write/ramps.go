package write

import (
	"context"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/firestorex/firestorex/ramp"
)

// maxRamps bounds the collections whose ramp is remembered. One that is forgotten
// starts cold again.
const maxRamps = 4096

// Ramps holds a limiter of bulk writes for each collection ID.
type Ramps struct {
	options ramp.Options

	mu           sync.Mutex
	byCollection *simplelru.LRU[string, *ramp.Limiter]
}

// NewRamps returns ramps with these options, which must be valid.
func NewRamps(options ramp.Options) *Ramps {
	r := &Ramps{options: options}
	r.byCollection, _ = simplelru.NewLRU[string, *ramp.Limiter](maxRamps, nil)
	return r
}

// Of returns the limiter that all collections with this ID share, as they do their indexes.
func (r *Ramps) Of(collectionID string) *ramp.Limiter {
	r.mu.Lock()
	defer r.mu.Unlock()
	limiter, ok := r.byCollection.Get(collectionID)
	if !ok {
		limiter, _ = ramp.New(&r.options)
		r.byCollection.Add(collectionID, limiter)
	}
	return limiter
}

// pushBack slows the bulk writes to a collection, if there are any.
func (r *Ramps) pushBack(collectionID string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if limiter, ok := r.byCollection.Peek(collectionID); ok {
		limiter.PushBack()
	}
}

// wait blocks until the ramp of each job's collection lets it through.
func (r *Ramps) wait(ctx context.Context, jobs []*job) error {
	counts := map[string]int{}
	for _, j := range jobs {
		counts[j.collection]++
	}
	for collection, n := range counts {
		if err := r.Of(collection).Wait(ctx, n); err != nil {
			return err
		}
	}
	return nil
}
