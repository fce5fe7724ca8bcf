package plan

import (
	"context"
	"iter"
	"slices"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/listen"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/retry"
)

// Results are all of a query's results at one time.
type Results struct {
	// Docs are in the query's order. A document that has not changed since the
	// previous Results is the same pointer.
	Docs     []*pb.Document
	ReadTime time.Time
}

// Watch yields the results now, and again whenever they may have changed. All the
// parts share one stream, so each Results is one snapshot. An error ends the sequence.
func (p *Plan) Watch(ctx context.Context) iter.Seq2[Results, error] {
	return func(yield func(Results, error) bool) {
		forward := p.forward()
		w := &watcher{order: sorter{plan: forward}, parts: forward.Parts()}
		if len(w.parts) == 0 {
			if yield(Results{}, nil) {
				select {
				case <-ctx.Done():
					yield(Results{}, Explain(ctx, nil))
				case <-p.Client.Closed():
					yield(Results{}, retry.ErrClosed)
				}
			}
			return
		}
		for _, part := range w.parts {
			part.Select = nil // a listener takes no projection
		}
		for snapshot, err := range listen.Query(ctx, p.Client, p.Parent, w.parts...) {
			if err == nil {
				err = w.update(ctx, snapshot)
			}
			if err != nil {
				yield(Results{}, Explain(ctx, err))
				return
			}
			results := Results{w.window(), snapshot.ReadTime}
			if p.ToLast {
				slices.Reverse(results.Docs)
			}
			if !yield(results, nil) {
				return
			}
		}
	}
}

// A watcher keeps a listener's documents in order.
type watcher struct {
	order  sorter
	parts  []*pb.StructuredQuery
	sorted []sortedDoc
}

type sortedDoc struct {
	doc      *pb.Document
	position []*pb.Value
}

// update sorts the documents that have changed, and merges them with the others.
func (w *watcher) update(ctx context.Context, snapshot listen.Snapshot) error {
	var fresh []sortedDoc
	changed := make(map[string]bool, len(snapshot.Changed))
	for _, name := range snapshot.Changed {
		changed[name] = true
		if doc := snapshot.Docs[name]; doc != nil {
			position, err := w.order.position(ctx, doc, w.parts, core.ReadOptions{At: snapshot.ReadTime})
			if err != nil {
				return err
			}
			fresh = append(fresh, sortedDoc{query.Project(doc, w.order.plan.Query.GetSelect()), position})
		}
	}
	compare := func(a, b sortedDoc) int { return w.order.compare(a.position, b.position) }
	slices.SortFunc(fresh, compare)
	kept := slices.DeleteFunc(w.sorted, func(d sortedDoc) bool { return changed[d.doc.GetName()] })
	merged := make([]sortedDoc, 0, len(kept)+len(fresh))
	for _, d := range fresh {
		at, _ := slices.BinarySearchFunc(kept, d, compare)
		merged, kept = append(append(merged, kept[:at]...), d), kept[at:]
	}
	merged = append(merged, kept...)
	w.sorted = merged
	return nil
}

// window returns the documents within the query's limit. Each part has that limit,
// so together they may hold more.
func (w *watcher) window() []*pb.Document {
	n := len(w.sorted)
	if limit := w.order.plan.Query.GetLimit(); limit != nil {
		n = min(n, int(limit.GetValue()))
	}
	docs := make([]*pb.Document, n)
	for i := range docs {
		docs[i] = w.sorted[i].doc
	}
	return docs
}
