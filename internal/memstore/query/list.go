package query

import (
	"iter"
	"strings"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/memstore/resource"
	"github.com/firestorex/firestorex/internal/memstore/storage"
	"github.com/firestorex/firestorex/internal/memstore/value"
)

// CompileListing returns the plan of a ListDocuments request.
func (c *Compiler) CompileListing(req *pb.ListDocumentsRequest) (*Plan, error) {
	q := &pb.StructuredQuery{From: []*pb.StructuredQuery_CollectionSelector{{CollectionId: req.CollectionId}}}
	if req.OrderBy != "" {
		for clause := range strings.SplitSeq(req.OrderBy, ",") {
			q.OrderBy = append(q.OrderBy, parseOrderClause(strings.TrimSpace(clause)))
		}
	}
	p, err := c.Compile(req.Parent, q, nil)
	if err != nil || !req.ShowMissing {
		return p, err
	}
	if req.OrderBy != "" || req.CollectionId == "" {
		return nil, errs.Invalid("show_missing needs a collection_id and cannot be used with order_by.")
	}
	parent := resource.Split(req.Parent)
	p = DescendantsOf(parent)
	p.bounds = value.Subtree(strings.TrimPrefix(parent.Path+"/"+req.CollectionId, "/"))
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

// ListDocuments returns a page of the listing that [Compiler.CompileListing] planned,
// and the token of the next. Documents hold only the fields in m.
func (sc *Scan) ListDocuments(req *pb.ListDocumentsRequest, pg Page, m value.Mask) ([]*pb.Document, string) {
	bounds := sc.bounds.Intersect(value.Span{Lo: pg.from, Hi: value.Above})
	return fillPage(pg, func(yield func(string, *pb.Document) bool) {
		if !req.ShowMissing {
			for found := range sc.matchesIn(bounds) {
				if !yield(found.position, found.Document(m)) {
					return
				}
			}
			return
		}
		for r, first := range sc.distinctAncestors(bounds, resource.Depth(resource.Split(req.Parent).Path)+2) {
			doc := &pb.Document{Name: r.String()}
			if first.Name == doc.Name {
				doc = first.Document(m)
			}
			if !yield(value.Subtree(r.Path).Lo, doc) {
				return
			}
		}
	})
}

// DescendantsOf returns the plan for all documents under parent, in order of name.
func DescendantsOf(parent resource.Name) *Plan { return newPlan(parent, "", true) }

// ListCollectionIDs returns a page of the collections under parent, and the token of the
// next. The scan's plan must be [DescendantsOf] that parent.
func (sc *Scan) ListCollectionIDs(parent resource.Name, pg Page) ([]string, string) {
	return fillPage(pg, func(yield func(string, string) bool) {
		for r := range sc.distinctAncestors(value.Span{Lo: pg.from, Hi: value.Above}, resource.Depth(parent.Path)+1) {
			if _, id := resource.CutLast(r.Path); !yield(value.Subtree(r.Path).Lo, id) {
				return
			}
		}
	})
}

// distinctAncestors yields each distinct path of n segments that has a document at or
// under it, with the first such document. The scan must be in order of name.
func (sc *Scan) distinctAncestors(bounds value.Span, n int) iter.Seq2[resource.Name, *storage.Version] {
	return func(yield func(resource.Name, *storage.Version) bool) {
		for {
			var first *storage.Version
			for m := range sc.matchesIn(bounds) {
				first = m.Version
				break
			}
			if first == nil {
				return
			}
			r := resource.Split(first.Name)
			r.Path = strings.Join(strings.Split(r.Path, "/")[:n], "/")
			if !yield(r, first) {
				return
			}
			bounds.Lo = value.Subtree(r.Path).Hi
		}
	}
}
