package memstore

import (
	"context"
	"fmt"
	"math"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
)

// PartitionQuery implements [pb.FirestoreServer]. It cuts the collection group
// into even parts, fewer than asked for only if there are too few documents.
// Production promises no order between pages, so the last points come first.
func (s *Store) PartitionQuery(_ context.Context, req *pb.PartitionQueryRequest) (*pb.PartitionQueryResponse, error) {
	p, err := s.compilePartitionQuery(req)
	if err != nil {
		return nil, err
	}
	pg, err := parsePage(req.PageSize, "")
	if err != nil {
		return nil, err
	}
	returned, err := parsePartitionToken(req)
	if err != nil {
		return nil, err
	}
	sc, _, err := s.startScan(p, req)
	if err != nil {
		return nil, err
	}
	res := &pb.PartitionQueryResponse{}
	if len(req.GetStructuredQuery().OrderBy) == 0 {
		return res, nil // production accepts such a query, and finds no points
	}
	rows := slices.Collect(sc.rows(everything))
	points := int(min(req.PartitionCount, int64(len(rows))-1))
	last := points - returned
	first := max(last-pg.size, 0) + 1
	for i := first; i <= last; i++ {
		res.Partitions = append(res.Partitions, &pb.Cursor{Values: []*pb.Value{referenceValue(rows[i*len(rows)/(points+1)].name)}})
	}
	if first > 1 {
		res.NextPageToken = fmt.Sprintf(partitionToken, returned+pg.size, req.PartitionCount)
	}
	return res, nil
}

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

// compilePartitionQuery refuses what production was recorded to refuse, in its words.
func (s *Store) compilePartitionQuery(req *pb.PartitionQueryRequest) (*plan, error) {
	q := req.GetStructuredQuery()
	parent, err := parseParent(req.Parent)
	switch {
	case err != nil:
		return nil, err
	case req.PartitionCount <= 0:
		return nil, invalid("Partition count must be greater than zero.")
	case q == nil:
		return nil, invalid("Query is required.")
	case parent.path != "":
		return nil, invalid("Ancestor queries are not supported.")
	case len(q.From) == 0 || !q.From[0].GetAllDescendants():
		return nil, invalid("Query must select all descendant collections.")
	case q.Limit != nil:
		return nil, invalid("Query limit is not supported.")
	case q.Offset != 0:
		return nil, invalid("Query offset is not supported.")
	case q.StartAt != nil:
		return nil, invalid("Query start cursors are not supported.")
	case q.EndAt != nil:
		return nil, invalid("Query end cursors are not supported.")
	case q.Select != nil:
		return nil, invalid("Property masks are not supported.")
	}
	p, err := s.compile(req.Parent, q, nil)
	if err != nil {
		return nil, err
	}
	filtersOnFields := slices.ContainsFunc(slices.Concat(p.disjuncts...), func(c condition) bool { return !c.path.isName() })
	if len(p.order) == 1 && !p.order[0].descending && !filtersOnFields && p.nearest == nil {
		return p, nil
	}
	// Production asks for the index of any other query first.
	if err := s.deployed.Load().checkServes(q, nil); err != nil {
		return nil, err
	}
	return nil, invalid("A partitioned query can filter only on __name__, and order only by __name__ ascending.")
}
