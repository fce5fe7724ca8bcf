package write

import (
	"maps"
	"slices"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/transform"
	"github.com/firestorex/firestorex/internal/wire"
)

// shows reports whether doc, which is nil if there is none, is as writes would leave
// it: applying them to it would change nothing. Any number passes for an increment, and
// any time for a server timestamp unless stampedAfter is set.
func shows(doc *pb.Document, writes []*pb.Write, stampedAfter time.Time) bool {
	exists, result := doc != nil, doc.GetFields()
	for _, w := range writes {
		switch exists = w.GetDelete() == ""; {
		case !exists:
			result = nil
		case w.GetUpdate() != nil && w.GetUpdateMask() == nil:
			result = w.GetUpdate().GetFields()
		}
		for _, path := range w.GetUpdateMask().GetFieldPaths() {
			value, _ := query.Lookup(w.GetUpdate().GetFields(), path)
			result = wire.WithField(result, query.Segments(path), value)
		}
		for _, t := range transformsOf(w) {
			before, _ := query.Lookup(result, t.GetFieldPath())
			stored, _ := query.Lookup(doc.GetFields(), t.GetFieldPath())
			result = wire.WithField(result, query.Segments(t.GetFieldPath()), transformed(t, before, stored, updated(doc), stampedAfter))
		}
	}
	return exists == (doc != nil) && maps.EqualFunc(result, doc.GetFields(), transform.StoredAlike)
}

// transformed returns what t makes of the value before. The result of an increment or a
// server timestamp cannot be known, so for those it returns stored if t could have made
// it, and otherwise a value that differs from stored.
func transformed(t *pb.DocumentTransform_FieldTransform, before, stored *pb.Value, updateTime, stampedAfter time.Time) *pb.Value {
	if t.GetIncrement() != nil {
		if transform.IsNumber(stored) {
			return stored
		}
		return t.GetIncrement()
	}
	var stamp time.Time
	// A server timestamp is in whole milliseconds.
	if at := stored.GetTimestampValue(); at != nil && updateTime.After(stampedAfter) && !at.AsTime().Before(stampedAfter.Truncate(time.Millisecond)) {
		stamp = at.AsTime()
	}
	return transform.Apply(before, t, stamp)
}

// maskFor returns the fields that have to be read to judge writes, or nil for all.
func maskFor(writes []*pb.Write) *pb.DocumentMask {
	var paths []string
	deleted := deletedBy(writes)
	for _, w := range writes {
		// A merge that follows a delete replaces the whole document, as a set does.
		if w.GetUpdate() != nil && w.GetUpdateMask() == nil || w.GetDelete() == "" && deleted[wire.Target(w)] {
			return nil
		}
		paths = append(paths, w.GetUpdateMask().GetFieldPaths()...)
		for _, t := range transformsOf(w) {
			paths = append(paths, t.GetFieldPath())
		}
	}
	for i, path := range paths {
		paths[i] = query.JoinPath(query.Segments(path)[0])
	}
	slices.Sort(paths)
	return &pb.DocumentMask{FieldPaths: slices.Compact(paths)}
}
