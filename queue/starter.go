package queue

import (
	"context"
	"sync"
	"time"

	"github.com/firestorex/firestorex/stale"
)

// recheckKeyedAfter is how long a job with a key can be in the buffer before it is read
// again, just before it starts, to see whether it was cancelled or rescheduled.
const recheckKeyedAfter = 100 * time.Millisecond

// A starter gives a shard worker's ready jobs to the handler, in order.
type starter struct {
	q      *Queue
	pool   *handlerPool
	policy *retryPolicy
	writer *resultWriter
	loop   *eventLoop
	buffer *buffer

	// onResult is called on the shard worker's goroutine for each job that was started.
	// decided says that the result has its verdict, and needs no commit.
	onResult func(j *job, r *result, decided bool)
	onError  func(error)

	lastStart chan struct{} // closed when the latest handler is called

	alone   bool // a suspect is under way, and nothing else may start
	suspect *job
	mu      sync.Mutex
	release func() // gives back the slots that the suspect holds
}

// start runs the first ready job under work, in a slot that is already taken.
func (s *starter) start(ctx, work context.Context) {
	if ctx.Err() != nil {
		<-s.pool.slots
		return
	}
	j := s.buffer.start()
	e, recheck := j.entry, hasKey(j.name) && time.Since(j.loaded) > recheckKeyedAfter
	previous, started := s.lastStart, make(chan struct{})
	s.lastStart = started
	finish := s.expectResult(j, func() { <-s.pool.slots })
	go func() {
		item := s.q.newItem(e, e.failures+1)
		if previous != nil {
			<-previous // goroutines do not run in the order that they were made
		}
		close(started)
		if recheck {
			if current, err := s.q.loadOne(stale.Strong(work), e.name, nil); err != nil || !e.sameVersion(current) {
				finish(&result{entry: e, verdict: skipped})
				return
			}
		}
		s.call(work, item, e, finish)
	}()
}

func (s *starter) call(ctx context.Context, item *Item, e entry, finish func(*result)) {
	s.pool.call(ctx, item, func(attached attachments, err error) { finish(s.policy.judge(e, attached, err)) })
}

// expectResult returns the function that must be given the result of j, from any
// goroutine. The shard worker waits for that call, and not for the handler's goroutine,
// which may be abandoned.
func (s *starter) expectResult(j *job, then func()) func(*result) {
	s.loop.tasks.Add(1)
	return func(r *result) {
		defer s.loop.tasks.Done()
		s.loop.send(func() { s.onResult(j, r, r.verdict == skipped) })
		then()
	}
}

// startAlone runs the first ready job, which is a suspect, once no other handler of
// the consumer is running. It records a crash first. No handler starts until the
// real result has replaced that, so a crash is never blamed on the wrong item.
func (s *starter) startAlone(reads, work, writes context.Context) {
	j := s.buffer.start()
	e := j.entry
	s.alone, s.suspect = true, j
	s.loop.spawn(func() func() {
		release := s.pool.takeAll(reads)
		if release == nil {
			return func() { s.onResult(j, &result{entry: e, verdict: skipped}, true) }
		}
		s.mu.Lock()
		s.release = release
		s.mu.Unlock()

		r := s.policy.assumeCrash(e)
		err := s.writer.store(writes, r)
		var recorded entry
		if err == nil && r.verdict == stored && r.outcome == starting {
			if recorded, err = s.q.loadOne(writes, e.name, nil); !recorded.waiting || !recorded.due.Equal(r.due) {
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
func (s *starter) settled(j *job) {
	if j == s.suspect {
		s.alone, s.suspect = false, nil
		s.close()
	}
}

// close gives back the slots of a suspect, if it holds them.
func (s *starter) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.release != nil {
		s.release()
		s.release = nil
	}
}
