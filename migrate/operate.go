package migrate

import (
	"context"
	"fmt"

	"github.com/firestorex/firestorex/bulk"
)

// Rollback sends all reads back to the old collection, and makes Run return
// [ErrRolledBack] in every process. When it returns, the application may stop
// using the Migration: the old collection has every write. It fails once the
// migration is [Finished].
func (m *Migration) Rollback(ctx context.Context) error {
	return wrap(m.change(ctx, func(p Phase) (Phase, error) {
		if p.cutOver() {
			return p, errCutOver
		}
		return RolledBack, nil
	}))
}

// Restart lets Run take up a migration that was rolled back. In any other phase
// it does nothing.
func (m *Migration) Restart(ctx context.Context) error {
	return wrap(m.change(ctx, func(p Phase) (Phase, error) {
		if p == RolledBack {
			return Surveying, nil
		}
		return p, nil
	}))
}

// Verify compares the two collections in full, and returns a [*DifferenceError]
// if they differ. It changes no document, and may run beside live traffic.
func (m *Migration) Verify(ctx context.Context) error {
	s, err := m.load(ctx)
	if err != nil {
		return wrap(err)
	}
	return wrap(m.sweepAll(ctx, bothSides(s.Splits), always(report)))
}

// Repair makes the new collection match the old one. Unlike Run, it overwrites
// and deletes what was written to the new collection alone, so first see what
// [Migration.Verify] reports. It fails once the migration is [Finished].
func (m *Migration) Repair(ctx context.Context) error {
	s, err := m.load(ctx)
	if err != nil {
		return wrap(err)
	}
	if s.Phase.cutOver() {
		return wrap(errCutOver)
	}
	return wrap(m.sweepAll(ctx, bothSides(s.Splits), always(overwrite)))
}

// RemoveOld stops the writes to the old collection, deletes it with its
// subcollections, and returns how many documents it deleted. The migration must
// be [Finished]. After an error it can be called again. opts may be nil.
//
// It deletes nothing, and returns a [*DifferenceError], if the old collection
// has writes since the verification that the new one lacks. Set or Delete those
// documents through the Migration, and call it again.
func (m *Migration) RemoveOld(ctx context.Context, opts *bulk.Options) (int, error) {
	if err := m.retire(ctx); err != nil {
		return 0, wrap(err)
	}
	deleted, err := bulk.DeleteCollection(ctx, m.root, m.from, opts)
	return deleted, wrap(err)
}

func (m *Migration) retire(ctx context.Context) error {
	s, err := m.load(ctx)
	if err != nil {
		return err
	}
	if !s.Phase.cutOver() {
		return fmt.Errorf("the old collection is still needed: the phase is %q", s.Phase)
	}
	if err := s.outlast(ctx); err != nil || s.Phase == Retired {
		return err
	}
	err = m.sweepAll(ctx, oldSide(s.Splits), func(p *pair) verdict {
		if written := p.old.written(); written.After(s.VerifiedFrom) && written.After(p.new.written()) {
			return report
		}
		return ignore
	})
	if err != nil {
		return err
	}
	return m.change(ctx, func(Phase) (Phase, error) { return Retired, nil })
}

// change enters the phase that choose picks, unless the migration is in it, and
// waits until every process goes by it.
func (m *Migration) change(ctx context.Context, choose func(now Phase) (Phase, error)) error {
	for {
		s, err := m.load(ctx)
		if err != nil {
			return err
		}
		next, err := choose(s.Phase)
		if err != nil {
			return err
		}
		if next == s.Phase {
			return s.outlast(ctx)
		}
		if err := m.advance(ctx, s, next); err != nil {
			return err
		}
	}
}

// sweepAll reconciles all that the lanes cover, with no checkpoints.
func (m *Migration) sweepAll(ctx context.Context, lanes []lane, judge policy) error {
	found := &DifferenceError{}
	for len(lanes) > 0 {
		names, rest, err := m.nextRound(ctx, lanes, m.paced(maxRound))
		if err != nil {
			return err
		}
		differing, err := m.reconcile(ctx, names, judge)
		if err != nil {
			return err
		}
		found.add(differing)
		lanes = rest
	}
	if found.Count > 0 {
		return found
	}
	return nil
}
