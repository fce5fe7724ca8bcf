package sharded

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/internal/hint"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/transport"
	"github.com/firestorex/firestorex/internal/wire"
	"github.com/firestorex/firestorex/stale"
)

// An attempt is one commit that changes the count. An increment cannot be sent
// twice, so each attempt carries what it takes to learn its fate:
//
//   - a mark: its random ID, written to a slot of the shard along with the count;
//   - a guard: the condition that no fence document has that ID.
//
// A lost reply is settled by looking for the mark, and a lost request by
// creating the fence. Marks overwrite each other and guards store nothing, so a
// process that adds and exits leaves nothing to clean up.
type attempt struct {
	counter *Counter
	shard   *firestore.DocumentRef
	id      string
	slot    string
	began   time.Time
}

// errDropped marks a lost commit that it is safe to make again.
var errDropped = status.Error(codes.Unavailable, "the commit was lost on its way")

func (c *Counter) newAttempt(shard *firestore.DocumentRef) *attempt {
	return &attempt{counter: c, shard: shard, id: ids.New(), slot: slotName(rand.IntN(markSlots)), began: time.Now()}
}

// fence returns the document whose existence stops the attempt.
func (a *attempt) fence() *firestore.DocumentRef { return a.counter.fences.Doc(a.id) }

// increment makes one attempt to add a small amount, without reading anything first.
func (c *Counter) increment(ctx context.Context, n int64) error {
	ctx = hint.Own(stale.Strong(ctx))
	a := c.newAttempt(c.anyShard())
	after, err := a.send(hint.Reroutes(ctx), n)
	if errors.Is(err, retry.ErrOutcomeUnknown) {
		after, err = a.settle(ctx)
	}
	if err != nil || roomy(after.count) {
		return err
	}
	return a.repair(after, n)
}

// send commits the increment, and returns the version of the shard that it made.
func (a *attempt) send(ctx context.Context, n int64) (version, error) {
	marks := wire.Map(map[string]*pb.Value{a.slot: wire.String(a.id)})
	increment := wire.Set(a.shard.Path, map[string]*pb.Value{ownField: wire.Map(map[string]*pb.Value{marksField: marks})}, nil)
	increment.UpdateMask = &pb.DocumentMask{FieldPaths: []string{query.JoinPath(ownField, marksField, a.slot)}}
	increment.UpdateTransforms = []*pb.DocumentTransform_FieldTransform{incrementBy(a.counter.field, n), {
		FieldPath:     query.JoinPath(ownField, formatField),
		TransformType: &pb.DocumentTransform_FieldTransform_Maximum{Maximum: wire.Int(format)},
	}}
	// Deleting a document that must not exist is the one write that only checks.
	guard := wire.Delete(a.fence().Path, wire.IfExists(false))
	reply, err := wire.Commit(ctx, a.counter.client, increment, guard)
	if err != nil {
		return version{}, err
	}
	results := reply.GetWriteResults()
	if len(results) == 0 || len(results[0].GetTransformResults()) == 0 {
		return version{}, retry.Unknown(errors.New("the reply lacks the new count"))
	}
	return version{since: results[0].GetUpdateTime().AsTime(), count: number(results[0].GetTransformResults()[0])}, nil
}

// persist runs try until it ends with something other than errDropped.
func (c *Counter) persist(ctx context.Context, try func(context.Context) error) error {
	ctx = hint.Own(stale.Strong(ctx))
	loop := transport.Of(c.client.Raw()).Policy.Loop()
	for {
		err := try(ctx)
		if !errors.Is(err, errDropped) {
			return err
		}
		if err := loop.Wait(ctx, err); err != nil {
			return err
		}
	}
}

func incrementBy(field string, n int64) *pb.DocumentTransform_FieldTransform {
	return &pb.DocumentTransform_FieldTransform{
		FieldPath:     query.JoinPath(field),
		TransformType: &pb.DocumentTransform_FieldTransform_Increment{Increment: wire.Int(n)},
	}
}

// number returns a numeric value as the SDK would decode it.
func number(v *pb.Value) any {
	if double, ok := v.GetValueType().(*pb.Value_DoubleValue); ok {
		return double.DoubleValue
	}
	return v.GetIntegerValue()
}
