package migrate

import (
	"context"
	"slices"

	"github.com/firestorex/firestorex/internal/core"
)

// read gets documents for the application by their old names, from one snapshot.
// The rows have the old names and the old shape, whichever side they come from.
func (m *Migration) read(ctx context.Context, names []string) ([]core.Row, error) {
	pairs, err := m.pairsAt(names)
	if err != nil {
		return nil, err
	}
	s, err := m.recentState(ctx, trustCache)
	if err != nil {
		return nil, err
	}
	fromNew := m.readsNew(ctx, s, pairs[0].id, len(pairs))
	if fromNew && m.opts.Transform != nil && s.Phase != Retired {
		return m.readBothSides(ctx, pairs) // the old side may hold what Restore cannot bring back
	}
	sides := make([]*side, len(pairs))
	for i, p := range pairs {
		if sides[i] = &p.old; fromNew {
			sides[i] = &p.new
		}
	}
	if err := readSides(ctx, m.client, nil, sides...); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(sides, func(s *side) bool { return s.doc == nil }) {
		// The old collection may have been removed while that read was on its way.
		if s, err = m.recentState(ctx, lookAgain); err != nil {
			return nil, err
		}
		if s.Phase.sharesReads() || s.Phase.cutOver() != fromNew {
			return m.readBothSides(ctx, pairs)
		}
	}
	return m.rows(pairs, sides, s.Phase)
}

// readBothSides gives the primary side of each pair. While reads are shared, it
// gives the other side where the primary holds no document.
func (m *Migration) readBothSides(ctx context.Context, pairs []*pair) ([]core.Row, error) {
	if err := readSides(ctx, m.client, nil, sidesOf(pairs)...); err != nil {
		return nil, err
	}
	s, err := m.recentState(ctx, trustCache)
	if err != nil {
		return nil, err
	}
	sides := make([]*side, len(pairs))
	for i, p := range pairs {
		if sides[i] = p.primary(s.Phase); sides[i].doc == nil && s.Phase.sharesReads() {
			sides[i] = p.secondary(s.Phase)
		}
	}
	return m.rows(pairs, sides, s.Phase)
}

// rows presents one side of each pair.
func (m *Migration) rows(pairs []*pair, sides []*side, phase Phase) ([]core.Row, error) {
	rows := make([]core.Row, len(pairs))
	for i, p := range pairs {
		doc, err := m.present(p, sides[i], phase)
		if err != nil {
			return nil, err
		}
		rows[i] = core.Row{Name: p.old.name, Doc: doc, ReadTime: sides[i].readTime}
	}
	return rows, nil
}

func (m *Migration) pairsAt(names []string) (pairs []*pair, err error) {
	pairs = make([]*pair, len(names))
	for i, name := range names {
		if pairs[i], err = m.pairAt(name); err != nil {
			return nil, err
		}
	}
	return pairs, nil
}
