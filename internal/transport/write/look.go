package write

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"golang.org/x/sync/errgroup"

	"github.com/firestorex/firestorex/internal/transport/rpc"
)

const (
	// maxParallel bounds the writes that one look or one BatchWrite sees to at once.
	maxParallel = 32
	// maxHistoryReads bounds the documents read in walking the history of one delivery.
	maxHistoryReads = 5000
	// maxReadsAtOnce bounds the reads of one look. It lets all samples share a round trip.
	maxReadsAtOnce = 64
	// Absent documents are read at a number of moments that keeps their reads under
	// maxSampleReads, but at no fewer than minSamples.
	maxSampleReads, minSamples = 2000, 8
	// clockPings is how many reads may be spent on telling the server's time more exactly.
	clockPings = 3
)

// A finding is what became of writes whose reply was lost. The zero value says that
// they have not applied so far.
type finding struct {
	applied *applied
	// unclear, unless nil, is why there is no telling.
	unclear error
	// sampled is set if a document was absent for some of the time, so that "not
	// applied" rests on reads at some moments and not on its whole history.
	sampled bool
}

// applied tells how writes applied.
type applied struct {
	at   time.Time
	docs map[string]*pb.Document // as the writes left them, or nil if they were not read
}

var errLongHistory = errors.New("its documents have changed too often since")

// look reads the history of the documents of each delivery, from when it was first
// sent until now, and returns a finding for each. The deliveries share their reads.
func (w *Writer) look(ctx context.Context, c rpc.Call, ds ...*delivery) []finding {
	l := &lookup{w: w, ctx: ctx, helper: w.helper(c), reading: make(chan struct{}, maxReadsAtOnce)}
	var writes []*pb.Write
	for _, d := range ds {
		l.searches = append(l.searches, newSearch(d))
		writes = append(writes, d.writes...)
	}
	l.mask = maskFor(writes)
	all := l.searches
	err := l.run()
	findings := make([]finding, len(all))
	for i, s := range all {
		findings[i] = l.conclude(s, err)
	}
	return findings
}

// A lookup is one look at the history, for several deliveries.
type lookup struct {
	w        *Writer
	ctx      context.Context
	helper   rpc.Helper
	mask     *pb.DocumentMask
	searches []*search // those that are still open
	now      State
	reading  chan struct{} // holds one element for each read that is under way
}

// run goes from the cheapest evidence to the dearest, until no search is open.
func (l *lookup) run() (err error) {
	if l.now, err = l.read(l.openNames(), time.Time{}); err != nil {
		return err
	}
	since := l.now.At
	for _, s := range l.searches {
		s.begin(l.w.Clock, l.now)
		since = earlier(since, s.since)
	}
	if !l.keep(func(s *search) bool { return s.visit(l.now) && !s.ruledOutBy(l.now) }) {
		return nil
	}

	// The versions of a document lead back from the present one. Where there is none,
	// samples are all but sure to be needed, so they are read at once.
	if slices.ContainsFunc(l.openNames(), func(name string) bool { return l.now.Docs[name] != nil }) {
		base, err := l.read(l.openNames(), since)
		if err != nil {
			return err
		}
		l.walk([]State{base, l.now})
		if !l.keep(func(s *search) bool { return s.open() && s.mayBeHidden(l.now) }) {
			return nil
		}
	}

	samples, err := l.sample(since)
	if err != nil {
		return err
	}
	for _, s := range l.searches {
		s.sampled = s.mayBeHidden(l.now)
	}
	l.walk(append(samples, l.now))
	l.searches = nil
	return nil
}

// keep closes the searches for which open reports false, and reports whether any is left.
func (l *lookup) keep(open func(*search) bool) bool {
	l.searches = slices.DeleteFunc(slices.Clone(l.searches), func(s *search) bool { return !open(s) })
	return len(l.searches) > 0
}

func (l *lookup) openNames() (names []string) {
	for _, s := range l.searches {
		names = append(names, s.names...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (l *lookup) read(names []string, at time.Time) (State, error) {
	l.reading <- struct{}{}
	defer func() { <-l.reading }()
	docs, readTime, err := l.helper.GetAt(l.ctx, names, l.mask, at)
	if at.IsZero() {
		at = readTime
	}
	return State{docs, at}, err
}

// walk has each open search visit known states, oldest first, and all that lies between them.
func (l *lookup) walk(known []State) {
	var group errgroup.Group
	group.SetLimit(maxParallel)
	for _, s := range l.searches {
		group.Go(func() error {
			history := History{Names: s.names, Visit: s.visit, Concurrent: true, Read: func(at time.Time) (State, error) {
				if s.reads.Add(int64(len(s.names))) > maxHistoryReads {
					return State{}, errLongHistory
				}
				return l.read(s.names, at)
			}}
			for i := len(known) - 2; i >= 0; i-- {
				if !s.visit(known[i]) {
					return nil
				}
			}
			_, s.err = history.walkAtOnce(known)
			return nil
		})
	}
	_ = group.Wait()
}

// sample reads the open searches' documents at base and at moments after it, to catch one
// that was created and has been deleted again.
func (l *lookup) sample(base time.Time) ([]State, error) {
	from, to := l.now.At, base
	for _, s := range l.searches {
		sent, _ := l.w.Clock.Span(s.sent)
		_, lost := l.w.Clock.Span(s.lost)
		from, to = earlier(from, sent), later(to, lost)
	}
	names := l.openNames()
	moments := sampleMoments(later(from, base), to, l.now.At, l.w.Policy.RoundTrip(), max(maxSampleReads/len(names), minSamples))
	moments = slices.Insert(moments, 0, base)
	states := make([]State, len(moments))
	var group errgroup.Group
	for i, at := range moments {
		group.Go(func() (err error) {
			states[i], err = l.read(names, at)
			return err
		})
	}
	return states, group.Wait()
}

// sampleMoments returns up to limit moments from sent until before now, in order. A
// commit most likely came just after its request was sent or just before its reply was
// lost, so the moments lie closest there, a quarter of a round trip apart at most.
func sampleMoments(sent, lost, now time.Time, roundTrip time.Duration, limit int) []time.Time {
	smallest := max(min(roundTrip/4, lost.Sub(sent)/16), 20*tick)
	var moments []time.Time
	for at := sent.Add(smallest); at.Before(now); {
		moments = append(moments, at.Truncate(tick))
		step := at.Sub(lost)
		if step < 0 {
			step = min(at.Sub(sent), -step) / 3
		}
		at = at.Add(max(step, smallest))
	}
	if len(moments) <= limit {
		return moments
	}
	thinned := make([]time.Time, limit)
	for i := range thinned {
		thinned[i] = moments[i*len(moments)/limit]
	}
	return thinned
}

// conclude turns a search into a finding. err is the failure of the shared reads.
func (l *lookup) conclude(s *search, err error) finding {
	if s.err == nil && slices.Contains(l.searches, s) {
		s.err = err
	}
	// The content was there, but perhaps only before the request left. Each reply
	// narrows down when that was on the server's clock.
	for i := 0; s.found == nil && s.early != nil && i < clockPings && l.helper.Ping(l.ctx) == nil; i++ {
		s.setSentBy(l.w.Clock, l.now)
		s.visit(*s.early)
	}
	switch {
	case s.found != nil:
		return finding{applied: s.found}
	case s.err != nil:
		return finding{unclear: fmt.Errorf("%w; looking for the write failed: %w", s.doubt, s.err)}
	case s.ambiguous || s.early != nil:
		return finding{unclear: s.doubt}
	}
	s.unchecked, s.checkedUntil = false, l.now.At
	s.guard(l.now)
	return finding{sampled: s.sampled}
}

func earlier(a, b time.Time) time.Time { return slices.MinFunc([]time.Time{a, b}, time.Time.Compare) }
func later(a, b time.Time) time.Time   { return slices.MaxFunc([]time.Time{a, b}, time.Time.Compare) }
