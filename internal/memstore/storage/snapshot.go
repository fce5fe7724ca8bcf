package storage

import (
	"iter"
	"sync/atomic"

	"github.com/google/btree"

	"github.com/firestorex/firestorex/internal/memstore/clock"
	"github.com/firestorex/firestorex/internal/memstore/value"
)

// A Snapshot is an index as it was at one time. Later commits do not change it, so it
// can be read without the store's mutex.
type Snapshot struct {
	at          clock.Instant
	live, past  *btree.BTreeG[entry]
	isStale     bool // a version has been replaced since at, so past may hold results
	steppedOver *atomic.Int64
}

// A Row is a version and its key in an index.
type Row struct {
	Key string
	*Version
}

// Snapshot returns a group's index on the columns as it was at time at. It fails if
// some versions of that time may have been dropped.
func (d *Documents) Snapshot(key GroupKey, columns []Column, at clock.Instant) (*Snapshot, error) {
	if at < d.group(key).completeSince {
		return nil, ErrTooOld
	}
	ix := d.index(key, columns)
	return &Snapshot{at, ix.live.Clone(), ix.past.Clone(), at < ix.lastReplaced, d.steppedOver}, nil
}

// Rows returns the rows whose keys lie in a span, as one or two sequences. Each is in
// order, and the caller merges them.
func (s *Snapshot) Rows(keys value.Span) []iter.Seq[Row] {
	sequences := []iter.Seq[Row]{func(yield func(Row) bool) {
		s.countDeleted(s.walk(s.live, keys, yield))
	}}
	if s.isStale {
		sequences = append(sequences, func(yield func(Row) bool) { s.walk(s.past, keys, yield) })
	}
	return sequences
}

// walk yields the rows of one tree, and returns the part of keys that it went through.
func (s *Snapshot) walk(tree *btree.BTreeG[entry], keys value.Span, yield func(Row) bool) value.Span {
	tree.AscendRange(entry{key: keys.Lo}, entry{key: keys.Hi}, func(e entry) bool {
		if e.covers(s.at) && !yield(Row{e.key, e.Version}) {
			keys.Hi = e.key + "\x00"
			return false
		}
		return true
	})
	return keys
}

// countDeleted counts the entries in a span that had been deleted by the snapshot's time.
func (s *Snapshot) countDeleted(keys value.Span) {
	if s.steppedOver == nil {
		return
	}
	var n int64
	s.past.AscendRange(entry{key: keys.Lo}, entry{key: keys.Hi}, func(e entry) bool {
		if e.deleted && e.until <= s.at {
			n++
		}
		return true
	})
	s.steppedOver.Add(n)
}
