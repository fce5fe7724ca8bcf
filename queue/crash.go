package queue

import (
	"encoding/binary"
	"hash/fnv"
	"maps"
	"path"
	"slices"
)

// A handler that kills its process cannot report its failure, so the queue works
// out afterwards which item was to blame. A healthy queue writes nothing for this.
//
//  1. A consumer finds that the last holder of a shard never gave the lease up. It
//     tracks the next items: it notes them in the shard's state before they start,
//     but runs them side by side as usual. Most unclean ends are no item's fault,
//     and this is all that they cost.
//  2. If that consumer dies too, the items in its note are suspects. They run one at
//     a time, beside the other items. A crash is recorded before each starts, and the
//     handler's real result replaces that record.
//  3. A suspect whose record still shows a crash may only have run beside the guilty
//     item, so that crash is not counted as a failure yet. From then on it runs with
//     no other handler beside it. If it crashes so, all of its crashes are failures,
//     and too many make it a dead letter.

// crashNotes are the part of a shard's state that serves this.
type crashNotes struct {
	toTrack  int     // how many more items are to be noted before they start
	started  itemSet // tracked items whose handlers may be running
	suspects itemSet
}

// maxNoted bounds the sets in a shard's state, which then take 160 KB at most.
const maxNoted = 10_000

// inherit returns the notes with which a new holder begins. An unclean end could
// have been caused by any of the items that the last holder had read.
func (n crashNotes) inherit(uncleanEnd bool, fetchAhead int) crashNotes {
	next := crashNotes{toTrack: n.toTrack, suspects: itemSet{}}
	maps.Copy(next.suspects, n.suspects)
	if uncleanEnd {
		if len(next.suspects)+len(n.started) > maxNoted {
			clear(next.suspects)
		}
		maps.Copy(next.suspects, n.started)
		next.toTrack = fetchAhead
	}
	return next
}

func (n *crashNotes) suspect(j *job) bool {
	return j.crashes > 0 || len(n.suspects) > 0 && n.suspects[fingerprint(j.entry)]
}

// mustNote reports whether j has to be noted in the state before it starts.
func (n *crashNotes) mustNote(j *job) bool { return n.toTrack > 0 && !j.noted }

// toStore returns the notes for the next write of the state, and the ready jobs
// that may start once that has succeeded.
func (n *crashNotes) toStore(b *buffer, workers int) (stored crashNotes, next []*job) {
	stored = crashNotes{toTrack: n.toTrack, started: itemSet{}}
	for j := range b.running {
		if j.noted {
			stored.started[fingerprint(j.entry)] = true
		}
	}
	if n.toTrack > 0 {
		stored.suspects = maps.Clone(n.suspects)
	}
	for _, j := range b.ready {
		if j.noted { // by an earlier write, so it can start while this one is under way
			stored.started[fingerprint(j.entry)] = true
		}
	}
	for _, j := range b.ready {
		if n.toTrack == 0 || !j.noted && len(next) > 0 && len(stored.started) >= min(workers, maxNoted) {
			break
		} else if !j.noted {
			next, stored.started[fingerprint(j.entry)] = append(next, j), true
		}
	}
	return stored, next
}

// stored takes note that the write from toStore has succeeded.
func (n *crashNotes) stored(next []*job) {
	for _, j := range next {
		j.noted = true
	}
	if n.toTrack = max(0, n.toTrack-len(next)); n.toTrack == 0 {
		n.suspects = nil
	}
}

// An itemSet holds fingerprints of items. They have a fixed size, as IDs do not.
type itemSet map[uint64]bool

// fingerprint tells an item from others, and from later items with the same ID.
func fingerprint(e entry) uint64 {
	h := fnv.New64a()
	_, _ = h.Write(binary.BigEndian.AppendUint64([]byte(path.Base(e.name)), uint64(e.doc.GetCreateTime().AsTime().UnixMicro())))
	return h.Sum64()
}

func (s itemSet) encode() []byte {
	b := []byte{}
	for _, item := range slices.Sorted(maps.Keys(s)) {
		b = binary.BigEndian.AppendUint64(b, item)
	}
	return b
}

func decodeItemSet(b []byte) itemSet {
	s := itemSet{}
	for ; len(b) >= 8; b = b[8:] {
		s[binary.BigEndian.Uint64(b)] = true
	}
	return s
}
