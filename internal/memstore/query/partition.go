package query

import (
	"fmt"
	"math"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/memstore/resource"
	"github.com/firestorex/firestorex/internal/memstore/value"
)

// partitionToken is the format of a page token: how many points earlier pages
// returned, of how many asked for.
const partitionToken = "%d-of-%d" //nolint:gosec // no credential

func parsePartitionToken(req *pb.PartitionQueryRequest) (returned int, err error) {
	if req.PageToken == "" {
		return 0, nil
	}
	var count int64
	if _, err := fmt.Sscanf(req.PageToken, partitionToken, &returned, &count); err != nil || returned < 0 || returned > math.MaxInt32 || count != req.PartitionCount {
		return 0, errPageToken
	}
	return returned, nil
}

// CompilePartitionQuery refuses what production was recorded to refuse, in its words.
func (c *Compiler) CompilePartitionQuery(req *pb.PartitionQueryRequest) (*Plan, error) {
	q := req.GetStructuredQuery()
	parent, err := resource.ParseParent(req.Parent)
	switch {
	case err != nil:
		return nil, err
	case req.PartitionCount <= 0:
		return nil, errs.Invalid("Partition count must be greater than zero.")
	case q == nil:
		return nil, errs.Invalid("Query is required.")
	case parent.Path != "":
		return nil, errs.Invalid("Ancestor queries are not supported.")
	case len(q.From) == 0 || !q.From[0].GetAllDescendants():
		return nil, errs.Invalid("Query must select all descendant collections.")
	case q.Limit != nil:
		return nil, errs.Invalid("Query limit is not supported.")
	case q.Offset != 0:
		return nil, errs.Invalid("Query offset is not supported.")
	case q.StartAt != nil:
		return nil, errs.Invalid("Query start cursors are not supported.")
	case q.EndAt != nil:
		return nil, errs.Invalid("Query end cursors are not supported.")
	case q.Select != nil:
		return nil, errs.Invalid("Property masks are not supported.")
	}
	p, err := c.Compile(req.Parent, q, nil)
	if err != nil {
		return nil, err
	}
	filtersOnFields := slices.ContainsFunc(slices.Concat(p.disjuncts...), func(c condition) bool { return !c.Path.IsName() })
	if len(p.order) == 1 && !p.order[0].Descending && !filtersOnFields && p.nearest == nil {
		return p, nil
	}
	// Production asks for the index of any other query first.
	if err := c.Deployed().CheckServes(q, nil); err != nil {
		return nil, err
	}
	return nil, errs.Invalid("A partitioned query can filter only on __name__, and order only by __name__ ascending.")
}

// Partition answers a request that [Compiler.CompilePartitionQuery] planned. It cuts the
// results into even parts, fewer than asked for only if there are too few documents.
// Production promises no order between pages, so the last points come first.
func (sc *Scan) Partition(req *pb.PartitionQueryRequest) (*pb.PartitionQueryResponse, error) {
	pg, err := ParsePage(req.PageSize, "")
	if err != nil {
		return nil, err
	}
	returned, err := parsePartitionToken(req)
	if err != nil {
		return nil, err
	}
	res := &pb.PartitionQueryResponse{}
	if len(req.GetStructuredQuery().OrderBy) == 0 {
		return res, nil // production accepts such a query, and finds no points
	}
	all := slices.Collect(sc.matchesIn(value.Everything))
	points := int(min(req.PartitionCount, int64(len(all))-1))
	last := points - returned
	first := max(last-pg.size, 0) + 1
	for i := first; i <= last; i++ {
		res.Partitions = append(res.Partitions, &pb.Cursor{Values: []*pb.Value{value.Reference(all[i*len(all)/(points+1)].Name)}})
	}
	if first > 1 {
		res.NextPageToken = fmt.Sprintf(partitionToken, returned+pg.size, req.PartitionCount)
	}
	return res, nil
}
