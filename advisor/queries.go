package advisor

import (
	"encoding/binary"
	"hash/maphash"
	"regexp"
	"strings"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/indexplan"
	"github.com/firestorex/firestorex/internal/redact"
	"github.com/firestorex/firestorex/internal/wire"
)

// A queryCall is a call that runs a query or listens to one.
type queryCall struct {
	*call
	parent       string
	query        *pb.StructuredQuery
	aggregations []*pb.StructuredAggregationQuery_Aggregation
}

// path returns the relative path of the collection that is queried.
func (q queryCall) path() string {
	return strings.TrimPrefix(wire.Relative(q.parent)+"/"+q.query.GetFrom()[0].GetCollectionId(), "/")
}

// collectionID returns the ID of the collection that is queried, or a placeholder
// if the path shows it to be a piece of personal data.
func (q queryCall) collectionID() string { return redact.CollectionOf(q.path() + "/") }

func (a *Advisor) observeQuery(c *call) {
	q := queryCall{call: c}
	switch r := c.Request.(type) {
	case *pb.RunQueryRequest:
		q.parent, q.query = r.GetParent(), r.GetStructuredQuery()
	case *pb.RunAggregationQueryRequest:
		aggregate := r.GetStructuredAggregationQuery()
		q.parent, q.query, q.aggregations = r.GetParent(), aggregate.GetStructuredQuery(), aggregate.GetAggregations()
	case *pb.ListenRequest:
		target := r.GetAddTarget().GetQuery()
		q.parent, q.query = target.GetParent(), target.GetStructuredQuery()
	}
	if len(q.query.GetFrom()) == 0 {
		return
	}
	c.collection = q.collectionID()
	// The library's own queries need their indexes as much as any.
	a.buffer = q.appendShape(a.buffer[:0])
	refused := refusedForMissingIndex(c.Err)
	if planned := a.plannedShapes.at(maphash.Bytes(seed, a.buffer)); !*planned || refused {
		*planned = true
		a.checkIndexes(q, refused)
	}
	if c.Own {
		return
	}
	a.checkPath(q.path())
	coll := a.collection(q.collectionID())
	if q.query.GetOffset() > 0 {
		coll.offsetQueries++
		if c.Documents > 0 { // all were skipped, whether or not the server says so
			coll.skipped += int64(q.query.GetOffset())
		} else {
			coll.skipped += int64(c.Skipped)
		}
		a.report(RuleOffset, coll.name, "Page with cursor.Pager, or stream with cursor.All. A cursor costs nothing.",
			"Offsets wasted %d reads on skipped documents (queries: %d).", coll.skipped, coll.offsetQueries)
	}
	if c.Method == "RunQuery" {
		a.buffer = q.appendStart(append(a.buffer, q.parent...))
		a.checkScan(coll, a.scans.at(maphash.Bytes(seed, a.buffer)), c.First)
	}
}

// missingIndexText matches each way in which the service says that it lacks an
// index: a composite one, a single-field one ("requires a COLLECTION_GROUP_ASC
// index"), several for a query with OR, or a vector index.
var missingIndexText = regexp.MustCompile(`(?i)requires (an?|multiple) (\w+ )?index|missing vector index|no matching index`)

func refusedForMissingIndex(err error) bool {
	return status.Code(err) == codes.FailedPrecondition && missingIndexText.MatchString(err.Error())
}

// appendShape appends everything that decides which indexes the query needs.
func (q queryCall) appendShape(b []byte) []byte {
	field := func(kind byte, op int32, path string) {
		b = append(append(append(b, kind, byte(op)), path...), 0)
	}
	from := q.query.GetFrom()[0]
	if field('c', 0, from.GetCollectionId()); from.GetAllDescendants() {
		field('g', 0, "")
	}
	eachFilter(q.query.GetWhere(), func(f *pb.StructuredQuery_Filter) {
		switch f := f.GetFilterType().(type) {
		case *pb.StructuredQuery_Filter_FieldFilter:
			field('f', int32(f.FieldFilter.GetOp()), f.FieldFilter.GetField().GetFieldPath())
		case *pb.StructuredQuery_Filter_UnaryFilter:
			field('u', int32(f.UnaryFilter.GetOp()), f.UnaryFilter.GetField().GetFieldPath())
		case *pb.StructuredQuery_Filter_CompositeFilter:
			b = append(b, '(', byte(f.CompositeFilter.GetOp()), byte(len(f.CompositeFilter.GetFilters())))
		}
	})
	for _, o := range q.query.GetOrderBy() {
		field('o', int32(o.GetDirection()), o.GetField().GetFieldPath())
	}
	for _, a := range q.aggregations {
		field('a', 0, a.GetSum().GetField().GetFieldPath()+a.GetAvg().GetField().GetFieldPath())
	}
	field('v', 0, q.query.GetFindNearest().GetVectorField().GetFieldPath())
	return binary.AppendUvarint(b, uint64(indexplan.Dimension(q.query.GetFindNearest())))
}

// appendStart appends the values that decide where the query's scan begins.
func (q queryCall) appendStart(b []byte) []byte {
	for _, v := range q.query.GetStartAt().GetValues() {
		b = appendValue(b, v)
	}
	orders := q.query.GetOrderBy()
	descending := len(orders) > 0 && orders[0].GetDirection() == pb.StructuredQuery_DESCENDING
	eachFilter(q.query.GetWhere(), func(f *pb.StructuredQuery_Filter) {
		op := f.GetFieldFilter().GetOp()
		below := op == pb.StructuredQuery_FieldFilter_LESS_THAN || op == pb.StructuredQuery_FieldFilter_LESS_THAN_OR_EQUAL
		above := op == pb.StructuredQuery_FieldFilter_GREATER_THAN || op == pb.StructuredQuery_FieldFilter_GREATER_THAN_OR_EQUAL
		if endsScan := below && !descending || above && descending; !endsScan {
			b = appendValue(b, f.GetFieldFilter().GetValue())
		}
	})
	return b
}

func eachFilter(f *pb.StructuredQuery_Filter, visit func(*pb.StructuredQuery_Filter)) {
	if f != nil {
		visit(f)
	}
	for _, child := range f.GetCompositeFilter().GetFilters() {
		eachFilter(child, visit)
	}
}

// A loop that queries and deletes is reported once it has restarted minRescans
// times in a row, and deleted minRemoved documents meanwhile.
const (
	minRescans = 3
	minRemoved = 20
)

// A repeatedScan records the runs of one query from one starting point.
type repeatedScan struct {
	firstResult uint64 // the hash of the name that the last run returned first
	rescans     int    // runs in a row before which the previous first result was deleted
	removed     int    // the collection's count of deletes before those runs
}

// checkScan reports a query that keeps starting among the documents that its
// caller has just deleted.
func (a *Advisor) checkScan(coll *collection, s *repeatedScan, first string) {
	firstResult := hash(first)
	if firstResult == s.firstResult {
		return
	}
	if doc, ok := a.documents.Peek(s.firstResult); ok && doc.deleted {
		s.rescans++
	} else {
		s.rescans, s.removed = 0, coll.removed
	}
	s.firstResult = firstResult
	if removed := coll.removed - s.removed; s.rescans >= minRescans && removed >= minRemoved {
		a.report(RuleDeletedScan, coll.name,
			"Start each query where the last one ended, as queue.Queue, cursor.All and bulk.DeleteCollection do.",
			"A query went back to its start %d times while %d documents were deleted. Each run steps over their index entries.",
			s.rescans, removed)
	}
}
