package sharded

import (
	"context"
	"fmt"
	"math"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/wire"
	"github.com/firestorex/firestorex/stale"
)

// MaxUnsharded is the most documents that an [UnshardedError] lists.
const MaxUnsharded = 100

// An UnshardedError reports documents that have the timestamp, but no shard number or
// one that is out of range. Its status code is FAILED_PRECONDITION.
type UnshardedError struct {
	// Paths lists the first [MaxUnsharded] of them, such as "trades/t1".
	Paths []string
	// Count is the number found.
	Count int
}

// Error leaves out the paths, since IDs may be personal data.
func (e *UnshardedError) Error() string {
	return fmt.Sprintf("sharded: %d of the documents have no shard number that is in range; UnshardedError.Paths lists them", e.Count)
}

// GRPCStatus gives the code FAILED_PRECONDITION.
func (e *UnshardedError) GRPCStatus() *status.Status {
	return status.New(codes.FailedPrecondition, e.Error())
}

// Verify proves that [Timestamps.Query] leaves out no document of q, which is usually
// a whole collection or collection group. It returns an [*UnshardedError] if any has
// the timestamp but none of t's shard numbers. Call it once every writer stores a
// shard, before you switch your queries over or lower the number of shards.
//
// It costs a read for each document, and writes nothing. Its reads are strong whatever
// ctx says. q may have filters, but no order, cursor, offset or limit.
func (t *Timestamps) Verify(ctx context.Context, c *firestorex.Client, q firestore.Query) error {
	client, err := core.Of(c)
	if err != nil {
		return errs.Prefix("sharded", err)
	}
	req, err := t.request(q)
	if err != nil {
		return errs.Invalid("sharded: %w", err)
	}
	if err := client.CheckDatabase(req.GetParent()); err != nil {
		return errs.Prefix("sharded", err)
	}
	scan := req.GetStructuredQuery()
	if scan.GetLimit() != nil || scan.GetOffset() != 0 || scan.GetFindNearest() != nil {
		return errs.Invalid("sharded: the query has a limit or an offset, so some documents would go unchecked")
	}
	scan.Select = query.Select(query.JoinPath(t.field...), query.JoinPath(t.shardField...))

	found := &UnshardedError{}
	for page, err := range client.Own().Scan(stale.Strong(ctx), req.GetParent(), scan, nil) {
		if err != nil {
			return wrap("verify", err)
		}
		for _, doc := range page.Docs {
			if valueIn(doc, t.field...) == nil || t.isShard(valueIn(doc, t.shardField...)) {
				continue
			}
			if found.Count++; len(found.Paths) < MaxUnsharded {
				found.Paths = append(found.Paths, wire.Relative(doc.GetName()))
			}
		}
	}
	if found.Count > 0 {
		return found
	}
	return nil
}

// isShard reports whether v is one of t's shard numbers. To a query, 2.0 equals 2.
func (t *Timestamps) isShard(v *pb.Value) bool {
	n := math.NaN()
	switch v := v.GetValueType().(type) {
	case *pb.Value_IntegerValue:
		n = float64(v.IntegerValue)
	case *pb.Value_DoubleValue:
		n = v.DoubleValue
	}
	return 0 <= n && n < float64(t.shards) && n == math.Trunc(n)
}
