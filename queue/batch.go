package queue

import (
	"slices"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/wire"
)

const (
	// One item's writes can pass these limits, in a commit of their own.
	batchWrites = 500
	batchBytes  = 2 << 20
	// batchInterval is the least time between two commits that could wait for more results.
	batchInterval = 100 * time.Millisecond
)

// A batcher holds results, oldest first, and cuts them into commits.
type batcher struct {
	results []weighed
	total   weight
	overdue bool // some of the results missed the last commit
}

type weight struct{ writes, bytes int }

type weighed struct {
	*result
	weight
}

func (b *batcher) add(r *result) {
	w := weight{writes: 1 + len(r.attached.writes), bytes: len(r.name)}
	for _, write := range r.attached.writes {
		w.bytes += proto.Size(write)
	}
	if r.outcome != handled || r.record != nil {
		w.writes++
	}
	if r.outcome == dead {
		w.bytes += proto.Size(r.doc) + maxErrorBytes
	}
	b.results = append(b.results, weighed{r, w})
	b.total = weight{b.total.writes + w.writes, b.total.bytes + w.bytes}
}

// urgent reports whether nothing is to be gained by waiting for more results.
func (b *batcher) urgent() bool {
	return b.overdue || b.total.writes >= batchWrites || b.total.bytes >= batchBytes
}

// take returns the oldest results that can share a commit.
func (b *batcher) take() (batch []*result) {
	var taken weight
	written := map[string]bool{}
	// Whether a precondition sees the earlier writes of its own commit is not
	// documented. If it did not, two items could both win the same version.
	contends := func(w *pb.Write) bool {
		only := w.GetCurrentDocument()
		return only != nil && !only.GetExists() && written[wire.Target(w)]
	}
	for _, r := range b.results {
		next := weight{taken.writes + r.writes, taken.bytes + r.bytes}
		fits := next.writes <= batchWrites && next.bytes <= batchBytes
		if len(batch) > 0 && !fits || written[r.name] || slices.ContainsFunc(r.attached.writes, contends) {
			break
		}
		batch, taken, written[r.name] = append(batch, r.result), next, true
		for _, w := range r.attached.writes {
			written[wire.Target(w)] = true
		}
	}
	b.results = slices.Delete(b.results, 0, len(batch))
	b.total = weight{b.total.writes - taken.writes, b.total.bytes - taken.bytes}
	b.overdue = len(b.results) > 0
	return batch
}
