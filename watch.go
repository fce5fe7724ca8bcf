package firestorex

import (
	"context"
	"iter"
	"maps"
	"slices"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/listen"
	"github.com/firestorex/firestorex/internal/plan"
)

// A Snapshot is what a watched query or document held at one time. It is the caller's to
// keep and change, since it shares no memory with other snapshots.
type Snapshot[T any] struct {
	// Docs are all the results, in order.
	Docs []Doc[T]
	// Changes lead from the previous snapshot to this one: first the removals, then the
	// others in the order of Docs. In the first snapshot every document is added.
	Changes []Change[T]
	// ReadTime is the server's time of the snapshot. It is zero for a query that can
	// match nothing, since that is never sent.
	ReadTime time.Time
}

// A Change is one document's difference between two snapshots.
type Change[T any] struct {
	// Kind is [firestore.DocumentAdded], DocumentModified or DocumentRemoved.
	Kind firestore.DocumentChangeKind
	// Doc is the document as it is now or, if it was removed, as it last was.
	Doc Doc[T]
	// OldIndex is its place in the previous snapshot's Docs, and NewIndex its place in
	// this one's. Each is -1 where the document is not there.
	OldIndex, NewIndex int
}

// Watch yields the results as they are now, and again each time that they change. A
// slow loop may see several changes as one. Leaving the loop ends the listener, and so
// does the end of ctx, whose error is then yielded.
//
// Watch outlasts an outage of any length, and goes on from where it was. If the server
// refuses it, as for a missing index or permission, or keeps refusing it for longer than
// [Config.Timeout], as for a spent quota, it yields that error and ends.
//
// Documents that do not fit T are left out. While there are any, each snapshot comes with
// an error that matches [ErrDecode], and the loop may go on. Any other error is the last
// thing yielded. A stale context has no effect, and q must not be in a transaction.
func (q Query[T]) Watch(ctx context.Context) iter.Seq2[Snapshot[T], error] {
	return func(yield func(Snapshot[T], error) bool) {
		p, err := q.plan()
		if err == nil && q.tx != nil {
			err = q.repo.queryError(errs.Invalid("a query cannot be watched in a transaction"))
		}
		if err != nil {
			yield(Snapshot[T]{}, err)
			return
		}
		q.repo.yieldSnapshots(p.Watch(ctx), p.Query.GetSelect() != nil, yield)
	}
}

// Watch is [Query.Watch] for one document. Each snapshot holds that document, or none
// while it does not exist.
func (r *Repo[T]) Watch(ctx context.Context, id string) iter.Seq2[Snapshot[T], error] {
	return func(yield func(Snapshot[T], error) bool) {
		ref, err := r.Ref(id)
		if err != nil {
			yield(Snapshot[T]{}, err)
			return
		}
		r.yieldSnapshots(func(yield func(plan.Results, error) bool) {
			for s, err := range listen.Document(ctx, r.core, ref.Path) {
				if !yield(plan.Results{Docs: slices.Collect(maps.Values(s.Docs)), ReadTime: s.ReadTime}, err) {
					return
				}
			}
		}, false, yield)
	}
}

// yieldSnapshots decodes each of results, and yields those that differ from the one before.
// partial says that they hold only the fields that a query selects.
func (r *Repo[T]) yieldSnapshots(results iter.Seq2[plan.Results, error], partial bool, yield func(Snapshot[T], error) bool) {
	view := watchView[T]{repo: r, partial: partial}
	for next, err := range results {
		if err != nil {
			yield(Snapshot[T]{}, r.queryError(err))
			return
		}
		if snapshot, misfits, differs := view.advance(next); differs && !yield(snapshot, misfits.orNil()) {
			return
		}
	}
}

// A watchView holds the documents of a listener's latest snapshot.
type watchView[T any] struct {
	repo    *Repo[T]
	partial bool
	docs    map[string]watchedDoc // by full name; nil before the first snapshot
}

type watchedDoc struct {
	stored *pb.Document
	index  int // in the snapshot's Docs
	fits   bool
}

// advance moves the view to next. It returns the snapshot and the errors of the documents
// that are left out of it, and reports whether either is news. Unchanged documents are
// decoded again, because the caller may have changed the values that it was given.
func (v *watchView[T]) advance(next plan.Results) (snapshot Snapshot[T], misfits decodeErrors, differs bool) {
	snapshot = Snapshot[T]{Docs: make([]Doc[T], 0, len(next.Docs)), ReadTime: next.ReadTime}
	previous := v.docs
	differs = previous == nil || len(previous) != len(next.Docs)
	v.docs = make(map[string]watchedDoc, len(next.Docs))
	var changes []Change[T]
	for _, stored := range next.Docs {
		old, index := previous[stored.GetName()], len(snapshot.Docs)
		differs = differs || old.stored != stored
		doc, err := v.repo.decodeSelected(stored, v.partial)
		v.docs[stored.GetName()] = watchedDoc{stored, index, err == nil}
		if err != nil {
			misfits = append(misfits, err)
			continue
		}
		if !old.fits {
			changes = append(changes, Change[T]{firestore.DocumentAdded, doc, -1, index})
		} else if old.stored != stored {
			changes = append(changes, Change[T]{firestore.DocumentModified, doc, old.index, index})
		}
		snapshot.Docs = append(snapshot.Docs, doc)
	}
	for name, old := range previous {
		if old.fits && !v.docs[name].fits {
			doc, _ := v.repo.decodeSelected(old.stored, v.partial) // it fitted before
			snapshot.Changes = append(snapshot.Changes, Change[T]{firestore.DocumentRemoved, doc, old.index, -1})
		}
	}
	slices.SortFunc(snapshot.Changes, func(a, b Change[T]) int { return a.OldIndex - b.OldIndex })
	snapshot.Changes = append(snapshot.Changes, changes...)
	return snapshot, misfits, differs
}
