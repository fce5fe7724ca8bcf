package firestorex

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/firestorex/firestorex/cursor"
	"github.com/firestorex/firestorex/internal/checked"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/paging"
	"github.com/firestorex/firestorex/internal/plan"
	"github.com/firestorex/firestorex/internal/query"
)

// MaxList is the most results that [Query.List] returns for a query with no Limit.
const MaxList = 10_000

// ErrTooMany matches the error of [Query.List] for a query that has no Limit and more
// than [MaxList] results. The status code is OUT_OF_RANGE.
var ErrTooMany = errors.New("too many results for a list")

// A Page is one page of a query's results.
type Page[T any] struct {
	// Docs are in the query's order, whichever way the page was reached.
	Docs []Doc[T]
	// Next and Prev are the tokens of the neighbouring pages, or "" where there
	// is no such page.
	Next, Prev string
}

// DataOf returns the Data of each of docs. It is never nil, so it is a list in JSON.
func DataOf[T any](docs []Doc[T]) []T {
	data := make([]T, len(docs))
	for i, doc := range docs {
		data[i] = doc.Data
	}
	return data
}

// List returns the results in order, from one snapshot. If q has no Limit and more than
// [MaxList] results, List fails with [ErrTooMany] rather than return some of them.
//
// Documents that do not fit T are left out. List then returns the others together with
// an error that matches [ErrDecode], from which [DecodeErrors] tells which they were.
func (q Query[T]) List(ctx context.Context) ([]Doc[T], error) {
	p, err := q.plan()
	if err != nil {
		return nil, err
	}
	capped := p.Query.GetLimit() == nil
	if capped {
		p.Query.Limit = wrapperspb.Int32(MaxList + 1)
	}
	list := docList[T]{docs: []Doc[T]{}}
	for row, err := range p.Rows(ctx) {
		if err != nil {
			return nil, q.repo.queryError(err)
		}
		list.add(q.repo.decodeResult(p, row))
	}
	if capped && len(list.docs)+len(list.misfits) > MaxList {
		return nil, q.repo.queryError(errs.Errorf(codes.OutOfRange, "%w: there are over %d; set a Limit, or use All or Page", ErrTooMany, MaxList))
	}
	return list.docs, list.misfits.orNil()
}

// All streams the results in order, from one snapshot and in bounded memory. Leaving
// the loop ends the read, and what the server had sent by then is billed.
//
// A document that does not fit T yields its ID and an error that matches [ErrDecode],
// and the loop may go on to the next. Any other error is the last thing yielded.
//
// In a transaction, a result that the loop has already written is yielded as that write
// left it, or is skipped if it was deleted.
func (q Query[T]) All(ctx context.Context) iter.Seq2[Doc[T], error] { return q.repo.all(ctx, q.plan) }

// First returns the first result. If there is none the error matches [ErrNotFound].
func (q Query[T]) First(ctx context.Context) (Doc[T], error) {
	p, err := q.plan()
	if err != nil {
		return Doc[T]{}, err
	}
	if limit := p.Query.GetLimit(); !p.ToLast && (limit == nil || limit.GetValue() > 1) {
		p.Query.Limit = wrapperspb.Int32(1)
	}
	rows, err := p.Collect(ctx)
	if err != nil {
		return Doc[T]{}, q.repo.queryError(err)
	}
	if len(rows) == 0 {
		return Doc[T]{}, q.repo.notFound()
	}
	return q.repo.decodeResult(p, rows[0])
}

// Page returns up to size results from where token points, or the first page if token
// is "". q must have no Limit. See [cursor.Pager.Page] for what tokens promise.
//
// Documents that do not fit T are left out, as in [Query.List]. The page and its tokens
// are good all the same, so one bad document never blocks those after it.
func (q Query[T]) Page(ctx context.Context, pager *cursor.Pager, size int, token string) (Page[T], error) {
	p, err := q.plan()
	if err != nil {
		return Page[T]{}, err
	}
	return q.repo.page(ctx, pager, p, size, token)
}

// plan returns q ready to run.
func (q Query[T]) plan() (*plan.Plan, error) {
	p, err := checked.Of(q).Plan()
	if err == nil {
		p.Read = q.repo.readOptions()
		err = q.repo.prepare(p, q.tx)
	}
	return p, q.repo.queryError(err)
}

// prepare makes p read for r, and inside tx unless that is nil.
func (r *Repo[T]) prepare(p *plan.Plan, tx *firestore.Transaction) (err error) {
	if p.Client, p.Read.Packed = r.core, true; tx == nil {
		return nil
	}
	if p.Read.Tx, err = r.core.Tx(tx); err != nil {
		return err
	}
	if len(p.Read.Tx.Writes()) > 0 {
		return errs.Invalid("read after write in transaction: a query would not see the transaction's writes, so run it before the first of them")
	}
	return nil
}

// queryError puts the names of the package and the collection before an error, and
// returns nil for nil. r is nil for a query whose repository could not be made.
func (r *Repo[T]) queryError(err error) error {
	if err == nil || r == nil {
		return err
	}
	return r.wrap(err)
}

// decodeResult decodes a result of p. A transaction may rely on its copy of a document
// later, so it is given the result only if that is the whole document. During a migration
// it is given none, since the query reads the old collection, which may be behind.
func (r *Repo[T]) decodeResult(p *plan.Plan, row core.Row) (Doc[T], error) {
	if p.Read.Tx != nil && p.Query.GetSelect() == nil && !r.core.IsRouted() {
		rememberRead(p.Read.Tx, row.Doc)
	}
	return r.decodeSelected(row.Doc, p.Query.GetSelect() != nil)
}

// all makes a plan for each pass of the loop, since a transaction may have written in between.
func (r *Repo[T]) all(ctx context.Context, newPlan func() (*plan.Plan, error)) iter.Seq2[Doc[T], error] {
	return func(yield func(Doc[T], error) bool) {
		p, err := newPlan()
		if err != nil {
			yield(Doc[T]{}, err)
			return
		}
		for row, err := range p.Rows(ctx) {
			if err == nil && p.Read.Tx != nil && hasWritten(p.Read.Tx, row.Name) {
				row.Doc, err = r.asWritten(p, row.Name)
			}
			if err != nil {
				yield(Doc[T]{}, r.queryError(err))
				return
			}
			if row.Doc != nil && !yield(r.decodeResult(p, row)) {
				return
			}
		}
	}
}

// asWritten returns a result of p that its transaction has written since p began, as
// that write left it, or nil if it was deleted. The server's copy does not show the write.
func (r *Repo[T]) asWritten(p *plan.Plan, name string) (*pb.Document, error) {
	stored, err := r.In(p.Read.Tx.SDK()).read([]string{name})
	if err != nil || stored[0] == nil {
		return nil, err
	}
	return query.Project(stored[0], p.Query.GetSelect()), nil
}

func (r *Repo[T]) page(ctx context.Context, pager *cursor.Pager, p *plan.Plan, size int, token string) (Page[T], error) {
	page, err := (*paging.Pager)(pager).Page(ctx, p, size, token)
	if err != nil {
		return Page[T]{}, r.queryError(err)
	}
	list := docList[T]{docs: make([]Doc[T], 0, len(page.Rows))}
	for _, row := range page.Rows {
		list.add(r.decodeResult(p, row))
	}
	return Page[T]{Docs: list.docs, Next: page.Next, Prev: page.Prev}, list.misfits.orNil()
}

// A docList gathers results, with those that do not fit T set apart.
type docList[T any] struct {
	docs    []Doc[T]
	misfits decodeErrors
}

func (l *docList[T]) add(doc Doc[T], err error) {
	if err != nil {
		l.misfits = append(l.misfits, err)
	} else {
		l.docs = append(l.docs, doc)
	}
}

// decodeErrors is the error of a read that left out documents. Its text describes only the first.
type decodeErrors []error

func (e decodeErrors) Error() string {
	return fmt.Sprintf("%v (documents left out: %d; firestorex.DecodeErrors names them)", e[0], len(e))
}

func (e decodeErrors) Unwrap() []error { return e }

func (e decodeErrors) orNil() error {
	if len(e) == 0 {
		return nil
	}
	return e
}

// DecodeErrors returns the documents that err reports as not fitting their type, with
// their IDs and paths. It returns nil for any other error.
func DecodeErrors(err error) []*DecodeError {
	switch err := err.(type) { //nolint:errorlint // errors.As would stop at the first of them
	case *DecodeError:
		return []*DecodeError{err}
	case interface{ Unwrap() error }:
		return DecodeErrors(err.Unwrap())
	case interface{ Unwrap() []error }:
		var found []*DecodeError
		for _, cause := range err.Unwrap() {
			found = append(found, DecodeErrors(cause)...)
		}
		return found
	}
	return nil
}
