package queue

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/internal/companion"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/wire"
)

// An EnqueueOption adjusts one new job. See [At] and [Key].
type EnqueueOption func(*enqueueOptions)

type enqueueOptions struct {
	at    time.Time
	key   string
	keyed bool
}

// At makes a job wait until the server's clock reaches t. A running consumer
// starts it within about a second of then, and it costs nothing in the meantime.
// A time that has passed by the caller's clock, or the zero time, means now. The job
// keeps its time if its document is updated or written again.
func At(t time.Time) EnqueueOption { return func(o *enqueueOptions) { o.at = t } }

// Key names a job. While a job with that key waits or runs, another is not
// added, and the call returns [ErrDuplicate]. The key is free again once its job
// is handled, cancelled or a dead letter. It also serves [Queue.Cancel] and
// [Queue.Reschedule].
//
// Any text but "" is a key. Jobs with a key all go to the first shard, so that
// they stay unique whatever [Options.Shards] each producer has.
func Key(key string) EnqueueOption { return func(o *enqueueOptions) { o.key, o.keyed = key, true } }

// Enqueue adds an item and returns its document. data is a struct or a map, and
// is stored by the client's codec. If its order field is missing, nil or the
// zero time, that field becomes the server's time. With [ErrDuplicate], the
// document is that of the job which has the key.
//
// The item is added exactly once, even if the reply is lost and a consumer has
// deleted the item by the time the write is sent again. That takes a receipt:
// one more write, which a consumer deletes a day later. A client that has
// [firestorex.Config.Receipts] keeps it with its others.
func (q *Queue) Enqueue(ctx context.Context, data any, opts ...EnqueueOption) (*firestore.DocumentRef, error) {
	job, err := q.newJob(data, opts)
	if err == nil {
		err = commitOnce(ctx, q.client, job.shard, job.writes...)
	}
	if job.keyed && errors.Is(err, core.ErrConflict) {
		err = ErrDuplicate
	}
	return q.enqueued(job, err)
}

// EnqueueTx is like [Queue.Enqueue], but the item is added if and when tx
// commits. With a [Key], it reads in tx whether the key is free, also after
// writes. After [ErrDuplicate], tx is unharmed and can go on.
func (q *Queue) EnqueueTx(tx *firestore.Transaction, data any, opts ...EnqueueOption) (*firestore.DocumentRef, error) {
	attempt, err := q.client.Tx(tx)
	if err != nil {
		return q.enqueued(newJob{}, err)
	}
	job, err := q.newJob(data, opts)
	if err == nil && job.keyed {
		err = q.checkKeyIsFree(attempt.Context(), job.name, attempt.Writes(), attempt)
	}
	for i := 0; err == nil && i < len(job.writes); i++ {
		err = attempt.Write(job.writes[i])
	}
	return q.enqueued(job, err)
}

// enqueued returns the results of an Enqueue method.
func (q *Queue) enqueued(job newJob, err error) (ref *firestore.DocumentRef, _ error) {
	if err == nil || errors.Is(err, ErrDuplicate) {
		ref = q.client.SDK().Doc(wire.Relative(job.name))
	}
	if err != nil {
		err = fmt.Errorf("queue: enqueuing: %w", err)
	}
	return ref, err
}

// commitOnce makes a commit that leaves a receipt in a shard, and so applies
// once and always has a known outcome.
func commitOnce(ctx context.Context, c *core.Client, s shard, writes ...*pb.Write) error {
	_, err := c.Commit(ctx, writes, &core.CommitOptions{Receipts: wire.Relative(s.receipts)})
	return err
}

// A newJob is an item that is about to be added.
type newJob struct {
	name   string
	shard  shard
	keyed  bool
	writes []*pb.Write // the item's, then its wait record's if it is scheduled
}

func (q *Queue) newJob(data any, opts []EnqueueOption) (job newJob, err error) {
	var o enqueueOptions
	for _, apply := range opts {
		if apply == nil {
			return job, errs.Invalid("an option is nil")
		}
		apply(&o)
	}
	if job.keyed = o.keyed; job.keyed {
		job.shard = q.shard(0)
		if job.name, err = q.keyedName(o.key); err != nil {
			return job, err
		}
	} else {
		job.shard = q.shard(rand.N(q.opts.Shards))
		job.name = job.shard.items + "/" + ids.New()
	}

	create, err := q.client.Codec().Set(job.name, data)
	if err != nil {
		return job, err
	}
	create.CurrentDocument = wire.IfExists(false)
	if err := q.stamp(create); err != nil {
		return job, err
	}
	job.writes = []*pb.Write{create}
	if o.at.After(time.Now()) {
		record, err := q.schedule(create, o.at)
		if err != nil {
			return job, err
		}
		job.writes = append(job.writes, record)
	}
	return job, nil
}

// stamp has the server set the order field, unless write gives it a value.
func (q *Queue) stamp(write *pb.Write) error {
	given := func(field []string) (value *pb.Value, ok bool) {
		value, _ = wire.Field(write.GetUpdate(), field)
		return value, !companion.Unset(value) || slices.ContainsFunc(write.UpdateTransforms, transformOf(query.JoinPath(field...)))
	}
	for n := 1; n < len(q.field); n++ {
		if value, ok := given(q.field[:n]); ok && value.GetMapValue() == nil {
			return errs.Invalid("the order field lies inside %q, which is not a map", query.JoinPath(q.field[:n]...))
		}
	}
	if _, ok := given(q.field); !ok {
		write.UpdateTransforms = append(write.UpdateTransforms, &pb.DocumentTransform_FieldTransform{
			FieldPath: q.opts.OrderBy,
			TransformType: &pb.DocumentTransform_FieldTransform_SetToServerValue{
				SetToServerValue: pb.DocumentTransform_FieldTransform_REQUEST_TIME,
			},
		})
	}
	return nil
}

func transformOf(fieldPath string) func(*pb.DocumentTransform_FieldTransform) bool {
	return func(t *pb.DocumentTransform_FieldTransform) bool { return t.GetFieldPath() == fieldPath }
}

// schedule moves the order field, be it a value or a transform, out of the write
// that creates an item, and returns the write of the wait record that holds it.
func (q *Queue) schedule(create *pb.Write, due time.Time) (*pb.Write, error) {
	if err := checkDue(due); err != nil {
		return nil, err
	}
	doc, err := wire.Unpack(create.GetUpdate())
	if err != nil {
		return nil, err
	}
	order, _ := wire.Field(doc, q.field)
	doc.Fields = wire.WithField(doc.GetFields(), q.field, nil)
	create.Operation = &pb.Write_Update{Update: doc}
	record := wire.Set(companion.WaitRecord(doc.GetName()), wait{due: due}.encode(q.opts.OrderBy, order), nil)
	var kept []*pb.DocumentTransform_FieldTransform
	for _, t := range create.GetUpdateTransforms() {
		if rest, ok := cutPath(t.GetFieldPath(), q.opts.OrderBy); ok {
			t.FieldPath = orderField + rest
			record.UpdateTransforms = append(record.UpdateTransforms, t)
		} else {
			kept = append(kept, t)
		}
	}
	create.UpdateTransforms = kept
	return record, nil
}

// cutPath reports whether a field path is outer or lies inside it, and returns what follows outer.
func cutPath(fieldPath, outer string) (rest string, ok bool) {
	rest, ok = strings.CutPrefix(fieldPath, outer)
	return rest, ok && (rest == "" || rest[0] == '.')
}

func checkDue(t time.Time) error {
	if !timestamppb.New(t).IsValid() {
		return errs.Invalid("the job's time is after the year 9999")
	}
	return nil
}
