package memstore

import (
	"maps"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
)

// maxChangedNames bounds the changed documents that are remembered for a slow
// listener. Past it, the target is read again in full.
const maxChangedNames = 10_000

// A target is a query, or a set of documents, that a client listens to.
type target struct {
	id      int32
	query   *plan
	names   map[string]bool    // if there is no query
	known   map[string]instant // the update times of what the client has
	current bool               // the client has had a first snapshot

	// What has changed since the last snapshot. Both are guarded by the store's mutex.
	changed map[string]bool
	all     bool // the whole target must be read again
}

func (s *Store) parseTarget(database string, id int32, in *pb.Target) (t *target, err error) {
	t = &target{id: id, names: map[string]bool{}, known: map[string]instant{}, changed: map[string]bool{}, all: true}
	if q := in.GetQuery(); q != nil {
		if t.query, err = s.compile(q.Parent, q.GetStructuredQuery(), nil); err != nil {
			return nil, err
		}
		if t.query.group.database != database {
			return nil, invalid("The query is not in database %q.", database)
		}
		return t, nil
	}
	names, err := distinctDocuments(database, in.GetDocuments().GetDocuments())
	if err == nil && len(names) == 0 {
		err = invalid("A target needs a query or documents.")
	}
	for _, name := range names {
		t.names[name] = true
	}
	return t, err
}

// noteChange remembers a change if it concerns the target, and reports whether it does.
func (t *target) noteChange(c *change) bool {
	q := t.query
	if !t.names[c.name] && (q == nil || !q.affectedBy(c)) {
		return false
	}
	// With a limit or an offset, one document's change can move others in or out.
	if q != nil && (q.limit != unlimited || q.offset > 0 || q.nearest != nil) || len(t.changed) == maxChangedNames {
		t.all = true
	} else {
		t.changed[c.name] = true
	}
	return true
}

// An update is what a target holds at one time: all of it, or the part that changed.
type update struct {
	scan      *scan      // the whole of a query
	documents []document // otherwise
	err       error
}

// A document is in the target if it has a version.
type document struct {
	name string
	*version
}

// collect reads what has changed, as of time at. It requires s.mu.
func (t *target) collect(s *Store, at instant) (u update) {
	names, all := t.changed, t.all
	t.changed, t.all = map[string]bool{}, false
	if all && t.query != nil {
		u.scan, u.err = s.scan(t.query, view{at: at})
		return u
	}
	if all {
		names = t.names
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		v, err := s.versionAt(name, at)
		if err != nil {
			return update{err: err}
		}
		if t.query != nil && !t.query.matches(v) {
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
	for v := range u.scan.results() {
		documents = append(documents, document{v.name, v})
		delete(gone, v.name)
	}
	for _, name := range slices.Sorted(maps.Keys(gone)) {
		documents = append(documents, document{name: name})
	}
	return documents
}

// resume works out what the client had at time since. It reports false if the
// store cannot tell.
func (t *target) resume(s *Store, since instant) bool {
	u := update{err: errTooOld}
	s.locked(func() {
		if now := s.tick(); now-readWindow <= since && since <= now {
			u = t.collect(s, since)
		}
	})
	t.all = true
	for _, d := range u.resolve(t) {
		if d.version != nil {
			t.known[d.name] = d.updated
		}
	}
	return u.err == nil
}

// report sends how the documents differ from what the client has.
func (t *target) report(s *Store, documents []document, at instant, send func(*pb.ListenResponse)) {
	ids := []int32{t.id}
	var projection mask
	if t.query != nil {
		projection = t.query.projection
	}
	for _, d := range documents {
		had, known := t.known[d.name]
		switch {
		case d.version != nil && had != d.updated:
			t.known[d.name] = d.updated
			send(&pb.ListenResponse{ResponseType: &pb.ListenResponse_DocumentChange{
				DocumentChange: &pb.DocumentChange{Document: d.document(projection), TargetIds: ids},
			}})
		case d.version == nil && (known || !t.current && t.query == nil):
			delete(t.known, d.name)
			send(s.removalResponse(d.name, ids, at))
		}
	}
}

// removalResponse says that a document has left targets, and whether it was deleted.
func (s *Store) removalResponse(name string, ids []int32, at instant) *pb.ListenResponse {
	s.mu.Lock()
	defer s.mu.Unlock()
	if v, err := s.versionAt(name, at); v == nil && err == nil {
		return &pb.ListenResponse{ResponseType: &pb.ListenResponse_DocumentDelete{
			DocumentDelete: &pb.DocumentDelete{Document: name, RemovedTargetIds: ids, ReadTime: at.proto()},
		}}
	}
	return &pb.ListenResponse{ResponseType: &pb.ListenResponse_DocumentRemove{
		DocumentRemove: &pb.DocumentRemove{Document: name, RemovedTargetIds: ids, ReadTime: at.proto()},
	}}
}
