package query

import (
	"slices"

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
		covers := func(f *pb.StructuredQuery_FieldReference) bool { return within(path, f.GetFieldPath()) }
		if path != firestore.DocumentID && !slices.ContainsFunc(fields, covers) {
			fields = slices.DeleteFunc(fields, func(f *pb.StructuredQuery_FieldReference) bool { return within(f.GetFieldPath(), path) })
			fields = append(fields, o.GetField())
		}
	}
	q.Select = &pb.StructuredQuery_Projection{Fields: fields}
	return q
}

// within reports whether the field at path is the one at outer, or lies inside it.
func within(path, outer string) bool {
	inner, prefix := Segments(path), Segments(outer)
	return len(inner) >= len(prefix) && slices.Equal(inner[:len(prefix)], prefix)
}

// Project returns a copy of doc with only the fields that selection names, as the
// server would have sent it. doc may be packed. A nil selection returns doc itself.
func Project(doc *pb.Document, selection *pb.StructuredQuery_Projection) *pb.Document {
	if selection == nil {
		return doc
	}
	kept := &pb.Document{Name: doc.GetName(), CreateTime: doc.GetCreateTime(), UpdateTime: doc.GetUpdateTime(), Fields: map[string]*pb.Value{}}
	for _, field := range selection.GetFields() {
		path := Segments(field.GetFieldPath())
		value, ok := wire.Field(doc, path)
		if !ok {
			continue
		}
		fields, last := kept.Fields, len(path)-1
		for _, name := range path[:last] {
			if fields[name] == nil {
				fields[name] = wire.Map(map[string]*pb.Value{})
			}
			fields = fields[name].GetMapValue().GetFields()
		}
		if fields[path[last]] != value { // it is there already if a map around it was selected too
			fields[path[last]] = value
		}
	}
	return kept
}
