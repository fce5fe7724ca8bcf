package sharded

import (
	"context"
	"errors"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/wire"
)

// Delete removes the shards in one transaction, which takes the total to zero.
// An Add that overlaps it counts as coming before or after it, and the counter
// can be used again. A shard that holds other fields too, such as another
// counter's, loses only this counter's field. The document that the counter
// lies under is left alone.
func (c *Counter) Delete(ctx context.Context) error {
	inDoubt := false
	err := c.repeatIfDropped(ctx, func(ctx context.Context) error {
		err := c.client.RunTransaction(ctx, c.deleteShards)
		if errors.Is(err, retry.ErrOutcomeUnknown) {
			// A repeat is harmless, and its locks keep this commit from landing after it.
			inDoubt = true
			return errDropped
		}
		return err
	})
	switch {
	case err == nil:
		return nil
	case inDoubt:
		return wrap("delete", retry.Unknown(err))
	default:
		return wrap("delete", err)
	}
}

func (c *Counter) deleteShards(ctx context.Context, tx *core.Tx) error {
	shards, err := c.lockShards(ctx, tx)
	if err != nil {
		return err
	}
	for _, shard := range shards {
		write, others := wire.Delete(shard.GetName(), nil), shard.GetFields()
		delete(others, c.field)
		if delete(others, ownField); len(others) > 0 {
			write = wire.Set(shard.GetName(), nil, wire.IfExists(true))
			write.UpdateMask = &pb.DocumentMask{FieldPaths: []string{query.JoinPath(c.field)}}
		}
		if err := tx.Write(write); err != nil {
			return err
		}
	}
	return nil
}
