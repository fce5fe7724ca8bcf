package memstore

import (
	"context"
	"encoding/base64"
	"iter"
	"strings"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
)

// maxPageSize bounds a page of a listing, and is the size when none is asked for.
const maxPageSize = 300

// pageTokenPrefix starts every page token, so that most other strings are refused.
const pageTokenPrefix = "after:"

var errPageToken = invalid("Invalid page token.")

// A page is the part of a listing that a request asks for.
type page struct {
	size int
	from string // the least position on it
}

func parsePage(size int32, token string) (page, error) {
	if size < 0 {
		return page{}, invalid("Page size must be nonnegative.")
	}
	pg := page{size: min(int(size), maxPageSize)}
	if size == 0 {
		pg.size = maxPageSize
	}
	if token == "" {
		return pg, nil
	}
	raw, err := base64.RawURLEncoding.DecodeString(token)
	from, ok := strings.CutPrefix(string(raw), pageTokenPrefix)
	if err != nil || !ok {
		return page{}, errPageToken
	}
	pg.from = from
	return pg, nil
}

// fillPage takes a page from items, which yields each with its position.
func fillPage[T any](pg page, items iter.Seq2[string, T]) (taken []T, nextToken string) {
	last := ""
	for position, item := range items {
		if len(taken) == pg.size {
			return taken, base64.RawURLEncoding.EncodeToString([]byte(pageTokenPrefix + last + above))
		}
		last, taken = position, append(taken, item)
	}
	return taken, ""
}

// ListDocuments implements [pb.FirestoreServer].
func (s *Store) ListDocuments(_ context.Context, req *pb.ListDocumentsRequest) (*pb.ListDocumentsResponse, error) {
	p, err := s.listingPlan(req)
	if err != nil {
		return nil, err
	}
	m, err := parseMask(req.Mask, parseFieldPath)
	if err != nil {
		return nil, err
	}
	pg, err := parsePage(req.PageSize, req.PageToken)
	if err != nil {
		return nil, err
	}
	sc, _, err := s.startScan(p, req)
	if err != nil {
		return nil, err
	}
	bounds := p.bounds.intersect(span{pg.from, above})
	res := &pb.ListDocumentsResponse{}
	res.Documents, res.NextPageToken = fillPage(pg, func(yield func(string, *pb.Document) bool) {
		if !req.ShowMissing {
			for r := range sc.rows(bounds) {
				if !yield(r.position, r.document(m)) {
					return
				}
			}
			return
		}
		for r, first := range sc.distinctAncestors(bounds, depth(splitName(req.Parent).path)+2) {
			doc := &pb.Document{Name: r.String()}
			if first.name == doc.Name {
				doc = first.document(m)
			}
			if !yield(subtree(r.path).lo, doc) {
				return
			}
		}
	})
	return res, nil
}

func (s *Store) listingPlan(req *pb.ListDocumentsRequest) (*plan, error) {
	q := &pb.StructuredQuery{From: []*pb.StructuredQuery_CollectionSelector{{CollectionId: req.CollectionId}}}
	if req.OrderBy != "" {
		for clause := range strings.SplitSeq(req.OrderBy, ",") {
			q.OrderBy = append(q.OrderBy, parseOrderClause(strings.TrimSpace(clause)))
		}
	}
	p, err := s.compile(req.Parent, q, nil)
	if err != nil || !req.ShowMissing {
		return p, err
	}
	if req.OrderBy != "" || req.CollectionId == "" {
		return nil, invalid("show_missing needs a collection_id and cannot be used with order_by.")
	}
	parent := splitName(req.Parent)
	p = newPlan(parent, "", true)
	p.bounds = subtree(strings.TrimPrefix(parent.path+"/"+req.CollectionId, "/"))
	return p, nil
}

// parseOrderClause parses "field", "field asc" or "field desc".
func parseOrderClause(clause string) *pb.StructuredQuery_Order {
	order := &pb.StructuredQuery_Order{Field: &pb.StructuredQuery_FieldReference{FieldPath: clause}}
	if i := strings.LastIndexByte(clause, ' '); i >= 0 {
		switch strings.ToLower(clause[i+1:]) {
		case "desc":
			order.Direction = pb.StructuredQuery_DESCENDING
			fallthrough
		case "asc":
			order.Field.FieldPath = strings.TrimSpace(clause[:i])
		}
	}
	return order
}

// ListCollectionIds implements [pb.FirestoreServer].
func (s *Store) ListCollectionIds(_ context.Context, req *pb.ListCollectionIdsRequest) (*pb.ListCollectionIdsResponse, error) { //nolint:revive // the interface sets the name
	parent, err := parseParent(req.Parent)
	if err != nil {
		return nil, err
	}
	pg, err := parsePage(req.PageSize, req.PageToken)
	if err != nil {
		return nil, err
	}
	sc, _, err := s.startScan(newPlan(parent, "", true), req)
	if err != nil {
		return nil, err
	}
	bounds := span{pg.from, above}
	res := &pb.ListCollectionIdsResponse{}
	res.CollectionIds, res.NextPageToken = fillPage(pg, func(yield func(string, string) bool) {
		for r := range sc.distinctAncestors(bounds, depth(parent.path)+1) {
			if _, id := cutLast(r.path); !yield(subtree(r.path).lo, id) {
				return
			}
		}
	})
	return res, nil
}

// distinctAncestors yields each distinct path of n segments that has a document at or
// under it, with the first such document. The scan must be in order of name.
func (sc *scan) distinctAncestors(bounds span, n int) iter.Seq2[resource, *version] {
	return func(yield func(resource, *version) bool) {
		for {
			var first *version
			for r := range sc.rows(bounds) {
				first = r.version
				break
			}
			if first == nil {
				return
			}
			r := splitName(first.name)
			r.path = strings.Join(strings.Split(r.path, "/")[:n], "/")
			if !yield(r, first) {
				return
			}
			bounds.lo = subtree(r.path).hi
		}
	}
}

// subtree spans the name keys of all that is at or under path.
func subtree(path string) span {
	prefix := string(appendSegments(nil, path))
	return span{prefix, prefix + above}
}

func depth(path string) int {
	if path == "" {
		return 0
	}
	return strings.Count(path, "/") + 1
}
