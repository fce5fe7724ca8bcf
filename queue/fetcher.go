package queue

import (
	"context"
	"slices"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/core"
)

const (
	pageItems = 1000
	pageBytes = 4 << 20
	// firstPageItems is the limit of a read while the size of items is unknown.
	firstPageItems = 250

	// idleAfter is how long a shard worker in Run keeps a shard in which it finds nothing.
	// Under a trickle of items, that spares the lease a write for each.
	idleAfter = 2 * time.Second
	// A shard worker polls quickly until then, and slowly while a long handler keeps it there.
	minPoll   = 50 * time.Millisecond
	quickPoll = 250 * time.Millisecond
	slowPoll  = time.Second

	// shortWait is the longest wait that a shard worker times itself. A longer one is
	// left to the query for records that are due.
	shortWait = 2 * time.Second
	// pauseInterval is how often a shard worker with ready items checks for a pause.
	pauseInterval = time.Second
)

// A fetcher fills a shard worker's buffer. It makes one read at a time, of new items, of wait
// records that are due, or of the items that the buffer names.
type fetcher struct {
	q      *Queue
	shard  shard
	drain  bool
	loop   *eventLoop
	buffer *buffer
	scan   *scanner

	onLoaded func(*job) // is given each job that has been read
	onSweep  func()
	onError  func(error)

	due       dueScanner
	fetching  bool
	scanNext  bool // the last read was not of new items, so it is their turn
	pageLimit int  // how many items fit in pageBytes; asking for more would bill for unread ones
	lastPoll  time.Time
	lastFound time.Time
	// empty is set if the last poll began with an empty buffer and found nothing.
	empty bool
	// sweepSoon is set until the first sweep if nobody knows when the last one was.
	sweepSoon bool

	paused         bool
	lastPauseCheck time.Time // when the pause marker was last read
	pauseReadTime  time.Time // the same, on the server's clock

	// finished holds the items that the shard worker has finished with since the current
	// read began. That read may still return them, and they must not run again.
	finished map[string]entry
	deleted  int // counts the items that have left the order
}

// forget takes note that a version of an item is no longer stored.
func (f *fetcher) forget(e entry) {
	if f.deleted++; f.fetching {
		f.finished[e.name] = e
	}
}

// exhausted reports whether the shard has nothing more to do.
func (f *fetcher) exhausted(now time.Time) bool {
	quiet := f.drain || now.Sub(f.lastFound) >= idleAfter
	return f.empty && quiet && len(f.buffer.jobs) == 0 && !f.fetching && !f.scan.unfinished() && f.due.passes > 0 && f.due.until.IsZero()
}

// fetchIfDue starts a read if there is room and reason, or returns how long until there is.
func (f *fetcher) fetchIfDue(ctx context.Context, now time.Time) time.Duration {
	if f.fetching {
		return never
	}
	untilPauseCheck, untilLoad, untilDue, untilScan := never, never, never, never
	if f.paused || len(f.buffer.ready)+len(f.buffer.suspects) > 0 {
		untilPauseCheck = f.lastPauseCheck.Add(pauseInterval).Sub(now)
	}
	limit := min(f.buffer.limit-f.buffer.count, f.pageLimit)
	if !f.paused && !f.buffer.full() {
		if j, ok := f.buffer.toLoad.Min(); ok {
			untilLoad = j.loadAt.Sub(now)
		}
		untilDue = f.due.nextPass.Sub(now)
		// While handlers have new items to work on, wait until a read is worth its round trip.
		if len(f.buffer.ready) == f.buffer.readyDue || limit >= min(f.pageLimit, f.buffer.limit/4) {
			untilScan = f.untilScan(now)
		}
	}
	switch {
	case untilScan <= 0 && (f.scanNext || untilLoad > 0 && untilDue > 0):
		f.fetchItems(ctx, limit)
	case untilLoad <= 0:
		f.fetchNamed(ctx, now, limit)
	case untilDue <= 0:
		f.fetchDue(ctx, limit)
	case untilPauseCheck <= 0:
		f.fetch(ctx, func() (bool, error) { return true, nil }, func() {})
	default:
		return min(untilPauseCheck, untilLoad, untilDue, untilScan)
	}
	return never
}

func (f *fetcher) untilScan(now time.Time) time.Duration {
	if f.scan.unfinished() || f.drain && len(f.buffer.jobs) == 0 && !f.empty {
		return 0
	}
	interval := slowPoll
	if quiet := f.lastPoll.Sub(f.lastFound); quiet < idleAfter {
		interval = min(max(quiet, minPoll), quickPoll)
	}
	if f.drain && len(f.buffer.jobs) > 0 {
		interval = slowPoll // Drain reads again as soon as these jobs are done
		if len(f.buffer.running) > 0 && f.lastPoll.Sub(f.lastFound) < idleAfter {
			interval = quickPoll
		}
	}
	return f.lastPoll.Add(min(interval, f.q.opts.MaxPoll)).Sub(now)
}

// fetch runs read in the background, and then use on the shard worker's goroutine. If read
// asks for it, the pause marker is read in between.
func (f *fetcher) fetch(ctx context.Context, read func() (checkPause bool, err error), use func()) {
	f.fetching, f.finished = true, map[string]entry{}
	f.loop.spawn(func() func() {
		checkPause, err := read()
		var paused bool
		var readTime time.Time
		if checkPause && err == nil {
			paused, readTime, err = f.q.readPaused(ctx)
		}
		return func() {
			if err != nil {
				f.onError(err)
			} else {
				if checkPause {
					f.paused, f.lastPauseCheck, f.pauseReadTime = paused, time.Now(), readTime
				}
				use()
			}
			f.fetching, f.finished = false, nil
		}
	})
}

// needsPauseCheck reports whether the pause marker must be read before these items start.
// An item that was added after Pause returned must never start. One that was already
// stored when the marker was last read cannot be such an item, so a backlog costs one
// check every pauseInterval, and not one for each page.
//
// The read under way may call it, since only the end of that read changes these fields.
func (f *fetcher) needsPauseCheck(items []*pb.Document) bool {
	checkIsOld := time.Since(f.lastPauseCheck) >= pauseInterval
	return slices.ContainsFunc(items, func(item *pb.Document) bool {
		return checkIsOld || item.GetUpdateTime().AsTime().After(f.pauseReadTime)
	})
}

// fetchItems reads the next page that the scanner asks for.
func (f *fetcher) fetchItems(ctx context.Context, limit int) {
	next, emptyBuffer := f.scan.next(), len(f.buffer.jobs) == 0
	sq := selectFrom(f.shard.items, f.q.opts.OrderBy)
	sq.StartAt, sq.EndAt = next.from, next.to
	f.scanNext = false
	var page core.Page
	var entries []entry
	f.fetch(ctx, func() (_ bool, err error) {
		if page, err = f.q.readPage(ctx, f.shard.items, sq, limit, time.Time{}); err == nil {
			entries, err = f.q.entriesOf(ctx, page)
		}
		return f.needsPauseCheck(page.Docs), err
	}, func() {
		var found []*pb.Document
		size := 0
		for _, e := range entries {
			size += proto.Size(e.doc)
			if j := f.buffer.jobs[e.name]; j != nil {
				j.outdated = j.outdated || !sameTime(j.doc.GetUpdateTime(), e.doc.GetUpdateTime())
			} else if finished, ok := f.finished[e.name]; !ok {
				found = append(found, e.doc)
				f.addToBuffer(&job{}, e)
			} else if !sameTime(finished.doc.GetUpdateTime(), e.doc.GetUpdateTime()) {
				f.buffer.loadLater(e.name, 0) // this version may be from before or after the result's commit
			}
		}
		f.resize(len(page.Docs), size)
		f.scan.advance(page, found, len(f.buffer.jobs))
		f.lastPoll, f.empty = time.Now(), emptyBuffer && len(found) == 0
		if next.to == nil {
			f.lookBehind()
		}
	})
}

// lookBehind plans a sweep or a recheck if one is due. Items in the buffer are billed
// again each time that they are read, so both keep clear of a backlog.
func (f *fetcher) lookBehind() {
	now, backlog := time.Now(), len(f.buffer.ready) > f.q.opts.Workers
	if !f.scan.sweepDue(now, f.deleted) && (!f.sweepSoon || f.scan.unfinished()) {
		if !backlog {
			f.scan.recheck(now)
		}
		return
	}
	var end *pb.Cursor
	if backlog || f.scan.unfinished() {
		end = f.checkpoint()
	}
	f.scan.sweep(now, end)
	f.sweepSoon, f.due.sweep = false, f.buffer.readyDue <= f.q.opts.Workers
	f.onSweep()
}

// checkpoint returns where a successor should start to read.
func (f *fetcher) checkpoint() *pb.Cursor {
	if doc := f.buffer.oldestOrdered(); doc != nil {
		return f.q.position(doc, true)
	}
	return f.scan.head
}

// fetchDue reads the next page of the wait records that are due, and has their items loaded.
func (f *fetcher) fetchDue(ctx context.Context, limit int) {
	from, until := f.due.from, f.due.until
	f.scanNext = true
	var page core.Page
	f.fetch(ctx, func() (_ bool, err error) {
		if until.IsZero() {
			if until, err = f.q.own.Now(ctx); err != nil {
				return false, err
			}
		}
		sq := selectUntil(f.shard.waits, dueField, until)
		sq.StartAt = from
		page, err = f.q.readPage(ctx, f.shard.waits, sq, limit, time.Time{})
		return false, err
	}, func() {
		for _, record := range page.Docs {
			name := f.shard.itemName(record)
			if j := f.buffer.jobs[name]; j != nil {
				j.outdated = j.outdated || !sameTime(j.record.GetUpdateTime(), record.GetUpdateTime())
			} else if _, stale := f.finished[name]; stale {
				f.buffer.loadLater(name, 0)
			} else {
				f.buffer.loadLater(name, 0).record = record
			}
		}
		f.due.advance(page, until, f.q.opts.Lag)
	})
}

// fetchNamed reads the items that the buffer wants loaded by now.
func (f *fetcher) fetchNamed(ctx context.Context, now time.Time, limit int) {
	var names []string
	opts := loadOptions{records: map[string]*pb.Document{}, maxBytes: pageBytes}
	f.buffer.toLoad.Ascend(func(j *job) bool {
		if j.loadAt.After(now) {
			return false
		}
		names, opts.records[j.name] = append(names, j.name), j.record
		return len(names) < limit
	})
	f.scanNext = true
	var entries map[string]entry
	f.fetch(ctx, func() (_ bool, err error) {
		entries, err = f.q.load(ctx, names, opts)
		return true, err
	}, func() {
		size := 0
		for _, name := range names {
			if e, ok := entries[name]; ok {
				size += proto.Size(e.doc)
				f.addLoaded(f.buffer.jobs[name], e)
			}
		}
		f.resize(len(entries), size)
	})
}

func (f *fetcher) addLoaded(j *job, e entry) {
	f.buffer.toLoad.Delete(j)
	f.buffer.remove(j)
	switch untilDue := e.due.Sub(e.readTime); {
	case !e.exists() && e.record == nil, e.waiting && untilDue > shortWait:
	case e.waiting && untilDue > 0:
		f.buffer.loadLater(e.name, untilDue)
	default:
		if j.rewrites > 0 && j.sameItem(e) {
			e.failures = max(e.failures, j.failures)
		}
		if j.rewrites > 0 && !j.sameVersion(e) {
			j.rewrites = 0 // it changed while no handler ran, so a producer did it
		}
		f.addToBuffer(j, e)
	}
}

func (f *fetcher) addToBuffer(j *job, e entry) {
	f.buffer.hold(j, e)
	f.lastFound, f.empty = j.loaded, false
	f.onLoaded(j)
}

// resize sets the next read's limit from the size of the items in the last.
func (f *fetcher) resize(items, bytes int) {
	if bytes > 0 {
		f.pageLimit = max(1, min(pageItems, pageBytes*items/bytes))
	}
}
