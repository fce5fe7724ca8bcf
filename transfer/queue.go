package transfer

import (
	"context"
	"fmt"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/companion"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/wire"
)

// A job that waits has its order value in a wait record, and not in its item. If the
// application overwrites the item, a consumer moves the value to the record again. It
// notices such an item by its create and update times, which a copy does not keep. So an
// export makes that move in the file, or else the copy would run the job at once.

const (
	maxRememberedIDs = 10_000
	parallelLookups  = 32
)

// waitingJobs is what an export knows of the queues among its documents.
type waitingJobs struct {
	client *core.Client
	// hasRecords tells for a collection ID whether any queue with that ID has a wait record.
	hasRecords map[string]bool
	// orders holds the values taken from items, by the name of their record, which comes later.
	orders map[string]*pb.Value
}

// moveOrders changes docs so that each job that goes on waiting has its order value in its record.
func (w *waitingJobs) moveOrders(ctx context.Context, docs []*pb.Document, snapshot core.ReadOptions) error {
	items, err := w.rewrittenItems(ctx, docs, snapshot)
	if err != nil {
		return fmt.Errorf("looking for queues: %w", err)
	}
	names := make([]string, len(items))
	for i, item := range items {
		names[i] = companion.WaitRecord(item.GetName())
	}
	rows, err := w.client.Own().Get(ctx, names, &snapshot)
	if err != nil {
		return fmt.Errorf("reading wait records: %w", err)
	}
	for i, item := range items {
		record := rows[i].Doc
		field, ok := orderField(record)
		if !ok {
			continue
		}
		if order, ok := wire.Field(item, field); ok && companion.WrittenFor(record, item) && companion.KeepsTime(record, order) {
			if item.Fields = wire.WithField(item.GetFields(), field, nil); !companion.Unset(order) {
				w.orders[names[i]] = order
			}
		}
	}
	for _, doc := range docs {
		if order := w.orders[doc.GetName()]; order != nil {
			doc.Fields[companion.OrderField] = order
			delete(w.orders, doc.GetName())
		}
	}
	return nil
}

// withoutOutdatedRecords returns docs without the wait records of jobs that were deleted, and
// whose ID another job has taken. In a copy, such a record would seem to be the new job's.
func (w *waitingJobs) withoutOutdatedRecords(ctx context.Context, docs []*pb.Document, snapshot core.ReadOptions) ([]*pb.Document, error) {
	var records []*pb.Document
	var items []string
	for _, doc := range docs {
		if item, ok := companion.ItemOf(doc.GetName()); ok && companion.IsWaitRecord(doc) {
			records, items = append(records, doc), append(items, item)
		}
	}
	rows, err := w.client.Own().Get(ctx, items, &snapshot)
	if err != nil {
		return nil, fmt.Errorf("reading the items of wait records: %w", err)
	}
	outdated := map[*pb.Document]bool{}
	for i, record := range records {
		if item := rows[i].Doc; item != nil && !companion.WrittenFor(record, item) {
			// An item that lacks its order field waits by this record, however old that is.
			if field, ok := orderField(record); ok {
				_, outdated[record] = wire.Field(item, field)
			}
		}
	}
	return slices.DeleteFunc(docs, func(doc *pb.Document) bool { return outdated[doc] }), nil
}

// orderField returns the path of the order field that a document names, if it is a wait record.
func orderField(record *pb.Document) ([]string, bool) {
	field, err := query.SplitPath(record.GetFields()[companion.OrderByField].GetStringValue())
	return field, err == nil && companion.IsWaitRecord(record)
}

// rewrittenItems returns those of docs that have been written since they were created, and may have a wait record.
func (w *waitingJobs) rewrittenItems(ctx context.Context, docs []*pb.Document, snapshot core.ReadOptions) ([]*pb.Document, error) {
	if len(w.hasRecords) > maxRememberedIDs {
		clear(w.hasRecords)
	}
	var rewritten []*pb.Document
	var newIDs []string
	for _, doc := range docs {
		if proto.Equal(doc.GetCreateTime(), doc.GetUpdateTime()) || core.CheckIDs(companion.WaitRecord(doc.GetName())) != nil {
			continue
		}
		rewritten = append(rewritten, doc)
		id := wire.CollectionID(doc.GetName())
		if _, known := w.hasRecords[id]; !known {
			w.hasRecords[id], newIDs = false, append(newIDs, id)
		}
	}

	found := make([]bool, len(newIDs))
	var lookups errgroup.Group
	lookups.SetLimit(parallelLookups)
	for i, id := range newIDs {
		lookups.Go(func() error {
			opts := &core.ScanOptions{PageSize: 1, ReadOptions: snapshot}
			for first, err := range w.client.Own().Scan(ctx, w.client.Database()+"/documents", namesOfGroup(id+companion.WaitsSuffix), opts) {
				found[i] = len(first.Docs) > 0
				return err
			}
			return nil
		})
	}
	err := lookups.Wait()
	for i, id := range newIDs {
		w.hasRecords[id] = found[i]
	}
	return slices.DeleteFunc(rewritten, func(doc *pb.Document) bool { return !w.hasRecords[wire.CollectionID(doc.GetName())] }), err
}

// namesOfGroup returns the query for the names of the documents in every collection with this ID.
func namesOfGroup(id string) *pb.StructuredQuery {
	q := query.Collection(id)
	q.From[0].AllDescendants, q.Select = true, query.NamesOnly()
	return q
}
