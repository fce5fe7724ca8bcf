package storage

import (
	"cmp"
	"maps"
	"slices"

	"github.com/google/btree"

	"github.com/firestorex/firestorex/internal/memstore/clock"
	"github.com/firestorex/firestorex/internal/memstore/value"
)

// maxIndexes bounds the indexes kept for a group. One that was dropped is built
// again when a query needs it.
const maxIndexes = 32

// An entry places a version in an index.
type entry struct {
	key string
	lifetime
	deleted bool // the key went away with the version
}

func entryLess(a, b entry) bool {
	if c := cmp.Compare(a.key, b.key); c != 0 {
		return c < 0
	}
	return a.until < b.until
}

// An index orders the versions of a group's documents. It keeps past versions
// apart, so that they cost a read of the present nothing.
type index struct {
	columns      []Column
	live, past   *btree.BTreeG[entry]
	lastReplaced clock.Instant // when the newest entry of past stopped being current
	lastUsed     clock.Instant
}

// replace records that after took the place of before at time t.
func (ix *index) replace(before, after *Version, t clock.Instant) {
	keys := EntryKeys(ix.columns, after)
	for _, key := range EntryKeys(ix.columns, before) {
		_, kept := slices.BinarySearch(keys, key)
		if !kept {
			ix.live.Delete(entry{key: key, lifetime: lifetime{until: clock.Forever}})
		}
		ix.past.ReplaceOrInsert(entry{key, lifetime{before, t}, !kept})
		ix.lastReplaced = max(ix.lastReplaced, t)
	}
	for _, key := range keys {
		ix.live.ReplaceOrInsert(entry{key: key, lifetime: lifetime{after, clock.Forever}})
	}
}

func (ix *index) forget(l lifetime) {
	for _, key := range EntryKeys(ix.columns, l.Version) {
		ix.past.Delete(entry{key: key, lifetime: l})
	}
}

// replay adds the whole history of a document to a new index.
func (ix *index) replay(versions []lifetime) {
	var before *Version
	for i, l := range versions {
		ix.replace(before, l.Version, l.Updated)
		before = l.Version
		if l.until != clock.Forever && (i+1 == len(versions) || versions[i+1].Updated != l.until) {
			ix.replace(before, nil, l.until)
			before = nil
		}
	}
}

// index returns the group's index on the columns, building it if need be.
func (d *Documents) index(key GroupKey, columns []Column) *index {
	g := d.group(key)
	id := IndexID(columns)
	if g.indexes[id] == nil {
		if len(g.indexes) >= maxIndexes {
			delete(g.indexes, slices.MinFunc(slices.Collect(maps.Keys(g.indexes)), func(a, b string) int {
				return cmp.Compare(g.indexes[a].lastUsed, g.indexes[b].lastUsed)
			}))
		}
		g.indexes[id] = d.buildIndex(key, columns)
	}
	g.indexes[id].lastUsed = d.clock.Now()
	return g.indexes[id]
}

func (d *Documents) buildIndex(key GroupKey, columns []Column) *index {
	const degree = 16
	ix := &index{columns: columns, live: btree.NewG(degree, entryLess), past: btree.NewG(degree, entryLess)}
	for k, g := range d.groups {
		if k == key || key.CollectionID == "" && k.Database == key.Database {
			for _, versions := range g.documents {
				ix.replay(versions)
			}
		}
	}
	return ix
}

// CurrentNames returns the names of the documents that have a key within a span of a
// group's index. A document that has several such keys is repeated.
func (d *Documents) CurrentNames(key GroupKey, columns []Column, keys value.Span) (names []string) {
	d.index(key, columns).live.AscendRange(entry{key: keys.Lo}, entry{key: keys.Hi}, func(e entry) bool {
		names = append(names, e.Name)
		return true
	})
	return names
}
