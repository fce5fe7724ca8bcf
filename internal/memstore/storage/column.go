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

// Keys returns the ascending keys that v has in the column. It has none if it lacks the field.
func (c Column) Keys(v *Version) []string {
	if c.Kind != ByElement {
		if key := c.appendKey(make([]byte, 0, 128), v); key != nil {
			return []string{string(key)}
		}
		return nil
	}
	var keys []string
	for _, e := range v.Lookup(c.Path).GetArrayValue().GetValues() {
		keys = append(keys, value.IndexKey(e))
	}
	return keys
}

// appendKey appends the ascending key that v has in a column that is not ByElement. It
// returns nil if v lacks the field.
func (c Column) appendKey(b []byte, v *Version) []byte {
	switch {
	case c.Kind == ByParent:
		parent, _ := resource.Split(v.Name).Locate()
		return value.AppendPathKey(b, parent)
	case c.Path.IsName():
		return value.AppendPathKey(b, resource.Split(v.Name).Path)
	}
	if found := v.Lookup(c.Path); found != nil {
		return value.AppendIndexKey(b, found)
	}
	return nil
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
	keys := appendEntryKeys(nil, make([]byte, 0, 256), columns, v)
	slices.Sort(keys)
	return slices.Compact(keys)
}

// appendEntryKeys appends to keys each way in which the columns continue prefix.
func appendEntryKeys(keys []string, prefix []byte, columns []Column, v *Version) []string {
	for i, c := range columns {
		start := len(prefix)
		if c.Kind == ByElement {
			for _, element := range c.Keys(v) {
				keys = appendEntryKeys(keys, append(prefix, c.Directed(element)...), columns[i+1:], v)
			}
			return keys
		}
		if prefix = c.appendKey(prefix, v); prefix == nil {
			return keys
		}
		if c.Descending {
			value.InvertBytes(prefix[start:])
		}
	}
	return append(keys, string(prefix))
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
