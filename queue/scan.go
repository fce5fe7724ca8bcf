package queue

import (
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/wire"
)

const (
	// A sweep steps over every item that was deleted. Each of them puts the next
	// sweep off by this much, which keeps that work in proportion to the time spent.
	sweepDelayPerDeleted = time.Millisecond
	maxSweepDelay        = 15 * time.Minute

	// kindMemory is how long the scanner expects more order values of some kind: until
	// this many items have come without one.
	kindMemory = 100

	// Going back reads the items in the buffer again, and they are billed again. So each
	// item that was read in vain puts the next return off by this much.
	returnDelayPerReread = 100 * time.Millisecond
)

// position returns the place just before or just after an item in the queue's order.
func (q *Queue) position(doc *pb.Document, before bool) *pb.Cursor {
	values, _ := query.Position(q.order, doc)
	return &pb.Cursor{Values: values, Before: before}
}

// A span is a stretch of a shard's order. A nil end is open.
type span struct{ from, to *pb.Cursor }

// A scanner decides which span of a shard to read next.
//
// It reads forward from a position, its head, so that the server need not step over
// the items that were deleted before it. But items also turn up behind the head. To find
// those that are a little late, it rechecks: it reads each stretch twice more,
// Options.Lag apart. To find the rest, it sweeps: it reads from the very beginning.
//
// Once it has read to the end, the head goes back to where new items are
// expected, which is after the item that was found last. If order values of
// several kinds have come of late, it goes to the kind that sorts first. So one
// value of another type, or from a fast clock, does not strand those that follow.
type scanner struct {
	q        *Queue
	head     *pb.Cursor
	caughtUp bool      // the last read forward reached the end
	readTime time.Time // when one last did, on the server's clock
	behind   *span     // what is left of a sweep behind a backlog

	found  int                    // counts the items found
	latest map[valueKind]sighting // the last item found of each kind

	lastReturn time.Time // when the head last went to where new items are expected
	reread     int       // counts the items read since then that had been read before

	marks       [2]*pb.Cursor // the head at the last two rechecks
	nextRecheck time.Time
	lastSweep   time.Time
}

// A valueKind is the type of an order value. Times in the future are a kind of their own.
type valueKind struct {
	kind   wire.Kind
	future bool
}

func kindOf(v *pb.Value, now time.Time) valueKind {
	m := v.ProtoReflect()
	field := m.WhichOneof(m.Descriptor().Oneofs().Get(0))
	if field == nil || wire.Kind(field.Number()) == wire.DoubleKind {
		return valueKind{kind: wire.IntegerKind} // numbers sort together
	}
	return valueKind{wire.Kind(field.Number()), v.GetTimestampValue().AsTime().After(now)}
}

// A sighting is the position after an item, and the value of scanner.found by then.
type sighting struct {
	after *pb.Cursor
	found int
}

// newScanner returns a scanner that reads from start. stored is the shard's state,
// whose checkpoint tells what kind of values came before.
func newScanner(q *Queue, start *pb.Cursor, stored state) *scanner {
	now := time.Now()
	s := &scanner{q: q, head: start, latest: map[valueKind]sighting{}, nextRecheck: now.Add(q.opts.Lag), lastSweep: now}
	if stored.checkpoint != nil {
		s.latest[kindOf(stored.checkpoint.GetValues()[0], stored.readTime)] = sighting{after: stored.checkpoint}
	}
	return s
}

// unfinished reports whether there is more to read without waiting for new items.
func (s *scanner) unfinished() bool { return s.behind != nil || !s.caughtUp }

func (s *scanner) next() span {
	if s.behind != nil {
		return *s.behind
	}
	return span{from: s.head}
}

// advance takes note of the page that the span from next gave. found holds those of
// its items that were not in the buffer yet, and buffered counts the items that are now.
func (s *scanner) advance(page core.Page, found []*pb.Document, buffered int) {
	last := map[valueKind]*pb.Document{}
	for _, doc := range found {
		value, _ := wire.Field(doc, s.q.field)
		last[kindOf(value, page.ReadTime)] = doc
	}
	s.found += len(found)
	s.reread += len(page.Docs) - len(found)
	for kind, doc := range last {
		s.latest[kind] = sighting{s.q.position(doc, false), s.found}
	}

	switch {
	case s.behind != nil && page.More:
		s.behind.from = page.End
	case s.behind != nil:
		s.behind = nil
	default:
		if s.readTime.IsZero() {
			// Nothing is late for a backlog, so only its last page is read again.
			s.marks = [2]*pb.Cursor{s.head, s.head}
		}
		if s.head, s.caughtUp = page.End, !page.More; s.caughtUp {
			s.readTime = page.ReadTime
			if time.Since(s.lastReturn) >= time.Duration(min(s.reread, buffered))*returnDelayPerReread {
				s.moveToExpected()
			}
		}
	}
}

// moveToExpected moves the head to where new items are expected.
func (s *scanner) moveToExpected() {
	s.lastReturn, s.reread = time.Now(), 0
	var lowest *pb.Cursor
	for kind, seen := range s.latest {
		if s.found-seen.found > kindMemory {
			delete(s.latest, kind)
		} else if lowest == nil || query.Compare(seen.after.GetValues()[0], lowest.GetValues()[0]) < 0 {
			lowest = seen.after
		}
	}
	if lowest != nil {
		s.head = lowest
	}
}

// recheck goes back, if it is time, to read again what was read lately.
func (s *scanner) recheck(now time.Time) {
	if s.unfinished() || now.Before(s.nextRecheck) {
		return
	}
	mark := s.head
	if mark != nil && kindOf(mark.GetValues()[0], s.readTime).future {
		mark = beforeTime(s.readTime.Add(-s.q.opts.Lag)) // where items from a right clock land
	}
	if s.marks[0] != s.head {
		s.head, s.caughtUp = s.marks[0], false
	}
	s.marks = [2]*pb.Cursor{s.marks[1], mark}
	s.nextRecheck = now.Add(s.q.opts.Lag)
}

func (s *scanner) sweepDue(now time.Time, deleted int) bool {
	delay := min(time.Duration(deleted)*sweepDelayPerDeleted, maxSweepDelay)
	return s.behind == nil && now.Sub(s.lastSweep) >= max(s.q.opts.Sweep, delay)
}

// sweep starts to read from the very beginning: up to end, or else all the way.
func (s *scanner) sweep(now time.Time, end *pb.Cursor) {
	if s.lastSweep = now; end != nil {
		s.behind = &span{to: end}
	} else {
		s.head, s.caughtUp = nil, false
	}
}

// dueInterval is how often a shard worker asks for the wait records that have fallen due.
const dueInterval = time.Second

// A dueScanner decides which wait records to read next. Each pass reads those that
// have fallen due since a little before the last pass.
type dueScanner struct {
	from     *pb.Cursor
	until    time.Time // the end of the pass under way, on the server's clock, or zero
	nextPass time.Time
	passes   int  // that are complete
	sweep    bool // the next pass starts at the very beginning
}

func (s *dueScanner) advance(page core.Page, until time.Time, lag time.Duration) {
	if page.More {
		s.from, s.until = page.End, until
		return
	}
	s.from, s.until, s.nextPass = beforeTime(until.Add(-lag)), time.Time{}, time.Now().Add(dueInterval)
	if s.passes++; s.sweep {
		s.from, s.sweep = nil, false
	}
}
