package schema

import (
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/memstore/storage"
	"github.com/firestorex/firestorex/internal/memstore/value"
)

const maxIndexEntries = 40_000

// CheckEntries counts two entries for each field and for each distinct array
// element, which is what production was seen to do.
func (s *Schema) CheckEntries(name string, f value.Fields) error {
	entries := 0
	var arrays [][]*pb.Value
	for _, v := range s.groups[storage.GroupOf(name).CollectionID].indexedFields(f) {
		entries += 2
		if elements := v.GetArrayValue().GetValues(); len(elements) > 0 {
			entries += 2 * len(elements)
			arrays = append(arrays, elements)
		}
	}
	// Finding the repeated elements is slow, so it is done only if it can matter.
	for i := 0; i < len(arrays) && entries > maxIndexEntries; i++ {
		entries -= 2 * (len(arrays[i]) - len(value.KeySet(arrays[i])))
	}
	if entries > maxIndexEntries {
		return errs.Invalid("too many index entries for entity %s", name)
	}
	return nil
}

// An AddedEntry is a key that a write adds to one of production's indexes. Entries
// of a composite index that differ in an earlier column lie far apart in it, so
// they count as entries of different indexes.
type AddedEntry struct{ Index, Key string }

// AddedEntries returns the index entries that a change creates.
func (s *Schema) AddedEntries(c *storage.Change) []AddedEntry {
	if c.After == nil || c.After == c.Before {
		return nil
	}
	group := storage.GroupOf(c.Name)
	g := s.groups[group.CollectionID]
	all := slices.Clone(g.composites)
	for path, v := range g.indexedFields(c.After.Fields()) {
		if v.GetMapValue() == nil && v.GetArrayValue() == nil {
			all = append(all, []storage.Column{{Kind: storage.ByParent}, {Path: slices.Clone(path)}})
		}
	}
	var added []AddedEntry
	for _, columns := range all {
		keys := storage.EntryKeys(columns, c.After)
		if len(keys) == 0 || slices.Equal(keys, storage.EntryKeys(columns, c.Before)) {
			continue
		}
		index := group.Database + "/" + group.CollectionID + "/" + storage.IndexID(columns)
		for _, col := range columns {
			key := col.Keys(c.After)[0]
			if col.Kind == storage.ByValue {
				added = append(added, AddedEntry{index, key})
			}
			index += key
		}
	}
	return added
}
