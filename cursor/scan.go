package cursor

import (
	"context"
	"slices"
	"strings"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"golang.org/x/sync/errgroup"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/plan"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/retry"
)

// MaxWorkers is the most goroutines that [Scan] will use.
const MaxWorkers = 1024

// maxRanges bounds the streams of one scan, each of which has gRPC buffers.
const maxRanges = 32

// Scan calls visit once for each result of q, in no order, from up to workers
// goroutines at once. It stops at the first error, which it returns, and has
// then waited for every call. Like [All] it reads one snapshot in bounded memory.
//
// Where it can, Scan asks the server to split the query and reads the parts side
// by side. That takes a query in document ID order, with no filters but
// equalities and no cursors, Limit or Offset. Otherwise, and where the server
// gives no partitions, one stream feeds all the workers.
func Scan(ctx context.Context, q firestore.Query, workers int, visit func(context.Context, *firestore.DocumentSnapshot) error) error {
	if workers < 1 || workers > MaxWorkers {
		return errs.Invalid("cursor: workers must be from 1 to %d, and is %d", MaxWorkers, workers)
	}
	if visit == nil {
		return errs.Invalid("cursor: the visit function is nil")
	}
	p, err := newPlan(q)
	if err != nil {
		return wrap(err)
	}
	group, ctx := errgroup.WithContext(ctx)
	snaps := make(chan *firestore.DocumentSnapshot, workers)
	group.Go(func() error {
		defer close(snaps)
		return wrap(readRanges(ctx, p, min(workers, maxRanges), snaps))
	})
	for range workers {
		group.Go(func() error {
			for snap := range snaps {
				if ctx.Err() != nil {
					return wrap(retry.Ended(ctx, nil))
				}
				if err := visit(ctx, snap); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// readRanges sends the results of p to out, from up to streams streams at once.
func readRanges(ctx context.Context, p *plan.Plan, streams int, out chan<- *firestore.DocumentSnapshot) error {
	points := partition(ctx, p, streams)
	if len(points) > 0 && p.Read.At.IsZero() {
		// The ranges must agree on a snapshot before any of them starts.
		first, err := p.Client.FirstPage(ctx, p.Parent, p.Query, &core.ScanOptions{PageSize: 1})
		if err != nil {
			return err
		}
		p.Read.At = first.ReadTime
	}
	bounds := slices.Concat([]*pb.Cursor{p.Query.GetStartAt()}, points, []*pb.Cursor{p.Query.GetEndAt()})
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(streams)
	for i := range len(bounds) - 1 {
		part := p.Copy()
		part.Query.StartAt, part.Query.EndAt = bounds[i], bounds[i+1]
		group.Go(func() error {
			for snap, err := range snapshots(ctx, part) {
				if err != nil {
					return err
				}
				select {
				case out <- snap:
				case <-ctx.Done():
					return retry.Ended(ctx, nil)
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// partition returns ascending points at which to split the query, or none.
//
// The service splits only whole collection groups. Its points are document
// names, which split a filtered query too, and one collection of the group.
func partition(ctx context.Context, p *plan.Plan, parts int) []*pb.Cursor {
	q := p.Query
	if parts == 1 || len(q.GetOrderBy()) > 1 || q.GetOrderBy()[0].GetDirection() != pb.StructuredQuery_ASCENDING ||
		q.GetStartAt() != nil || q.GetEndAt() != nil || q.GetLimit() != nil || q.GetOffset() != 0 {
		return nil
	}
	group := &pb.StructuredQuery{
		From:    []*pb.StructuredQuery_CollectionSelector{{CollectionId: q.GetFrom()[0].GetCollectionId(), AllDescendants: true}},
		OrderBy: q.GetOrderBy(),
	}
	req := &pb.PartitionQueryRequest{
		Parent:         p.Client.Database() + "/documents",
		QueryType:      &pb.PartitionQueryRequest_StructuredQuery{StructuredQuery: group},
		PartitionCount: int64(parts - 1),
	}
	var points []*pb.Cursor
	for point, err := range p.Client.Raw().PartitionQuery(ctx, req).All() {
		if err != nil {
			return nil // not every server partitions, and any other fault will fail the query too
		}
		if values := point.GetValues(); len(values) == 1 && inScope(p, values[0].GetReferenceValue()) {
			points = append(points, &pb.Cursor{Values: values, Before: true})
		}
	}
	slices.SortFunc(points, func(a, b *pb.Cursor) int {
		return query.CompareNames(a.GetValues()[0].GetReferenceValue(), b.GetValues()[0].GetReferenceValue())
	})
	return points
}

// inScope reports whether the named document is in a collection that p reads.
func inScope(p *plan.Plan, name string) bool {
	path, ok := strings.CutPrefix(name, p.Parent+"/")
	return ok && (strings.Count(path, "/") == 1 || p.Query.GetFrom()[0].GetAllDescendants())
}
