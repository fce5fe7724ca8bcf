package migrate

import (
	"math"
	"slices"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/mutate"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/wire"
)

// applyWrite returns the document that the server would make of doc by write,
// and the results of its transforms. Transform needs whole documents, so a
// partial update cannot be left to the server. doc is not changed; it and the
// result are nil for no document. Server timestamps become now.
func applyWrite(doc *pb.Document, write *pb.Write, now time.Time) (*pb.Document, []*pb.Value, error) {
	if write.GetDelete() != "" {
		return nil, nil, nil
	}
	doc, err := mutate.Apply(doc, &pb.Write{Operation: write.GetOperation(), UpdateMask: write.GetUpdateMask()}, now)
	if err != nil {
		return nil, nil, err
	}
	var results []*pb.Value
	for _, transform := range write.GetUpdateTransforms() {
		path, err := query.SplitPath(transform.GetFieldPath())
		if err != nil {
			return nil, nil, core.Invalid("%w", err)
		}
		stored, _ := wire.Field(doc, path)
		value := transformed(stored, transform, now)
		if doc, err = mutate.Apply(doc, fieldUpdate(doc.GetName(), path, value), now); err != nil {
			return nil, nil, err
		}
		if value.GetArrayValue() != nil { // the server does not report arrays
			value = &pb.Value{ValueType: &pb.Value_NullValue{}}
		}
		results = append(results, value)
	}
	doc, err = wire.Unpack(doc)
	return doc, results, err
}

// fieldUpdate returns the write that sets one field of the named document.
func fieldUpdate(name string, path []string, value *pb.Value) *pb.Write {
	for _, segment := range slices.Backward(path) {
		value = wire.Map(fields{segment: value})
	}
	write := wire.Set(name, value.GetMapValue().GetFields(), nil)
	write.UpdateMask = &pb.DocumentMask{FieldPaths: []string{query.JoinPath(path...)}}
	return write
}

// transformed returns what t makes of stored, which is nil for a missing field.
func transformed(stored *pb.Value, t *pb.DocumentTransform_FieldTransform, now time.Time) *pb.Value {
	elements := slices.Clone(stored.GetArrayValue().GetValues())
	switch {
	case t.GetIncrement() != nil:
		return sum(stored, t.GetIncrement())
	case t.GetMaximum() != nil:
		return extreme(stored, t.GetMaximum(), +1)
	case t.GetMinimum() != nil:
		return extreme(stored, t.GetMinimum(), -1)
	case t.GetAppendMissingElements() != nil:
		for _, v := range t.GetAppendMissingElements().GetValues() {
			if !holdsEquivalent(elements, v) {
				elements = append(elements, v)
			}
		}
		return query.Array(elements)
	case t.GetRemoveAllFromArray() != nil:
		return query.Array(slices.DeleteFunc(elements, func(v *pb.Value) bool {
			return holdsEquivalent(t.GetRemoveAllFromArray().GetValues(), v)
		}))
	default:
		return wire.Time(now)
	}
}

// holdsEquivalent reports whether values has v, counting 3 and 3.0 as the same.
func holdsEquivalent(values []*pb.Value, v *pb.Value) bool {
	return slices.ContainsFunc(values, func(other *pb.Value) bool { return query.Compare(other, v) == 0 })
}

// number returns v as a float, and whether it is an integer. ok is false if v is no number.
func number(v *pb.Value) (f float64, isInteger, ok bool) {
	switch v := v.GetValueType().(type) {
	case *pb.Value_IntegerValue:
		return float64(v.IntegerValue), true, true
	case *pb.Value_DoubleValue:
		return v.DoubleValue, false, true
	default:
		return 0, false, false
	}
}

// sum adds as Increment does: integers stop at their limits, and any double makes a double.
func sum(stored, operand *pb.Value) *pb.Value {
	x, xIsInteger, ok := number(stored)
	y, yIsInteger, _ := number(operand)
	a, b := stored.GetIntegerValue(), operand.GetIntegerValue()
	switch {
	case !ok:
		return operand
	case !xIsInteger || !yIsInteger:
		return &pb.Value{ValueType: &pb.Value_DoubleValue{DoubleValue: x + y}}
	case b > 0 && a > math.MaxInt64-b:
		return wire.Int[int64](math.MaxInt64)
	case b < 0 && a < math.MinInt64-b:
		return wire.Int[int64](math.MinInt64)
	default:
		return wire.Int(a + b)
	}
}

// extreme returns the larger value for sign +1 and the smaller for -1. NaN beats
// any number, and of two equal numbers the stored one stays.
func extreme(stored, operand *pb.Value, sign int) *pb.Value {
	x, _, ok := number(stored)
	y, _, _ := number(operand)
	if !ok || math.IsNaN(y) || !math.IsNaN(x) && sign*query.Compare(operand, stored) > 0 {
		return operand
	}
	return stored
}
