package write

import (
	"maps"
	"math"
	"slices"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/wire"
)

type fields = map[string]*pb.Value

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
			result = with(result, segments(path), value)
		}
		for _, t := range transformsOf(w) {
			before, _ := query.Lookup(result, t.GetFieldPath())
			stored, _ := query.Lookup(doc.GetFields(), t.GetFieldPath())
			result = with(result, segments(t.GetFieldPath()), transformed(t, before, stored, updated(doc), stampedAfter))
		}
	}
	return exists == (doc != nil) && maps.EqualFunc(result, doc.GetFields(), storedAlike)
}

// transformed returns what t makes of the value before. Where that cannot be known, it
// returns stored if t could have made it, and otherwise a value that differs from stored.
func transformed(t *pb.DocumentTransform_FieldTransform, before, stored *pb.Value, updateTime, stampedAfter time.Time) *pb.Value {
	elements := slices.Clone(before.GetArrayValue().GetValues())
	switch {
	case t.GetAppendMissingElements() != nil:
		for _, v := range t.GetAppendMissingElements().GetValues() {
			if !among(elements, v) {
				elements = append(elements, v)
			}
		}
	case t.GetRemoveAllFromArray() != nil:
		elements = slices.DeleteFunc(elements, func(v *pb.Value) bool { return among(t.GetRemoveAllFromArray().GetValues(), v) })
	case t.GetMaximum() != nil:
		return extreme(before, t.GetMaximum(), 1)
	case t.GetMinimum() != nil:
		return extreme(before, t.GetMinimum(), -1)
	case t.GetIncrement() != nil:
		if isNumber(stored) {
			return stored
		}
		return t.GetIncrement()
	default: // a server timestamp, which is in whole milliseconds
		at := stored.GetTimestampValue()
		if at != nil && updateTime.After(stampedAfter) && !at.AsTime().Before(stampedAfter.Truncate(time.Millisecond)) {
			return stored
		}
		return wire.Time(time.Time{})
	}
	return &pb.Value{ValueType: &pb.Value_ArrayValue{ArrayValue: &pb.ArrayValue{Values: elements}}}
}

// among reports whether an array transform would take v to be one of values.
func among(values []*pb.Value, v *pb.Value) bool {
	return slices.ContainsFunc(values, func(other *pb.Value) bool { return query.Compare(v, other) == 0 || storedAlike(v, other) })
}

// extreme returns the greater of two numbers, or the lesser if sign is negative. NaN
// beats both, and a value that is not a number gives way to the operand.
func extreme(value, operand *pb.Value, sign int) *pb.Value {
	isNaN := func(v *pb.Value) bool { return math.IsNaN(v.GetDoubleValue()) }
	if isNumber(value) && (isNaN(value) || !isNaN(operand) && sign*query.Compare(value, operand) >= 0) {
		return value
	}
	return operand
}

func isNumber(v *pb.Value) bool {
	switch v.GetValueType().(type) {
	case *pb.Value_IntegerValue, *pb.Value_DoubleValue:
		return true
	default:
		return false
	}
}

// with returns a copy of f that has v at path, or nothing there if v is nil.
func with(f fields, path []string, v *pb.Value) fields {
	if len(path) > 1 {
		inner := f[path[0]].GetMapValue()
		if v == nil && inner == nil {
			return f
		}
		v = wire.Map(with(inner.GetFields(), path[1:], v))
	}
	copied := make(fields, len(f)+1)
	maps.Copy(copied, f)
	if copied[path[0]] = v; v == nil {
		delete(copied, path[0])
	}
	return copied
}

// storedAlike reports whether two values are the same once stored. The service keeps
// times to the microsecond.
func storedAlike(a, b *pb.Value) bool {
	switch {
	case a.GetMapValue() != nil && b.GetMapValue() != nil:
		return maps.EqualFunc(a.GetMapValue().GetFields(), b.GetMapValue().GetFields(), storedAlike)
	case a.GetArrayValue() != nil && b.GetArrayValue() != nil:
		return slices.EqualFunc(a.GetArrayValue().GetValues(), b.GetArrayValue().GetValues(), storedAlike)
	case a.GetTimestampValue() != nil && b.GetTimestampValue() != nil:
		return a.GetTimestampValue().AsTime().Truncate(tick).Equal(b.GetTimestampValue().AsTime().Truncate(tick))
	default:
		return proto.Equal(a, b)
	}
}

// segments splits a field path. It takes a malformed one, which no stored document
// can show, for a single name.
func segments(path string) []string {
	if names, err := query.SplitPath(path); err == nil {
		return names
	}
	return []string{path}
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
		paths[i] = query.JoinPath(segments(path)[0])
	}
	slices.Sort(paths)
	return &pb.DocumentMask{FieldPaths: slices.Compact(paths)}
}
