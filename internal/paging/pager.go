// Package paging reads one page of a query, and makes the sealed tokens that lead to
// the pages on either side. It serves cursor.Pager and the typed queries, and its
// errors leave the name of the public package to them.
package paging

import (
	"context"
	"crypto/cipher"
	"fmt"
	"slices"
	"strings"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"golang.org/x/crypto/chacha20poly1305"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/plan"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/readtime"
	"github.com/firestorex/firestorex/internal/wire"
)

// MaxPageSize is the most documents that a page can hold.
const MaxPageSize = 10_000

// A Pager holds the keys of tokens.
type Pager struct {
	keys []cipher.AEAD // the first seals, and all open
}

// A Page is a run of a query's results, in the query's order, with the tokens of
// the pages on either side.
type Page struct {
	Rows       []core.Row
	Next, Prev string
}

// New returns a pager that seals tokens with key, and also opens those sealed with a retired key.
func New(key []byte, retired ...[]byte) (*Pager, error) {
	p := &Pager{}
	for i, k := range append([][]byte{key}, retired...) {
		aead, err := chacha20poly1305.NewX(k)
		if err != nil {
			name := "the key"
			if i > 0 {
				name = fmt.Sprint("retired key ", i)
			}
			return nil, errs.Invalid("%s must be %d bytes long, and has %d: %w", name, chacha20poly1305.KeySize, len(k), err)
		}
		p.keys = append(p.keys, aead)
	}
	return p, nil
}

// Page returns up to size results of q from where token points, or from the start if it is "".
func (p *Pager) Page(ctx context.Context, q *plan.Plan, size int, token string) (Page, error) {
	switch {
	case p == nil || len(p.keys) == 0:
		return Page{}, errs.Invalid("the pager is nil or has no key; make it with cursor.NewPager")
	case size < 1 || size > MaxPageSize:
		return Page{}, errs.Invalid("the page size must be from 1 to %d, and is %d", MaxPageSize, size)
	case q.Query.GetLimit() != nil:
		return Page{}, errs.Invalid("a paged query must have no Limit; remove it and pass the page size, or end the query with EndAt")
	case q.Query.GetOffset() != 0:
		return Page{}, errs.Invalid("a paged query must have no Offset, which bills every document skipped; remove it and pass a token, or use StartAt")
	}
	tokens, err := newSealer(p.keys, q)
	if err != nil {
		return Page{}, err
	}
	r := pageReader{plan: q.Copy(), tokens: tokens}
	if token != "" {
		if r.start, err = tokens.open(token); err != nil {
			return Page{}, err
		}
	}
	return r.page(ctx, size)
}

// A pageReader reads one page. The read time of its plan is the one that its tokens carry.
type pageReader struct {
	plan   *plan.Plan
	tokens sealer
	start  pageStart
}

func (r *pageReader) page(ctx context.Context, size int) (Page, error) {
	if !r.start.snapshot.IsZero() {
		r.plan.Read.At = r.start.snapshot
	}
	// One more document than the page holds tells whether there is a further page.
	rows, err := r.read(ctx, size+1)
	if err != nil {
		return Page{}, err
	}
	if pin := readtime.From(ctx); pin != nil && r.plan.Read.At.IsZero() && r.plan.Read.Tx == nil {
		r.plan.Read.At, _ = pin.Time()
	}
	// onward goes the way in which this page was read, and behind goes the other way.
	var onward, behind string
	if len(rows) > size {
		rows = rows[:size]
		if onward, err = r.tokenPast(rows[size-1], r.start.back); err != nil {
			return Page{}, err
		}
	}
	if r.start.cursor != nil && len(rows) > 0 {
		behind, err = r.tokenPast(rows[0], !r.start.back)
	} else if r.start.cursor != nil {
		behind, err = r.tokens.seal(pageStart{!r.start.back, query.ReverseCursor(r.start.cursor), r.plan.Read.At, r.start.lookup})
	}
	if err != nil {
		return Page{}, err
	}
	for i := range rows {
		rows[i].Doc = query.Project(rows[i].Doc, r.plan.Query.GetSelect())
	}
	if r.start.back {
		slices.Reverse(rows)
		return Page{rows, behind, onward}, nil
	}
	return Page{rows, onward, behind}, nil
}

// read returns up to limit rows from the page's start, in the order in which they are
// read. They hold the order fields even if the query's projection leaves those out.
func (r *pageReader) read(ctx context.Context, limit int) ([]core.Row, error) {
	p := r.plan.Copy()
	if p.Query = query.Resumable(p.Query); r.start.back {
		p.Query = query.Reverse(p.Query)
	}
	p.Query.Limit = wrapperspb.Int32(int32(limit))
	if r.start.cursor != nil {
		var err error
		if p.Query.StartAt, err = r.startCursor(ctx); err != nil {
			return nil, err
		}
	}
	rows, err := p.Collect(ctx)
	if r.start.back && (plan.Refused(err, "index") || plan.Refused(err, "descending key scans")) {
		return nil, fmt.Errorf("going back needs an index for the reverse order (%s), which is missing; "+
			"create it, or order the query by one field, which Firestore indexes both ways: %w", describe(p.Query.GetOrderBy()), err)
	}
	return rows, err
}

func describe(order []*pb.StructuredQuery_Order) string {
	terms := make([]string, len(order))
	for i, o := range order {
		terms[i] = o.GetField().GetFieldPath() + " " + strings.ToLower(o.GetDirection().String())
	}
	return strings.Join(terms, ", ")
}

// tokenPast returns the token of the page that lies beyond row. If its position is
// too long for a token, [pageReader.startCursor] will read the document again.
func (r *pageReader) tokenPast(row core.Row, back bool) (string, error) {
	cursor, err := query.After(r.plan.Query.GetOrderBy(), row.Doc)
	if err != nil {
		return "", err
	}
	start := pageStart{back: back, snapshot: r.plan.Read.At, cursor: cursor}
	if proto.Size(cursor) > maxCursorSize {
		start.cursor, start.lookup = &pb.Cursor{Values: []*pb.Value{wire.Reference(row.Name)}}, row.ReadTime
	}
	return r.tokens.seal(start)
}

// startCursor returns the cursor that the page's token stands for.
func (r *pageReader) startCursor(ctx context.Context) (*pb.Cursor, error) {
	if r.start.lookup.IsZero() {
		return r.start.cursor, nil
	}
	row, err := r.plan.Client.GetOne(ctx, r.start.cursor.GetValues()[0].GetReferenceValue(), &core.ReadOptions{At: r.start.lookup, Packed: true})
	if err != nil {
		return nil, plan.Explain(ctx, err)
	}
	if row.Doc == nil { // the emulator's answer for a time that it has forgotten
		return nil, errs.Errorf(codes.FailedPrecondition, "%w", plan.ErrExpired)
	}
	cursor, err := query.After(r.plan.Query.GetOrderBy(), row.Doc)
	if err != nil {
		return nil, err
	}
	cursor.Before = r.start.cursor.GetBefore()
	return cursor, nil
}
