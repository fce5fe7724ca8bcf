package queue

import (
	"cmp"
	"slices"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/google/btree"
	"google.golang.org/protobuf/proto"
)

// maxBufferBytes is the size of the items in the buffer at which a shard worker stops reading.
const maxBufferBytes = 16 << 20

// A job is an item in a shard worker's buffer. It is ready, then running, then finished
// until its result is stored. Before or after that it may be waiting to be loaded.
type job struct {
	entry
	size     int       // of the item; 0 while the job waits to be loaded
	sequence int       // counts the jobs in the order that they were read
	loaded   time.Time // when it was read
	loadAt   time.Time // when to read it, if it waits for that
	rewrites int       // see [shardWorker.handleAgain]
	// outdated is set when a later read has shown a newer version, which was not
	// taken because this one was in the buffer.
	outdated bool
	noted    bool // see [crashNotes]
}

// A buffer holds the items that a shard worker has read and not yet finished with.
type buffer struct {
	limit    int             // Options.FetchAhead
	jobs     map[string]*job // all of them, by name
	ready    []*job
	suspects []*job             // are ready too, but start one at a time
	running  map[*job]time.Time // with the time that each started
	toLoad   *btree.BTreeG[*job]

	count, bytes int // of the jobs that are loaded
	readyDue     int // how many of ready have been waiting items
	sequence     int
}

func newBuffer(limit int) *buffer {
	sooner := func(a, b *job) bool { return cmp.Or(a.loadAt.Compare(b.loadAt), cmp.Compare(a.name, b.name)) < 0 }
	return &buffer{limit: limit, jobs: map[string]*job{}, running: map[*job]time.Time{}, toLoad: btree.NewG(32, sooner)}
}

func (b *buffer) full() bool { return b.count >= b.limit || b.bytes >= maxBufferBytes }

// hold puts a job in the buffer with what has been read for it.
func (b *buffer) hold(j *job, e entry) {
	b.sequence++
	*j = job{entry: e, size: 1 + proto.Size(e.doc), sequence: b.sequence, loaded: time.Now(), rewrites: j.rewrites}
	b.jobs[e.name] = j
	b.count++
	b.bytes += j.size
}

// makeReady queues a job for a handler. Items that have fallen due take turns
// with the backlog, so that neither has to wait for all of the other.
func (b *buffer) makeReady(j *job) {
	at := len(b.ready)
	if j.waiting {
		at = min(at, 2*b.readyDue+1)
		b.readyDue++
	}
	b.ready = slices.Insert(b.ready, at, j)
}

// start moves the first ready job to the running ones.
func (b *buffer) start() *job {
	j := b.ready[0]
	b.ready[0], b.ready = nil, b.ready[1:]
	if j.waiting {
		b.readyDue--
	}
	b.running[j] = time.Now()
	return j
}

// startSuspect moves the first suspect to the running jobs.
func (b *buffer) startSuspect() *job {
	j := b.suspects[0]
	b.suspects[0], b.suspects = nil, b.suspects[1:]
	b.running[j] = time.Now()
	return j
}

// remove lets go of a job that is neither ready nor running.
func (b *buffer) remove(j *job) {
	if j.size > 0 {
		b.count--
		b.bytes -= j.size
	}
	delete(b.jobs, j.name)
}

// loadLater has an item that is not in the buffer read after a delay, and returns its job.
func (b *buffer) loadLater(name string, delay time.Duration) *job {
	j := &job{entry: entry{name: name}, loadAt: time.Now().Add(delay)}
	b.jobs[name] = j
	b.toLoad.ReplaceOrInsert(j)
	return j
}

// oldestOrdered returns the item that was read first, of those in the buffer that a scan
// returns, or nil.
func (b *buffer) oldestOrdered() *pb.Document {
	var oldest *job
	for _, j := range b.jobs {
		if j.ordered && j.size > 0 && (oldest == nil || j.sequence < oldest.sequence) {
			oldest = j
		}
	}
	if oldest == nil {
		return nil
	}
	return oldest.doc
}

// oldestStart returns when the longest-running handler started, or now.
func (b *buffer) oldestStart(now time.Time) time.Time {
	for _, started := range b.running {
		if started.Before(now) {
			now = started
		}
	}
	return now
}
