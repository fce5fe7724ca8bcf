package query

import (
	"cmp"
	"hash/fnv"
	"iter"
	"math/rand/v2"
	"slices"

	"github.com/firestorex/firestorex/internal/memstore/resource"
	"github.com/firestorex/firestorex/internal/memstore/value"
)

// The Enterprise edition orders results only by what the query's order_by names.
// Results that tie on all of that come in no stated order, which may change from
// one run of the query to the next. The store shuffles them.

// A shuffle puts documents in an arbitrary order. That order depends only on the
// two numbers and the documents' paths, so a listener's stays the same as
// documents come and go.
type shuffle struct {
	seed   uint64 // Options.Seed
	serial uint64 // 1 for the store's first shuffled query, and so on
}

// rank returns a document's place in the order.
func (sh shuffle) rank(path string) uint64 {
	h := fnv.New64a()
	h.Write([]byte(path))
	random := rand.NewPCG(h.Sum64(), sh.seed)
	return rand.NewPCG(random.Uint64(), sh.serial).Uint64()
}

// ties reorders each run of matches whose positions differ only in the name.
func (sh shuffle) ties(matches iter.Seq[match]) iter.Seq[match] {
	type ranked struct {
		match
		rank uint64
	}
	return func(yield func(match) bool) {
		var tied []ranked
		flush := func() bool {
			slices.SortFunc(tied, func(a, b ranked) int { return cmp.Compare(a.rank, b.rank) })
			for _, r := range tied {
				if !yield(r.match) {
					return false
				}
			}
			tied = tied[:0]
			return true
		}
		previous := ""
		for r := range matches {
			path := resource.Split(r.Name).Path
			withoutName := r.position[:len(r.position)-len(value.PathKey(path))]
			if withoutName != previous && !flush() {
				return
			}
			previous, tied = withoutName, append(tied, ranked{r, sh.rank(path)})
		}
		flush()
	}
}
