// Package storage holds the documents of the in-memory Firestore, their past
// versions, and the ordered indexes that serve its queries.
//
// A document is a list of immutable versions. An index is built when a query first
// needs it, and is then kept up to date. These indexes have nothing to do with the
// ones that a user deploys, which are in package schema.
package storage

import (
	"cmp"
	"maps"
	"slices"
	"sort"
	"sync/atomic"

	"github.com/firestorex/firestorex/internal/memstore/clock"
	"github.com/firestorex/firestorex/internal/memstore/resource"
)

// Documents holds the documents of any number of databases. It is not safe for
// concurrent use, but the snapshots that it returns are.
type Documents struct {
	clock       *clock.Clock
	groups      map[GroupKey]*group
	history     history
	steppedOver *atomic.Int64
}

// New returns empty storage that keeps historyBytes of past versions, or 64 MiB
// if that is 0. Unless steppedOver is nil, scans add to it the number of deleted index
// entries that they pass.
func New(c *clock.Clock, historyBytes int, steppedOver *atomic.Int64) *Documents {
	return &Documents{c, map[GroupKey]*group{}, history{budget: cmp.Or(historyBytes, defaultHistory)}, steppedOver}
}

// A GroupKey names the collections of a database that have one ID. The group with
// no ID holds no documents, only the indexes that span all collections.
type GroupKey struct{ Database, CollectionID string }

// GroupOf returns the group of the document that has the given name.
func GroupOf(name string) GroupKey {
	r := resource.Split(name)
	_, id := r.Locate()
	return GroupKey{r.Database, id}
}

// A group holds the documents of a collection group.
type group struct {
	documents     map[string][]lifetime // by name, oldest first
	indexes       map[string]*index
	completeSince clock.Instant // versions that were current before this time may have been dropped
}

// A lifetime is a version of a document and the time when it stopped being current.
type lifetime struct {
	*Version
	until clock.Instant
}

func (l lifetime) covers(t clock.Instant) bool { return l.Updated <= t && t < l.until }

func (d *Documents) group(key GroupKey) *group {
	g := d.groups[key]
	if g == nil {
		g = &group{documents: map[string][]lifetime{}, indexes: map[string]*index{}}
		d.groups[key] = g
	}
	return g
}

// groupsOf returns the group of a document and the one that spans its database.
func (d *Documents) groupsOf(name string) (own, all *group) {
	key := GroupOf(name)
	return d.group(key), d.group(GroupKey{Database: key.Database})
}

// GroupKeys returns the collection groups that have documents or have had them lately.
func (d *Documents) GroupKeys() []GroupKey { return slices.Collect(maps.Keys(d.groups)) }

// DeletionsOfAll returns the changes that would empty a database.
func (d *Documents) DeletionsOfAll(database string) []*Change {
	var deletions []*Change
	for key, g := range d.groups {
		if key.Database != database {
			continue
		}
		for name := range g.documents {
			if v := d.Current(name); v != nil {
				deletions = append(deletions, &Change{Name: name, Before: v})
			}
		}
	}
	return deletions
}

// Current returns the latest version of a document.
func (d *Documents) Current(name string) *Version {
	v, _ := d.VersionAt(name, clock.Forever-1)
	return v
}

// VersionAt returns a document as it was at time t.
func (d *Documents) VersionAt(name string, t clock.Instant) (*Version, error) {
	g := d.groups[GroupOf(name)]
	if g == nil {
		return nil, nil
	}
	versions := g.documents[name]
	i := sort.Search(len(versions), func(i int) bool { return versions[i].until > t })
	if i < len(versions) && versions[i].covers(t) {
		return versions[i].Version, nil
	}
	if t < g.completeSince {
		return nil, ErrTooOld
	}
	return nil, nil
}

// Install makes a change current as of time t.
func (d *Documents) Install(c *Change, t clock.Instant) {
	own, all := d.groupsOf(c.Name)
	versions := own.documents[c.Name]
	if c.Before != nil {
		versions[len(versions)-1].until = t
		size := len(c.Name) + len(c.Before.Data) + overhead*(1+len(own.indexes)+len(all.indexes))
		d.history.queue = append(d.history.queue, pastVersion{lifetime{c.Before, t}, size})
		d.history.size += size
	}
	if c.After != nil {
		own.documents[c.Name] = append(versions, lifetime{c.After, clock.Forever})
	}
	for _, g := range []*group{own, all} {
		for _, ix := range g.indexes {
			ix.replace(c.Before, c.After, t)
		}
	}
}
