package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/google/btree"
	"github.com/googleapis/gax-go/v2"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/wire"
)

// flushTime bounds the last commits of a lane that has been cancelled.
const flushTime = 3 * time.Second

// A job is an item on its way through a lane: from ready to a handler to
// finished, and then gone, or waiting to be read again.
type job struct {
	name     string
	doc      *pb.Document // nil while it waits
	readTime time.Time
	size     int      // of doc
	stretch  *stretch // nil unless it holds the checkpoint back
	failures int
	rewrites int
	due      time.Time // the end of its wait, on the server's clock
	recorded bool      // a waiting record is stored for it
	result   result
}

// A lane serves one shard for as long as its consumer holds the lease.
//
// One goroutine owns all of its fields. That starts one fetch, one commit and
// any number of handlers at a time, each of which reports back with an event.
type lane struct {
	*consumer
	shard shard

	jobs      map[string]*job // by name, wherever they are
	ready     []*job
	running   int
	lastStart chan struct{} // closed when the latest handler is called
	finished  batcher
	waiting   *btree.BTreeG[*job]
	inHand    int // jobs that have their document
	handBytes int

	fetcher
	committer
	purger

	serverTime, localTime time.Time // one moment on both clocks

	events  chan func()
	closed  chan struct{}
	tasks   sync.WaitGroup
	leaving bool  // start no more fetches or handlers
	aborted bool  // commit no more either
	drained bool  // Drain found nothing more ahead
	err     error // why the lane is leaving, if that is a failure
}

func newLane(c *consumer, s shard, stored state, start *pb.Cursor) *lane {
	start = cmp.Or(start, stored.checkpoint)
	l := &lane{
		consumer:  c,
		shard:     s,
		jobs:      map[string]*job{},
		finished:  batcher{limit: batchWrites},
		waiting:   btree.NewG(32, sooner),
		fetcher:   fetcher{scan: newScanner(&c.opts, start), progress: progress{checkpoint: start}, pageLimit: firstPageItems},
		committer: committer{lease: lease{c.Queue, s, stored}, pace: rate.NewLimiter(commitRate, commitBurst)},
		events:    make(chan func(), 64),
		closed:    make(chan struct{}),
	}
	l.setClock(stored.readTime)
	return l
}

// run takes the lease, serves the shard and gives the lease up.
//
// Taking the lease is simply the first commit. Reading can start beside it: if
// that commit succeeds, no other consumer has made one since the state was read.
func (l *lane) run(ctx context.Context) error {
	if err := l.loadWaiting(own(ctx)); err != nil {
		return err
	}
	reads, stopReads := context.WithCancel(own(ctx))
	work, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	writes, stopWrites := context.WithCancel(own(context.WithoutCancel(ctx)))
	defer l.tasks.Wait()
	defer close(l.closed)
	defer stopReads()
	defer stopWork()
	defer stopWrites()
	defer cancelAfter(ctx, l.opts.Grace, stopWork)()
	defer cancelAfter(work, flushTime, stopWrites)()

	if l.drain {
		l.startPurge(reads) // as Run does with each sweep
	}
	alarm := time.NewTimer(0)
	defer alarm.Stop()
	for cancelled := ctx.Done(); !l.over(); {
		if ctx.Err() != nil && l.running == 0 {
			stopWork() // the grace is not needed, so flushTime starts now
		}
		now := time.Now()
		alarm.Reset(min(l.commitIfDue(writes, now), l.fetchIfDue(reads, now)))
		select {
		case l.freeWorker(now) <- struct{}{}:
			l.startHandler(ctx, work)
		case event := <-l.events:
			event()
		case <-alarm.C:
		case <-cancelled:
			l.leaving, cancelled = true, nil
		}
	}
	return l.end(writes)
}

// over reports whether the lane is leaving and has nothing left to wait for.
func (l *lane) over() bool {
	busy := l.running > 0 || len(l.finished.jobs) > 0 || l.committing || l.drained && l.purging
	return l.aborted || l.leaving && !busy
}

// end gives up the lease if the lane still has it, and returns the lane's error.
func (l *lane) end(ctx context.Context) error {
	lost := errors.Is(l.err, errLeaseLost)
	switch {
	case !l.acquired():
	case lost:
		l.tally.add(func(s *Stats) { s.LeasesLost++ })
		l.report(fmt.Errorf("%s: %w", wire.Relative(l.shard.state), l.err))
	case !l.aborted:
		l.release(ctx)
	}
	if lost {
		return nil
	}
	return l.err
}

// never is the wait of a step that only an event can make due.
const never = time.Hour

// spawn runs task on a goroutine of its own.
func (l *lane) spawn(task func() (event func())) {
	l.tasks.Go(func() { l.send(task()) })
}

// send has the lane's goroutine run event, unless the lane has ended.
func (l *lane) send(event func()) {
	select {
	case l.events <- event:
	case <-l.closed:
	}
}

// hold puts a document in hand, ready for a handler.
func (l *lane) hold(j *job, doc *pb.Document, readTime time.Time) {
	j.doc, j.readTime, j.size = doc, readTime, proto.Size(doc)
	l.jobs[j.name] = j
	l.inHand++
	l.handBytes += j.size
	l.ready = append(l.ready, j)
}

// drop lets go of a job's document.
func (l *lane) drop(j *job) {
	l.inHand--
	l.handBytes -= j.size
	l.progress.settle(j.stretch)
	j.doc, j.size, j.stretch, j.result = nil, 0, nil, result{}
}

func (l *lane) setClock(server time.Time) { l.serverTime, l.localTime = server, time.Now() }

func (l *lane) serverNow() time.Time { return l.serverTime.Add(time.Since(l.localTime)) }

// cancelAfter calls cancel d after ctx ends, unless stop is called first.
func cancelAfter(ctx context.Context, d time.Duration, cancel context.CancelFunc) (stop func()) {
	timer, stopTimer := context.WithCancel(context.Background())
	stopWatch := context.AfterFunc(ctx, func() {
		_ = gax.Sleep(timer, d)
		cancel()
	})
	return func() {
		stopWatch()
		stopTimer()
	}
}
