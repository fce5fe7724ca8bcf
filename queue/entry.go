package queue

import (
	"context"
	"maps"
	"path"
	"slices"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/wire"
)

// An item that must wait, because it is scheduled, snoozed or to be retried,
// stays in its collection, but its order field moves to a wait record with the
// same ID. So the ordered query returns only the items that are ready, and a
// query of the records returns only those that are due. Neither pays for the rest.
//
// Deleting the item still cancels it. Writing it again with an order field makes
// it a new, ready item. In both cases the record no longer applies, and is
// deleted when it falls due.

// The fields of a wait record that are queried or transformed.
const (
	dueField     = "due"
	awaitedField = "awaited"
	orderField   = "order"
)

// A wait is the content of a wait record, apart from the item's order value.
type wait struct {
	due      time.Time // on the server's clock
	failures int
	crashes  int  // how many of the latest failures ended their process
	awaited  bool // Drain waits for it, as it does for retries and snoozes
}

func (w wait) encode(order *pb.Value) map[string]*pb.Value {
	fields := map[string]*pb.Value{
		"version":  wire.Int(formatVersion),
		dueField:   wire.Time(w.due.Truncate(time.Microsecond)),
		"failures": wire.Int(w.failures),
		"crashes":  wire.Int(w.crashes),
	}
	if w.awaited {
		fields[awaitedField] = boolValue(true)
	}
	if order != nil {
		fields[orderField] = order
	}
	return fields
}

func decodeWait(record *pb.Document) wait {
	fields := record.GetFields()
	return wait{
		due:      fields[dueField].GetTimestampValue().AsTime(),
		failures: int(fields["failures"].GetIntegerValue()),
		crashes:  int(fields["crashes"].GetIntegerValue()),
		awaited:  fields[awaitedField].GetBooleanValue(),
	}
}

func boolValue(b bool) *pb.Value {
	return &pb.Value{ValueType: &pb.Value_BooleanValue{BooleanValue: b}}
}

// recordName returns the name of the wait record of the item with this full name.
func recordName(item string) string { return path.Dir(item) + waitsSuffix + "/" + path.Base(item) }

// itemName returns the name of the item that a record in any collection of s is about.
func (s shard) itemName(record *pb.Document) string {
	return s.items + "/" + path.Base(record.GetName())
}

// An entry is what was stored under one item's name when it was read.
type entry struct {
	name     string
	doc      *pb.Document // nil if there is no item
	record   *pb.Document // nil if there is none, or it was not read
	readTime time.Time
	ordered  bool // doc has the order field
	waiting  bool // doc lacks it, and record applies to doc
	wait          // from record, if the item is waiting
}

func (q *Queue) newEntry(name string, doc, record *pb.Document, readTime time.Time) entry {
	e := entry{name: name, doc: doc, record: record, readTime: readTime}
	if doc == nil {
		return e
	}
	_, e.ordered = wire.Field(doc, q.field)
	if e.waiting = !e.ordered && record.GetFields()[orderField] != nil; e.waiting {
		e.wait = decodeWait(record)
	}
	return e
}

// exists reports whether there is an item to handle, now or later.
func (e entry) exists() bool { return e.ordered || e.waiting }

// sameItem reports whether other is e's item, and not a later one with its ID.
func (e entry) sameItem(other entry) bool {
	return other.exists() && sameTime(e.doc.GetCreateTime(), other.doc.GetCreateTime())
}

// sameVersion reports whether nothing that a commit for e depends on has changed in other.
func (e entry) sameVersion(other entry) bool {
	return sameTime(e.doc.GetUpdateTime(), other.doc.GetUpdateTime()) &&
		(e.ordered || sameTime(e.record.GetUpdateTime(), other.record.GetUpdateTime()))
}

// content returns the item as its producer wrote it, with the order field in place.
func (q *Queue) content(e entry) *pb.Document {
	if !e.waiting {
		return e.doc
	}
	doc := wire.Shallow(e.doc)
	doc.Fields = withField(doc.GetFields(), q.field, e.record.GetFields()[orderField])
	return doc
}

// withField returns a copy of fields that has value at a path, or nothing there if value is nil.
func withField(fields map[string]*pb.Value, at []string, value *pb.Value) map[string]*pb.Value {
	changed := make(map[string]*pb.Value, len(fields)+1)
	maps.Copy(changed, fields)
	switch {
	case len(at) > 1:
		changed[at[0]] = wire.Map(withField(fields[at[0]].GetMapValue().GetFields(), at[1:], value))
	case value == nil:
		delete(changed, at[0])
	default:
		changed[at[0]] = value
	}
	return changed
}

// waitWrites returns the writes that make an item wait, if it is still as e saw it.
func (q *Queue) waitWrites(e entry, w wait) []*pb.Write {
	if e.waiting {
		fields := w.encode(e.record.GetFields()[orderField])
		return []*pb.Write{wire.Set(e.record.GetName(), fields, wire.IfUnchanged(e.record.GetUpdateTime()))}
	}
	order, _ := query.Lookup(e.doc.GetFields(), q.opts.OrderBy)
	removeOrder := wire.Set(e.name, nil, wire.IfUnchanged(e.doc.GetUpdateTime()))
	removeOrder.UpdateMask = &pb.DocumentMask{FieldPaths: []string{q.opts.OrderBy}}
	return []*pb.Write{removeOrder, wire.Set(recordName(e.name), w.encode(order), nil)}
}

// deleteWrites returns the writes that delete an item and its record, if they are still as e saw them.
func (e entry) deleteWrites() []*pb.Write {
	var writes []*pb.Write
	if e.exists() {
		writes = append(writes, wire.Delete(e.name, wire.IfUnchanged(e.doc.GetUpdateTime())))
	}
	if e.ordered && e.record != nil {
		// The record does not apply, and whoever makes it apply also changes the item.
		return append(writes, wire.Delete(e.record.GetName(), nil))
	} else if e.record != nil {
		return append(writes, wire.Delete(e.record.GetName(), wire.IfUnchanged(e.record.GetUpdateTime())))
	}
	return writes
}

// loadOptions adjust [Queue.load].
type loadOptions struct {
	core.ReadOptions
	// records holds the wait records that are known already, by the name of their item.
	records map[string]*pb.Document
	// maxBytes, unless zero, lets the load leave items out once it has read this much.
	maxBytes int
}

// load reads items and their wait records, and returns them by name.
//
// The records are read first. Whoever makes an item wait writes its record in the same
// commit, so a record that seems to have no item either has none or has changed since,
// and can safely be deleted on condition that it is unchanged.
func (q *Queue) load(ctx context.Context, names []string, opts loadOptions) (map[string]entry, error) {
	records := map[string]*pb.Document{}
	maps.Copy(records, opts.records)
	readRecords := func(items []string) error {
		recordNames := make([]string, len(items))
		for i, item := range items {
			recordNames[i] = recordName(item)
		}
		rows, err := q.own.Get(ctx, recordNames, &core.ReadOptions{Tx: opts.Tx, At: opts.At})
		for i, row := range rows {
			records[items[i]] = row.Doc
		}
		return err
	}
	if err := readRecords(slices.DeleteFunc(slices.Clone(names), func(name string) bool { return records[name] != nil })); err != nil {
		return nil, err
	}

	var rows []core.Row
	var newer []string // items that were written after their record, which may be out of date
	size := 0
	for row, err := range q.own.GetEach(ctx, names, &opts.ReadOptions) {
		if err != nil {
			return nil, err
		}
		if record := records[row.Name]; record != nil && row.Doc.GetUpdateTime().AsTime().After(record.GetUpdateTime().AsTime()) {
			newer = append(newer, row.Name)
		}
		if rows, size = append(rows, row), size+proto.Size(row.Doc); opts.maxBytes > 0 && size >= opts.maxBytes {
			break
		}
	}
	if err := readRecords(newer); err != nil {
		return nil, err
	}

	entries := make(map[string]entry, len(rows))
	for _, row := range rows {
		if record := records[row.Name]; record != nil {
			if err := checkFormat(record, formatVersion); err != nil {
				return nil, err
			}
		}
		entries[row.Name] = q.newEntry(row.Name, row.Doc, records[row.Name], row.ReadTime)
	}
	return entries, nil
}

// loadOne is [Queue.load] for one item.
func (q *Queue) loadOne(ctx context.Context, name string, tx *core.Tx) (entry, error) {
	entries, err := q.load(ctx, []string{name}, loadOptions{ReadOptions: core.ReadOptions{Tx: tx}})
	return entries[name], err
}

// orderOnly is the mask for reading an item without its payload.
func (q *Queue) orderOnly() *pb.DocumentMask {
	return &pb.DocumentMask{FieldPaths: []string{q.opts.OrderBy}}
}
