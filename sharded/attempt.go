package sharded

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/wire"
	"github.com/firestorex/firestorex/stale"
)

// An attempt is one commit that changes the count. An increment cannot be sent twice,
// so each attempt carries two things by which its outcome can be found later:
//
//   - A mark. The attempt's random ID is written to a slot of the shard along with the
//     count, so finding the mark proves that the commit applied.
//   - A condition that there is no fence, which is a document named after that ID.
//     Creating the fence makes sure that a request still on its way never applies.
//
// Marks overwrite each other and the condition stores nothing, so a process that adds
// and exits leaves nothing to clean up.
type attempt struct {
	counter *Counter
	shard   string // its full name
	id      string
	slot    string
	// notAppliedAt returns a server time from before the attempt was sent.
	notAppliedAt func() time.Time
}

// errDropped marks a lost commit that it is safe to make again.
var errDropped = errs.Errorf(codes.Unavailable, "the commit was lost on its way")

func (c *Counter) newAttempt(shard string) *attempt {
	return &attempt{counter: c, shard: shard, id: ids.New(), slot: slotName(rand.IntN(markSlots)), notAppliedAt: c.client.StartOfHistory()}
}

// fence returns the full name of the document whose existence stops the attempt.
func (a *attempt) fence() string { return a.counter.fences.Path + "/" + a.id }

// unlessFenced returns the write that makes a commit fail if the attempt has a fence.
func (a *attempt) unlessFenced() *pb.Write { return wire.Require(a.fence(), wire.IfExists(false)) }

// increment makes one attempt to add a small amount, without reading anything first.
func (c *Counter) increment(ctx context.Context, n int64) error {
	ctx = stale.Strong(ctx)
	a := c.newAttempt(c.anyShard())
	after, err := a.send(ctx, n)
	if errors.Is(err, retry.ErrOutcomeUnknown) {
		after, err = a.findOutcome(ctx)
	}
	if err != nil || hasHeadroom(after.count) {
		return err
	}
	return a.repair(ctx, after, n)
}

// send commits the increment, and returns the version of the shard that it made.
func (a *attempt) send(ctx context.Context, n int64) (version, error) {
	marks := wire.Map(map[string]*pb.Value{a.slot: wire.String(a.id)})
	write := wire.Set(a.shard, map[string]*pb.Value{ownField: wire.Map(map[string]*pb.Value{marksField: marks})}, nil)
	write.UpdateMask = &pb.DocumentMask{FieldPaths: []string{query.JoinPath(ownField, marksField, a.slot)}}
	write.UpdateTransforms = []*pb.DocumentTransform_FieldTransform{a.counter.incrementBy(n), {
		FieldPath:     query.JoinPath(ownField, formatField),
		TransformType: &pb.DocumentTransform_FieldTransform_Maximum{Maximum: wire.Int(format)},
	}}
	reply, err := a.counter.client.Commit(ctx, []*pb.Write{write, a.unlessFenced()}, &core.CommitOptions{ReturnAborts: true})
	if err != nil {
		return version{}, err
	}
	results := reply.GetWriteResults()
	if len(results) == 0 || len(results[0].GetTransformResults()) == 0 {
		return version{}, retry.Unknown(errors.New("the reply lacks the new count"))
	}
	return version{results[0].GetUpdateTime().AsTime(), results[0].GetTransformResults()[0]}, nil
}

// repeatIfDropped runs try until it ends with something other than errDropped.
func (c *Counter) repeatIfDropped(ctx context.Context, try func(context.Context) error) error {
	ctx = stale.Strong(ctx)
	for loop := c.client.Backoff(); ; {
		err := try(ctx)
		if !errors.Is(err, errDropped) {
			return err
		}
		if err := loop.Wait(ctx, err); err != nil {
			return err
		}
	}
}

func (c *Counter) incrementBy(n int64) *pb.DocumentTransform_FieldTransform {
	return &pb.DocumentTransform_FieldTransform{
		FieldPath:     query.JoinPath(c.field),
		TransformType: &pb.DocumentTransform_FieldTransform_Increment{Increment: wire.Int(n)},
	}
}
