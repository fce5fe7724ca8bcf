package listen

import (
	"maps"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/memstore/clock"
	"github.com/firestorex/firestorex/internal/memstore/query"
	"github.com/firestorex/firestorex/internal/memstore/resource"
	"github.com/firestorex/firestorex/internal/memstore/storage"
	"github.com/firestorex/firestorex/internal/memstore/value"
)

// maxChangedNames bounds the changed documents that are remembered for a slow
// listener. Past it, the target is read again in full.
const maxChangedNames = 10_000

// A target is a query, or a set of documents, that a client listens to.
type target struct {
	id      int32
	query   *query.Plan
	names   map[string]bool          // if there is no query
	known   map[string]clock.Instant // the update times of what the client has
	current bool                     // the client has had a first snapshot

	// What has changed since the last snapshot. Both are guarded by the store's mutex.
	changed   map[string]bool
	rereadAll bool // the whole target must be read again
}

func (h *Hub) parseTarget(database string, id int32, in *pb.Target) (t *target, err error) {
	t = &target{id: id, names: map[string]bool{}, known: map[string]clock.Instant{}, changed: map[string]bool{}, rereadAll: true}
	if q := in.GetQuery(); q != nil {
		if t.query, err = h.compiler.Compile(q.Parent, q.GetStructuredQuery(), nil); err != nil {
			return nil, err
		}
		if t.query.Database() != database {
			return nil, errs.Invalid("The query is not in database %q.", database)
		}
		return t, nil
	}
	names, err := resource.DistinctDocuments(database, in.GetDocuments().GetDocuments())
	if err == nil && len(names) == 0 {
		err = errs.Invalid("A target needs a query or documents.")
	}
	for _, name := range names {
		t.names[name] = true
	}
	return t, err
}

// noteChange remembers a change if it concerns the target, and reports whether it does.
func (t *target) noteChange(c *storage.Change) bool {
	q := t.query
	if !t.names[c.Name] && (q == nil || !q.AffectedBy(c)) {
		return false
	}
	if q != nil && q.HasWindow() || len(t.changed) == maxChangedNames {
		t.rereadAll = true
	} else {
		t.changed[c.Name] = true
	}
	return true
}

// An update is what a target holds at one time: all of it, or the part that changed.
type update struct {
	scan      *query.Scan // the whole of a query
	documents []document  // otherwise
	err       error
}

// A document is in the target if it has a version.
type document struct {
	name string
	*storage.Version
}

// collect reads what has changed, as of time at. It requires the store's mutex.
func (t *target) collect(stored *storage.Documents, at clock.Instant) (u update) {
	names, all := t.changed, t.rereadAll
	t.changed, t.rereadAll = map[string]bool{}, false
	if all && t.query != nil {
		u.scan, u.err = t.query.Scan(stored, at)
		return u
	}
	if all {
		names = t.names
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		v, err := stored.VersionAt(name, at)
		if err != nil {
			return update{err: err}
		}
		if t.query != nil && !t.query.Matches(v) {
			v = nil
		}
		u.documents = append(u.documents, document{name, v})
	}
	return u
}

// resolve runs the update's scan, if it has one, without the store's mutex.
func (u update) resolve(t *target) []document {
	if u.scan == nil {
		return u.documents
	}
	var documents []document
	gone := maps.Clone(t.known)
	for v := range u.scan.Results() {
		documents = append(documents, document{v.Name, v})
		delete(gone, v.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(gone)) {
		documents = append(documents, document{name: name})
	}
	return documents
}

// resume works out what the client had at time since. It reports false if the
// store cannot tell.
func (t *target) resume(h *Hub, since clock.Instant) bool {
	u := update{err: storage.ErrTooOld}
	h.locked(func(clock.Instant) {
		if h.documents.IsReadable(since) {
			u = t.collect(h.documents, since)
		}
	})
	t.rereadAll = true
	for _, d := range u.resolve(t) {
		if d.Version != nil {
			t.known[d.name] = d.Updated
		}
	}
	return u.err == nil
}

// report sends how the documents differ from what the client has.
func (t *target) report(h *Hub, documents []document, at clock.Instant, send func(*pb.ListenResponse)) {
	ids := []int32{t.id}
	var projection value.Mask
	if t.query != nil {
		projection = t.query.Projection
	}
	for _, d := range documents {
		had, known := t.known[d.name]
		switch {
		case d.Version != nil && had != d.Updated:
			t.known[d.name] = d.Updated
			send(&pb.ListenResponse{ResponseType: &pb.ListenResponse_DocumentChange{
				DocumentChange: &pb.DocumentChange{Document: d.Document(projection), TargetIds: ids},
			}})
		case d.Version == nil && (known || !t.current && t.query == nil):
			delete(t.known, d.name)
			send(h.removalResponse(d.name, ids, at))
		}
	}
}

// removalResponse says that a document has left targets, and whether it was deleted.
func (h *Hub) removalResponse(name string, ids []int32, at clock.Instant) *pb.ListenResponse {
	var deleted bool
	h.locked(func(clock.Instant) {
		v, err := h.documents.VersionAt(name, at)
		deleted = v == nil && err == nil
	})
	if deleted {
		return &pb.ListenResponse{ResponseType: &pb.ListenResponse_DocumentDelete{
			DocumentDelete: &pb.DocumentDelete{Document: name, RemovedTargetIds: ids, ReadTime: at.Proto()},
		}}
	}
	return &pb.ListenResponse{ResponseType: &pb.ListenResponse_DocumentRemove{
		DocumentRemove: &pb.DocumentRemove{Document: name, RemovedTargetIds: ids, ReadTime: at.Proto()},
	}}
}
