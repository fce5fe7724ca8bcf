package txn

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/firestorex/firestorex/internal/retry"
)

// Two transactions that read a document and then write it cannot both commit. Once
// that has happened to a document it is contended, and the client's transactions queue
// for its local lock before they read it, instead of aborting each other on the server.
// Until then nobody waits, so transactions that do not conflict run side by side. They
// also do on a contended document that most of them only read. There, only those queue
// that have tried to write it in an earlier attempt.
//
// Local locks only save work. The server's locks keep the data right, so a transaction
// may always go ahead without one.
const (
	// lockTimeout is how long a lock may stay with one holder before those behind it go
	// ahead, outages aside. It ends any deadlock that involves more than local locks.
	lockTimeout = 3 * time.Second
	// A document stops being contended once nobody has written it for this long.
	contendedFor = 10 * time.Second
	// A transaction that only reads a contended document adds one to its reader score, up
	// to maxReaderScore, and an attempt to write it takes off writerPenalty. From
	// mostlyReadScore up, the document counts as mostly read.
	writerPenalty, mostlyReadScore, maxReaderScore = 2, 4, 16
	// maxContended bounds the documents that are remembered.
	maxContended = 4096
)

type localLocks struct {
	mu        sync.Mutex
	byName    map[string]*localLock
	contended *simplelru.LRU[string, contention] // nil until there is a conflict
	hasRead   map[*holder][]string               // for each waiting holder that has locks on the server, what it has read
}

type contention struct {
	written     time.Time
	readerScore int
}

type localLock struct {
	name    string
	holder  *holder
	since   time.Time
	writing bool // the holder is committing a write to it
	queue   []*holder
}

// A holder is an attempt as the local locks see it. Apart from busy, localLocks.mu guards it.
type holder struct {
	busy        sync.Mutex // an attempt waits for one lock at a time
	writes      []string   // what it or an earlier attempt has tried to write after reading, sorted
	held        []*localLock
	awaited     *localLock
	woken       chan struct{}
	mustGiveWay bool // another is committing a write to what it has read
	released    bool
}

func (ls *localLocks) isContended(name string) bool {
	if ls.contended == nil {
		return false
	}
	c, ok := ls.contended.Peek(name)
	return ok && (time.Since(c.written) < contendedFor || ls.byName[name] != nil)
}

// mustQueue reports whether h needs the lock of name before it reads.
func (ls *localLocks) mustQueue(h *holder, name string) bool {
	if !ls.isContended(name) {
		return false
	}
	c, _ := ls.contended.Peek(name)
	return c.readerScore < mostlyReadScore || inSet(h.writes, name)
}

// neededAmong returns those of names whose locks h needs.
func (ls *localLocks) neededAmong(h *holder, names []string) (needed []string) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, name := range names {
		if ls.mustQueue(h, name) {
			needed = append(needed, name)
		}
	}
	return needed
}

// markContended records that a transaction has lost a conflict over names.
func (ls *localLocks) markContended(names []string) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.mark(names...)
}

func (ls *localLocks) mark(names ...string) {
	if ls.contended == nil {
		ls.contended, _ = simplelru.NewLRU[string, contention](maxContended, nil)
		ls.hasRead = map[*holder][]string{}
	}
	for _, name := range names {
		c, _ := ls.contended.Peek(name)
		ls.contended.Add(name, contention{time.Now(), max(c.readerScore-writerPenalty, 0)})
	}
}

// take blocks until h has the lock or should go on without it. read is what h has read
// so far, sorted. It reports false if waiting could not end well: the lock's holder
// waits for h, or another attempt is committing a write to what h has read.
func (ls *localLocks) take(ctx context.Context, policy *retry.Policy, h *holder, name string, read []string) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.byName[name]
	switch {
	case h.released || !ls.mustQueue(h, name) || l != nil && l.holder == h:
		return true
	case l == nil:
		ls.add(name).give(h)
		return true
	case l.holder.waitsFor(h) || len(ls.beingWritten(h, read)) > 0:
		return false
	}
	if len(read) > 0 {
		ls.hasRead[h] = read
		defer delete(ls.hasRead, h)
	}
	woken := make(chan struct{})
	h.awaited, h.woken, h.mustGiveWay, l.queue = l, woken, false, append(l.queue, h)
	for h.awaited == l && ctx.Err() == nil && policy.TimeOutsideOutage(l.since) < lockTimeout {
		timeout := time.After(lockTimeout - policy.TimeOutsideOutage(l.since))
		ls.mu.Unlock()
		select {
		case <-woken:
		case <-timeout:
		case <-ctx.Done():
		}
		ls.mu.Lock()
	}
	h.leaveQueue()
	return !h.mustGiveWay
}

func (ls *localLocks) add(name string) *localLock {
	if ls.byName == nil {
		ls.byName = map[string]*localLock{}
	}
	ls.byName[name] = &localLock{name: name}
	return ls.byName[name]
}

// beingWritten returns those of names to which an attempt other than h is committing a write.
func (ls *localLocks) beingWritten(h *holder, names []string) (written []string) {
	for _, name := range names {
		if l := ls.byName[name]; l != nil && l.writing && l.holder != h && time.Since(l.since) < lockTimeout {
			written = append(written, name)
		}
	}
	return written
}

// beginCommit records that h is about to commit writes to the sorted names, which it
// has read. If another attempt is already doing so to one of them, the server would
// abort one of the two. So it reports false instead, if h may give way.
func (ls *localLocks) beginCommit(h *holder, names []string, mayGiveWay bool) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	h.writes = sortedSet(h.writes, names)
	if conflicts := ls.beingWritten(h, names); len(conflicts) > 0 {
		ls.mark(conflicts...)
		return !mayGiveWay
	}
	for _, name := range names {
		l := ls.byName[name]
		if l == nil {
			l = ls.add(name)
		}
		if l.holder != h { // whoever has the lock now will have to give way
			l.give(h)
		}
		if l.writing, l.since = true, time.Now(); ls.isContended(name) {
			ls.mark(name)
		}
	}
	// The commit waits on the server for those who have read what it writes, so they must not wait here.
	for other, read := range ls.hasRead {
		if other != h && slices.ContainsFunc(names, func(name string) bool { return inSet(read, name) }) {
			other.mustGiveWay = true
			other.leaveQueue()
		}
	}
	return true
}

// release passes on the locks of an attempt that has ended. read is what the attempt has
// read, or nil if the transaction is to run again.
func (ls *localLocks) release(h *holder, read []string) {
	ls.mu.Lock()
	h.released = true
	h.leaveQueue()
	for _, name := range read {
		if ls.isContended(name) && !inSet(h.writes, name) {
			ls.countReader(name)
		}
	}
	ls.mu.Unlock()
	ls.letGo(h)
}

// countReader records that a transaction has only read name, and lets go ahead those
// who then need not queue for it.
func (ls *localLocks) countReader(name string) {
	c, _ := ls.contended.Peek(name)
	c.readerScore = min(c.readerScore+1, maxReaderScore)
	ls.contended.Add(name, c)
	if l := ls.byName[name]; l != nil && c.readerScore == mostlyReadScore {
		l.queue = slices.DeleteFunc(l.queue, func(queued *holder) bool {
			if ls.mustQueue(queued, name) {
				return false
			}
			queued.wake()
			return true
		})
	}
}

// writesOf returns what h's transaction has tried to write so far.
func (ls *localLocks) writesOf(h *holder) []string {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return h.writes
}

func (ls *localLocks) letGo(h *holder) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, l := range h.held {
		switch {
		case l.holder != h: // a commit has taken it over
		case len(l.queue) > 0:
			next := l.queue[0]
			l.queue = l.queue[1:]
			l.give(next)
			next.wake()
		default:
			l.holder = nil
			delete(ls.byName, l.name)
		}
	}
	h.held = nil
}

func (l *localLock) give(h *holder) {
	l.holder, l.since, l.writing = h, time.Now(), false
	h.held = append(h.held, l)
}

// waitsFor reports whether h is other, or waits for it through a chain of locks.
func (h *holder) waitsFor(other *holder) bool {
	for range maxContended { // a commit that takes over a lock could close a circle without other
		if h == other || h.awaited == nil {
			break
		}
		h = h.awaited.holder
	}
	return h == other
}

func (h *holder) leaveQueue() {
	if l := h.awaited; l != nil {
		l.queue = slices.DeleteFunc(l.queue, func(queued *holder) bool { return queued == h })
		h.wake()
	}
}

func (h *holder) wake() {
	h.awaited = nil
	close(h.woken)
}
