package migrate

import (
	"context"
	"path"
	"slices"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/query"
)

// A unique value has a lock for each collection. After the cut-over, processes write in
// either shape, so they must all take the lock of the new collection. With Transform only
// NewTargetRepo knows which of its fields are unique, so it tells the others through the state.

// keepUnique prepares the client to enforce unique fields in the new collection for e.
func (m *Migration) keepUnique(ctx context.Context, e edit) error {
	switch {
	case !e.state.Phase.cutOver():
		return nil
	case !m.reshapes(e.pair):
		m.client.DeclareUnique(path.Dir(e.new.name), m.client.UniqueFields(e.old.name)...)
		return nil
	case e.newShape:
		return m.announceUnique(ctx, e.state, m.client.UniqueFields(e.new.name))
	case e.state.Phase == Retired && m.client.HasUnique(e.old.name):
		return refusef("unique fields cannot be enforced through Transform once the old collection is retired; use a repository of the new one")
	}
	for _, field := range e.state.Unique {
		fieldPath, err := query.SplitPath(field)
		if err != nil {
			return errNotAState
		}
		m.client.DeclareUnique(m.to.Path, core.UniqueField{Path: fieldPath})
	}
	return nil
}

// announceUnique adds fields to the state's unique fields, and waits until every process knows.
func (m *Migration) announceUnique(ctx context.Context, s *state, fields []core.UniqueField) (err error) {
	for len(fields) > 0 && s.Phase == Finished {
		updated := *s
		for _, unique := range fields {
			if field := query.JoinPath(unique.Path...); !slices.Contains(updated.Unique, field) {
				updated.Unique = append(slices.Clip(updated.Unique), field)
			}
		}
		if len(updated.Unique) == len(s.Unique) {
			return s.waitUntilKnown(ctx)
		}
		if err := m.store.save(ctx, &updated); err != nil {
			return err
		}
		if s, err = m.load(ctx); err != nil {
			return err
		}
	}
	return nil
}
