package queue

import (
	"context"
	"fmt"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/wire"
)

// commitOnce makes a commit that leaves a receipt in a shard, and so applies
// once and always has a known outcome.
func (q *Queue) commitOnce(ctx context.Context, c *core.Client, s shard, writes ...*pb.Write) (*pb.CommitResponse, error) {
	return c.Commit(ctx, writes, &core.CommitOptions{Receipts: wire.Relative(s.receipts)})
}

// purger is the part of a lane that deletes expired receipts, so that they do
// not pile up in a database with no TTL policy.
type purger struct {
	purging  bool
	purgedTo *pb.Cursor
}

func (l *lane) startPurge(ctx context.Context) {
	if l.purging {
		return
	}
	l.purging = true
	from, now := l.purgedTo, l.serverNow()
	l.spawn(func() func() {
		to, err := l.purge(ctx, l.shard, from, now)
		if err != nil && ctx.Err() == nil {
			l.report(fmt.Errorf("deleting expired receipts: %w", err))
		}
		return func() { l.purging, l.purgedTo = false, to }
	})
}

// purge deletes the receipts after from that have expired by now, and returns
// how far it got.
func (q *Queue) purge(ctx context.Context, s shard, from *pb.Cursor, now time.Time) (*pb.Cursor, error) {
	order := ascending(core.ReceiptExpiry)
	end := &pb.Cursor{Values: []*pb.Value{wire.Time(now)}}
	for {
		p, err := q.list(ctx, s.receipts, &pb.StructuredQuery{OrderBy: order, StartAt: from, EndAt: end}, batchWrites)
		if err != nil || len(p.docs) == 0 {
			return from, err
		}
		writes := make([]*pb.Write, len(p.docs))
		for i, doc := range p.docs {
			writes[i] = wire.Delete(doc.GetName(), nil)
		}
		if _, err := q.own.Commit(ctx, writes, nil); err != nil {
			return from, err
		}
		last, _ := query.Position(order, p.docs[len(p.docs)-1])
		if from = (&pb.Cursor{Values: last}); !p.more {
			return from, nil
		}
	}
}
