package codec

import (
	"math"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/wire"
)

// Written returns the document that a read would return just after w, given the
// server's result for it. w must replace the whole document, as one from
// [Codec.Set] without a merge does. The server does not report when a document
// was created, so CreateTime is set only if w required that there was none.
func Written(w *pb.Write, result *pb.WriteResult) (*pb.Document, error) {
	if w.GetUpdate() == nil || w.GetUpdateMask() != nil {
		return nil, invalidf("Written needs a write that replaces a whole document")
	}
	transforms, results := w.GetUpdateTransforms(), result.GetTransformResults()
	if len(transforms) != len(results) {
		return nil, invalidf("the write has %d transforms, and its result has %d", len(transforms), len(results))
	}
	doc := &pb.Document{Name: w.GetUpdate().GetName(), UpdateTime: result.GetUpdateTime()}
	if exists, ok := w.GetCurrentDocument().GetConditionType().(*pb.Precondition_Exists); ok && !exists.Exists {
		doc.CreateTime = doc.UpdateTime
	}
	entries := wire.Packed(w.GetUpdate())
	wire.SetPacked(doc, entries)
	if len(transforms) == 0 {
		return doc, nil
	}

	// Decode only the top-level fields that the transforms change.
	changed := map[string]*pb.Value{}
	for i, t := range transforms {
		path, err := query.SplitPath(t.GetFieldPath())
		if err != nil {
			return nil, invalidf("%v", err)
		}
		if changed[path[0]] == nil {
			changed[path[0]], _ = wire.Field(doc, path[:1])
		}
		changed = wire.WithField(changed, path, transformed(t, results[i]))
	}
	last := wire.Packed(&pb.Document{Fields: changed})
	merged := make([]byte, 0, len(entries)+len(last))
	for r := wire.NewReader(entries); ; {
		rest := r.Rest()
		name, _, ok := r.NextEntry(wire.DocumentEntries)
		if !ok {
			break
		}
		if changed[string(name)] == nil {
			merged = append(merged, rest[:len(rest)-len(r.Rest())]...)
		}
	}
	wire.SetPacked(doc, append(merged, last...))
	return doc, nil
}

// transformed returns what t leaves in a field that had no value. The server
// reports that, except for the transforms of arrays.
func transformed(t *pb.DocumentTransform_FieldTransform, result *pb.Value) *pb.Value {
	if t.GetAppendMissingElements() == nil && t.GetRemoveAllFromArray() == nil {
		return result
	}
	array, seen := &pb.ArrayValue{}, map[string]bool{}
	for _, element := range t.GetAppendMissingElements().GetValues() {
		key, _ := proto.MarshalOptions{Deterministic: true}.Marshal(normalizeNumbers(proto.CloneOf(element)))
		if !seen[string(key)] {
			seen[string(key)], array.Values = true, append(array.Values, element)
		}
	}
	return &pb.Value{ValueType: &pb.Value_ArrayValue{ArrayValue: array}}
}

// normalizeNumbers gives numbers that the server takes as equal, such as 3 and 3.0, one spelling.
func normalizeNumbers(v *pb.Value) *pb.Value {
	if x, ok := v.GetValueType().(*pb.Value_DoubleValue); ok {
		if n, whole := wholeNumber(x.DoubleValue); whole {
			v.ValueType = &pb.Value_IntegerValue{IntegerValue: n}
		} else if math.IsNaN(x.DoubleValue) {
			x.DoubleValue = math.NaN()
		}
	}
	for _, element := range v.GetArrayValue().GetValues() {
		normalizeNumbers(element)
	}
	for _, value := range v.GetMapValue().GetFields() {
		normalizeNumbers(value)
	}
	return v
}
