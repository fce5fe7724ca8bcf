package memstore

import "slices"

// An addedEntry is a key that a write adds to one of production's indexes. Entries
// of a composite index that differ in an earlier column lie far apart in it, so
// they count as entries of different indexes.
type addedEntry struct{ index, key string }

// addedEntries returns the index entries that a change creates.
func (sch schema) addedEntries(c *change) []addedEntry {
	if c.after == nil || c.after == c.before {
		return nil
	}
	group := groupOf(c.name)
	g := sch[group.id]
	all := slices.Clone(g.composites)
	for path, v := range g.indexedFields(c.after.fields()) {
		if v.GetMapValue() == nil && v.GetArrayValue() == nil {
			all = append(all, []column{{kind: byParent}, {path: slices.Clone(path)}})
		}
	}
	var added []addedEntry
	for _, columns := range all {
		keys := entryKeys(columns, c.after)
		if len(keys) == 0 || slices.Equal(keys, entryKeys(columns, c.before)) {
			continue
		}
		index := group.database + "/" + group.id + "/" + indexID(columns)
		for _, col := range columns {
			key := col.keys(c.after)[0]
			if col.kind == byValue {
				added = append(added, addedEntry{index, key})
			}
			index += key
		}
	}
	return added
}

// extentLag is how many entries an index takes before its known extent moves. The
// lag lets keys that arrive a little out of order count as sequential.
const extentLag = 128

// A keyExtent follows the least and the greatest key of an index. Scattered keys soon
// stop falling outside those; sequential keys always do.
type keyExtent struct {
	seen                   int
	latest, recent, lagged extent
}

type extent struct{ least, greatest string }

func (e *keyExtent) observe(key string) {
	if e.seen == 0 {
		e.latest = extent{key, key}
	}
	e.latest = extent{min(e.latest.least, key), max(e.latest.greatest, key)}
	if e.seen%extentLag == 0 {
		e.lagged, e.recent = e.recent, e.latest
	}
	e.seen++
}

func (e *keyExtent) beyond(key string) bool {
	return e.seen > 2*extentLag && (key < e.lagged.least || key > e.lagged.greatest)
}
