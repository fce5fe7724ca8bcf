package memstore

import (
	"math"
	"sort"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	readWindow     = hour
	defaultHistory = 64 << 20
	// Versions replaced within recentWindow may take recentFactor times the
	// budget, so that a burst of writes does not break ordinary stale reads.
	recentWindow = minute
	recentFactor = 4
	// overhead estimates the bookkeeping for a version, and for an index entry.
	overhead = 128

	forever instant = math.MaxInt64
)

var errTooOld = status.Error(codes.FailedPrecondition, "The requested 'read_time' is too old.")

// A groupKey names the collections of a database that have one ID. The group with
// no ID holds no documents, only the indexes that span all collections.
type groupKey struct{ database, id string }

func groupOf(name string) groupKey {
	r := splitName(name)
	_, id := r.locate()
	return groupKey{r.database, id}
}

// A group holds the documents of a collection group.
type group struct {
	documents     map[string][]lifetime // by name, oldest first
	indexes       map[string]*index
	completeSince instant // versions that were current before this time may have been dropped
}

// A lifetime is a version of a document and the time when it stopped being current.
type lifetime struct {
	*version
	until instant
}

func (l lifetime) covers(t instant) bool { return l.updated <= t && t < l.until }

// history queues the versions that are no longer current, oldest first.
type history struct {
	queue        []retired
	size, budget int
}

type retired struct {
	lifetime
	size int
}

func (s *Store) group(key groupKey) *group {
	g := s.groups[key]
	if g == nil {
		g = &group{documents: map[string][]lifetime{}, indexes: map[string]*index{}}
		s.groups[key] = g
	}
	return g
}

// groupsOf returns the group of a document and the one that spans its database.
func (s *Store) groupsOf(name string) (own, all *group) {
	key := groupOf(name)
	return s.group(key), s.group(groupKey{database: key.database})
}

// current returns the latest version of a document.
func (s *Store) current(name string) *version {
	v, _ := s.versionAt(name, forever-1)
	return v
}

// versionAt returns a document as it was at time t.
func (s *Store) versionAt(name string, t instant) (*version, error) {
	g := s.groups[groupOf(name)]
	if g == nil {
		return nil, nil
	}
	versions := g.documents[name]
	i := sort.Search(len(versions), func(i int) bool { return versions[i].until > t })
	if i < len(versions) && versions[i].covers(t) {
		return versions[i].version, nil
	}
	if t < g.completeSince {
		return nil, errTooOld
	}
	return nil, nil
}

// install makes a change current as of time t.
func (s *Store) install(c *change, t instant) {
	own, all := s.groupsOf(c.name)
	versions := own.documents[c.name]
	if c.before != nil {
		versions[len(versions)-1].until = t
		size := len(c.name) + len(c.before.data) + overhead*(1+len(own.indexes)+len(all.indexes))
		s.history.queue = append(s.history.queue, retired{lifetime{c.before, t}, size})
		s.history.size += size
	}
	if c.after != nil {
		own.documents[c.name] = append(versions, lifetime{c.after, forever})
	}
	for _, g := range []*group{own, all} {
		for _, ix := range g.indexes {
			ix.replace(c.before, c.after, t)
		}
	}
}

// trimHistory drops the versions that no read may ask for, and those over budget.
func (s *Store) trimHistory() {
	for h := &s.history; len(h.queue) > 0; {
		oldest := h.queue[0]
		age, budget := s.last-oldest.until, h.budget
		if age < recentWindow {
			budget *= recentFactor
		}
		if age <= readWindow && h.size <= budget {
			return
		}
		h.queue, h.size = dropFirst(h.queue), h.size-oldest.size
		s.forget(oldest.lifetime)
	}
}

// forget removes the oldest version of a document.
func (s *Store) forget(l lifetime) {
	own, all := s.groupsOf(l.name)
	if own.documents[l.name] = dropFirst(own.documents[l.name]); own.documents[l.name] == nil {
		delete(own.documents, l.name)
	}
	for _, g := range []*group{own, all} {
		g.completeSince = l.until
		for _, ix := range g.indexes {
			ix.forget(l)
		}
	}
}

// dropFirst returns s without its first element, which it lets go of.
func dropFirst[T any](s []T) []T {
	if len(s) == 1 {
		return nil
	}
	clear(s[:1])
	if len(s) == 2 {
		return []T{s[1]} // frees an array that a long history may have left large
	}
	return s[1:]
}

// sweepGroups drops indexes that are out of use and groups that hold nothing.
func (s *Store) sweepGroups() {
	for key, g := range s.groups {
		for id, ix := range g.indexes {
			if s.last-ix.used > hour {
				delete(g.indexes, id)
			}
		}
		if len(g.documents) == 0 && len(g.indexes) == 0 && s.last-g.completeSince > readWindow {
			delete(s.groups, key)
		}
	}
}
