package query

import (
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/memstore/storage"
	"github.com/firestorex/firestorex/internal/memstore/value"
)

type operator = pb.StructuredQuery_FieldFilter_Operator

const (
	opLess           = pb.StructuredQuery_FieldFilter_LESS_THAN
	opLessOrEqual    = pb.StructuredQuery_FieldFilter_LESS_THAN_OR_EQUAL
	opGreater        = pb.StructuredQuery_FieldFilter_GREATER_THAN
	opGreaterOrEqual = pb.StructuredQuery_FieldFilter_GREATER_THAN_OR_EQUAL
	opEqual          = pb.StructuredQuery_FieldFilter_EQUAL
	opNotEqual       = pb.StructuredQuery_FieldFilter_NOT_EQUAL
	opContains       = pb.StructuredQuery_FieldFilter_ARRAY_CONTAINS
	opContainsAny    = pb.StructuredQuery_FieldFilter_ARRAY_CONTAINS_ANY
	opIn             = pb.StructuredQuery_FieldFilter_IN
	opNotIn          = pb.StructuredQuery_FieldFilter_NOT_IN

	opNever operator = -1 // the store's own, for a filter that nothing passes
)

// A condition tests one column. Its op is opEqual, opNotIn, opNever or one of the
// four range operators.
type condition struct {
	storage.Column
	op       operator
	operands []string // keys
}

// A conjunction is met when all its conditions are. A filter is kept as an OR of
// conjunctions, which are then called its disjuncts.
type conjunction []condition

func (cs conjunction) matches(v *storage.Version) bool {
	for _, c := range cs {
		if !slices.ContainsFunc(c.Keys(v), c.accepts) {
			return false
		}
	}
	return true
}

func (c condition) equal(d condition) bool {
	return c.op == d.op && c.Kind == d.Kind && slices.Equal(c.Path, d.Path) && slices.Equal(c.operands, d.operands)
}

func (c condition) accepts(key string) bool {
	if c.op == opNotIn {
		return key != value.NullKey && !slices.Contains(c.operands, key)
	}
	return c.span(false).Contains(key)
}

// span returns the keys that pass any condition but opNotIn, in a column of the
// given direction. A range never leaves the type of its operand.
func (c condition) span(descending bool) value.Span {
	key := storage.Column{Descending: descending}.Directed(c.operands[0])
	s := value.Span{Lo: key, Hi: key + value.Above}
	switch c.op {
	case opNever:
		return value.Span{}
	case opEqual:
		return s
	case opLess, opGreater:
		s = value.Span{Lo: s.Hi, Hi: s.Lo}
	}
	if upward := c.op == opGreater || c.op == opGreaterOrEqual; upward != descending {
		return value.Span{Lo: s.Lo, Hi: string([]byte{key[0] + 1})}
	}
	return value.Span{Lo: key[:1], Hi: s.Hi}
}
