// Package query is the one place that works out the order in which Firestore
// returns a query's results, and where a document stands in that order.
package query

import (
	"fmt"
	"slices"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/wire"
)

// Proto returns the request that q would send, or the error that building q
// met. The request lacks q's read time, and shows LimitToLast as a plain limit.
func Proto(q firestore.Query) (req *pb.RunQueryRequest, err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("the SDK cannot build the query; is a cursor the snapshot of a missing document? %v", p)
		}
	}()
	encoded, err := q.Serialize()
	if err != nil {
		return nil, err
	}
	req = &pb.RunQueryRequest{}
	if err := proto.Unmarshal(encoded, req); err != nil {
		return nil, err
	}
	return req, nil
}

// Order returns the full order of q: its own orders, then its other inequality
// fields by name, then __name__. What is added takes the last direction given,
// or ascends. The result shares no memory with q.
func Order(q *pb.StructuredQuery) []*pb.StructuredQuery_Order {
	var order []*pb.StructuredQuery_Order
	direction := pb.StructuredQuery_ASCENDING
	ordered := map[string]bool{}
	add := func(path string) {
		ordered[JoinPath(Segments(path)...)] = true
		order = append(order, &pb.StructuredQuery_Order{
			Field:     Field(path),
			Direction: direction,
		})
	}
	for _, o := range q.GetOrderBy() {
		if direction = o.GetDirection(); direction == pb.StructuredQuery_DIRECTION_UNSPECIFIED {
			direction = pb.StructuredQuery_ASCENDING
		}
		add(o.GetField().GetFieldPath())
	}
	implied := inequalities(q.GetWhere())
	slices.SortFunc(implied, slices.Compare)
	for _, field := range implied {
		if path := JoinPath(field...); !ordered[path] && path != firestore.DocumentID {
			add(path)
		}
	}
	if !ordered[firestore.DocumentID] {
		add(firestore.DocumentID)
	}
	return order
}

// inequalities returns the segments of each field that f compares by inequality.
func inequalities(f *pb.StructuredQuery_Filter) [][]string {
	switch f.GetFieldFilter().GetOp() {
	case pb.StructuredQuery_FieldFilter_LESS_THAN, pb.StructuredQuery_FieldFilter_LESS_THAN_OR_EQUAL,
		pb.StructuredQuery_FieldFilter_GREATER_THAN, pb.StructuredQuery_FieldFilter_GREATER_THAN_OR_EQUAL,
		pb.StructuredQuery_FieldFilter_NOT_EQUAL, pb.StructuredQuery_FieldFilter_NOT_IN:
		return [][]string{Segments(f.GetFieldFilter().GetField().GetFieldPath())}
	}
	switch f.GetUnaryFilter().GetOp() {
	case pb.StructuredQuery_UnaryFilter_IS_NOT_NULL, pb.StructuredQuery_UnaryFilter_IS_NOT_NAN:
		return [][]string{Segments(f.GetUnaryFilter().GetField().GetFieldPath())}
	}
	var fields [][]string
	for _, child := range f.GetCompositeFilter().GetFilters() {
		fields = append(fields, inequalities(child)...)
	}
	return fields
}

// Position returns the cursor values of doc in order, which may share memory with
// doc. doc may be packed. It reports false if doc lacks one of the fields.
func Position(order []*pb.StructuredQuery_Order, doc *pb.Document) ([]*pb.Value, bool) {
	values := make([]*pb.Value, len(order))
	for i, o := range order {
		path := o.GetField().GetFieldPath()
		if path == firestore.DocumentID {
			values[i] = wire.Reference(doc.GetName())
			continue
		}
		var ok bool
		if values[i], ok = wire.Field(doc, Segments(path)); !ok {
			return nil, false
		}
	}
	return values, true
}

// After returns the cursor that starts a read just past doc, whichever way the
// read goes. The cursor shares no memory with doc.
func After(order []*pb.StructuredQuery_Order, doc *pb.Document) (*pb.Cursor, error) {
	values, ok := Position(order, doc)
	if !ok {
		return nil, errs.Errorf(codes.Internal, "the server returned a document that lacks a field of the query's order")
	}
	return proto.CloneOf(&pb.Cursor{Values: values}), nil
}

// Reverse returns a copy of q that covers the same documents from the other end.
// Its Limit and Offset then count from that end.
func Reverse(q *pb.StructuredQuery) *pb.StructuredQuery {
	back := Copy(q)
	back.OrderBy, back.StartAt, back.EndAt = Order(q), ReverseCursor(q.GetEndAt()), ReverseCursor(q.GetStartAt())
	for _, o := range back.GetOrderBy() {
		if o.GetDirection() == pb.StructuredQuery_DESCENDING {
			o.Direction = pb.StructuredQuery_ASCENDING
		} else {
			o.Direction = pb.StructuredQuery_DESCENDING
		}
	}
	return back
}

// ReverseCursor returns the cursor for the same point between two documents, in
// the reverse order. It returns nil for nil.
func ReverseCursor(c *pb.Cursor) *pb.Cursor {
	if c == nil {
		return nil
	}
	return &pb.Cursor{Values: c.GetValues(), Before: !c.GetBefore()}
}
