package queue

import (
	"context"
	"maps"
	"path"
	"slices"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/companion"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/wire"
)

// An item that must wait, because it is scheduled, snoozed or to be retried,
// stays in its collection, but its order field moves to a wait record with the
// same ID. So the ordered query returns only the items that are ready, and a
// query of the records returns only those that are due. Neither pays for the rest.
//
// Users can still write to an item that waits:
//
//   - Deleting it cancels it. Its record no longer applies, and is deleted when it falls due.
//   - Giving it an order value ends a snooze or the wait for a retry. Null and the zero time
//     do not count, since a struct that was read while the item waited holds one of those.
//   - No write to the same document changes a scheduled job's time, or clears an item's crashes.

// The fields of a wait record that are queried or transformed.
const (
	dueField     = "due"
	awaitedField = companion.AwaitedField
	orderField   = companion.OrderField
)

// A wait is the content of a wait record, apart from the item's order value.
type wait struct {
	due      time.Time // on the server's clock
	failures int
	crashes  int  // how many of the latest attempts in a row ended with their process
	awaited  bool // Drain waits for it, as it does for retries and snoozes
}

// encode returns the fields of the record. order, unless nil, is the value that the item had at orderBy.
func (w wait) encode(orderBy string, order *pb.Value) map[string]*pb.Value {
	fields := map[string]*pb.Value{
		"version":  wire.Int(formatVersion),
		dueField:   wire.Time(w.due.Truncate(time.Microsecond)),
		"failures": wire.Int(w.failures),
		"crashes":  wire.Int(w.crashes),

		companion.OrderByField: wire.String(orderBy),
	}
	if w.awaited {
		fields[awaitedField] = wire.Bool(true)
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
	early    bool // a write gave doc the order field again, but it must go on waiting
	waiting  bool // doc lacks the order field, and record applies to doc
	wait          // from record, if that still counts
}

func (q *Queue) newEntry(name string, doc, record *pb.Document, readTime time.Time) entry {
	e := entry{name: name, doc: doc, record: record, readTime: readTime}
	if doc == nil {
		return e
	}
	order, ordered := wire.Field(doc, q.field)
	if e.ordered = ordered; record.GetFields()[orderField] == nil {
		return e
	}
	w := decodeWait(record)
	if !ordered {
		e.waiting, e.wait = true, w
		return e
	}
	keepsTime := companion.KeepsTime(record, order)
	if companion.WrittenFor(record, doc) && (keepsTime || w.crashes > 0) {
		e.wait, e.early = w, keepsTime && w.due.After(readTime)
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
	doc.Fields = wire.WithField(doc.GetFields(), q.field, e.record.GetFields()[orderField])
	return doc
}

// waitWrites returns the writes that make an item wait, if it is still as e saw it.
func (q *Queue) waitWrites(e entry, w wait) []*pb.Write {
	if e.waiting {
		fields := w.encode(q.opts.OrderBy, e.record.GetFields()[orderField])
		return []*pb.Write{wire.Set(e.record.GetName(), fields, wire.IfUnchanged(e.record.GetUpdateTime()))}
	}
	order, _ := query.Lookup(e.doc.GetFields(), q.opts.OrderBy)
	if e.early && companion.Unset(order) {
		order = e.record.GetFields()[orderField]
	}
	removeOrder := wire.Set(e.name, nil, wire.IfUnchanged(e.doc.GetUpdateTime()))
	removeOrder.UpdateMask = &pb.DocumentMask{FieldPaths: []string{q.opts.OrderBy}}
	return []*pb.Write{removeOrder, wire.Set(companion.WaitRecord(e.name), w.encode(q.opts.OrderBy, order), nil)}
}

// deleteWrites returns the writes that delete an item and its record, if they are still as e saw them.
func (e entry) deleteWrites() []*pb.Write {
	var writes []*pb.Write
	if e.exists() {
		writes = append(writes, wire.Delete(e.name, wire.IfUnchanged(e.doc.GetUpdateTime())))
	}
	if e.ordered && e.record != nil {
		// Whoever makes the item wait again also changes the item, so its condition covers both.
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
	unknown := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return records[name] != nil })
	recordOpts := &core.ReadOptions{At: opts.At}
	if err := q.readRecords(ctx, unknown, recordOpts, records); err != nil {
		return nil, err
	}

	var rows []core.Row
	var newer []string // items whose record may have been written since it was read
	size := 0
	for row, err := range q.own.GetEach(ctx, names, &opts.ReadOptions) {
		if err != nil {
			return nil, err
		}
		record := records[row.Name]
		_, ordered := wire.Field(row.Doc, q.field)
		if (record != nil || !ordered) && row.Doc.GetUpdateTime().AsTime().After(record.GetUpdateTime().AsTime()) {
			newer = append(newer, row.Name)
		}
		if rows, size = append(rows, row), size+proto.Size(row.Doc); opts.maxBytes > 0 && size >= opts.maxBytes {
			break
		}
	}
	if err := q.readRecords(ctx, newer, recordOpts, records); err != nil {
		return nil, err
	}

	entries := make(map[string]entry, len(rows))
	for _, row := range rows {
		e, err := q.checkedEntry(row.Name, row.Doc, records[row.Name], row.ReadTime)
		if err != nil {
			return nil, err
		}
		entries[row.Name] = e
	}
	return entries, nil
}

// checkedEntry is [Queue.newEntry] for a record whose version has not been checked.
func (q *Queue) checkedEntry(name string, doc, record *pb.Document, readTime time.Time) (e entry, err error) {
	if record != nil {
		err = checkFormat(record, formatVersion)
	}
	return q.newEntry(name, doc, record, readTime), err
}

// readRecords reads the wait records of items into a map by the name of their item.
func (q *Queue) readRecords(ctx context.Context, items []string, opts *core.ReadOptions, into map[string]*pb.Document) error {
	names := make([]string, len(items))
	for i, item := range items {
		names[i] = companion.WaitRecord(item)
	}
	rows, err := q.own.Get(ctx, names, opts)
	for i, row := range rows {
		into[items[i]] = row.Doc
	}
	return err
}

// entriesOf returns the entries for a page of ordered items. Only an item that has been
// written since it was created can have a record that counts, so only those are read.
func (q *Queue) entriesOf(ctx context.Context, page core.Page) ([]entry, error) {
	var changed []string
	for _, doc := range page.Docs {
		if !sameTime(doc.GetCreateTime(), doc.GetUpdateTime()) {
			changed = append(changed, doc.GetName())
		}
	}
	records := map[string]*pb.Document{}
	err := q.readRecords(ctx, changed, nil, records)
	entries := make([]entry, len(page.Docs))
	for i := 0; i < len(entries) && err == nil; i++ {
		doc := page.Docs[i]
		entries[i], err = q.checkedEntry(doc.GetName(), doc, records[doc.GetName()], page.ReadTime)
	}
	return entries, err
}

// loadOne is [Queue.load] for one item, as it was at a time. The zero time means now.
func (q *Queue) loadOne(ctx context.Context, name string, at time.Time) (entry, error) {
	entries, err := q.load(ctx, []string{name}, loadOptions{ReadOptions: core.ReadOptions{At: at}})
	return entries[name], err
}

// orderOnly is the mask for reading an item without its payload.
func (q *Queue) orderOnly() *pb.DocumentMask {
	return &pb.DocumentMask{FieldPaths: []string{q.opts.OrderBy}}
}
