package storage

import (
	"slices"
	"strconv"

	"github.com/firestorex/firestorex/internal/memstore/resource"
	"github.com/firestorex/firestorex/internal/memstore/value"
)

// A Column is one part of an index key.
type Column struct {
	Kind       ColumnKind
	Path       value.Path
	Descending bool
}

// A ColumnKind says what a column holds of each document.
type ColumnKind int

// The kinds of column.
const (
	ByValue   ColumnKind = iota // of the field at path
	ByElement                   // each one, of the array at path
	ByParent                    // of the document
)

// Keys returns the ascending keys that v has in the column.
func (c Column) Keys(v *Version) []string {
	var keys []string
	switch {
	case c.Kind == ByParent:
		parent, _ := resource.Split(v.Name).Locate()
		keys = append(keys, value.PathKey(parent))
	case c.Kind == ByElement:
		for _, e := range v.Lookup(c.Path).GetArrayValue().GetValues() {
			keys = append(keys, value.IndexKey(e))
		}
	case c.Path.IsName():
		keys = append(keys, value.PathKey(resource.Split(v.Name).Path))
	default:
		if found := v.Lookup(c.Path); found != nil {
			keys = append(keys, value.IndexKey(found))
		}
	}
	return keys
}

// Directed turns an ascending key into one that sorts in the column's direction.
func (c Column) Directed(key string) string {
	if c.Descending {
		return value.Invert(key)
	}
	return key
}

// EntryKeys returns the keys that v has in an index, in order. A document that
// lacks one of the fields has none.
func EntryKeys(columns []Column, v *Version) []string {
	if v == nil {
		return nil
	}
	keys := []string{""}
	for _, c := range columns {
		var longer []string
		for _, part := range c.Keys(v) {
			for _, key := range keys {
				longer = append(longer, key+c.Directed(part))
			}
		}
		keys = longer
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// IndexID returns a string that is the same for equal lists of columns, and for no others.
func IndexID(columns []Column) string {
	var id []byte
	for _, c := range columns {
		id = strconv.AppendBool(append(id, byte(c.Kind)), c.Descending)
		for _, name := range c.Path {
			id = strconv.AppendQuote(id, name)
		}
	}
	return string(id)
}
