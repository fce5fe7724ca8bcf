package mutate

import (
	"context"
	"errors"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex/internal/coalesce"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/wire"
)

// maxLostRaces is how many commits in a row may lose to other writers before a batch
// takes the document's lock. Holding no lock is cheaper, and lets no process block
// another, but could lose for ever to a steady stream of writes.
const maxLostRaces = 5

// maxChangeTime is how long one change may run while other calls wait.
const maxChangeTime = 5 * time.Second

var errLostRace = errs.Errorf(codes.Aborted, "firestorex: another write came first")

// A server works through the batches of calls for one document. Calls that it leaves
// unanswered come again in the next batch.
type server struct {
	client    *core.Client
	name      string
	batch     *batch
	lostRaces retry.Loop // counts and paces the commits in a row that another writer beat
}

func (s *server) serve() {
	attempt := s.commitLocked
	if s.lostRaces.Failures() < maxLostRaces {
		// Calls that come during the read can join, since the commit checks what they saw.
		beforeRead := len(s.batch.Calls)
		row, err := s.read(s.batch.Calls)
		if err != nil {
			s.fail(s.batch.Calls, err)
			return
		}
		s.batch.Admit()
		first := true
		attempt = func(calls []*call) (*plan, error) {
			if first {
				first = false
				return s.commit(s.plan(row, calls, beforeRead))
			}
			row, err := s.read(calls) // an earlier part of the batch may have changed it
			if err != nil {
				return &plan{changers: calls}, err
			}
			return s.commit(s.plan(row, calls, len(calls)))
		}
	}

	// If the server refuses what a commit holds, the change at fault must fail alone.
	// After any failure, the calls that changed nothing are served again, because they
	// saw a state that may never have been.
	var last *plan
	retry.Isolate(s.batch.Calls,
		func(err error) bool {
			return len(last.changers) > 1 && !errors.Is(err, retry.ErrOutcomeUnknown) && (retry.Rejected(err) || errors.Is(err, core.ErrDuplicate))
		},
		func(calls []*call) (err error) {
			last, err = attempt(calls)
			return err
		},
		func(_ []*call, err error) { s.fail(last.changers, err) })
}

// fail answers calls with err, unless that is nil or only says to try again.
func (s *server) fail(calls []*call, err error) {
	if err != nil && !errors.Is(err, coalesce.ErrCallerLeft) {
		s.batch.Answer(calls, nil, err)
	}
}

func (s *server) read(calls []*call) (row core.Row, err error) {
	err = s.batch.Request(calls, func(ctx context.Context) (err error) {
		row, err = s.client.GetOne(ctx, s.name, &core.ReadOptions{Packed: true})
		return err
	})
	return row, err
}

// commit sends the write of p on condition that the document is as it was read.
// Losing to another writer is no error.
func (s *server) commit(p *plan) (*plan, error) {
	if len(p.changers) == 0 {
		return p, nil
	}
	var reply *pb.CommitResponse
	err := s.batch.Write(p.changers, func(ctx context.Context) (err error) {
		reply, err = s.client.Commit(ctx, []*pb.Write{p.write()}, nil)
		return err
	})
	switch {
	case core.PreconditionFailed(err):
		// The wait fails only by ending early, and the next attempt will find out why.
		_ = s.batch.Request(p.changers, func(ctx context.Context) error { return s.lostRaces.Wait(ctx, errLostRace) })
		return p, nil
	case err == nil:
		s.lostRaces.Progress()
		p.answer(reply, 0)
	}
	return p, err
}

// commitLocked reads, plans and commits inside a transaction.
func (s *server) commitLocked(calls []*call) (*plan, error) {
	s.lostRaces.Progress()
	var p *plan
	var last *core.Tx
	var resultAt int
	err := s.batch.Request(calls, func(ctx context.Context) error {
		err := s.client.RunTransaction(ctx, func(ctx context.Context, tx *core.Tx) error {
			s.batch.MarkNotApplied(calls) // there is a further attempt only if the last did not apply
			p, last = nil, tx
			row, err := s.client.GetOne(ctx, s.name, &core.ReadOptions{Packed: true, Tx: tx})
			if err != nil {
				return err
			}
			for p == nil || !s.batch.MarkSent(p.changers) {
				p = s.plan(row, calls, len(calls))
			}
			if len(p.changers) == 0 {
				return nil
			}
			err = s.client.TxWrite(tx, p.write())
			resultAt = len(tx.Writes()) - 1
			return err
		})
		if err != nil && !errors.Is(err, retry.ErrOutcomeUnknown) {
			s.batch.MarkNotApplied(calls)
		}
		return err
	})
	switch {
	case p == nil:
		p = &plan{changers: calls}
	case err == nil:
		p.answer(last.Committed(), resultAt)
	}
	return p, err
}

// A plan is the changes of one commit, with the answers that depend on it.
type plan struct {
	read, next *pb.Document
	changers   []*call // whose changes lead from read to next
	steps      []step
}

// A step is one run of a call's change.
type step struct {
	call *call
	doc  *pb.Document // as the change left it
	err  error
}

// plan runs the changes of calls in turn, starting from the document in row. The
// first beforeRead of them were waiting before it was read.
//
// The plan ends with a change that stores a unique value. The commit checks only the
// values that it leaves, so a later change could hide that this one was taken.
func (s *server) plan(row core.Row, calls []*call, beforeRead int) *plan {
	p := &plan{read: row.Doc, next: row.Doc}
	hasUnique, claimed := s.client.HasUnique(s.name), false
	for i, c := range calls {
		if claimed {
			break
		}
		out, ok := s.run(c, changeInput{p.next, row.ReadTime})
		if !ok {
			continue
		}
		if out.err == nil && out.next != nil {
			claimed = hasUnique && s.client.ClaimsUnique(Diff(p.next, out.next))
			p.next, p.changers = out.next, append(p.changers, c)
			p.next.UpdateTime = Unsaved(p.read.GetUpdateTime())
		}
		if len(p.changers) == 0 && i < beforeRead {
			c.Answer(p.read, out.err) // it saw the stored document and left it so, which needs no commit
			continue
		}
		p.steps = append(p.steps, step{c, p.next, out.err})
	}
	return p
}

// run has a caller run its change. It reports false if the call has ended.
func (s *server) run(c *call, in changeInput) (changeOutput, bool) {
	if !c.Wanted() {
		return changeOutput{}, false
	}
	gone := c.Context().Done()
	select {
	case c.In.input <- in:
	case <-gone:
		return changeOutput{}, false
	}
	slow := time.NewTicker(maxChangeTime)
	defer slow.Stop()
	for {
		select {
		case out := <-c.In.output:
			return out, c.Wanted()
		case <-gone:
			return changeOutput{}, false
		case <-slow.C:
			if s.batch.Pending() > 1 {
				c.Answer(nil, errs.Errorf(codes.FailedPrecondition, "firestorex: a Mutate function ran for over %v while other calls "+
					"waited for the document; it must not block or call Mutate", maxChangeTime))
				return changeOutput{}, false
			}
		}
	}
}

// write returns the commit's write, which fails if the document has changed.
func (p *plan) write() *pb.Write {
	write := Diff(p.read, p.next)
	write.CurrentDocument = wire.IfUnchanged(p.read.GetUpdateTime())
	return write
}

// answer gives each call its result, once the commit has succeeded. resultAt is the
// index of the write's result in reply.
func (p *plan) answer(reply *pb.CommitResponse, resultAt int) {
	updated := reply.GetCommitTime()
	if results := reply.GetWriteResults(); resultAt < len(results) {
		updated = results[resultAt].GetUpdateTime()
	}
	for _, step := range p.steps {
		if step.err != nil {
			step.call.Answer(nil, step.err)
			continue
		}
		doc := wire.Shallow(step.doc)
		if doc.UpdateTime = updated; p.read == nil {
			doc.CreateTime = updated
		}
		if step.doc != p.next {
			doc.UpdateTime = Unsaved(updated)
		}
		step.call.Answer(doc, nil)
	}
}
