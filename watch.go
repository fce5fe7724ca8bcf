package firestorex

import (
	"context"
	"iter"
	"maps"
	"slices"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/codec"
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
	view := watchView[T]{repo: r, partial: partial, byName: map[string]*watchedDoc[T]{}}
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

// A watchView holds the documents of a listener's latest snapshot, so that each is decoded
// only when it changes.
type watchView[T any] struct {
	repo      *Repo[T]
	partial   bool
	ordered   []*watchedDoc[T]
	byName    map[string]*watchedDoc[T] // the same documents, by full name
	snapshots int                       // how many the view has made
}

// A watchedDoc is one state of a document.
type watchedDoc[T any] struct {
	stored *pb.Document
	doc    Doc[T] // the caller gets only copies of it
	err    error  // why stored does not fit T

	position     int // in the view's order
	index        int // in the snapshot's Docs, which lack the documents that do not fit
	lastSnapshot int // the latest snapshot that had it, or a later state of it that fits T
}

// advance moves the view to next. It returns the snapshot and the errors of the documents
// that are left out of it, and reports whether either is news.
func (v *watchView[T]) advance(next plan.Results) (snapshot Snapshot[T], misfits decodeErrors, differs bool) {
	previous := v.ordered
	differs = v.snapshots == 0 || len(previous) != len(next.Docs)
	v.snapshots++
	v.ordered = make([]*watchedDoc[T], len(next.Docs))
	snapshot = Snapshot[T]{Docs: make([]Doc[T], len(next.Docs)), ReadTime: next.ReadTime}
	changes := make([]Change[T], 0, max(len(next.Docs)-len(previous), 0))
	index, expected := 0, 0
	for i, stored := range next.Docs {
		// Most documents follow the same one as before, which saves looking them up.
		var old *watchedDoc[T]
		if expected < len(previous) && previous[expected].stored == stored {
			old = previous[expected]
		} else {
			old = v.byName[stored.GetName()]
		}
		current := old
		if old != nil {
			expected = old.position + 1
		}
		if old == nil || old.stored != stored {
			current, differs = v.decode(stored), true
		}
		v.ordered[i], current.position, current.lastSnapshot = current, i, v.snapshots
		if current.err != nil {
			misfits = append(misfits, current.err)
			continue
		}
		doc := &snapshot.Docs[index]
		v.copyDoc(doc, current)
		if old == nil || old.err != nil {
			changes = append(changes, Change[T]{firestore.DocumentAdded, *doc, -1, index})
		} else if old != current {
			changes = append(changes, Change[T]{firestore.DocumentModified, *doc, old.index, index})
			old.lastSnapshot = v.snapshots
		}
		current.index = index
		index++
	}
	snapshot.Docs, snapshot.Changes = snapshot.Docs[:index], slices.Insert(changes, 0, v.removeOthers(previous)...)
	return snapshot, misfits, differs
}

// decode adds a document, or a new state of one, to the view.
func (v *watchView[T]) decode(stored *pb.Document) *watchedDoc[T] {
	d := &watchedDoc[T]{stored: stored}
	d.doc, d.err = v.repo.decodeSelected(stored, v.partial)
	v.byName[stored.GetName()] = d
	return d
}

// copyDoc sets dst to a Doc of d that the caller is free to change.
func (v *watchView[T]) copyDoc(dst *Doc[T], d *watchedDoc[T]) {
	if *dst = d.doc; !codec.Unshare(v.repo.shape, &dst.Data) {
		*dst, _ = v.repo.decodeSelected(d.stored, v.partial) // it fitted before
	}
}

// removeOthers forgets those of previous that the latest snapshot lacks, and returns their changes.
func (v *watchView[T]) removeOthers(previous []*watchedDoc[T]) (removals []Change[T]) {
	for _, old := range previous {
		if old.lastSnapshot == v.snapshots {
			continue
		}
		if name := old.stored.GetName(); v.byName[name] == old {
			delete(v.byName, name)
		}
		if old.err == nil {
			removals = append(removals, Change[T]{firestore.DocumentRemoved, old.doc, old.index, -1})
		}
	}
	return removals
}
