package advisor

import (
	"bytes"
	"encoding/binary"
	"math"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/redact"
	"github.com/firestorex/firestorex/internal/wire"
)

// Limits on the fields that are tracked for one collection.
const (
	maxFields    = 100
	maxMapKeys   = 20 // a larger map is taken for data, not for structure
	maxDepth     = 3
	maxFieldName = 64
	maxValueKey  = 32
)

// largeArrayOrMap is the size from which an array or a map is costly to index.
const largeArrayOrMap = 100

// A field records what has been written to one field of a collection.
type field struct {
	children map[string]*field
	// costReason says why an index on the field costs more than most, or is "".
	costReason string

	sequenceDetector sequenceDetector
	inSequence       bool // the values were found to rise or fall during the present rateSample
	writes           rateCounter
}

// A fieldTracker records the values of one write in its collection's fields.
type fieldTracker struct {
	*Advisor
	call *call
	coll *collection
	name docName
	now  time.Time
	// busy says that the writes under this document's parent are near
	// sequentialIndexRate. That limit applies to each parent separately.
	busy bool
}

// A keyRange is the writes to one collection under one parent.
type keyRange struct {
	writes   rateCounter
	lastBusy time.Time // when they were last near sequentialIndexRate
}

func (a *Advisor) trackFields(c *call, coll *collection, name docName, w *pb.Write) {
	r := a.ranges.at(hash(name.parent))
	// Bulk writes that are paced at or below the limit cannot exceed it.
	paced := c.RampRate > 0 && c.RampRate <= sequentialIndexRate
	if sample, _ := r.writes.add(c.end, nearSequentialIndexRate); sample.exceeded && !paced {
		r.lastBusy = c.end
	}
	t := fieldTracker{a, c, coll, name, c.end, c.end.Sub(r.lastBusy) <= sustainedFor}
	var path [maxDepth]string
	t.walk(&coll.fields, path[:0], w.GetUpdate().GetFields())
	for _, transform := range w.GetUpdateTransforms() {
		if transform.GetSetToServerValue() == pb.DocumentTransform_FieldTransform_REQUEST_TIME {
			t.serverTime(query.Segments(transform.GetFieldPath()))
		}
	}
}

// child returns the field with a name among siblings, or nil if it is not tracked.
func (t *fieldTracker) child(siblings *map[string]*field, name string, depth int) *field {
	if depth == 0 && t.call.personalFields[name] {
		return nil // the name, or one below it, may be a piece of an address
	}
	if f := (*siblings)[name]; f != nil {
		return f
	}
	if t.coll.fieldCount >= maxFields || len(name) > maxFieldName || depth >= maxDepth || depth > 0 && len(*siblings) >= maxMapKeys {
		return nil
	}
	shown := redact.Name(name)
	if shown != name || name == "" {
		return nil
	}
	if *siblings == nil {
		*siblings = map[string]*field{}
	}
	t.coll.fieldCount++
	(*siblings)[shown] = &field{}
	return (*siblings)[shown]
}

func (t *fieldTracker) walk(siblings *map[string]*field, path []string, values map[string]*pb.Value) {
	for name, value := range values {
		if f := t.child(siblings, name, len(path)); f != nil {
			t.value(f, append(path, name), value)
		}
	}
}

func (t *fieldTracker) value(f *field, path []string, value *pb.Value) {
	switch v := value.GetValueType().(type) {
	case *pb.Value_IntegerValue:
		t.number(f, path, v.IntegerValue)
	case *pb.Value_DoubleValue:
		t.number(f, path, int64(math.Float64bits(math.Abs(v.DoubleValue)))) // ordered as the magnitudes are
	case *pb.Value_TimestampValue:
		at := v.TimestampValue.AsTime()
		if at.Sub(t.now) > time.Minute {
			f.costReason = "holds times in the future, as a TTL field does"
		}
		t.number(f, path, at.UnixMicro())
	case *pb.Value_StringValue:
		if len(v.StringValue) > maxIndexedValue {
			f.costReason = "holds long strings"
		}
		t.buffer = append(t.buffer[:0], v.StringValue[:min(len(v.StringValue), maxValueKey)]...)
		t.checkOrder(f, path, t.buffer, compareIDs)
	case *pb.Value_BytesValue:
		if len(v.BytesValue) > maxIndexedValue {
			f.costReason = "holds long byte strings"
		}
	case *pb.Value_ArrayValue:
		if len(v.ArrayValue.GetValues()) >= largeArrayOrMap {
			f.costReason = "holds large arrays"
		}
	case *pb.Value_MapValue:
		if size := len(v.MapValue.GetFields()); size >= largeArrayOrMap {
			f.costReason = "holds large maps"
		} else if size <= maxMapKeys && !wire.IsVector(v.MapValue) {
			t.walk(&f.children, path, v.MapValue.GetFields())
		}
	}
}

// serverTime records a server timestamp. The request does not hold its value,
// which always rises, so a count stands in for it.
func (t *fieldTracker) serverTime(path []string) {
	var f *field
	siblings := &t.coll.fields
	for depth, name := range path {
		if f = t.child(siblings, name, depth); f == nil {
			return
		}
		siblings = &f.children
	}
	t.number(f, path, int64(f.sequenceDetector.keys))
}

func (t *fieldTracker) number(f *field, path []string, n int64) {
	t.buffer = binary.BigEndian.AppendUint64(t.buffer[:0], uint64(n)^1<<63)
	t.checkOrder(f, path, t.buffer, compareNumbers)
}

func compareNumbers(a, b []byte) (order int, related bool) { return bytes.Compare(a, b), true }

// checkOrder takes the next value of a field, as a key that sorts like it, and
// reports an indexed field whose values are in sequence at a high rate.
func (t *fieldTracker) checkOrder(f *field, path []string, key []byte, compare func(a, b []byte) (int, bool)) {
	if f.sequenceDetector.add(key, compare) != "" {
		f.inSequence, f.costReason = true, "rises or falls with every write"
	}
	sample, done := f.writes.add(t.now, nearSequentialIndexRate)
	if !done {
		return
	}
	if sample.exceeded && f.inSequence && t.busy && t.catalog.LeadsAnIndex(t.name.collection, query.JoinPath(path...)) {
		t.report(RuleSequentialIndex, fieldPlace(t.name.collection, path),
			"Exempt the field from indexing. If queries need its order, shard it with package sharded and deploy the indexes that it asks for.",
			"Values in sequence were written %v. An index on such a field caps the collection at 500 writes a second.", sample)
	}
	f.inSequence = false
}
