package plan

import (
	"context"
	"iter"
	"slices"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/query"
)

const (
	// partsAtOnce stays below the 100 streams that one connection carries.
	partsAtOnce = 64

	// A merge holds one page of each part. The parts share this much between them,
	// but each has a page of at least minPartPage documents, size permitting.
	mergeDocs   = 10_000
	mergeBytes  = 64 << 20
	minPartPage = 100
)

// eachPart calls read for each of n parts, with options under which all of them see
// one snapshot. read returns the time at which it read.
//
// If the snapshot is not fixed yet, the first part goes alone and fixes it. The
// client's estimate of the server's clock would save that round trip, but it errs
// early, so the query could miss a write that had already been acknowledged.
func (p *Plan) eachPart(ctx context.Context, n int, read func(ctx context.Context, i int, opts core.ReadOptions) (time.Time, error)) (core.ReadOptions, error) {
	opts, next := p.Read, 0
	if n > 0 && opts.At.IsZero() && opts.Tx == nil {
		at, err := read(ctx, 0, opts)
		if err != nil {
			return opts, err
		}
		opts.At, next = at, 1
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(partsAtOnce)
	for i := next; i < n; i++ {
		group.Go(func() error {
			if ctx.Err() != nil {
				return Explain(ctx, nil)
			}
			_, err := read(ctx, i, opts)
			return err
		})
	}
	return opts, group.Wait()
}

// A partReader holds the page of one part that the merge has reached. No stream
// stays open between pages, so there may be more parts than a connection has streams.
type partReader struct {
	query    *pb.StructuredQuery // for what lies after page
	page     core.Page           // without the documents that the merge has taken
	position []*pb.Value
}

// merge yields the results of parts in the plan's order, each document once.
func (p *Plan) merge(ctx context.Context, parts []*pb.StructuredQuery) iter.Seq2[core.Row, error] {
	return func(yield func(core.Row, error) bool) {
		if err := p.mergeInto(ctx, parts, yield); err != nil {
			yield(core.Row{}, err)
		}
	}
}

func (p *Plan) mergeInto(ctx context.Context, parts []*pb.StructuredQuery, yield func(core.Row, error) bool) error {
	readers := make([]*partReader, len(parts))
	nextPage := func(ctx context.Context, r *partReader, opts core.ReadOptions) (err error) {
		r.page, err = p.Client.FirstPage(ctx, p.Parent, r.query, &core.ScanOptions{
			ReadOptions: opts, PageSize: max(mergeDocs/len(parts), minPartPage), PageBytes: mergeBytes / len(parts),
		})
		if r.query.StartAt = r.page.End; r.query.GetLimit() != nil {
			r.query.Limit = wrapperspb.Int32(r.query.GetLimit().GetValue() - int32(len(r.page.Docs)))
		}
		return err
	}
	opts, err := p.eachPart(ctx, len(parts), func(ctx context.Context, i int, opts core.ReadOptions) (time.Time, error) {
		readers[i] = &partReader{query: parts[i]}
		err := nextPage(ctx, readers[i], opts)
		return readers[i].page.ReadTime, err
	})
	if err != nil {
		return err
	}

	// waiting holds the readers that have a document, with the first in order last.
	var waiting []*partReader
	order := sorter{plan: p}
	enqueue := func(r *partReader) (err error) {
		if len(r.page.Docs) == 0 && r.page.More {
			err = nextPage(ctx, r, opts)
		}
		if err != nil || len(r.page.Docs) == 0 {
			return err
		}
		if r.position, err = order.position(ctx, r.page.Docs[0], []*pb.StructuredQuery{r.query}, opts); err != nil {
			return err
		}
		at, _ := slices.BinarySearchFunc(waiting, r, func(a, b *partReader) int { return order.compare(b.position, a.position) })
		waiting = slices.Insert(waiting, at, r)
		return nil
	}
	for _, r := range readers {
		if err := enqueue(r); err != nil {
			return err
		}
	}
	for yielded, previous := int32(0), ""; len(waiting) > 0; {
		r := waiting[len(waiting)-1]
		doc := r.page.Docs[0]
		waiting, r.page.Docs = waiting[:len(waiting)-1], r.page.Docs[1:]
		// The order is total, so the copies of a document come one after another.
		if doc.GetName() != previous {
			previous, yielded = doc.GetName(), yielded+1
			row := core.Row{Name: doc.GetName(), Doc: query.Project(doc, p.Query.GetSelect()), ReadTime: r.page.ReadTime}
			if !yield(row, nil) || yielded == p.Query.GetLimit().GetValue() {
				return nil
			}
		}
		if err := enqueue(r); err != nil {
			return err
		}
	}
	return nil
}
