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
			writes = append(writes, l.write(l.paths, nil))
		}
		if s.Cursor, err = proto.Marshal(page.End); err != nil {
			return err
		}
		if b.surveysOneSnapshot() && s.Snapshot.IsZero() {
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

// surveysOneSnapshot reports whether the survey must read one snapshot to meet each
// document once: a write could move it within the query's order, or between its parts.
func (b *backfill) surveysOneSnapshot() bool {
	return len(b.plan.Query.GetOrderBy()) > 1 || len(b.parts) > 1
}

// scanNames yields the results that s has not listed yet, without their fields.
func (b *backfill) scanNames(ctx context.Context, s *backfillState) iter.Seq2[core.Page, error] {
	return func(yield func(core.Page, error) bool) {
		q := query.Copy(b.plan.Query)
		q.Select = query.NamesOnly()
		if len(s.Cursor) > 0 {
			if q.StartAt, q.Offset = (&pb.Cursor{}), 0; proto.Unmarshal(s.Cursor, q.StartAt) != nil {
				yield(core.Page{}, refusef("the state document is not a backfill's state"))
				return
			}
		}
		if q.GetLimit() != nil {
			q.Limit = wrapperspb.Int32(q.GetLimit().GetValue() - int32(s.Total))
		}
		for page, err := range b.pages(ctx, q, core.ReadOptions{At: s.Snapshot, Packed: true}) {
			if err != nil {
				err = fmt.Errorf("listing documents: %w", err)
			}
			if !yield(page, err) {
				return
			}
		}
	}
}

// pages yields the results of q, which has the filter of the backfill's query.
func (b *backfill) pages(ctx context.Context, q *pb.StructuredQuery, read core.ReadOptions) iter.Seq2[core.Page, error] {
	if len(b.parts) == 1 {
		q.Where = b.parts[0].GetWhere()
		opts := &core.ScanOptions{ReadOptions: read, PageSize: surveyPageSize, PageBytes: surveyPageBytes, OneSnapshot: b.surveysOneSnapshot()}
		return b.client.Own().Scan(ctx, b.plan.Parent, q, opts)
	}
	merged := b.plan.Copy()
	merged.Query, merged.Read = query.Resumable(q), read
	return func(yield func(core.Page, error) bool) {
		page, size := core.Page{}, 0
		for row, err := range merged.Rows(ctx) {
			if err != nil {
				yield(core.Page{}, err)
				return
			}
			if size >= surveyPageBytes {
				page.End, err = query.After(merged.Query.GetOrderBy(), page.Docs[len(page.Docs)-1])
				if page.More = true; !yield(page, err) || err != nil {
					return
				}
				page, size = core.Page{}, 0
			}
			page.Docs, page.ReadTime, size = append(page.Docs, row.Doc), row.ReadTime, size+proto.Size(row.Doc)
		}
		yield(page, nil)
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
