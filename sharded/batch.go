package sharded

import (
	"context"
	"errors"
	"iter"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/coalesce"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/retry"
)

// maxBatch is how many calls may share a commit. It keeps the sum of their
// small amounts far inside a shard's headroom.
const maxBatch = 10_000

// A counterKey is the same for every Counter that adds to the same total.
type counterKey struct{ shards, field string }

// An addition is one call of Add.
type addition struct {
	counter *Counter
	n       int64
}

type (
	addBatcher = coalesce.Batcher[counterKey, addition, struct{}]
	addBatch   = coalesce.Batch[addition, struct{}]
	addCall    = coalesce.Call[addition, struct{}]
)

// clientBatcher belongs to a client, so that all its Counters share their commits.
type clientBatcher struct {
	once    sync.Once
	batcher *addBatcher
}

func batcherOf(c *core.Client) *addBatcher {
	state := core.State[clientBatcher](c)
	state.once.Do(func() {
		state.batcher = coalesce.New(coalesce.Options[counterKey, addition, struct{}]{
			Serve:  func(_ counterKey, batches iter.Seq[*addBatch]) { sendBatches(c, batches) },
			Caller: c.Caller, Timeout: c.Timeout(), MaxBatch: maxBatch,
		})
	})
	return state.batcher
}

// addInBatch adds n as part of the next commit. A counter sends one commit at a time,
// and each takes the calls that are waiting, so batches grow with the load.
func (c *Counter) addInBatch(ctx context.Context, n int64) error {
	if n == 0 && ctx.Err() == nil {
		return nil
	}
	_, err := batcherOf(c.client).Submit(ctx, counterKey{c.shards.Path, c.field}, addition{c, n}).Wait()
	return err
}

// sendBatches commits each batch. One that a busy shard refused, or that was lost on
// its way, is merged with the calls that have come since, and goes to another shard.
func sendBatches(client *core.Client, batches iter.Seq[*addBatch]) {
	loop := client.Backoff()
	for batch := range batches {
		calls := batch.Calls
		if large := slices.IndexFunc(calls, func(c *addCall) bool { return !small(c.In.n) }); large >= 0 {
			calls = calls[:max(large, 1)] // an amount that is not small goes alone
		}
		err := batch.Write(calls, func(ctx context.Context) error { return commitAdditions(ctx, calls) })
		if failure := err; small(calls[0].In.n) && (errors.Is(err, errDropped) || status.Code(err) == codes.Aborted) && retry.Transient(err) {
			if err = batch.Request(calls, func(ctx context.Context) error { return loop.Wait(ctx, failure) }); err == nil {
				continue
			}
		}
		if !errors.Is(err, coalesce.ErrCallerLeft) {
			batch.Answer(calls, struct{}{}, err)
			loop.Progress()
		}
	}
}

func commitAdditions(ctx context.Context, calls []*addCall) error {
	var sum int64
	for _, call := range calls {
		sum += call.In.n
	}
	switch first := calls[0].In; {
	case sum == 0:
		return nil
	case small(first.n):
		return first.counter.increment(ctx, sum)
	default:
		return first.counter.rewrite(ctx, sum, refuseOverflow)
	}
}
