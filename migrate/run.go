package migrate

import (
	"context"
	"errors"

	"github.com/googleapis/gax-go/v2"
)

// shares are the steps by which reads move, in percent. They bound the harm
// that a mistake can do. The ramp bounds the load.
var shares = []int{10, 25, 50, 100}

// Run takes the migration from wherever it stands to [Finished]. Call it once
// every process writes through a Migration. When it returns nil, the new
// collection was found complete and every process reads it.
//
// Run checkpoints as it goes, so after an error or a crash any process can call
// it again. Several may run at once, which is safe but no faster.
//
// If the two sides differ, Run sends reads back to the old collection and
// returns a [*DifferenceError]; see [Migration.Repair]. A document that cannot
// be moved gives a [*DocumentError].
func (m *Migration) Run(ctx context.Context) error {
	// Each iteration does one round and saves the result. If another process has
	// saved first, the next one goes on from what that process saved.
	var reported Status
	for size := firstRound; ; size = min(2*size, maxRound) {
		s, err := m.loadOrStart(ctx)
		if err != nil {
			return wrap(err)
		}
		if now := s.status(); now != reported && m.opts.Progress != nil {
			reported = now
			m.opts.Progress(now)
		}
		switch s.Phase {
		case NotStarted, Surveying:
			err = m.surveyRound(ctx, s, size)
		case Copying:
			err = m.passRound(ctx, s, m.copying(), size, Shifting)
		case Shifting:
			err = m.shiftReads(ctx, s)
		case Verifying:
			err = m.passRound(ctx, s, m.comparison(), size, Finished)
		case Finished, Retired:
			if err = m.finish(ctx, s); err != nil || s.refersToOwnCopies() {
				return wrap(err)
			}
			if err = m.redirectEarlierCopies(ctx, s); err == nil {
				s.Rewritten = true
				err = m.store.save(ctx, s)
			}
		case RolledBack:
			return ErrRolledBack
		}
		if err != nil && !errors.Is(err, errCutOver) {
			return wrap(err)
		}
	}
}

// surveyRound counts a round of documents. It also finds any that cannot be
// moved, before the first is copied.
func (m *Migration) surveyRound(ctx context.Context, s *state, size int) error {
	if len(s.Ranges) == 0 {
		return m.store.enter(ctx, s, Copying)
	}
	names, rest, err := m.nextRound(ctx, s.Ranges, size)
	if err != nil {
		return err
	}
	for _, name := range names {
		p, err := m.pairAt(name)
		if err != nil {
			return err
		}
		s.addToSurvey(p.path())
	}
	s.Ranges = rest
	return m.store.save(ctx, s)
}

// passRound takes a round of documents through a pass, or enters the next phase
// if none is left.
func (m *Migration) passRound(ctx context.Context, s *state, ps pass, size int, next Phase) error {
	if len(s.Ranges) == 0 {
		return m.store.enter(ctx, s, next)
	}
	names, rest, err := m.nextRound(ctx, s.Ranges, m.roundSize(size))
	if err != nil {
		return err
	}
	differing, err := ps.visit(ctx, names)
	if err != nil {
		return err
	}
	if len(differing) > 0 {
		if err := m.changePhase(ctx, backToCopying); err != nil {
			return err
		}
		return differenceAt(differing...)
	}
	if !s.Ranges[0].New {
		s.Visited += len(names)
	}
	s.Ranges = rest
	return m.store.save(ctx, s)
}

// backToCopying sends all reads to the old collection, after a difference was found.
func backToCopying(s *state) (Phase, error) {
	switch {
	case s.Phase.cutOver():
		return s.Phase, errCutOver
	case s.Phase.sharesReads():
		return Copying, nil
	default:
		return s.Phase, nil
	}
}

// shiftReads moves on to the next share of the reads, or waits until it is time to.
func (m *Migration) shiftReads(ctx context.Context, s *state) error {
	if s.heldFor() > 0 && s.HoldLimit.IsZero() {
		s.HoldLimit = s.readTime.Add(m.opts.MaxHold)
		return m.store.save(ctx, s)
	}
	step := max(m.opts.Step, 2*s.Refresh)
	if wait := max(s.updateTime.AsTime().Add(step).Sub(s.readTime), s.heldFor()); wait > 0 {
		return gax.Sleep(ctx, min(wait, 2*s.Refresh)) // and look again, in case of a rollback
	}
	for _, share := range shares {
		if share > s.Percent {
			s.Percent = share
			return m.store.save(ctx, s)
		}
	}
	return m.store.enter(ctx, s, Verifying)
}

// finish waits until every process knows of the cut-over, and checks the new collection.
func (m *Migration) finish(ctx context.Context, s *state) error {
	if err := s.waitUntilKnown(ctx); err != nil {
		return err
	}
	if s.Phase == Finished {
		return m.checkNotEmptied(ctx)
	}
	return nil
}

// checkNotEmptied fails if the old collection has documents and the new one has none.
func (m *Migration) checkNotEmptied(ctx context.Context) error {
	// The new side is looked at twice, since the application may write its first
	// document, or delete its last, between the reads.
	for _, coll := range []string{m.to.Path, m.from.Path, m.to.Path} {
		if empty, err := isEmpty(ctx, m.client, coll); err != nil || empty != (coll == m.to.Path) {
			return err
		}
	}
	return refusef("the migration has cut over, but the new collection is empty and the old one is not; to start again, call Abandon")
}
