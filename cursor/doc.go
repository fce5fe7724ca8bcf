// Package cursor reads a query's results a page at a time, or all of them in
// bounded memory, without offsets.
//
// Firestore bills an offset as a read of every document that it skips. A
// [Pager] hands out tokens that hold a position in the query's order, so each
// page costs one RPC and at most size+1 reads at any depth, in both directions.
//
// A walk is a series of pages, each reached by a token of the one before. Its
// pages, joined, equal the unpaged query. A document that stays as it is during
// a walk is never missed or repeated, whatever happens to its neighbours. One
// whose order fields change may be, unless the walk began under a stale context,
// which keeps all its pages on one snapshot.
//
// [All] and [Scan] always read one snapshot, so they give every document once.
//
// The package takes queries from firestorex clients and from official ones.
package cursor

import (
	"github.com/firestorex/firestorex/internal/paging"
	"github.com/firestorex/firestorex/internal/plan"
)

var (
	// ErrBadToken matches the error for a token that is damaged, forged, too
	// long, from a newer release, or made for another query, database or key.
	// Its status code is INVALID_ARGUMENT.
	ErrBadToken = paging.ErrBadToken

	// ErrExpired matches the error for a walk whose snapshot Firestore no longer
	// keeps, which is after an hour. Its status code is FAILED_PRECONDITION.
	ErrExpired = plan.ErrExpired
)
