package query

import (
	"fmt"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/wire"
)

// The service rewrites a filter as an OR of ANDs, in which each value of an "in" or
// an "array-contains-any" is a disjunction of its own, and limits the size of that.
const (
	// MaxDisjunctions is the most disjunctions that one query can have.
	MaxDisjunctions = 30
	maxComponents   = 100 // comparisons in all the disjunctions, plus orders, plus one for a parent document
)

// MaxParts is the most requests into which one query is split.
const MaxParts = 1000

// A Split is a filter as several that each fit in a request.
type Split struct {
	// Filters together match what the whole does. There are none if it matches nothing.
	Filters []*pb.StructuredQuery_Filter
	// Overlap reports whether a document can match more than one of them.
	Overlap bool
}

// SplitFilter splits the filter of q, whose lists must hold no value twice. A filter
// that fits is left whole, and so is one that splitting cannot make fit.
func SplitFilter(q *pb.StructuredQuery) (Split, error) {
	var s Split
	if MatchesNothing(q.GetWhere()) {
		return s, nil
	}
	room := maxComponents - len(q.GetOrderBy()) - 1
	fits := func(f *pb.StructuredQuery_Filter) bool {
		disjunctions, comparisons := normalSize(f)
		return disjunctions <= MaxDisjunctions && comparisons <= float64(room)
	}
	for pending := []*pb.StructuredQuery_Filter{q.GetWhere()}; len(pending) > 0; {
		if len(s.Filters)+len(pending) > MaxParts {
			return Split{}, fmt.Errorf("the filter would take more than %d requests of up to %d alternatives each; lists that are joined by AND multiply", MaxParts, MaxDisjunctions)
		}
		f := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		widest := widestChoice(f)
		if widest.count < 2 || fits(f) {
			s.Filters = append(s.Filters, f)
			continue
		}
		// Take as many alternatives as fit. If not even one does, another choice must
		// be split as well, and halving this one brings that one's turn.
		take := min(widest.count-1, MaxDisjunctions)
		for take > 0 && !fits(widest.keep(0, take)) {
			take--
		}
		if take == 0 {
			take = widest.count / 2
		}
		pending = append(pending, widest.keep(take, widest.count), widest.keep(0, take))
		s.Overlap = s.Overlap || !widest.exclusive
	}
	return s, nil
}

// Disjunctions returns how many disjunctions f has as an OR of ANDs. It is a float,
// because the count multiplies with each list.
func Disjunctions(f *pb.StructuredQuery_Filter) float64 {
	disjunctions, _ := normalSize(f)
	return disjunctions
}

// normalSize returns the size of f as an OR of ANDs. The counts multiply, so they
// are floats, which cannot wrap around.
func normalSize(f *pb.StructuredQuery_Filter) (disjunctions, comparisons float64) {
	if values := listOf(f); values != nil {
		return float64(len(values)), float64(len(values))
	}
	if f.GetCompositeFilter() == nil {
		return 1, 1
	}
	if !isOr(f) {
		disjunctions = 1
	}
	for _, child := range f.GetCompositeFilter().GetFilters() {
		if d, c := normalSize(child); isOr(f) {
			disjunctions, comparisons = disjunctions+d, comparisons+c
		} else {
			disjunctions, comparisons = disjunctions*d, comparisons*d+c*disjunctions
		}
	}
	return disjunctions, comparisons
}

// listOf returns the values of an "in" or an "array-contains-any", and otherwise nil.
func listOf(f *pb.StructuredQuery_Filter) []*pb.Value {
	if op := f.GetFieldFilter().GetOp(); op != pb.StructuredQuery_FieldFilter_IN && op != pb.StructuredQuery_FieldFilter_ARRAY_CONTAINS_ANY {
		return nil
	}
	return f.GetFieldFilter().GetValue().GetArrayValue().GetValues()
}

// A choice is a list or an OR in a filter: a set of alternatives, of which one must hold.
type choice struct {
	count     int
	exclusive bool // no document meets two of the alternatives
	// keep returns the whole filter with only the alternatives from i up to j.
	keep func(i, j int) *pb.StructuredQuery_Filter
}

// widestChoice returns the choice in f, outside any OR, that adds the most
// disjunctions. Its count is below 2 if there is none.
func widestChoice(f *pb.StructuredQuery_Filter) choice {
	if values, list := listOf(f), f.GetFieldFilter(); values != nil {
		return choice{len(values), list.GetOp() == pb.StructuredQuery_FieldFilter_IN, func(i, j int) *pb.StructuredQuery_Filter {
			return Comparison(list.GetField(), list.GetOp(), wire.Array(values[i:j]))
		}}
	}
	children := f.GetCompositeFilter().GetFilters()
	if isOr(f) || len(children) == 0 {
		return choice{len(children), false, func(i, j int) *pb.StructuredQuery_Filter { return Or(children[i:j]...) }}
	}
	at, most := 0, 0.0
	for i, child := range children {
		if disjunctions, _ := normalSize(child); disjunctions > most {
			at, most = i, disjunctions
		}
	}
	inner := widestChoice(children[at])
	return choice{inner.count, inner.exclusive, func(i, j int) *pb.StructuredQuery_Filter {
		narrowed := slices.Clone(children)
		narrowed[at] = inner.keep(i, j)
		return And(narrowed...)
	}}
}
