package queue

import (
	"context"
	"errors"
	"path"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/api/iterator"
	"google.golang.org/protobuf/types/known/timestamppb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/wire"
)

// The queue reads and writes protos, not snapshots, since it needs documents'
// sizes and must copy their values exactly. In this file, a collection is given
// by its full name, and a zero time means the latest data.

// ascending returns the full order of a query by one field.
func ascending(fieldPath string) []*pb.StructuredQuery_Order {
	return query.Order(&pb.StructuredQuery{OrderBy: []*pb.StructuredQuery_Order{{
		Field: query.Field(fieldPath), Direction: pb.StructuredQuery_ASCENDING,
	}}})
}

// selectFrom returns the query for a collection's documents in the order of one field.
func selectFrom(collection, orderBy string) *pb.StructuredQuery {
	return &pb.StructuredQuery{
		From:    []*pb.StructuredQuery_CollectionSelector{{CollectionId: path.Base(collection)}},
		OrderBy: ascending(orderBy),
	}
}

func selectAll(collection string) *pb.StructuredQuery {
	return selectFrom(collection, firestore.DocumentID)
}

// selectUntil returns the query for the documents whose time in a field is t or earlier.
func selectUntil(collection, field string, t time.Time) *pb.StructuredQuery {
	sq := selectFrom(collection, field)
	sq.EndAt = &pb.Cursor{Values: []*pb.Value{wire.Time(t.Truncate(time.Microsecond))}}
	return sq
}

// beforeTime returns the position just before t, in a query ordered by a time.
func beforeTime(t time.Time) *pb.Cursor {
	return &pb.Cursor{Values: []*pb.Value{wire.Time(t.Truncate(time.Microsecond))}, Before: true}
}

// onlyFirst limits sq to one result.
func onlyFirst(sq *pb.StructuredQuery) *pb.StructuredQuery {
	sq.Limit = wrapperspb.Int32(1)
	return sq
}

// readPage returns up to limit results of a query of a collection.
func (q *Queue) readPage(ctx context.Context, collection string, sq *pb.StructuredQuery, limit int, at time.Time) (core.Page, error) {
	return q.own.FirstPage(ctx, path.Dir(collection), sq, &core.ScanOptions{PageSize: limit, PageBytes: pageBytes, ReadOptions: core.ReadOptions{At: at}})
}

// readFirst returns the first result of a query of a collection, or nil, with only the
// fields that it is ordered by.
func (q *Queue) readFirst(ctx context.Context, collection string, sq *pb.StructuredQuery, at time.Time) (*pb.Document, time.Time, error) {
	sq.Select = query.Select(sq.GetOrderBy()[0].GetField().GetFieldPath())
	page, err := q.readPage(ctx, collection, sq, 1, at)
	if len(page.Docs) == 0 {
		return nil, page.ReadTime, err
	}
	return page.Docs[0], page.ReadTime, nil
}

// count returns the number of results of a query of a collection.
func (q *Queue) count(ctx context.Context, collection string, sq *pb.StructuredQuery, at time.Time) (int64, error) {
	n, _, err := q.own.Aggregate(ctx, path.Dir(collection), sq, query.Count(), &core.ReadOptions{At: at})
	return n.GetIntegerValue(), err
}

// listWithMissing returns the first documents of a collection. They include
// those that do not exist but have subcollections, which have no create time.
func (q *Queue) listWithMissing(ctx context.Context, collection string, limit int, mask *pb.DocumentMask, at time.Time) ([]*pb.Document, error) {
	req := &pb.ListDocumentsRequest{
		Parent: path.Dir(collection), CollectionId: path.Base(collection), PageSize: int32(limit), Mask: mask, ShowMissing: true,
	}
	if !at.IsZero() {
		req.ConsistencySelector = &pb.ListDocumentsRequest_ReadTime{ReadTime: timestamppb.New(at)}
	}
	var docs []*pb.Document
	for listing := q.own.Raw().ListDocuments(ctx, req); len(docs) < limit; {
		doc, err := listing.Next()
		if errors.Is(err, iterator.Done) {
			break
		} else if err != nil {
			return nil, err
		}
		docs = append(docs, doc)
	}
	return docs, nil
}

func sameTime(a, b *timestamppb.Timestamp) bool {
	return a.GetSeconds() == b.GetSeconds() && a.GetNanos() == b.GetNanos()
}
