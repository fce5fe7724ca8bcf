package queue

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/googleapis/gax-go/v2"
	"golang.org/x/sync/semaphore"

	"github.com/firestorex/firestorex/internal/core"
)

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
// A suspect that must run alone waits only so long for the running handlers, since
// nothing starts in the meantime. Then it lets the queue run for ten times as long,
// and tries again with twice the patience.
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

// settled takes note that the shard worker has finished with j.
func (s *suspectRunner) settled(j *job) {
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
