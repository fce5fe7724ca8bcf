package migrate

import (
	"context"
	"fmt"
	"path"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/stale"
)

// BackfillInfo is what the stored state tells about a backfill.
type BackfillInfo struct {
	Name string
	// Target is the collection's path. A collection group has "**" before its ID.
	Target string
	// Phase is [Surveying], [Applying] or [Finished].
	Phase Phase
	// Total is how many documents have been listed. Left is how many of them have
	// yet to get the change, including those that have failed.
	Total, Left int
	// UpdateTime is when its state, or a list of what is left, was last written.
	UpdateTime time.Time
	// Err is set for a state that this release cannot read. Only Name and
	// UpdateTime are then filled in.
	Err error
}

// ListBackfills returns the backfills of c's database. It only reads: about one
// document for each 250 that an unfinished backfill has left.
func ListBackfills(ctx context.Context, c *firestorex.Client) ([]BackfillInfo, error) {
	client, err := core.Of(c)
	if err != nil {
		return nil, wrap(err)
	}
	ctx, client = stale.Strong(ctx), client.Own()
	var infos []BackfillInfo
	for page, err := range client.Scan(ctx, rootOf(client), query.Collection(backfillCollection), nil) {
		if err != nil {
			return nil, wrap(fmt.Errorf("listing backfills: %w", err))
		}
		for _, doc := range page.Docs {
			info, err := describeBackfill(ctx, client, doc)
			if err != nil {
				return nil, wrap(fmt.Errorf("listing backfills: %w", err))
			}
			infos = append(infos, info)
		}
	}
	return infos, nil
}

func describeBackfill(ctx context.Context, c *core.Client, doc *pb.Document) (BackfillInfo, error) {
	info := BackfillInfo{Name: path.Base(doc.GetName()), UpdateTime: doc.GetUpdateTime().AsTime()}
	s, err := decodeBackfillState(c, doc)
	if info.Err = wrap(err); err != nil {
		return info, nil
	}
	left, written, err := documentsLeft(ctx, c, doc.GetName(), s)
	info.Target, info.Phase, info.Total, info.Left = s.Target, s.Phase, s.Total, left
	if written.After(info.UpdateTime) {
		info.UpdateTime = written
	}
	return info, err
}

// documentsLeft returns how many of the listed documents have yet to get the change.
// If it has to read the lists for that, it also returns when one was last written.
func documentsLeft(ctx context.Context, c *core.Client, stateName string, s *backfillState) (left int, written time.Time, err error) {
	switch s.Phase {
	case Surveying:
		return s.Total, written, nil
	case Finished:
		return 0, written, nil
	}
	q := query.Collection(listCollection)
	q.Select = query.Select("count", "survey")
	for page, err := range c.Scan(ctx, stateName, q, nil) {
		if err != nil {
			return 0, written, err
		}
		for _, list := range page.Docs {
			if list.GetFields()["survey"].GetIntegerValue() == int64(s.Survey) {
				left += int(list.GetFields()["count"].GetIntegerValue())
			}
			if updated := list.GetUpdateTime().AsTime(); updated.After(written) {
				written = updated
			}
		}
	}
	return left, written, nil
}
