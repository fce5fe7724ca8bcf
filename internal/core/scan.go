package core

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/firestorex/firestorex/internal/query"
)

const (
	defaultPageSize  = 1000
	defaultPageBytes = 4 << 20
)

// ScanOptions adjust [Client.Scan].
type ScanOptions struct {
	ReadOptions
	// PageSize is the most documents on a page. The default is 1,000.
	PageSize int
	// PageBytes ends a page once its documents are this large. The default is 4 MiB.
	PageBytes int
	// OneSnapshot reads every page at the time of the first, which the service
	// keeps for an hour. Otherwise each page is read as a query of its own would be.
	OneSnapshot bool
}

// A Page is the result of one request of a scan.
type Page struct {
	Docs     []*pb.Document
	ReadTime time.Time
	// End is the position after the last document so far, from which the scan can
	// go on later as the query's StartAt. It is the StartAt itself until there is one.
	End *pb.Cursor
	// More reports whether further results may follow.
	More bool
}

// Scan reads the results of q a page at a time, and holds no stream open while
// the caller works on a page, so the caller may take any time. It yields at least
// one page, and an error ends the sequence.
//
// The query's order is made explicit and total, so the pages join exactly on
// every edition. A projection gains the order fields. Cursors, Offset and Limit are honoured.
func (c *Client) Scan(ctx context.Context, parent string, q *pb.StructuredQuery, opts *ScanOptions) iter.Seq2[Page, error] {
	return func(yield func(Page, error) bool) {
		o, q := *cmp.Or(opts, &ScanOptions{}), query.Resumable(q)
		for limit := q.GetLimit(); ; {
			size := int32(cmp.Or(o.PageSize, defaultPageSize))
			if limit != nil {
				size = min(size, limit.GetValue())
			}
			next := query.Copy(q)
			next.Limit = wrapperspb.Int32(size)
			page, err := c.readPage(ctx, parent, next, &o)
			if limit != nil {
				limit = wrapperspb.Int32(limit.GetValue() - int32(len(page.Docs)))
				page.More = page.More && limit.GetValue() > 0
			}
			if !yield(page, err) || !page.More {
				return
			}
			q.StartAt, q.Offset = page.End, 0
			if o.OneSnapshot && o.At.IsZero() {
				o.At = page.ReadTime
			}
		}
	}
}

// FirstPage returns the first page of [Client.Scan].
func (c *Client) FirstPage(ctx context.Context, parent string, q *pb.StructuredQuery, opts *ScanOptions) (page Page, err error) {
	for page, err = range c.Scan(ctx, parent, q, opts) {
		break
	}
	return page, err
}

func (c *Client) readPage(ctx context.Context, parent string, q *pb.StructuredQuery, opts *ScanOptions) (Page, error) {
	page := Page{End: q.GetStartAt()}
	room := cmp.Or(opts.PageBytes, defaultPageBytes)
	for row, err := range c.Query(ctx, parent, q, &opts.ReadOptions) {
		if err != nil {
			return Page{}, err
		}
		if page.ReadTime = row.ReadTime; row.Doc == nil {
			continue
		}
		page.Docs = append(page.Docs, row.Doc)
		if room -= proto.Size(row.Doc); room <= 0 {
			break
		}
	}
	if len(page.Docs) == 0 {
		return page, nil
	}
	end, err := query.After(q.GetOrderBy(), page.Docs[len(page.Docs)-1])
	if err != nil {
		return Page{}, err
	}
	page.End = end
	page.Docs, page.More = slices.Clip(page.Docs), room <= 0 || len(page.Docs) == int(q.GetLimit().GetValue())
	return page, nil
}
