package queue

import (
	"errors"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
)

// An outcome is the change that a commit is to make to an item.
type outcome int

const (
	handled  outcome = iota // delete it, with its attached writes
	retried                 // make it wait, after a failure
	snoozed                 // make it wait
	dead                    // move it to the dead letters
	starting                // record a crash, in case the attempt that follows ends in one
	putBack                 // make it wait again, after a write gave it an order field
	obsolete                // delete a wait record that applies to no item
)

func (o outcome) waits() bool { return o == retried || o == snoozed || o == starting || o == putBack }

// A verdict says whether a result was committed, and if not, why not.
type verdict int

const (
	stored    verdict = iota // it was committed
	vanished                 // the item was deleted first
	rewritten                // the item was changed first
	skipped                  // the item was changed or deleted before its handler could start
)

// A result is an outcome with all that its commit needs. One goroutine at a time owns it.
type result struct {
	entry    // the version that the outcome is for, with the failures to be stored
	outcome  outcome
	attached attachments
	wakeAt   time.Time // the end of the wait, on the local clock
	cause    error     // of a failure

	packed bool // the dead letter did not fit in its readable form
	// dueFixed is set once due has been worked out from wakeAt. due must not change after
	// that: finding it in the wait record proves that a commit with a lost reply applied.
	dueFixed bool
	// final is set if the item becomes a dead letter in whichever version is stored.
	final bool
	// uncertain is set once a commit has ended without telling whether it applied.
	uncertain bool

	verdict verdict
	current entry // what is stored instead, if the result was not
}

// writes returns the writes that store r. now is the server's time.
func (q *Queue) writes(r *result, now time.Time) []*pb.Write {
	switch {
	case r.outcome.waits():
		if !r.dueFixed {
			r.due, r.dueFixed = now.Add(time.Until(r.wakeAt)).Truncate(time.Microsecond), true
		}
		r.awaited = r.awaited || r.outcome != putBack
		return q.waitWrites(r.entry, r.wait)
	case r.outcome == dead:
		return append(r.deleteWrites(), q.letterWrites(r, now)...)
	default:
		return append(r.deleteWrites(), r.attached.writes...)
	}
}

// A retryPolicy turns failures into outcomes.
type retryPolicy struct {
	q           *Queue
	maxAttempts int
	maxCrashes  int
	report      func(error)
}

// resultOf returns the result of an attempt at e that ended with err, which may be nil.
func (p *retryPolicy) resultOf(e entry, attached attachments, err error) *result {
	r := &result{entry: e, outcome: handled}
	r.crashes = 0
	if delay, ok := errors.AsType[snooze](err); ok {
		r.outcome, r.wakeAt = snoozed, time.Now().Add(time.Duration(delay))
	} else if err != nil {
		p.fail(r, err)
	} else {
		r.attached = attached
	}
	return r
}

// fail counts a failure of r's item, and changes the outcome to what follows from it.
func (p *retryPolicy) fail(r *result, err error) {
	r.failures++
	if _, rejected := errors.AsType[rejection](err); rejected || r.failures >= p.maxAttempts {
		p.giveUp(r, err)
		return
	}
	r.outcome, r.cause, r.attached, r.wakeAt = retried, err, attachments{}, p.nextAttempt(r.failures)
	p.report(&ItemError{Item: p.q.newItem(r.entry, r.failures), Err: err})
}

// giveUp changes the outcome of r to a dead letter.
func (p *retryPolicy) giveUp(r *result, err error) {
	r.outcome, r.cause, r.attached = dead, err, attachments{}
	r.final = r.final || r.failures > p.maxAttempts
	p.report(&ItemError{Item: p.q.newItem(r.entry, max(r.failures, 1)), Dead: true, Err: err})
}

func (p *retryPolicy) nextAttempt(failures int) time.Time {
	return time.Now().Add(max(0, p.q.opts.Backoff(failures)))
}

// assumeCrash returns the result to store before a suspect starts. If the process
// survives, the handler's real result replaces it.
//
// During its first recorded crash the item ran beside others, and may have been innocent.
// So that crash counts as a failure only once there is a second, which it had alone.
func (p *retryPolicy) assumeCrash(e entry) *result {
	if e.crashes++; e.crashes == 2 {
		e.failures += 2
	} else if e.crashes > 2 {
		e.failures++
	}
	r := &result{entry: e, outcome: starting, wakeAt: time.Now()}
	if e.crashes > 1 && !p.crashedOut(e) {
		r.wakeAt = p.nextAttempt(e.failures)
	}
	return r
}

// crashedOut reports whether a crash has used up an item's last attempt.
func (p *retryPolicy) crashedOut(e entry) bool {
	return e.crashes > 1 && (e.crashes >= p.maxCrashes || e.failures >= p.maxAttempts)
}
