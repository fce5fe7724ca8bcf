package queue

import (
	"context"
	"path"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/wire"
)

// The queue reads and writes protos, not snapshots, since it needs documents'
// sizes and must copy their values exactly.

const (
	pageItems = 1000
	pageBytes = 4 << 20
)

// A page is what one read returned. Reading stops once it holds pageBytes.
type page struct {
	docs     []*pb.Document
	missing  []string // names that a get did not find
	readTime time.Time
	bytes    int
	more     bool // a query may have further results
}

func (p *page) add(doc *pb.Document) {
	if doc != nil {
		p.docs = append(p.docs, doc)
		p.bytes += proto.Size(doc)
	}
}

// full reports whether reading should stop.
func (p *page) full() bool { return p.bytes >= pageBytes }

// list runs sq on the collection with this full name, for up to limit results.
func (q *Queue) list(ctx context.Context, collection string, sq *pb.StructuredQuery, limit int) (page, error) {
	sq.From = []*pb.StructuredQuery_CollectionSelector{{CollectionId: path.Base(collection)}}
	first, err := q.own.FirstPage(ctx, path.Dir(collection), sq, &core.ScanOptions{PageSize: limit, PageBytes: pageBytes})
	p := page{readTime: first.ReadTime, more: first.More}
	for _, doc := range first.Docs {
		p.add(doc)
	}
	return p, err
}

// each calls visit with the documents of a collection, until it returns false.
func (q *Queue) each(ctx context.Context, collection string, visit func(*pb.Document) bool) error {
	var start *pb.Cursor
	for {
		p, err := q.list(ctx, collection, &pb.StructuredQuery{OrderBy: ascending(firestore.DocumentID), StartAt: start}, pageItems)
		if err != nil {
			return err
		}
		for _, doc := range p.docs {
			if !visit(doc) {
				return nil
			}
			start = &pb.Cursor{Values: []*pb.Value{wire.Reference(doc.GetName())}}
		}
		if !p.more {
			return nil
		}
	}
}

// get reads documents by their full names, in no particular order.
func (q *Queue) get(ctx context.Context, names ...string) (page, error) {
	var p page
	for row, err := range q.own.GetEach(ctx, names, nil) {
		if err != nil {
			return page{}, err
		}
		if p.readTime = row.ReadTime; row.Doc == nil {
			p.missing = append(p.missing, row.Name)
		}
		if p.add(row.Doc); p.full() {
			break
		}
	}
	return p, nil
}
