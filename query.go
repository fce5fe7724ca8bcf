package firestorex

import (
	"slices"
	"strings"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/checked"
	"github.com/firestorex/firestorex/internal/errs"
)

// MaxFilterValues is the most values that an "in" or an "array-contains-any" takes: 10,000.
const MaxFilterValues = checked.MaxValues

// A Query selects documents of type T. Start one with [Repo.Where], [Repo.OrderBy],
// [Repo.Find] or [CollectionGroup]. Each method returns a new Query, so a Query can be
// kept, built on and shared between goroutines.
//
// Paths are the stored names of fields, joined by dots. Paths and values are checked
// against T, and values are encoded as the field is stored. The first mistake stays in
// the Query, whatever is called after it: running it returns that error, with the
// status code INVALID_ARGUMENT, and sends nothing.
//
// The path [firestore.DocumentID] takes IDs as strings, or in a collection group the
// documents' paths.
//
// Results are ordered by the OrderBy fields, then by any other fields that an
// inequality tests, then by document ID. Reads honour a context from package stale.
//
// The service leaves out a document that lacks a field which the query tests or orders by.
// So a query is refused if it would miss the documents in which a field tagged omitempty or
// omitzero is zero, or in which a pointer on the way to a field of the order is nil.
type Query[T any] struct {
	queryHandle

	repo *Repo[T]
	tx   *firestore.Transaction // nil outside a transaction
}

// queryHandle leads the packages of this module from a Query to its untyped form.
type queryHandle = checked.Handle

// Find returns the query for the documents that match all of filters, which is the
// whole collection if there are none.
func (r *Repo[T]) Find(filters ...Filter) Query[T] { return r.newQuery(false).Filter(filters...) }

// Where returns the query for the documents that pass one comparison. See [Query.Where].
func (r *Repo[T]) Where(path, op string, value any) Query[T] {
	return r.newQuery(false).Where(path, op, value)
}

// OrderBy returns the query for the whole collection in the order of a field.
func (r *Repo[T]) OrderBy(path string, dir firestore.Direction) Query[T] {
	return r.newQuery(false).OrderBy(path, dir)
}

// CollectionGroup returns the query for every collection with this ID, at any depth and
// so across all tenants. IDs may repeat among the results, so tell them apart by
// [Doc.Path]. A fault that [NewRepo] would report is returned when the query is run.
func CollectionGroup[T any](c *Client, collectionID string) Query[T] {
	r, err := NewRepo[T](c, collectionID)
	if err != nil {
		return Query[T]{queryHandle: checked.Failed(err).Handle()}
	}
	return r.newQuery(true)
}

func (r *Repo[T]) newQuery(group bool) Query[T] {
	if r.err != nil {
		return Query[T]{queryHandle: checked.Failed(r.err).Handle()}
	}
	source := checked.Source{Client: r.core, Shape: r.shape, Parent: r.parentName(), CollectionID: r.collectionID(), Group: group}
	return Query[T]{queryHandle: checked.New(source).Handle(), repo: r}
}

// parentName returns the full name of the document, or the root, that holds the collection.
func (r *Repo[T]) parentName() string {
	return strings.TrimSuffix(r.coll.Path, "/"+r.collectionID())
}

func (q Query[T]) with(changed checked.Query) Query[T] {
	q.queryHandle = changed.Handle()
	return q
}

// Where keeps the documents whose field at path compares with value as op says. The
// operators are ==, !=, <, <=, >, >=, in, not-in, array-contains and array-contains-any.
//
// "in" and "array-contains-any" take a slice of up to [MaxFilterValues] values. One that
// is too long for the service is split into several requests, which read one snapshot
// and are merged in order. An empty slice matches nothing, and nothing is sent. "not-in"
// takes up to 10 values, and with none it leaves the query as it is.
//
// A range on a field that is stored as text, such as a decimal, is refused, because
// text sorts 10 before 9. The other operators also find the values that were stored
// before the field was tagged text, or its type was registered.
func (q Query[T]) Where(path, op string, value any) Query[T] { return q.Filter(Where(path, op, value)) }

// Filter keeps the documents that match all of filters.
func (q Query[T]) Filter(filters ...Filter) Query[T] {
	return q.with(checked.Of(q).Where(And(filters...).filter))
}

// OrderBy adds a field to the order. A field that is stored as text is refused.
func (q Query[T]) OrderBy(path string, dir firestore.Direction) Query[T] {
	return q.with(checked.Of(q).OrderBy(checked.Path{Dotted: path}, dir))
}

// OrderByPath is [Query.OrderBy] for a path whose names may hold dots or other marks.
func (q Query[T]) OrderByPath(path firestore.FieldPath, dir firestore.Direction) Query[T] {
	return q.with(checked.Of(q).OrderBy(checked.Path{Names: path}, dir))
}

// Limit keeps the first n results. It replaces an earlier Limit or LimitToLast.
func (q Query[T]) Limit(n int) Query[T] { return q.with(checked.Of(q).Limit(n, false)) }

// LimitToLast keeps the last n results, which still come in the query's order. The
// service reads them backwards, and so needs the index for the reverse order.
func (q Query[T]) LimitToLast(n int) Query[T] { return q.with(checked.Of(q).Limit(n, true)) }

// StartAt leaves out the results before those with these values. There is a value for
// each field of the order, from the first and as far as you wish, and the last field
// of every order is the document ID. It replaces an earlier StartAt or StartAfter.
func (q Query[T]) StartAt(values ...any) Query[T] { return q.with(checked.Of(q).Start(values, true)) }

// StartAfter is [Query.StartAt] that also leaves out the results with these values.
func (q Query[T]) StartAfter(values ...any) Query[T] {
	return q.with(checked.Of(q).Start(values, false))
}

// EndAt leaves out the results after those with these values, which are as for
// [Query.StartAt]. It replaces an earlier EndAt or EndBefore.
func (q Query[T]) EndAt(values ...any) Query[T] { return q.with(checked.Of(q).End(values, false)) }

// EndBefore is [Query.EndAt] that also leaves out the results with these values.
func (q Query[T]) EndBefore(values ...any) Query[T] { return q.with(checked.Of(q).End(values, true)) }

// In returns q as part of tx. It then reads the transaction's snapshot and locks the
// range that it scans, so keep it narrow. It must run before the transaction's first write.
func (q Query[T]) In(tx *firestore.Transaction) Query[T] {
	if q.tx = tx; tx == nil && q.Err() == nil {
		return q.with(checked.Failed(errs.Invalid("In: the transaction is nil")))
	}
	return q
}

// Err returns the error that running q would return before it sent anything, or nil.
// A test, or a program as it starts, can check its queries with it.
func (q Query[T]) Err() error {
	_, err := checked.Of(q).Plan()
	return q.repo.queryError(err)
}

// A Filter is a condition on documents. It is checked against a type when it is given
// to [Repo.Find] or [Query.Filter].
type Filter struct{ filter checked.Filter }

// Where returns the filter for one comparison. See [Query.Where].
func Where(path, op string, value any) Filter {
	return Filter{checked.Filter{Path: checked.Path{Dotted: path}, Op: op, Value: value}}
}

// WherePath is [Where] for a path whose names may hold dots or other marks. Use it
// when a name comes from outside the program, such as the key of a map.
func WherePath(path firestore.FieldPath, op string, value any) Filter {
	return Filter{checked.Filter{Path: checked.Path{Names: slices.Clone(path)}, Op: op, Value: value}}
}

// And matches the documents that all of filters match. With none it matches every document.
func And(filters ...Filter) Filter {
	return joinFilters(pb.StructuredQuery_CompositeFilter_AND, filters)
}

// Or matches the documents that any of filters matches. With none it matches no document.
func Or(filters ...Filter) Filter { return joinFilters(pb.StructuredQuery_CompositeFilter_OR, filters) }

func joinFilters(op pb.StructuredQuery_CompositeFilter_Operator, filters []Filter) Filter {
	joined := checked.Filter{Join: op, Filters: make([]checked.Filter, len(filters))}
	for i, f := range filters {
		joined.Filters[i] = f.filter
	}
	return Filter{joined}
}
