package sharded

import (
	"cmp"
	"context"
	"path"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/wire"
)

// sweepSize is how many expired fences each new one clears away.
const sweepSize = 20

// A version is a shard's count as one commit left it.
type version struct {
	updated time.Time
	count   *pb.Value
}

// findOutcome finds out what became of an attempt whose commit is in doubt. If it applied,
// findOutcome returns the version that it made, or a later one that has headroom.
// Otherwise the error is errDropped, or ErrOutcomeUnknown if there was no telling.
func (a *attempt) findOutcome(ctx context.Context) (version, error) {
	marked, err := a.findMark(ctx)
	switch {
	case err != nil:
		return version{}, retry.Unknown(err)
	case marked == nil:
		return version{}, errDropped
	default:
		return version{marked.GetUpdateTime().AsTime(), a.counter.countIn(marked)}, nil
	}
}

// findMark returns the shard as it stood with the attempt's mark, or nil if it never
// had the mark and now never will.
func (a *attempt) findMark(ctx context.Context) (*pb.Document, error) {
	now, err := a.readShard(ctx, time.Time{})
	if err != nil || a.markIn(now.Doc) == a.id && hasHeadroom(a.counter.countIn(now.Doc)) {
		return now.Doc, err
	}
	first, err := a.readShard(ctx, a.notAppliedAt())
	if err != nil || a.markIn(first.Doc) == a.id {
		return first.Doc, err
	}
	// The request may still be on its way. Once it has a fence, it has either applied or never will.
	if err := a.createFence(ctx, now.ReadTime); err != nil {
		return nil, err
	}
	last, err := a.readShard(ctx, time.Time{})
	if err != nil {
		return nil, err
	}
	return a.earliestWithMark(ctx, first, last)
}

// earliestWithMark looks between two rows of the shard for the version that the attempt
// made. Others may have overwritten its mark since. No mark is written twice, so a span
// that begins and ends with the same one holds no write to the slot, and is skipped.
//
// A shard that was both created and deleted within the span leaves no trace. Its count
// went with it, so sending the amount again orders it after the Delete.
func (a *attempt) earliestWithMark(ctx context.Context, first, last core.Row) (earliest *pb.Document, err error) {
	same := func(older, newer *pb.Document) bool {
		return a.markIn(older) == a.markIn(newer) && older.GetCreateTime().AsTime().Equal(newer.GetCreateTime().AsTime())
	}
	var refusal error
	visit := func(row core.Row) bool {
		if a.markIn(row.Doc) == a.id && (earliest == nil || row.Doc.GetUpdateTime().AsTime().Before(earliest.GetUpdateTime().AsTime())) {
			earliest = row.Doc
		}
		refusal = checkFormat(row.Doc)
		return refusal == nil
	}
	visit(last)
	err = a.counter.client.WalkHistory(ctx, first, last, same, visit)
	return earliest, cmp.Or(err, refusal)
}

// readShard reads the attempt's shard at a past time, or at the present if at is zero.
func (a *attempt) readShard(ctx context.Context, at time.Time) (core.Row, error) {
	row, err := a.counter.client.GetOne(ctx, a.shard, &core.ReadOptions{At: at})
	return row, cmp.Or(err, checkFormat(row.Doc))
}

func (a *attempt) markIn(shard *pb.Document) string {
	return valueIn(shard, ownField, marksField, a.slot).GetStringValue()
}

// createFence stops the attempt from applying any more. now is the server's time.
func (a *attempt) createFence(ctx context.Context, now time.Time) error {
	writes := []*pb.Write{wire.Set(a.fence(), map[string]*pb.Value{formatField: wire.Int(format), expiresField: wire.Time(now.Add(fenceLife))}, nil)}
	for _, old := range a.counter.expiredFences(ctx, now) {
		writes = append(writes, wire.Delete(old.GetName(), nil))
	}
	_, err := a.counter.client.Commit(ctx, writes, nil)
	return err
}

// expiredFences returns some of the fences that are no longer needed at now.
// Clearing them can wait, so a failure here must not leave a count in doubt.
func (c *Counter) expiredFences(ctx context.Context, now time.Time) []*pb.Document {
	q := query.Collection(c.fences.ID)
	q.Where = query.Comparison(query.Field(expiresField), pb.StructuredQuery_FieldFilter_LESS_THAN, wire.Time(now))
	page, _ := c.client.FirstPage(ctx, path.Dir(c.fences.Path), q, &core.ScanOptions{PageSize: sweepSize})
	return page.Docs
}
