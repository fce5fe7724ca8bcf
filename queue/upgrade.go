package queue

import (
	"context"
	"errors"
	"path"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/wire"
)

// convertOldWaits replaces a shard's wait records of version 1, whose items stayed
// in the order, with those of today. The caller holds the lease, so no consumer of
// version 1 can write another. Each record goes in the commit that makes its
// successor, so the work can stop and be taken up again at any point.
func (q *Queue) convertOldWaits(ctx context.Context, s shard) error {
	again := func(err error) bool { return isRefusal(err) || errors.Is(err, firestorex.ErrOutcomeUnknown) }
	for page, err := range q.own.Scan(ctx, path.Dir(s.oldWaits), selectAll(s.oldWaits), &core.ScanOptions{PageSize: batchWrites / 3}) {
		if len(page.Docs) == 0 {
			return err
		}
		convert := func(records []*pb.Document) error { return q.convertRecords(ctx, s, records) }
		retry.Isolate(page.Docs, again, convert, func(records []*pb.Document, failure error) {
			for tries := 0; again(failure) && tries < maxRewrites; tries++ {
				failure = convert(records)
			}
			if again(failure) { // the item never holds still, or is too large to wait, so it is ready
				_, failure = q.own.Commit(ctx, []*pb.Write{wire.Delete(records[0].GetName(), nil)}, nil)
			}
			err = errors.Join(err, failure)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (q *Queue) convertRecords(ctx context.Context, s shard, records []*pb.Document) error {
	names := make([]string, len(records))
	for i, record := range records {
		names[i] = s.itemName(record)
	}
	rows, err := q.own.Get(ctx, names, &core.ReadOptions{Mask: q.orderOnly()})
	if err != nil {
		return err
	}
	var writes []*pb.Write
	for i, record := range records {
		writes = append(writes, wire.Delete(record.GetName(), nil))
		// An item that was created after the record is another with the same ID.
		e := q.newEntry(names[i], rows[i].Doc, nil, rows[i].ReadTime)
		if e.ordered && !e.doc.GetCreateTime().AsTime().After(record.GetUpdateTime().AsTime()) {
			w := decodeWait(record)
			w.awaited = true
			writes = append(writes, q.waitWrites(e, w)...)
		}
	}
	_, err = q.own.Commit(ctx, writes, nil)
	return err
}
