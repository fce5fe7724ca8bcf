package queue

import (
	"context"
	"encoding/binary"
	"hash/fnv"
	"maps"
	"math"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/googleapis/gax-go/v2"
	"golang.org/x/sync/semaphore"

	"github.com/firestorex/firestorex/internal/core"
)

// A handler that kills its process cannot report its failure, so the queue works
// out afterwards which item was to blame. A healthy queue writes nothing for this.
//
//  1. A consumer finds that the last holder of a shard never gave the lease up. That
//     is an unclean end. The consumer notes the next items in the shard's state before
//     they start, but runs them side by side as usual. Most unclean ends are no
//     item's fault, and this is all that they cost.
//  2. If that consumer dies too, the items in its note are suspects. They run one at
//     a time, beside the other items. A crash is recorded before each starts, and the
//     handler's real result replaces that record.
//  3. A suspect whose record still shows a crash may only have run beside the guilty
//     item, so that crash is not counted as a failure yet. From then on it runs with
//     no other handler beside it. If it crashes so, all of its crashes are failures,
//     and too many make it a dead letter.

// crashNotes are what a shard's state holds for finding the item that ends its process.
type crashNotes struct {
	toTrack  int     // how many more items are to be noted before they start
	started  itemSet // noted items whose handlers may be running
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

// stored takes note that the state from toStore has been written, so next may start.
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

// allHandlers is the capacity of [clientLocks.handlers].
const allHandlers = math.MaxInt64

// clientLocks are shared by all consumers of one client. A crash ends them all, so
// one queue's suspect must not be blamed for another queue's item.
type clientLocks struct {
	once sync.Once
	// suspect is held by the one suspect that is under way.
	suspect *semaphore.Weighted
	// handlers has one unit taken for each running handler. A suspect that must run
	// alone takes all of them, and no handler starts while it waits for that.
	handlers *semaphore.Weighted
}

func locksOf(c *core.Client) *clientLocks {
	l := core.State[clientLocks](c)
	l.once.Do(func() { l.suspect, l.handlers = semaphore.NewWeighted(1), semaphore.NewWeighted(allHandlers) })
	return l
}

// reserveForSuspect waits until a suspect can start, and keeps its place until release is
// called. It returns nil if ctx ends first.
//
// A suspect that must run alone has to wait for the running handlers, and nothing starts
// in the meantime. So it gives up after a second, lets the queue run for ten times as
// long, and tries again. Both times double with each try.
func (p *handlerPool) reserveForSuspect(ctx context.Context, alone bool) (release func()) {
	units := int64(1)
	if alone {
		units = allHandlers
	}
	for patience := time.Second; ctx.Err() == nil; patience *= 2 {
		if release := p.tryReserve(ctx, units, patience); release != nil {
			return release
		}
		_ = gax.Sleep(ctx, 10*patience)
	}
	return nil
}

func (p *handlerPool) tryReserve(ctx context.Context, units int64, patience time.Duration) (release func()) {
	if p.locks.suspect.Acquire(ctx, 1) != nil {
		return nil
	}
	select {
	case p.slots <- struct{}{}:
	case <-ctx.Done():
		p.locks.suspect.Release(1)
		return nil
	}
	giveUp := func() {
		<-p.slots
		p.locks.suspect.Release(1)
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if p.locks.handlers.Acquire(ctx, units) != nil {
		giveUp()
		return nil
	}
	return func() {
		p.locks.handlers.Release(units)
		giveUp()
	}
}

// A suspectRunner runs the suspects in a shard worker's buffer, one at a time. It records
// a crash before each starts, and keeps the suspect's place until the real result
// has replaced that record. See [crashNotes].
type suspectRunner struct {
	*starter
	onError func(error)

	reserving bool // a place is being waited for
	reserved  bool
	current   *job // from its start until its result is stored

	mu      sync.Mutex // the wait for a place can end after the shard worker has
	release func()
}

// advance takes the next step towards starting the first suspect, if it is time for one.
func (s *suspectRunner) advance(reads, work, writes context.Context) {
	switch {
	case len(s.buffer.suspects) == 0 || s.reserving || s.current != nil:
	case s.reserved:
		s.current = s.buffer.startSuspect()
		s.recordAndRun(work, writes, s.current)
	default:
		s.reserving = true
		alone := s.buffer.suspects[0].crashes > 0
		s.loop.spawn(func() func() {
			release := s.pool.reserveForSuspect(reads, alone)
			s.mu.Lock()
			defer s.mu.Unlock()
			s.release = release
			return func() { s.reserving, s.reserved = false, release != nil }
		})
	}
}

func (s *suspectRunner) recordAndRun(work, writes context.Context, j *job) {
	e := j.entry
	s.loop.spawn(func() func() {
		r := s.policy.assumeCrash(e)
		err := s.writer.store(writes, r)
		var recorded entry
		if err == nil && r.verdict == stored && r.outcome == starting {
			if recorded, err = s.q.loadOne(writes, e.name, time.Time{}); !recorded.waiting || !recorded.due.Equal(r.due) {
				r.verdict = skipped
			}
		}
		return func() {
			switch {
			case err != nil:
				s.onError(err)
			case r.verdict != stored || r.outcome != starting:
				r.failures = e.failures
				s.onResult(j, r, true)
			default:
				recorded.failures = e.failures
				go s.call(work, s.q.newItem(recorded, e.failures+1), recorded, s.expectResult(j, func() {}))
			}
		}
	})
}

// finished takes note that the shard worker has finished with j.
func (s *suspectRunner) finished(j *job) {
	if j == s.current {
		s.reserved, s.current = false, nil
		s.close()
	}
}

// close gives up the place of a suspect, if one is held.
func (s *suspectRunner) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.release != nil {
		s.release()
		s.release = nil
	}
}
