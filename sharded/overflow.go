package sharded

import (
	"context"
	"errors"
	"math/big"
	"slices"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/wire"
)

// Firestore's increment saturates an integer and rounds a double, and reports neither.
// So only small amounts are sent as increments, and shards are kept far enough from
// the limits to absorb any number of them that can be in flight.
const (
	maxSmall = 10_000_000_000_000
	// A shard whose count lies within headroomLimit of zero has headroom.
	headroomLimit = 1 << 62
	// minLevelShards is how many shards it takes to hold any int64 and keep headroom.
	minLevelShards = 4
)

func small(n int64) bool { return -maxSmall <= n && n <= maxSmall }

// hasHeadroom reports whether count is an integer with room for further increments.
func hasHeadroom(count *pb.Value) bool {
	n, ok := count.GetValueType().(*pb.Value_IntegerValue)
	return ok && -headroomLimit < n.IntegerValue && n.IntegerValue < headroomLimit
}

// An overflowRule says what a rewrite does when the total leaves int64.
type overflowRule bool

const (
	refuseOverflow overflowRule = true
	keepOverflow   overflowRule = false
)

// repair follows an increment of n that left its shard without headroom, or a double.
// It levels the shards, and adds whatever the increment cut off. An increment is cut
// off only on a shard that another program has filled to the limit.
func (a *attempt) repair(ctx context.Context, after version, n int64) error {
	ctx = context.WithoutCancel(ctx) // half an Add must not be left behind because its callers have gone
	missing := big.NewInt(0)
	if atLimit(after.count) {
		before, err := a.readShard(ctx, after.updated.Add(-time.Microsecond))
		if err != nil {
			return retry.Unknown(err)
		}
		from, fromWhole := whole(a.counter.countIn(before.Doc))
		to, toWhole := whole(after.count)
		if !fromWhole || !toWhole {
			return retry.Unknown(ErrInexact)
		}
		missing.Sub(from, to).Add(missing, big.NewInt(n))
	}
	if missing.Int64() == n {
		return a.counter.rewrite(ctx, n, refuseOverflow)
	}
	// With nothing missing the Add is done, and the next one can level instead.
	if err := a.counter.rewrite(ctx, missing.Int64(), keepOverflow); err != nil && missing.Sign() != 0 {
		return retry.Unknown(err)
	}
	return nil
}

// rewrite adds n exactly once, in a transaction that levels the shards.
func (c *Counter) rewrite(ctx context.Context, n int64, rule overflowRule) error {
	return c.repeatIfDropped(ctx, func(ctx context.Context) error {
		a := c.newAttempt(c.shard(0))
		err := c.client.RunTransaction(ctx, func(ctx context.Context, tx *core.Tx) error {
			shards, err := c.lockShards(ctx, tx)
			if err != nil {
				return err
			}
			old, err := c.total(shards)
			if err != nil {
				return err
			}
			total := new(big.Int).Add(old, big.NewInt(n))
			if rule == refuseOverflow && !total.IsInt64() && total.CmpAbs(old) > 0 {
				return ErrOverflow
			}
			return a.level(tx, shards, total)
		})
		if errors.Is(err, retry.ErrOutcomeUnknown) {
			_, err = a.findOutcome(ctx)
		}
		return err
	})
}

// lockShards reads every shard in tx.
func (c *Counter) lockShards(ctx context.Context, tx *core.Tx) ([]*pb.Document, error) {
	shards, err := c.readShards(ctx, tx)
	for _, shard := range shards {
		if err := checkFormat(shard); err != nil {
			return nil, err
		}
	}
	return shards, err
}

// level divides total evenly among the shards.
func (a *attempt) level(tx *core.Tx, shards []*pb.Document, total *big.Int) error {
	c := a.counter
	var names []string
	for i := range int64(minLevelShards) {
		names = append(names, c.shard(i))
	}
	for _, shard := range shards {
		if !slices.Contains(names[:minLevelShards], shard.GetName()) {
			names = append(names, shard.GetName())
		}
	}
	// The mark goes in every slot. An attempt that is still in doubt must then look in
	// the history, where it sees the count as it left it and not as it was levelled.
	marks := map[string]*pb.Value{}
	for i := range markSlots {
		marks[slotName(i)] = wire.String(a.id)
	}
	own := wire.Map(map[string]*pb.Value{formatField: wire.Int(format), marksField: wire.Map(marks)})
	left := new(big.Int).Set(total)
	for i, name := range names {
		share := new(big.Int).Quo(left, big.NewInt(int64(len(names)-i)))
		if !share.IsInt64() {
			return ErrOverflow
		}
		left.Sub(left, share)
		write := wire.Set(name, map[string]*pb.Value{c.field: wire.Int(share.Int64()), ownField: own}, nil)
		write.UpdateMask = &pb.DocumentMask{FieldPaths: []string{query.JoinPath(c.field), ownField}}
		if err := tx.Write(write); err != nil {
			return err
		}
	}
	return tx.Write(a.unlessFenced())
}
