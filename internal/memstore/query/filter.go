package query

import (
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/memstore/resource"
	"github.com/firestorex/firestorex/internal/memstore/storage"
	"github.com/firestorex/firestorex/internal/memstore/value"
)

const (
	maxDisjunctions     = 30
	maxInequalityFields = 10
	maxNotIn            = 10
)

var errDisjunctions = errs.Invalid("Too many disjunctions after normalization. The maximum is %d.", maxDisjunctions)

// A filter is a where clause in disjunctive normal form.
type filter struct {
	disjuncts        []conjunction
	inequalities     []value.Path // sorted
	onName, onFields bool         // it tests __name__; it tests other fields
}

type filterParser struct {
	filter
	database string
	uses     map[operator]int
	hasOr    bool
}

func parseFilter(database string, where *pb.StructuredQuery_Filter) (f filter, err error) {
	if where == nil {
		return filter{disjuncts: []conjunction{nil}}, nil
	}
	fp := filterParser{database: database, uses: map[operator]int{}}
	if fp.disjuncts, err = fp.parse(where); err != nil {
		return f, err
	}
	fp.inequalities = sortedSet(fp.inequalities)
	err = fp.checkCombination()
	return fp.filter, err
}

func (fp *filterParser) parse(f *pb.StructuredQuery_Filter) ([]conjunction, error) {
	switch x := f.GetFilterType().(type) {
	case *pb.StructuredQuery_Filter_CompositeFilter:
		return fp.composite(x.CompositeFilter)
	case *pb.StructuredQuery_Filter_FieldFilter:
		return fp.field(x.FieldFilter)
	case *pb.StructuredQuery_Filter_UnaryFilter:
		return fp.unary(x.UnaryFilter)
	}
	return nil, errs.Invalid("Unknown filter type.")
}

func (fp *filterParser) composite(f *pb.StructuredQuery_CompositeFilter) ([]conjunction, error) {
	var result []conjunction
	switch {
	case f.GetOp() == pb.StructuredQuery_CompositeFilter_AND:
		result = []conjunction{nil}
	case f.GetOp() == pb.StructuredQuery_CompositeFilter_OR && len(f.Filters) > 0:
		fp.hasOr = true
	default:
		return nil, errs.Invalid("A composite filter must be an AND, or an OR of at least one filter.")
	}
	for _, sub := range f.Filters {
		disjuncts, err := fp.parse(sub)
		if err != nil {
			return nil, err
		}
		if f.Op == pb.StructuredQuery_CompositeFilter_OR {
			result = append(result, disjuncts...)
		} else {
			result = distribute(result, disjuncts)
		}
		if len(result) > maxDisjunctions {
			return nil, errDisjunctions
		}
		if slices.ContainsFunc(result, func(c conjunction) bool { return len(c) > maxComponents }) {
			return nil, errComponents
		}
	}
	return result, nil
}

// distribute returns the disjuncts of (a1 OR a2 ...) AND (b1 OR b2 ...).
func distribute(as, bs []conjunction) []conjunction {
	var product []conjunction
	for _, a := range as {
		for _, b := range bs {
			product = append(product, slices.Concat(a, b))
		}
	}
	return product
}

func (fp *filterParser) unary(f *pb.StructuredQuery_UnaryFilter) ([]conjunction, error) {
	path, err := value.ParseDataPath(f.GetField().GetFieldPath())
	if err != nil {
		return nil, err
	}
	fp.onFields = true
	c := condition{storage.Column{Path: path}, opEqual, []string{value.NullKey}}
	switch f.Op {
	case pb.StructuredQuery_UnaryFilter_IS_NULL:
	case pb.StructuredQuery_UnaryFilter_IS_NAN:
		c.operands[0] = value.NaNKey
	case pb.StructuredQuery_UnaryFilter_IS_NOT_NAN:
		c.operands[0] = value.NaNKey
		fallthrough
	case pb.StructuredQuery_UnaryFilter_IS_NOT_NULL:
		c.op = opNotIn
		fp.uses[opNotEqual]++
		fp.inequalities = append(fp.inequalities, path)
	default:
		return nil, errs.Invalid("Unknown unary filter operator.")
	}
	return []conjunction{{c}}, nil
}

// field parses a comparison. As in SQL, nothing equals null or NaN, and nothing
// differs from null; only unary filters can ask for them.
func (fp *filterParser) field(f *pb.StructuredQuery_FieldFilter) ([]conjunction, error) {
	path, err := value.ParsePath(f.GetField().GetFieldPath())
	if err != nil {
		return nil, err
	}
	keys, err := fp.operands(path, f.Op, f.Value)
	if err != nil {
		return nil, err
	}
	fp.uses[f.Op]++
	fp.onName, fp.onFields = fp.onName || path.IsName(), fp.onFields || !path.IsName()
	c := condition{storage.Column{Path: path}, f.Op, keys}
	switch f.Op {
	case opContains, opContainsAny:
		if path.IsName() {
			return nil, errs.Invalid("The field __name__ is not an array.")
		}
		c.Kind = storage.ByElement
		return alternatives(c.Column, keys), nil
	case opEqual, opIn:
		return alternatives(c.Column, keys), nil
	case opNotEqual, opNotIn:
		c.op, c.operands = opNotIn, slices.DeleteFunc(keys, func(k string) bool { return k == value.NaNKey })
		if slices.Contains(c.operands, value.NullKey) {
			c.op = opNever
		}
	case opLess, opLessOrEqual, opGreater, opGreaterOrEqual:
		if incomparable(keys[0]) {
			c.op = opNever
		}
	default:
		return nil, errs.Invalid("Unknown field filter operator.")
	}
	if c.op != opNever || len(keys) > 1 {
		fp.inequalities = append(fp.inequalities, path)
	}
	return []conjunction{{c}}, nil
}

func incomparable(key string) bool { return key == value.NullKey || key == value.NaNKey }

// alternatives returns a disjunct for each key that the column may equal.
func alternatives(c storage.Column, keys []string) []conjunction {
	disjuncts := make([]conjunction, len(keys))
	for i, key := range keys {
		disjuncts[i] = conjunction{{c, opEqual, []string{key}}}
		if incomparable(key) {
			disjuncts[i][0].op = opNever
		}
	}
	return disjuncts
}

// operands returns the key of a filter's value, or of each distinct one in its list.
func (fp *filterParser) operands(path value.Path, op operator, operand *pb.Value) ([]string, error) {
	values := []*pb.Value{operand}
	if op == opIn || op == opNotIn || op == opContainsAny {
		most := maxDisjunctions
		if op == opNotIn {
			most = maxNotIn
		}
		if values = operand.GetArrayValue().GetValues(); len(values) == 0 || len(values) > most {
			return nil, errs.Invalid("'%s' requires an array of 1 to %d values.", op, most)
		}
		if err := value.CheckComparable(operand); err != nil {
			return nil, err
		}
	}
	var keys []string
	for i, v := range values {
		if slices.ContainsFunc(values[:i], func(u *pb.Value) bool { return proto.Equal(u, v) }) {
			continue
		}
		key, err := operandKey(fp.database, path, v)
		if err != nil {
			return nil, err
		}
		if !path.IsName() && !value.IsVector(v) && value.Size(v) > value.MaxIndexedBytes {
			return nil, errs.Invalid("value for %s is too large to be used in a query", path)
		}
		keys = append(keys, key)
	}
	return keys, nil
}

// operandKey returns the key of a value that a filter or a cursor gives for path.
func operandKey(database string, path value.Path, v *pb.Value) (string, error) {
	if !path.IsName() {
		if err := value.CheckComparable(v); err != nil {
			return "", err
		}
		return value.IndexKey(v), nil
	}
	r, err := resource.ParseDocument(v.GetReferenceValue())
	if err != nil || r.Database != database {
		return "", errs.Invalid("A value for __name__ must be a reference to a document of the same database.")
	}
	return value.PathKey(r.Path), nil
}

// checkCombination applies the rules on which operators may meet in a query.
func (fp *filterParser) checkCombination() error {
	switch {
	case len(fp.inequalities) > maxInequalityFields:
		return errs.Invalid("The query contains more than %d distinct inequality fields.", maxInequalityFields)
	case fp.uses[opNotEqual]+fp.uses[opNotIn] > 1:
		return errs.Invalid("Only a single 'NOT_EQUAL', 'NOT_IN', 'IS_NOT_NAN', or 'IS_NOT_NULL' filter allowed per query.")
	case fp.uses[opNotIn] > 0 && (fp.hasOr || fp.uses[opIn]+fp.uses[opContainsAny] > 0):
		return errs.Invalid("'NOT_IN' cannot be used in the same query with 'IN', 'ARRAY_CONTAINS_ANY' or 'OR'.")
	case fp.onName && len(fp.inequalities) > 0 && !slices.ContainsFunc(fp.inequalities, value.Path.IsName):
		return errs.Invalid("Equality on key is not allowed if there are other inequality fields and key does not appear in inequalities.")
	}
	for _, disjunct := range fp.disjuncts {
		arrays := slices.DeleteFunc(slices.Clone(disjunct), func(c condition) bool { return c.Kind != storage.ByElement })
		if fp.uses[opContainsAny] == 0 {
			arrays = slices.CompactFunc(arrays, condition.equal) // a repeated filter counts once
		}
		if len(arrays) > 1 {
			return errs.Invalid("A maximum of 1 'ARRAY_CONTAINS' filter is allowed per disjunction.")
		}
	}
	return nil
}
