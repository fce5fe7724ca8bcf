package query

import (
	"slices"
	"strings"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/wire"
)

// Copy returns a copy of q whose fields can be set. What they point to is shared.
func Copy(q *pb.StructuredQuery) *pb.StructuredQuery { return wire.Shallow(q) }

// Resumable returns a copy of q from whose results a cursor can be made: its full
// order is explicit, and a projection also holds the order fields.
func Resumable(q *pb.StructuredQuery) *pb.StructuredQuery {
	q = Copy(q)
	if q.OrderBy = Order(q); q.GetSelect() == nil {
		return q
	}
	fields := slices.Clone(q.GetSelect().GetFields())
	for _, o := range q.GetOrderBy() {
		path := o.GetField().GetFieldPath()
		covers := func(f *pb.StructuredQuery_FieldReference) bool {
			return path == f.GetFieldPath() || strings.HasPrefix(path, f.GetFieldPath()+".")
		}
		if path != firestore.DocumentID && !slices.ContainsFunc(fields, covers) {
			fields = append(fields, o.GetField())
		}
	}
	q.Select = &pb.StructuredQuery_Projection{Fields: fields}
	return q
}
