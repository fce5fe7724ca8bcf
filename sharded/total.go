package sharded

import (
	"context"
	"math"
	"math/big"
	"path"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/query"
)

// Value returns the total, for one billed read. Under a context from package
// stale it is the total at that snapshot.
//
// It fails with [ErrOverflow] or [ErrInexact] rather than return a wrapped,
// saturated or rounded total. To be sure of that it reads every shard if the
// total is beyond ±2^62, or if another program has stored a double.
func (c *Counter) Value(ctx context.Context) (int64, error) {
	sum, _, err := c.client.Aggregate(ctx, path.Dir(c.shards.Path), query.Collection(c.shards.ID), query.Sum(query.Field(query.JoinPath(c.field))), nil)
	if err != nil {
		return 0, wrap("sum", err)
	}
	if hasHeadroom(sum) {
		return sum.GetIntegerValue(), nil
	}

	shards, err := c.readShards(ctx, nil)
	if err != nil {
		return 0, wrap("sum", err)
	}
	total, err := c.total(shards)
	if err != nil {
		return 0, err
	}
	if !total.IsInt64() {
		return 0, ErrOverflow
	}
	for _, shard := range shards {
		if atLimit(c.countIn(shard)) {
			return 0, ErrInexact
		}
	}
	return total.Int64(), nil
}

// readShards reads every shard from one snapshot, or in tx if that is not nil.
func (c *Counter) readShards(ctx context.Context, tx *core.Tx) (shards []*pb.Document, err error) {
	for row, err := range c.client.Query(ctx, path.Dir(c.shards.Path), query.Resumable(query.Collection(c.shards.ID)), &core.ReadOptions{Tx: tx}) {
		if err != nil {
			return nil, err
		}
		if row.Doc != nil {
			shards = append(shards, row.Doc)
		}
	}
	return shards, nil
}

// total sums the counts exactly as they are stored.
func (c *Counter) total(shards []*pb.Document) (*big.Int, error) {
	total := new(big.Int)
	for _, shard := range shards {
		count, ok := whole(c.countIn(shard))
		if !ok {
			return nil, ErrInexact
		}
		total.Add(total, count)
	}
	return total, nil
}

// whole returns a stored count as an integer, if it is one. As for SUM and
// increment, what is not a number counts as zero.
func whole(count *pb.Value) (*big.Int, bool) {
	double := count.GetDoubleValue()
	switch {
	case double == 0:
		return big.NewInt(count.GetIntegerValue()), true
	case math.IsNaN(double):
		return nil, false
	default:
		n, accuracy := big.NewFloat(double).Int(nil)
		return n, accuracy == big.Exact
	}
}

// atLimit reports whether an increment that gave count may have been cut short.
func atLimit(count *pb.Value) bool {
	return math.Abs(count.GetDoubleValue()) >= 1<<53 || count.GetIntegerValue() == math.MaxInt64 || count.GetIntegerValue() == math.MinInt64
}
