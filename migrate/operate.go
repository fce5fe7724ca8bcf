package migrate

import (
	"cmp"
	"context"
)

// Rollback sends all reads back to the old collection, and makes Run return
// [ErrRolledBack] in every process. When it returns, the application may stop
// using the Migration: the old collection has every write. It fails once the
// migration is [Finished], and does nothing if it has not started.
func (m *Migration) Rollback(ctx context.Context) error {
	return wrap(m.changePhase(ctx, rolledBack))
}

func rolledBack(s *state) (Phase, error) {
	switch {
	case s.Phase.cutOver():
		return s.Phase, errCutOver
	case s.Phase == NotStarted:
		return s.Phase, nil
	default:
		return RolledBack, nil
	}
}

// Restart lets Run take up a migration that was rolled back. In any other phase
// it does nothing.
func (m *Migration) Restart(ctx context.Context) error {
	return wrap(m.changePhase(ctx, func(s *state) (Phase, error) {
		if s.Phase == RolledBack {
			return Surveying, nil
		}
		return s.Phase, nil
	}))
}

// Abandon deletes the state, whatever options it was started with, so that the
// migration is [NotStarted] again. The new collection must be empty: either
// nothing has been written yet, or it was deleted after a rollback. If the
// application writes to it meanwhile, Abandon fails and leaves the migration
// [RolledBack]. It is refused once the migration is [Retired].
func (m *Migration) Abandon(ctx context.Context) error { return wrap(m.store.abandon(ctx)) }

// Verify compares the two collections in full, and returns a [*DifferenceError]
// if they differ. It writes nothing, and may run beside live traffic.
func (m *Migration) Verify(ctx context.Context) error {
	s, err := m.load(ctx)
	if err != nil {
		return wrap(err)
	}
	return wrap(m.comparison().visitAll(ctx, bothSides(s.Splits)))
}

// Repair makes the new collection match the old one. Unlike Run, it overwrites
// and deletes what was written to the new collection alone, so first see what
// [Migration.Verify] reports. It fails once the migration is [Finished].
func (m *Migration) Repair(ctx context.Context) error {
	s, err := m.loadOrStart(ctx)
	if err != nil {
		return wrap(err)
	}
	if s.Phase.cutOver() {
		return wrap(errCutOver)
	}
	return wrap(m.repair().visitAll(ctx, bothSides(s.Splits)))
}

// changePhase is the store's, for a state that must be this migration's.
func (m *Migration) changePhase(ctx context.Context, choose func(*state) (Phase, error)) error {
	return m.store.changePhase(ctx, func(s *state) (Phase, error) {
		next, err := choose(s)
		return next, cmp.Or(m.checkPlan(s), err)
	})
}
