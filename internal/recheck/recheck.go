// Package recheck asks the server whether a document that a query returned
// some time ago is still among its results. Jobs that change or delete a
// query's results use it for the documents that were written in the meantime.
package recheck

import (
	"context"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/query"
)

// Matches reports whether row, which comes from a get of a whole document,
// passes the filters of q. It ignores q's cursors, offset and limit, and costs
// at most one read.
//
// It runs q at the row's read time, from the document's own position in q's
// order to that same position. So it needs no index that q does not need.
func Matches(ctx context.Context, c *core.Client, parent string, q *pb.StructuredQuery, row core.Row) (bool, error) {
	if row.Doc == nil {
		return false, nil
	}
	q = query.Resumable(q)
	position, ok := query.Position(q.GetOrderBy(), row.Doc)
	if !ok || q.GetWhere() == nil {
		return ok, nil
	}
	q.StartAt, q.EndAt = &pb.Cursor{Values: position, Before: true}, &pb.Cursor{Values: position}
	q.Select, q.Offset, q.Limit = query.NamesOnly(), 0, wrapperspb.Int32(1)
	found := false
	for result, err := range c.Own().Query(ctx, parent, q, &core.ReadOptions{At: row.ReadTime}) {
		if err != nil {
			return false, err
		}
		found = found || result.Name == row.Name
	}
	return found, nil
}
