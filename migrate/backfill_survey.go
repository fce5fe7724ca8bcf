package migrate

import (
	"context"
	"fmt"
	"iter"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/subtree"
	"github.com/firestorex/firestorex/internal/wire"
)

const (
	// One page of the survey is stored by one commit.
	surveyPageSize  = 8000
	surveyPageBytes = 1 << 20
	// A list is rewritten by every commit of its documents, so it is kept small.
	listSize  = 250
	listBytes = 64 << 10
)

// survey stores the paths of the query's results in lists, and returns the state
// once that is complete. No document is changed before then, so the function
// cannot move a document to a part of the query that is yet to be read.
func (b *backfill) survey(ctx context.Context, s *backfillState) (*backfillState, error) {
	for s.Phase == Surveying {
		if !s.Snapshot.IsZero() && s.readTime.Sub(s.Snapshot) > historyKept {
			s.Survey, s.Total, s.Lists, s.Cursor, s.Snapshot = s.Survey+1, 0, 0, nil, time.Time{}
		}
		err := b.surveyRest(ctx, s)
		if mustReadAgain(err) {
			s, err = b.load(ctx)
		}
		if err != nil {
			return nil, err
		}
	}
	b.count(func(stats *BackfillStats) { stats.Total = s.Total })
	return s, nil
}

// surveyRest goes on from where s stands. It saves each page's lists and the
// position after them in one commit.
func (b *backfill) surveyRest(ctx context.Context, s *backfillState) error {
	for page, err := range b.scanNames(ctx, s) {
		if err != nil {
			return err
		}
		var writes []*pb.Write
		for _, l := range b.listsOf(page, s) {
			writes = append(writes, l.write(l.paths))
		}
		if s.Cursor, err = proto.Marshal(page.End); err != nil {
			return err
		}
		if b.orderedByField() && s.Snapshot.IsZero() {
			s.Snapshot = page.ReadTime
		}
		if !page.More {
			s.Phase, s.Cursor, s.Snapshot = Applying, nil, time.Time{}
		}
		if err := b.save(ctx, s, writes...); err != nil {
			return err
		}
		b.count(func(stats *BackfillStats) { stats.Total = s.Total })
	}
	return nil
}

// unstoredLists yields the lists that a survey would make, for a dry run.
func (b *backfill) unstoredLists(ctx context.Context, _ *backfillState) iter.Seq2[*todoList, error] {
	return func(yield func(*todoList, error) bool) {
		s := &backfillState{}
		for page, err := range b.scanNames(ctx, s) {
			if err != nil {
				yield(nil, err)
				return
			}
			lists := b.listsOf(page, s)
			b.count(func(stats *BackfillStats) { stats.Total = s.Total })
			for _, l := range lists {
				if !yield(l, nil) {
					return
				}
			}
		}
	}
}

// orderedByField reports whether a write can move a document within the query's
// order. The survey then reads one snapshot, so that it meets each document once.
func (b *backfill) orderedByField() bool { return len(b.query.GetOrderBy()) > 1 }

// scanNames yields the results that s has not listed yet, without their fields.
func (b *backfill) scanNames(ctx context.Context, s *backfillState) iter.Seq2[core.Page, error] {
	return func(yield func(core.Page, error) bool) {
		q := query.Copy(b.query)
		q.Select = subtree.NamesOnly()
		if len(s.Cursor) > 0 {
			if q.StartAt, q.Offset = (&pb.Cursor{}), 0; proto.Unmarshal(s.Cursor, q.StartAt) != nil {
				yield(core.Page{}, refusef("the state document is not a backfill's state"))
				return
			}
		}
		if q.GetLimit() != nil {
			q.Limit = wrapperspb.Int32(q.GetLimit().GetValue() - int32(s.Total))
		}
		opts := &core.ScanOptions{PageSize: surveyPageSize, PageBytes: surveyPageBytes, OneSnapshot: b.orderedByField()}
		opts.At, opts.Packed = s.Snapshot, true
		for page, err := range b.client.Own().Scan(ctx, b.parent, q, opts) {
			if err != nil {
				err = fmt.Errorf("listing documents: %w", err)
			}
			if !yield(page, err) {
				return
			}
		}
	}
}

// listsOf deals the documents of a page into lists in scattered order, and counts both in s.
func (b *backfill) listsOf(page core.Page, s *backfillState) []*todoList {
	paths := make([]string, len(page.Docs))
	for i, doc := range page.Docs {
		paths[i] = wire.Relative(doc.GetName())
	}
	scatter(paths)
	var lists []*todoList
	for len(paths) > 0 {
		n := 0
		for size := 0; n < min(len(paths), listSize) && size < listBytes; n++ {
			size += len(paths[n])
		}
		lists = append(lists, &todoList{name: b.listName(s.Lists), paths: paths[:n:n], survey: s.Survey, listed: page.ReadTime})
		paths, s.Lists, s.Total = paths[n:], s.Lists+1, s.Total+n
	}
	return lists
}
