package query

import (
	"cmp"
	"iter"
	"slices"

	"github.com/firestorex/firestorex/internal/memstore/clock"
	"github.com/firestorex/firestorex/internal/memstore/storage"
	"github.com/firestorex/firestorex/internal/memstore/value"
)

// A Scan is a plan bound to the documents of one time. It runs without the store's mutex.
type Scan struct {
	*Plan
	Skipped int // how many results the offset has skipped so far
	ranges  []indexRange
}

// An indexRange is the part of an index that serves one disjunct of a plan. The
// index begins with the fields of the disjunct's equalities, so the keys of all
// results share one prefix, and the rest of each key is the result's position.
type indexRange struct {
	index     *storage.Snapshot
	prefix    string
	positions value.Span
	rest      conjunction // what the prefix and the positions do not ensure
}

// A match is a document that meets a query's filter, and its position in the order.
type match struct {
	position string
	*storage.Version
}

// Scan takes snapshots, at time at, of the indexes that p needs. It requires the
// store's mutex.
func (p *Plan) Scan(documents *storage.Documents, at clock.Instant) (*Scan, error) {
	sc := &Scan{Plan: p}
	for _, disjunct := range p.disjuncts {
		columns, r := p.rangeFor(disjunct)
		var err error
		if r.index, err = documents.Snapshot(p.group, columns, at); err != nil {
			return nil, err
		}
		sc.ranges = append(sc.ranges, r)
	}
	return sc, nil
}

// rangeFor returns the columns of the index that serves a disjunct, and its range there.
func (p *Plan) rangeFor(disjunct conjunction) ([]storage.Column, indexRange) {
	conditions := slices.Concat(p.scope, disjunct)
	slices.SortStableFunc(conditions, func(a, b condition) int { return slices.Compare(a.Path, b.Path) })
	var columns []storage.Column
	r := indexRange{positions: value.Everything}
	for _, c := range conditions {
		switch first := p.order[0]; {
		case c.op == opNever, c.op != opNotIn && c.Kind == storage.ByValue && slices.Equal(c.Path, first.Path):
			r.positions = r.positions.Intersect(c.span(first.Descending))
		case c.op == opEqual:
			columns = append(columns, c.Column)
			r.prefix += c.operands[0]
		default:
			r.rest = append(r.rest, c)
		}
	}
	return append(columns, p.order...), r
}

// Results yields the query's results in order.
func (sc *Scan) Results() iter.Seq[*storage.Version] {
	if sc.nearest != nil {
		return sc.nearest.rank(sc.withOffsetAndLimit)
	}
	return sc.withOffsetAndLimit
}

// withOffsetAndLimit yields the matches that the offset and the limit leave.
func (sc *Scan) withOffsetAndLimit(yield func(*storage.Version) bool) {
	left := sc.limit
	if left == 0 {
		return
	}
	matches := sc.matchesIn(sc.bounds)
	if sc.shuffle != nil {
		matches = sc.shuffle.ties(matches)
	}
	for m := range matches {
		if sc.Skipped < sc.offset {
			sc.Skipped++
		} else if left--; !yield(m.Version) || left == 0 {
			return
		}
	}
}

// matchesIn yields the matches whose positions are within bounds, in order.
func (sc *Scan) matchesIn(bounds value.Span) iter.Seq[match] {
	var sources []iter.Seq[match]
	for _, r := range sc.ranges {
		positions := r.positions.Intersect(bounds)
		for _, rows := range r.index.Rows(value.Span{Lo: r.prefix + positions.Lo, Hi: r.prefix + positions.Hi}) {
			sources = append(sources, r.matches(rows))
		}
	}
	return merge(sources)
}

// matches yields those rows of the range that meet the rest of its conditions.
func (r indexRange) matches(rows iter.Seq[storage.Row]) iter.Seq[match] {
	return func(yield func(match) bool) {
		for row := range rows {
			if r.rest.matches(row.Version) && !yield(match{row.Key[len(r.prefix):], row.Version}) {
				return
			}
		}
	}
}

// merge joins ordered sequences into one, without repeats.
func merge(sources []iter.Seq[match]) iter.Seq[match] {
	if len(sources) == 1 {
		return sources[0]
	}
	type head struct {
		match
		next func() (match, bool)
	}
	return func(yield func(match) bool) {
		var heads []head // in order
		advance := func(next func() (match, bool)) {
			if r, ok := next(); ok {
				i, _ := slices.BinarySearchFunc(heads, r, func(h head, r match) int { return cmp.Compare(h.position, r.position) })
				heads = slices.Insert(heads, i, head{r, next})
			}
		}
		for _, source := range sources {
			next, stop := iter.Pull(source)
			defer stop()
			advance(next)
		}
		for last := ""; len(heads) > 0; {
			h := heads[0]
			if h.position != last && !yield(h.match) {
				return
			}
			last, heads = h.position, slices.Delete(heads, 0, 1)
			advance(h.next)
		}
	}
}
