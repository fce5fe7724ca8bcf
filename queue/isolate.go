package queue

import (
	"cmp"
	"context"
	"fmt"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/core"
)

// When Firestore refuses a commit it does not say for which write. The lane
// finds out, so that one item's trouble stays its own.

// deletes reports whether the result's commit requires its item to be unchanged.
func (r result) deletes() bool { return r.outcome == handled || r.outcome == dead }

// reread reads the items of a refused batch, if a change to one may be the cause.
func (q *Queue) reread(ctx context.Context, batch []*job, cause error) (page, error) {
	var names []string
	for _, j := range batch {
		if j.result.deletes() {
			names = append(names, j.name)
		}
	}
	if len(names) == 0 || !core.PreconditionFailed(cause) {
		return page{}, nil
	}
	return q.get(ctx, names...)
}

// isolate takes the items that have changed out of a refused batch, and queues
// the rest again. If none has changed it halves the batch, until one is left.
func (l *lane) isolate(batch []*job, current page, cause error) {
	docs := map[string]*pb.Document{}
	for _, doc := range current.docs {
		docs[doc.GetName()] = doc
	}
	for _, name := range current.missing {
		docs[name] = nil
	}
	var rest []*job
	for _, j := range batch {
		switch doc, read := docs[j.name]; {
		case read && doc == nil:
			l.finish(j, result{outcome: vanished})
		case read && !proto.Equal(doc.GetUpdateTime(), j.doc.GetUpdateTime()):
			l.rewritten(j, doc)
		case len(batch) == 1:
			l.blame(j, cause)
		default:
			rest = append(rest, j)
		}
	}
	if len(rest) == len(batch) {
		l.finished.limit = len(batch) / 2
	}
	l.finished.putBack(rest)
}

// maxRewrites is how often an item can change in hand before it is a dead letter.
const maxRewrites = 10

var errRewritten = fmt.Errorf("the item changed each of the %d times that it was handled; does the handler write to it?", maxRewrites)

// rewritten has an item that changed while it was in hand handled again. There
// is an end to that, or a handler that writes to its item would run for ever.
func (l *lane) rewritten(j *job, doc *pb.Document) {
	j.rewrites++
	if j.rewrites >= maxRewrites || j.result.outcome == dead && j.failures > l.opts.MaxAttempts {
		j.doc = doc
		l.finish(j, result{outcome: dead, cause: cmp.Or(j.result.cause, errRewritten)})
		return
	}
	l.tally.add(func(s *Stats) { s.Rewritten++ })
	l.drop(j)
	j.due = l.serverNow().Add(minPoll << (j.rewrites - 1))
	l.waiting.ReplaceOrInsert(j)
}

// blame deals with an item whose writes Firestore refuses on their own.
func (l *lane) blame(j *job, cause error) {
	switch r := j.result; {
	case r.outcome == handled && len(r.attached) > 0:
		l.fail(j, fmt.Errorf("an attached write was refused: %w", cause))
	case r.outcome == dead && !r.packed:
		r.packed = true
		l.finish(j, r)
	default:
		l.leaving, l.err = true, cause
	}
}
