package memstore

import (
	"math"
	"slices"
	"strings"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
)

const maxTransforms = 500

var errTransforms = invalid("A commit cannot have more than %d field transforms on a single document.", maxTransforms)

// A transform is a checked field transform.
type transform struct {
	*pb.DocumentTransform_FieldTransform
	path fieldPath
}

func parseTransforms(list []*pb.DocumentTransform_FieldTransform) ([]transform, error) {
	if len(list) > maxTransforms {
		return nil, errTransforms
	}
	var transforms []transform
	for _, t := range list {
		path, err := parseDataPath(t.GetFieldPath())
		if err != nil {
			return nil, err
		}
		if err := checkOperand(t); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(transforms, func(u transform) bool {
			return len(u.path) != len(path) && (u.path.within(path) || path.within(u.path))
		}) {
			return nil, invalid("Cannot transform property %s and its nested property at the same time.", path[0])
		}
		transforms = append(transforms, transform{t, path})
	}
	return transforms, nil
}

func checkOperand(t *pb.DocumentTransform_FieldTransform) error {
	switch {
	case setsServerTimestamp(t), isNumber(t.GetIncrement()), isNumber(t.GetMaximum()), isNumber(t.GetMinimum()):
		return nil
	case t.GetAppendMissingElements() != nil:
		return checkElements(t.GetAppendMissingElements().Values)
	case t.GetRemoveAllFromArray() != nil:
		return checkElements(t.GetRemoveAllFromArray().Values)
	}
	return invalid("The transform of %s has no type, or an operand of the wrong type.", t.GetFieldPath())
}

// checkElements checks the operand of an array transform.
func checkElements(elements []*pb.Value) error {
	for _, e := range elements {
		if bson, _ := asBSON(e); bson.typeName == bsonInt32 || bson.typeName == bsonDecimal {
			return invalid("Value type %s is not allowed", strings.ToUpper(strings.Trim(bson.typeName, "_")))
		}
	}
	return nesting{purpose: toCompare}.check(arrayValue(elements))
}

func setsServerTimestamp(t *pb.DocumentTransform_FieldTransform) bool {
	return t.GetSetToServerValue() == pb.DocumentTransform_FieldTransform_REQUEST_TIME
}

// apply transforms the field in f and returns the result to report.
func (t transform) apply(f fields, requestTime instant) *pb.Value {
	v := t.path.get(f)
	switch x := t.TransformType.(type) {
	case *pb.DocumentTransform_FieldTransform_Increment:
		v = add(v, x.Increment)
	case *pb.DocumentTransform_FieldTransform_Maximum:
		v = extreme(v, x.Maximum, func(old, given string) bool { return given > old })
	case *pb.DocumentTransform_FieldTransform_Minimum:
		v = extreme(v, x.Minimum, func(old, given string) bool { return given < old })
	case *pb.DocumentTransform_FieldTransform_AppendMissingElements:
		t.path.set(f, union(v.GetArrayValue().GetValues(), x.AppendMissingElements.Values))
		return nullValue()
	case *pb.DocumentTransform_FieldTransform_RemoveAllFromArray:
		unwanted := keySet(x.RemoveAllFromArray.Values)
		t.path.set(f, arrayValue(slices.DeleteFunc(v.GetArrayValue().GetValues(), func(e *pb.Value) bool { return unwanted[keyOf(e)] })))
		return nullValue()
	default:
		v = timestampValue(requestTime)
	}
	t.path.set(f, v)
	return v
}

// add saturates at the limits of int64.
func add(old, by *pb.Value) *pb.Value {
	if !isNumber(old) {
		return by
	}
	if isDouble(old) || isDouble(by) {
		return doubleValue(asDouble(old) + asDouble(by))
	}
	a, b := old.GetIntegerValue(), by.GetIntegerValue()
	switch {
	case b > 0 && a > math.MaxInt64-b:
		return integerValue(math.MaxInt64)
	case b < 0 && a < math.MinInt64-b:
		return integerValue(math.MinInt64)
	}
	return integerValue(a + b)
}

// extreme keeps the old value on a tie. NaN always wins.
func extreme(old, given *pb.Value, wins func(oldKey, givenKey string) bool) *pb.Value {
	if !isNumber(old) || !isNaN(old) && (isNaN(given) || wins(keyOf(old), keyOf(given))) {
		return given
	}
	return old
}

func union(elements, more []*pb.Value) *pb.Value {
	present := keySet(elements)
	for _, e := range more {
		if key := keyOf(e); !present[key] {
			present[key], elements = true, append(elements, e)
		}
	}
	return arrayValue(elements)
}

func keySet(values []*pb.Value) map[string]bool {
	set := make(map[string]bool, len(values))
	for _, v := range values {
		set[keyOf(v)] = true
	}
	return set
}
