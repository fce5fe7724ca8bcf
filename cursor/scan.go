package cursor

import (
	"context"
	"slices"
	"strings"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"golang.org/x/sync/errgroup"

	"github.com/firestorex/firestorex/ids"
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
		return invalid("workers must be from 1 to %d, and is %d", MaxWorkers, workers)
	}
	if visit == nil {
		return invalid("the visit function is nil")
	}
	p, err := newPlan(q)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	snaps := make(chan *firestore.DocumentSnapshot, workers)
	group.Go(func() error {
		defer close(snaps)
		return p.newReader().passInParts(ctx, min(workers, maxRanges), snaps)
	})
	for range workers {
		group.Go(func() error {
			for snap := range snaps {
				if ctx.Err() != nil {
					return readError(ctx, ctx.Err())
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

// passInParts sends the query's results to out from up to parts streams at once.
func (r *reader) passInParts(ctx context.Context, parts int, out chan<- *firestore.DocumentSnapshot) error {
	points := r.partition(ctx, parts)
	if len(points) > 0 && r.at.IsZero() {
		// The parts must agree on a snapshot before any of them starts.
		if _, err := r.collect(ctx, nil, false, 1); err != nil {
			return err
		}
		r.hold()
	}
	bounds := slices.Concat([]*pb.Cursor{r.query.GetStartAt()}, points, []*pb.Cursor{r.query.GetEndAt()})
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parts)
	send := func(snap *firestore.DocumentSnapshot) error {
		select {
		case out <- snap:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	for i := range len(bounds) - 1 {
		part := *r
		group.Go(func() error { return part.pass(ctx, bounds[i], bounds[i+1], send) })
	}
	return group.Wait()
}

// partition returns ascending points at which to split the query, or none.
//
// The service splits only whole collection groups. Its points are document
// names, which split a filtered query too, and one collection of the group.
func (p *plan) partition(ctx context.Context, parts int) []*pb.Cursor {
	q := p.query
	if parts == 1 || len(q.GetOrderBy()) > 1 || q.GetOrderBy()[0].GetDirection() != pb.StructuredQuery_ASCENDING ||
		q.GetStartAt() != nil || q.GetEndAt() != nil || q.GetLimit() != nil || q.GetOffset() != 0 {
		return nil
	}
	group := &pb.StructuredQuery{
		From:    []*pb.StructuredQuery_CollectionSelector{{CollectionId: q.GetFrom()[0].GetCollectionId(), AllDescendants: true}},
		OrderBy: q.GetOrderBy(),
	}
	req := &pb.PartitionQueryRequest{
		Parent:         p.database + "/documents",
		QueryType:      &pb.PartitionQueryRequest_StructuredQuery{StructuredQuery: group},
		PartitionCount: int64(parts - 1),
	}
	var points []*pb.Cursor
	for point, err := range p.rpc.PartitionQuery(p.route(ctx), req).All() {
		if err != nil {
			return nil // not every server partitions, and any other fault will fail the query too
		}
		if values := point.GetValues(); len(values) == 1 && p.splitsAt(values[0].GetReferenceValue()) {
			points = append(points, &pb.Cursor{Values: values, Before: true})
		}
	}
	segments := func(c *pb.Cursor) []string { return strings.Split(c.GetValues()[0].GetReferenceValue(), "/") }
	slices.SortFunc(points, func(a, b *pb.Cursor) int {
		return slices.Compare(segments(a), segments(b))
	})
	return points
}

// splitsAt reports whether the named document lies within the query's reach.
// It leaves out numeric IDs from Datastore (__id7__), which do not sort as text.
func (p *plan) splitsAt(name string) bool {
	path, ok := strings.CutPrefix(name, p.parent+"/")
	segments := strings.Split(path, "/")
	return ok && (len(segments) == 2 || p.query.GetFrom()[0].GetAllDescendants()) &&
		!slices.ContainsFunc(segments, func(id string) bool { return ids.Validate(id) != nil || ids.IsNumeric(id) })
}
