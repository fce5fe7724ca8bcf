package migrate

import (
	"context"
	"path"
	"slices"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/query"
)

// A unique value has a lock for each collection. After the cut-over, processes write in
// either shape, and any two writes of one value must take a lock in common.
//
// With Transform a process knows only the unique fields of its own shape. So before it
// writes, it adds those to the state, and it also enforces those that the state lists for the
// other shape. Of two rival writes, the one that has read the later state finds the other's
// fields there, however long either is paused.

// keepUnique prepares the client to enforce the unique fields of both collections for e.
func (m *Migration) keepUnique(ctx context.Context, e edit) error {
	own, other := e.old.name, e.new.name
	if e.newShape {
		own, other = other, own
	}
	fields := m.client.UniqueFields(own)
	switch {
	case !m.reshapes(e.pair):
		if e.state.Phase.cutOver() {
			m.client.DeclareUnique(path.Dir(other), fields...)
		}
		return nil
	case e.state.Phase == Retired && e.newShape:
		return nil
	case e.state.Phase == Retired && len(fields) > 0:
		return refusef("unique fields cannot be enforced through Transform once the old collection is retired; use a repository of the new one")
	}
	s, err := m.announceUnique(ctx, e.state, e.newShape, fields)
	if err != nil {
		return err
	}
	for _, field := range *s.uniqueFields(!e.newShape) {
		fieldPath, err := query.SplitPath(field)
		if err != nil {
			return errNotAState
		}
		m.client.DeclareUnique(path.Dir(other), core.UniqueField{Path: fieldPath})
	}
	if e.newShape && len(fields) > 0 {
		return s.waitUntilKnown(ctx) // for the processes whose old shape has no unique field to announce
	}
	return nil
}

// uniqueFields returns the state's list of the unique fields of one shape.
func (s *state) uniqueFields(newShape bool) *[]string {
	if newShape {
		return &s.Unique
	}
	return &s.OldUnique
}

// announceUnique adds fields to the state's unique fields of one shape, and returns the state that has them.
func (m *Migration) announceUnique(ctx context.Context, s *state, newShape bool, fields []core.UniqueField) (_ *state, err error) {
	for len(fields) > 0 && s.Phase != NotStarted && s.Phase != Retired {
		updated := *s
		list := updated.uniqueFields(newShape)
		for _, unique := range fields {
			if field := query.JoinPath(unique.Path...); !slices.Contains(*list, field) {
				*list = append(slices.Clip(*list), field)
			}
		}
		if len(*list) == len(*s.uniqueFields(newShape)) {
			break
		}
		if err := m.store.save(ctx, &updated); err != nil {
			return nil, err
		}
		if s, err = m.load(ctx); err != nil {
			return nil, err
		}
	}
	return s, nil
}
