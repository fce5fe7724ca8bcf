package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"runtime/debug"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
)

// An outcome is what a commit is to do with a finished job.
type outcome int

const (
	handled  outcome = iota // delete it, with its attached writes
	retried                 // record a wait
	snoozed                 // the same
	dead                    // move it to the dead letters
	vanished                // it is gone already; delete its record
)

// A result is an outcome with all that its commit needs.
type result struct {
	outcome  outcome
	attached []*pb.Write
	cause    error // of a dead letter
	packed   bool  // the dead letter did not fit in its readable form

	writes []*pb.Write
	bytes  int
}

// freeWorker returns the channel on which to claim a worker, or nil if the lane
// should not start a handler now.
func (l *lane) freeWorker(now time.Time) chan<- struct{} {
	if len(l.ready) == 0 || l.leaving || !l.leased(now) || l.finished.bytes >= aheadBytes {
		return nil
	}
	return l.workers
}

// startHandler runs the next ready job under work, on a worker already claimed.
func (l *lane) startHandler(ctx, work context.Context) {
	if ctx.Err() != nil {
		<-l.workers
		return
	}
	j := l.ready[0]
	l.ready[0], l.ready = nil, l.ready[1:]
	l.running++
	item := &Item{Attempt: j.failures + 1, q: l.Queue}
	previous, started := l.lastStart, make(chan struct{})
	l.lastStart = started
	l.tasks.Go(func() {
		item.DocumentSnapshot = l.client.Snapshot(j.doc, j.readTime)
		err := errors.New("the handler called runtime.Goexit")
		defer func() {
			if p := recover(); p != nil {
				err = fmt.Errorf("the handler panicked: %v\n\n%s", p, debug.Stack())
			}
			attached, attachErr := item.seal()
			interrupted := work.Err() != nil
			l.send(func() { l.judge(j, attached, cmp.Or(err, attachErr), interrupted) })
			<-l.workers
		}()
		if previous != nil {
			<-previous // goroutines do not run in the order that they were made
		}
		close(started)
		err = l.handler(work, item)
	})
}

// judge turns what a handler returned into a result.
func (l *lane) judge(j *job, attached []*pb.Write, err error, interrupted bool) {
	l.running--
	wait, isSnooze := errors.AsType[snooze](err)
	switch {
	case err == nil:
		l.finish(j, result{outcome: handled, attached: attached})
	case isSnooze:
		j.due = l.serverNow().Add(time.Duration(wait))
		l.finish(j, result{outcome: snoozed})
	case interrupted:
		// Not the item's fault. It stays as it is, for the next consumer.
	default:
		l.fail(j, err)
	}
}

func (l *lane) fail(j *job, err error) {
	j.failures++
	l.report(fmt.Errorf("attempt %d at item %q failed: %w", j.failures, path.Base(j.name), err))
	if _, rejected := errors.AsType[rejection](err); rejected || j.failures >= l.opts.MaxAttempts {
		l.finish(j, result{outcome: dead, cause: err})
		return
	}
	j.due = l.serverNow().Add(l.opts.Backoff(j.failures))
	l.finish(j, result{outcome: retried})
}
