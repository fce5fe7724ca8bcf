package write

import (
	"math"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/memstore/clock"
	"github.com/firestorex/firestorex/internal/memstore/value"
)

const maxTransforms = 500

var errTransforms = errs.Invalid("A commit cannot have more than %d field transforms on a single document.", maxTransforms)

// A transform is a checked field transform.
type transform struct {
	*pb.DocumentTransform_FieldTransform
	path value.Path
}

func parseTransforms(list []*pb.DocumentTransform_FieldTransform) ([]transform, error) {
	if len(list) > maxTransforms {
		return nil, errTransforms
	}
	var transforms []transform
	for _, t := range list {
		path, err := value.ParseDataPath(t.GetFieldPath())
		if err != nil {
			return nil, err
		}
		if err := checkOperand(t); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(transforms, func(u transform) bool {
			return len(u.path) != len(path) && (u.path.Within(path) || path.Within(u.path))
		}) {
			return nil, errs.Invalid("Cannot transform property %s and its nested property at the same time.", path[0])
		}
		transforms = append(transforms, transform{t, path})
	}
	return transforms, nil
}

func checkOperand(t *pb.DocumentTransform_FieldTransform) error {
	switch {
	case setsServerTimestamp(t), value.IsNumber(t.GetIncrement()), value.IsNumber(t.GetMaximum()), value.IsNumber(t.GetMinimum()):
		return nil
	case t.GetAppendMissingElements() != nil:
		return value.CheckElements(t.GetAppendMissingElements().Values)
	case t.GetRemoveAllFromArray() != nil:
		return value.CheckElements(t.GetRemoveAllFromArray().Values)
	}
	return errs.Invalid("The transform of %s has no type, or an operand of the wrong type.", t.GetFieldPath())
}

func setsServerTimestamp(t *pb.DocumentTransform_FieldTransform) bool {
	return t.GetSetToServerValue() == pb.DocumentTransform_FieldTransform_REQUEST_TIME
}

// apply transforms the field in f and returns the result to report.
func (t transform) apply(f value.Fields, requestTime clock.Instant) *pb.Value {
	v := t.path.Get(f)
	switch x := t.TransformType.(type) {
	case *pb.DocumentTransform_FieldTransform_Increment:
		v = add(v, x.Increment)
	case *pb.DocumentTransform_FieldTransform_Maximum:
		v = extreme(v, x.Maximum, func(old, given string) bool { return given > old })
	case *pb.DocumentTransform_FieldTransform_Minimum:
		v = extreme(v, x.Minimum, func(old, given string) bool { return given < old })
	case *pb.DocumentTransform_FieldTransform_AppendMissingElements:
		t.path.Set(f, union(v.GetArrayValue().GetValues(), x.AppendMissingElements.Values))
		return value.Null()
	case *pb.DocumentTransform_FieldTransform_RemoveAllFromArray:
		unwanted := value.KeySet(x.RemoveAllFromArray.Values)
		t.path.Set(f, value.Array(slices.DeleteFunc(v.GetArrayValue().GetValues(), func(e *pb.Value) bool { return unwanted[value.Key(e)] })))
		return value.Null()
	default:
		v = value.Timestamp(requestTime)
	}
	t.path.Set(f, v)
	return v
}

// add saturates at the limits of int64.
func add(old, by *pb.Value) *pb.Value {
	if !value.IsNumber(old) {
		return by
	}
	if value.IsDouble(old) || value.IsDouble(by) {
		return value.Double(value.AsDouble(old) + value.AsDouble(by))
	}
	a, b := old.GetIntegerValue(), by.GetIntegerValue()
	switch {
	case b > 0 && a > math.MaxInt64-b:
		return value.Integer(math.MaxInt64)
	case b < 0 && a < math.MinInt64-b:
		return value.Integer(math.MinInt64)
	}
	return value.Integer(a + b)
}

// extreme keeps the old value on a tie. NaN always wins.
func extreme(old, given *pb.Value, wins func(oldKey, givenKey string) bool) *pb.Value {
	if !value.IsNumber(old) || !value.IsNaN(old) && (value.IsNaN(given) || wins(value.Key(old), value.Key(given))) {
		return given
	}
	return old
}

func union(elements, more []*pb.Value) *pb.Value {
	present := value.KeySet(elements)
	for _, e := range more {
		if key := value.Key(e); !present[key] {
			present[key], elements = true, append(elements, e)
		}
	}
	return value.Array(elements)
}
