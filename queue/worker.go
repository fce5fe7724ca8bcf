package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"golang.org/x/sync/semaphore"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/stale"
)

// lastCommitsTimeout bounds the last commits of a shard worker that has been cancelled.
const lastCommitsTimeout = 3 * time.Second

// A shardWorker serves one shard for as long as its consumer holds the lease.
//
// It joins the parts: the fetcher fills the buffer, the starter gives ready jobs to
// the handler, the batcher collects their results and the writer commits them. One
// goroutine owns all of that state, and every call to the server reports back to
// it through the event loop.
type shardWorker struct {
	c      *consumer
	upkeep *upkeep

	loop     *eventLoop
	buffer   *buffer
	fetcher  *fetcher
	starter  *starter
	suspects *suspectRunner
	batcher  batcher
	writer   *resultWriter
	keeper   *leaseKeeper
	crashes  crashNotes
	handOver handOver

	committing bool
	lastCommit time.Time
	unsaved    int // results that have no verdict yet

	upgrading bool  // wait records of version 1 are being converted
	leaving   bool  // start no more reads or handlers
	aborted   bool  // commit no more either
	exhausted bool  // it is leaving because the shard has nothing more to do
	err       error // why it is leaving, if that is a failure
}

// newShardWorker returns the worker for a shard whose lease is open to c. stored has just
// been read, together with the pause marker, and the queue was not paused. If found.item is
// set, the worker starts there.
func newShardWorker(c *consumer, s shard, u *upkeep, stored state, found shardFront) *shardWorker {
	q := c.q
	uncleanEnd := stored.owner != "" && stored.owner != c.id
	w := &shardWorker{c: c, upkeep: u, loop: newEventLoop(), buffer: newBuffer(q.opts.FetchAhead), crashes: stored.crashes.inherit(uncleanEnd, q.opts.FetchAhead)}
	w.keeper = &leaseKeeper{lease: lease{q, s, stored}, loop: w.loop, oldWaits: stored.oldWaits}
	w.writer = &resultWriter{
		q: q, policy: c.policy, singles: semaphore.NewWeighted(maxSingleCommits), background: w.loop.tasks.Go,
		done: func(results []*result, err error) { w.loop.send(func() { w.finishAll(results, err) }) },
	}
	w.starter = &starter{
		q: q, pool: c.pool, policy: c.policy, writer: w.writer, loop: w.loop, buffer: w.buffer,
		onResult: w.handlerEnded,
	}
	w.suspects = &suspectRunner{starter: w.starter, onError: w.abort}
	w.fetcher = &fetcher{
		q: q, shard: s, drain: c.drain, loop: w.loop, buffer: w.buffer,
		scan:     newScanner(q, cmp.Or(found.start(q), stored.checkpoint), stored),
		onLoaded: w.loaded, onSweep: w.swept, onError: w.leave,
		scanNext: true, pageLimit: firstPageItems, lastFound: time.Now(), sweepSoon: !c.drain && !found.wholeShard,
		lastPauseCheck: time.Now(), pauseReadTime: stored.readTime,
	}
	if !found.hasDueRecord() && !stored.oldWaits {
		w.fetcher.due.advance(core.Page{}, found.readTime, q.opts.Lag) // found already shows that none is due
	}
	return w
}

// run takes the lease, serves the shard and gives the lease up.
//
// Taking the lease is simply its first renewal. Items can be read while that write is
// under way: if it succeeds, no other consumer has held the shard since the state was read.
//
// It works under three contexts, which end in turn once ctx has: reads at once, handlers
// (work) after Options.Grace, and writes when the last results have had time to commit.
func (w *shardWorker) run(ctx context.Context) error {
	reads, stopReads := context.WithCancel(stale.Strong(ctx))
	work, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	writes, stopWrites := context.WithCancel(stale.Strong(context.WithoutCancel(ctx)))
	defer w.suspects.close()
	defer w.loop.close()
	defer stopReads()
	defer stopWork()
	defer stopWrites()
	defer cancelAfter(ctx, w.c.q.opts.Grace, stopWork)()
	defer cancelAfter(work, abandonAfter+lastCommitsTimeout, stopWrites)()

	alarm := time.NewTimer(0)
	defer alarm.Stop()
	for cancelled := ctx.Done(); ; {
		now := time.Now()
		mayStart := w.plan(ctx, now)
		if w.aborted || w.leaving && w.quiet() && !w.keeper.renewing {
			return w.end(writes)
		}
		if w.leaving {
			stopReads()
		}
		if ctx.Err() != nil && len(w.buffer.running) == 0 {
			stopWork() // the grace is not needed, so the time for the last commits starts now
		}

		if mayStart {
			w.suspects.advance(reads, work, writes)
		}
		var slot chan<- struct{}
		untilRetry := minHandOverTime
		switch {
		case !mayStart || len(w.buffer.ready) == 0:
		case w.c.q.opts.Workers == 1 && len(w.buffer.suspects) > 0 && w.buffer.suspects[0].crashes == 0:
			// One worker keeps the order, and this suspect is ahead of the ready jobs.
		case now.Before(w.starter.nextTry):
			untilRetry = w.starter.nextTry.Sub(now)
		case w.crashes.mustNote(w.buffer.ready[0]):
			w.keeper.urgent = len(w.buffer.running) < w.c.q.opts.Workers
		default:
			slot = w.c.pool.slots
		}
		alarm.Reset(min(w.renewIfDue(writes, now), w.commitIfDue(writes, now), w.fetchIfDue(reads, now), untilRetry))

		select {
		case slot <- struct{}{}:
			w.starter.start(ctx, work)
		case event := <-w.loop.events:
			event()
		case <-alarm.C:
		case <-cancelled:
			cancelled = nil
		}
	}
}

// plan decides whether the shard worker is to leave, and reports whether a handler may start.
func (w *shardWorker) plan(ctx context.Context, now time.Time) (mayStart bool) {
	wanted := w.keeper.wantedByOther(w.c.id)
	switch {
	case w.leaving:
		return false
	case ctx.Err() != nil, w.fetcher.paused && w.quiet(), wanted && w.quiet() && len(w.buffer.jobs) > 0:
		w.leaving = true
	case w.fetcher.exhausted(now):
		w.leaving, w.exhausted = true, true
	}
	holdBack := w.leaving || w.fetcher.paused || wanted && w.handOver.underWay(now, w.buffer.oldestStart(now))
	return !holdBack && w.keeper.held(now) && w.batcher.total.bytes < maxBufferBytes
}

// quiet reports whether no handler is running and every result is stored.
func (w *shardWorker) quiet() bool { return len(w.buffer.running) == 0 && w.unsaved == 0 }

// leave has the shard worker finish what is running, and then end with err.
func (w *shardWorker) leave(err error) {
	if !w.leaving {
		w.leaving, w.err = true, err
	}
}

// abort has the shard worker end with err at once, without giving up the lease.
func (w *shardWorker) abort(err error) {
	if w.unsaved > 0 {
		err = fmt.Errorf("%w: %w", errUnsaved, err)
	}
	w.aborted, w.err = true, err
}

// end gives up the lease if it is still held, and returns the shard worker's error.
func (w *shardWorker) end(ctx context.Context) error {
	lost := errors.Is(w.err, errLeaseLost)
	switch {
	case !w.keeper.taken():
	case lost:
		w.c.counters.add(func(s *Stats) { s.LeasesLost++ })
		w.c.report(fmt.Errorf("shard %d: %w", w.keeper.lease.shard.number, w.err))
	case !w.aborted:
		next := w.keeper.next("", w.c.id, w.fetcher.checkpoint())
		if next.crashes = w.crashes; w.exhausted {
			next.wantedBy, next.crashes = "", crashNotes{}
		}
		ctx, cancel := context.WithTimeout(ctx, lastCommitsTimeout)
		defer cancel()
		var err error
		if w.keeper.lease, err = w.keeper.lease.store(ctx, next); err != nil && !errors.Is(err, errLeaseLost) {
			w.c.report(fmt.Errorf("the lease was left to expire: %w", err))
		}
	}
	if lost {
		return nil
	}
	return w.err
}

// renewIfDue starts a write of the shard's state, or returns how long until one is due.
func (w *shardWorker) renewIfDue(ctx context.Context, now time.Time) time.Duration {
	if wait := w.keeper.untilRenewal(now); wait > 0 {
		return wait
	}
	next := w.keeper.next(w.c.id, w.c.id, w.fetcher.checkpoint())
	var noted []*job
	next.crashes, noted = w.crashes.toStore(w.buffer, w.c.q.opts.Workers)
	w.keeper.renew(ctx, next, func(err error) {
		if err != nil {
			w.abort(err)
			return
		}
		w.crashes.stored(noted)
		w.writer.roundTrip.Store(int64(time.Since(now)))
	})
	return never
}

// fetchIfDue starts a read, or returns how long until one is due. Wait records of
// version 1 are converted before anything is read.
func (w *shardWorker) fetchIfDue(ctx context.Context, now time.Time) time.Duration {
	switch {
	case w.leaving:
	case !w.keeper.oldWaits:
		return w.fetcher.fetchIfDue(ctx, now)
	case w.keeper.taken() && !w.upgrading:
		w.upgrading = true
		w.loop.spawn(func() func() {
			if err := w.c.q.convertOldWaits(ctx, w.fetcher.shard); err != nil {
				return func() { w.leave(err) }
			}
			return func() { w.keeper.oldWaits = false }
		})
	}
	return never
}

// commitIfDue starts a commit of results, or returns how long until one is due.
func (w *shardWorker) commitIfDue(ctx context.Context, now time.Time) time.Duration {
	if w.committing || len(w.batcher.results) == 0 || !w.keeper.taken() {
		return never
	}
	if w.c.drain && w.lastCommit.IsZero() {
		w.lastCommit = now // or else the first result would have a commit to itself
	}
	// Waiting for more results is pointless if nothing more can run until these are stored.
	starved := len(w.buffer.ready) == 0 && (w.buffer.full() || w.c.drain && len(w.buffer.running) == 0)
	if wait := w.lastCommit.Add(batchInterval).Sub(now); wait > 0 && !starved && !w.batcher.urgent() && !w.leaving && w.suspects.current == nil {
		return wait
	}
	batch := w.batcher.take()
	w.committing, w.lastCommit = true, now
	w.loop.spawn(func() func() {
		w.writer.storeBatch(ctx, batch)
		return func() { w.committing = false }
	})
	return never
}

func (w *shardWorker) swept() {
	w.c.counters.add(func(s *Stats) { s.Sweeps++ })
	w.upkeep.request()
}

// loaded decides what is to be done with a job that has just been read.
func (w *shardWorker) loaded(j *job) {
	switch {
	case !j.exists():
		w.save(&result{entry: j.entry, outcome: obsolete})
	case j.early:
		w.save(&result{entry: j.entry, outcome: putBack, wakeAt: time.Now().Add(j.due.Sub(j.readTime)), dueFixed: true})
	case w.c.policy.crashedOut(j.entry):
		r := &result{entry: j.entry}
		w.c.policy.giveUp(r, ErrCrashed)
		w.save(r)
	case w.crashes.suspect(j):
		w.buffer.suspects = append(w.buffer.suspects, j)
	default:
		w.buffer.makeReady(j)
	}
}

// handlerEnded takes the result of a job that was running. decided says that the
// result has its verdict already, because the handler never started.
func (w *shardWorker) handlerEnded(j *job, r *result, decided bool) {
	w.handOver.noteHandler(time.Since(w.buffer.running[j]))
	delete(w.buffer.running, j)
	if len(w.crashes.suspects) > 0 && r.verdict == stored {
		delete(w.crashes.suspects, fingerprint(j.entry))
	}
	if decided {
		w.finish(r)
	} else {
		w.save(r)
	}
}

func (w *shardWorker) save(r *result) {
	w.unsaved++
	w.batcher.add(r)
}

func (w *shardWorker) finishAll(results []*result, err error) {
	if err != nil {
		w.abort(err)
		return
	}
	w.unsaved -= len(results)
	for _, r := range results {
		w.finish(r)
	}
}

// finish lets go of a job whose result has its verdict, and has its item read
// again if there is reason to.
func (w *shardWorker) finish(r *result) {
	j := w.buffer.jobs[r.name]
	w.buffer.remove(j)
	w.suspects.finished(j)
	if r.verdict == rewritten {
		w.handleAgain(j, r)
		return
	}
	w.c.counters.count(r)
	w.fetcher.forget(j.entry)
	if r.outcome == handled || r.outcome == dead {
		w.upkeep.noteDeleted(r.name)
	}
	somethingLeft := r.current.exists() || r.current.record != nil
	if delay := time.Until(r.wakeAt); r.verdict == stored && r.outcome.waits() && delay <= shortWait {
		w.buffer.loadLater(r.name, delay)
	} else if j.outdated || somethingLeft || r.verdict == skipped && r.outcome != obsolete || creates(r.attached.writes, r.name) {
		w.buffer.loadLater(r.name, 0)
	}
}

// maxRewrites is how often in a row a handler can change its own item.
const maxRewrites = 10

var errRewritten = fmt.Errorf("the item changed during each of %d runs of its handler, and never between them; does the handler write to it?", maxRewrites)

// handleAgain has an item that changed while it was in the buffer handled again.
//
// A producer may do that as often as it likes, but a handler that writes to its own
// item would run for ever. To tell them apart, the item rests between runs, each time
// for twice as long, and in the end for many times as long as a run takes. A change
// during a rest is a producer's, and starts the count again.
func (w *shardWorker) handleAgain(j *job, r *result) {
	if j.rewrites++; j.rewrites >= maxRewrites {
		last := &result{entry: r.current, final: true}
		last.failures = r.failures
		w.buffer.hold(j, last.entry)
		w.c.policy.giveUp(last, cmp.Or(r.cause, errRewritten))
		w.save(last)
		return
	}
	w.c.counters.count(r)
	again := w.buffer.loadLater(r.name, max(time.Since(j.loaded), batchInterval)/16<<(j.rewrites-1))
	again.rewrites, again.failures, again.ordered = j.rewrites, r.failures, true
	again.doc = &pb.Document{CreateTime: r.current.doc.GetCreateTime(), UpdateTime: r.current.doc.GetUpdateTime()}
}
