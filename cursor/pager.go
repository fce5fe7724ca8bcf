package cursor

import (
	"context"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex/internal/paging"
)

const (
	// MaxPageSize is the most documents that a page can hold: 10,000. Read more with [All].
	MaxPageSize = paging.MaxPageSize

	// MaxTokenLen is the length of the longest token that a [Pager] makes or opens:
	// 12,288 characters. A typical one has about 200.
	MaxTokenLen = paging.MaxTokenLen
)

// A Pager reads pages and seals their tokens. It holds only keys, so one serves
// every query and goroutine, and any process with the same key can go on with
// its tokens.
type Pager paging.Pager

// A Page is a run of a query's results.
type Page struct {
	// Docs are in the query's order, whichever way the walk is going.
	Docs []*firestore.DocumentSnapshot
	// Next and Prev are the tokens of the pages on either side, or "" where there
	// is no such page. The side that the walk came from is not checked, so its
	// page is empty if all of those documents have since gone.
	Next, Prev string
}

// NewPager returns a pager that seals tokens with key, and also opens those
// sealed with a retired key. Each key is 32 random bytes, kept secret.
func NewPager(key []byte, retired ...[]byte) (*Pager, error) {
	p, err := paging.New(key, retired...)
	return (*Pager)(p), wrap(err)
}

// Page returns up to size results of q: the first ones if token is "", and
// otherwise those next to the page whose Next or Prev it was. The size, from 1 to
// [MaxPageSize], may change from page to page. The query may not, and must have
// no Limit, LimitToLast or Offset.
//
// A walk stays on one snapshot from the first page that is read under a stale
// context or WithReadOptions. Its tokens carry the time, which comes before any
// that a later call brings, and fail with [ErrExpired] once it is too old.
//
// Going back runs q in reverse, for which Firestore needs a second index unless
// q is ordered by a single field and filtered by no other.
func (p *Pager) Page(ctx context.Context, q firestore.Query, size int, token string) (*Page, error) {
	planned, err := newPlan(q)
	if err != nil {
		return nil, wrap(err)
	}
	read, err := (*paging.Pager)(p).Page(ctx, planned, size, token)
	if err != nil {
		return nil, wrap(err)
	}
	page := &Page{Docs: make([]*firestore.DocumentSnapshot, len(read.Rows)), Next: read.Next, Prev: read.Prev}
	snapshots := snapshotMaker{client: planned.Client.SDK()}
	for i, row := range read.Rows {
		page.Docs[i] = snapshots.of(row)
	}
	return page, nil
}
