// Package subtree lists every document under a collection or a document, at
// any depth and whether or not the documents between them exist.
//
// It uses a query for all descendants that names no collection. Such a query
// can filter and order by document name only, which is enough: names compare
// segment by segment, so a subtree is one unbroken range of them.
package subtree

import (
	"context"
	"iter"
	"strings"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/wire"
	"github.com/firestorex/firestorex/stale"
)

// lowestID sorts before every other document ID.
const lowestID = "/__id-9223372036854775808__"

// A Range is a part of a subtree, in the order of names. Its reads ignore a
// stale context, since callers delete or copy what they find.
type Range struct {
	parent   string // the document or database that the query runs under
	root     string // the full name of the collection or document
	from, to *pb.Cursor
}

// Collection returns the range of the documents in the collection with this
// full name, and under them.
func Collection(name string) Range {
	return Range{
		parent: name[:strings.LastIndexByte(name, '/')],
		root:   name,
		from:   cursor(name+lowestID, true),
		to:     cursor(name+"\x00"+lowestID, true), // no collection ID lies between
	}
}

// Below returns the range of the documents in the subcollections of the
// document with this full name.
func Below(name string) Range { return Range{parent: name, root: name} }

// From returns the part of r from the document with this full name on.
func (r Range) From(name string) Range {
	r.from = cursor(name, true)
	return r
}

// After returns the part of r after the document with this full name.
func (r Range) After(name string) Range {
	r.from = cursor(name, false)
	return r
}

// Through returns the part of r up to and including the named document.
func (r Range) Through(name string) Range {
	r.to = cursor(name, false)
	return r
}

// Scan yields the whole documents of r, as [core.Client.Scan] does.
func (r Range) Scan(ctx context.Context, c *core.Client, opts *core.ScanOptions) iter.Seq2[core.Page, error] {
	return r.scan(ctx, c, nil, opts)
}

// Names yields the full names of the documents in r, in pages of pageSize. A
// shorter page is the last, and may be empty.
func (r Range) Names(ctx context.Context, c *core.Client, pageSize int) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		const noByteLimit = 1 << 30
		for page, err := range r.scan(ctx, c, query.NamesOnly(), &core.ScanOptions{PageSize: pageSize, PageBytes: noByteLimit}) {
			names := make([]string, len(page.Docs))
			for i, doc := range page.Docs {
				names[i] = doc.GetName()
			}
			if !yield(names, err) {
				return
			}
		}
	}
}

// FirstNames returns the first page of [Range.Names].
func (r Range) FirstNames(ctx context.Context, c *core.Client, limit int) (names []string, err error) {
	for names, err = range r.Names(ctx, c, limit) {
		break
	}
	return names, err
}

// Query returns the query for these fields of the documents in r, or for all
// fields if that is nil, and the name that it runs under. It has no order yet.
func (r Range) Query(fields *pb.StructuredQuery_Projection) (parent string, q *pb.StructuredQuery) {
	return r.parent, &pb.StructuredQuery{
		Select:  fields,
		From:    []*pb.StructuredQuery_CollectionSelector{{AllDescendants: true}},
		StartAt: r.from,
		EndAt:   r.to,
	}
}

func (r Range) scan(ctx context.Context, c *core.Client, fields *pb.StructuredQuery_Projection, opts *core.ScanOptions) iter.Seq2[core.Page, error] {
	parent, q := r.Query(fields)
	prefix := r.root + "/"
	return func(yield func(core.Page, error) bool) {
		for page, err := range c.Own().Scan(stale.Strong(ctx), parent, q, opts) {
			for _, doc := range page.Docs {
				// Callers delete what is listed, so a server's mistake must go no further.
				if !strings.HasPrefix(doc.GetName(), prefix) {
					yield(core.Page{}, errs.Errorf(codes.Internal, "the server listed a document outside the range that it was asked for"))
					return
				}
			}
			if !yield(page, err) {
				return
			}
		}
	}
}

func cursor(name string, before bool) *pb.Cursor {
	return &pb.Cursor{Values: []*pb.Value{wire.Reference(name)}, Before: before}
}
