package memstore

import (
	"cmp"
	"iter"
	"slices"
)

// A scan is a plan bound to a snapshot. It runs without the store's mutex.
type scan struct {
	*plan
	at      instant
	ranges  []indexRange
	load    *loadModel
	skipped int // by the offset, so far
}

// An indexRange is the part of an index that serves one disjunct of a plan. The
// index begins with the fields of the disjunct's equalities, so the keys of all
// results share one prefix, and the rest of each key is the result's position.
type indexRange struct {
	index     *index
	prefix    string
	positions span
	rest      conjunction // what the prefix and the positions do not ensure
}

// A row is a result and its position.
type row struct {
	position string
	*version
}

// scan takes a snapshot of the indexes that p needs, and locks p's range if the
// view belongs to a transaction. It requires s.mu.
func (s *Store) scan(p *plan, v view) (*scan, error) {
	if v.at < s.group(p.group).completeSince {
		return nil, errTooOld
	}
	s.lockRange(v.tx, p)
	sc := &scan{plan: p, at: v.at, load: s.load}
	for _, disjunct := range p.disjuncts {
		columns, r := p.rangeFor(disjunct)
		r.index = s.index(p.group, columns).snapshot()
		sc.ranges = append(sc.ranges, r)
	}
	return sc, nil
}

func (p *plan) rangeFor(disjunct conjunction) ([]column, indexRange) {
	conditions := slices.Concat(p.scope, disjunct)
	slices.SortStableFunc(conditions, func(a, b condition) int { return slices.Compare(a.path, b.path) })
	var columns []column
	r := indexRange{positions: everything}
	for _, c := range conditions {
		switch first := p.order[0]; {
		case c.op == opNever, c.op != opNotIn && c.kind == byValue && slices.Equal(c.path, first.path):
			r.positions = r.positions.intersect(c.span(first.descending))
		case c.op == opEqual:
			columns = append(columns, c.column)
			r.prefix += c.operands[0]
		default:
			r.rest = append(r.rest, c)
		}
	}
	return append(columns, p.order...), r
}

// results yields the query's results in order.
func (sc *scan) results() iter.Seq[*version] {
	if sc.nearest != nil {
		return sc.nearest.rank(sc.withOffsetAndLimit)
	}
	return sc.withOffsetAndLimit
}

// withOffsetAndLimit applies the offset and the limit.
func (sc *scan) withOffsetAndLimit(yield func(*version) bool) {
	left := sc.limit
	if left == 0 {
		return
	}
	rows := sc.rows(sc.bounds)
	if sc.shuffle != nil {
		rows = sc.shuffle.ties(rows)
	}
	for r := range rows {
		if sc.skipped < sc.offset {
			sc.skipped++
		} else if left--; !yield(r.version) || left == 0 {
			return
		}
	}
}

// rows yields the matches whose positions are within bounds.
func (sc *scan) rows(bounds span) iter.Seq[row] {
	var sources []iter.Seq[row]
	for _, r := range sc.ranges {
		r.positions = r.positions.intersect(bounds)
		sources = append(sources, sc.walk(r, false))
		if sc.at < r.index.retired {
			sources = append(sources, sc.walk(r, true))
		}
	}
	return merge(sources)
}

// walk yields the matches among the live or the past entries of a range.
func (sc *scan) walk(r indexRange, past bool) iter.Seq[row] {
	tree := r.index.live
	if past {
		tree = r.index.past
	}
	return func(yield func(row) bool) {
		from, to := entry{key: r.prefix + r.positions.lo}, entry{key: r.prefix + r.positions.hi}
		reached := to
		tree.AscendRange(from, to, func(e entry) bool {
			if e.covers(sc.at) && r.rest.matches(e.version) && !yield(row{e.key[len(r.prefix):], e.version}) {
				reached = e
				return false
			}
			return true
		})
		if sc.load != nil && !past {
			sc.load.countDeletedEntries(r.index, from, reached, sc.at)
		}
	}
}

// merge joins ordered sequences into one, without repeats.
func merge(sources []iter.Seq[row]) iter.Seq[row] {
	if len(sources) == 1 {
		return sources[0]
	}
	type head struct {
		row
		next func() (row, bool)
	}
	return func(yield func(row) bool) {
		var heads []head // in order
		advance := func(next func() (row, bool)) {
			if r, ok := next(); ok {
				i, _ := slices.BinarySearchFunc(heads, r, func(h head, r row) int { return cmp.Compare(h.position, r.position) })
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
			if h.position != last && !yield(h.row) {
				return
			}
			last, heads = h.position, slices.Delete(heads, 0, 1)
			advance(h.next)
		}
	}
}
