package codec

import (
	"cmp"
	"math"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/sdk"
)

// operation turns one of the SDK's special values into a transform of the current field.
func (e *encoder) operation(v any) error {
	op := sdk.OperationOf(v)
	switch {
	case op == sdk.Delete:
		return e.refusef("firestore.Delete can only be the whole value of an update, or of a merged field")
	case slices.ContainsFunc(e.path, func(s step) bool { return s.inArray }):
		return e.refusef("the server cannot set a timestamp or apply a transform inside an array; give it a value")
	case e.bare || len(e.path) == 0:
		return e.refusef("a server timestamp or a transform can only be a field of a document that is being written")
	}
	names := e.names()
	target := e.plans.anyShape()
	if e.shape != nil {
		var err error
		if target, err = e.shape.At(names); err != nil {
			return err
		}
	}
	t, err := e.transform(op, v, target)
	if err != nil {
		return err
	}
	t.FieldPath = query.JoinPath(names...)
	e.transforms = append(e.transforms, t)
	const sizeOfMessages = 100
	e.otherBytes += len(t.FieldPath) + sizeOfMessages
	return nil
}

// transform returns the proto for v. It refuses one that would leave a value that
// target cannot hold, since the server replaces a value of the wrong type.
func (e *encoder) transform(op sdk.Operation, v any, target *Shape) (*pb.DocumentTransform_FieldTransform, error) {
	kind := target.Kind()
	unknown := kind == Any
	switch {
	case op == sdk.ServerTimestamp && (unknown || kind == Timestamp):
		return serverTimestamp(""), nil
	case op == sdk.Numeric && (unknown || kind == Integer || kind == Double):
		t, ok := sdk.NumericTransform(v)
		if !ok {
			return nil, e.refusef("the operand of Increment, Maximum or Minimum must be an int, int8 to int64, uint8 to uint32, float32 or float64")
		}
		if f := cmp.Or(t.GetIncrement(), t.GetMaximum(), t.GetMinimum()).GetDoubleValue(); kind == Integer && f != math.Trunc(f) {
			return nil, e.refusef("it is an integer, and the transform's operand has a fraction")
		}
		return t, nil
	case op == sdk.ArrayUnion && (unknown || kind == Array):
		elements, err := e.elements(sdk.Elements(v), target.Elem())
		return &pb.DocumentTransform_FieldTransform{TransformType: &pb.DocumentTransform_FieldTransform_AppendMissingElements{AppendMissingElements: elements}}, err
	case op == sdk.ArrayRemove && (unknown || kind == Array):
		elements, err := e.elementsToRemove(sdk.Elements(v), target.Elem())
		return &pb.DocumentTransform_FieldTransform{TransformType: &pb.DocumentTransform_FieldTransform_RemoveAllFromArray{RemoveAllFromArray: elements}}, err
	}
	return nil, e.refusef("this transform does not apply to %v, which is stored as %s", target.typ, target.describe())
}

// elements encodes the arguments of ArrayUnion or ArrayRemove.
func (e *encoder) elements(values []any, target *Shape) (*pb.ArrayValue, error) {
	array, start, last := &pb.ArrayValue{}, e.position(), len(e.path)
	for i, v := range values {
		e.path = append(e.path[:last], step{inArray: true, index: i})
		if err := e.checked(target, v); err != nil {
			return nil, err
		}
		element, err := parseValue(e.since(start))
		if err != nil {
			return nil, err
		}
		e.otherBytes += e.sizeSince(start)
		array.Values = append(array.Values, element)
		e.rewind(start)
		if err := e.checkSize(); err != nil {
			return nil, err
		}
	}
	e.path = e.path[:last]
	return array, nil
}

// elementsToRemove encodes the arguments of ArrayRemove in each form that an array may hold them in.
func (e *encoder) elementsToRemove(values []any, target *Shape) (*pb.ArrayValue, error) {
	array, err := e.elements(values, target)
	if err != nil {
		return nil, err
	}
	older, err := target.OlderElements(array.GetValues()...)
	array.Values = append(array.Values, older...)
	return array, err
}

func serverTimestamp(fieldPath string) *pb.DocumentTransform_FieldTransform {
	return &pb.DocumentTransform_FieldTransform{
		FieldPath:     fieldPath,
		TransformType: &pb.DocumentTransform_FieldTransform_SetToServerValue{SetToServerValue: pb.DocumentTransform_FieldTransform_REQUEST_TIME},
	}
}

func (e *encoder) names() []string {
	names := make([]string, len(e.path))
	for i, s := range e.path {
		names[i] = s.name
	}
	return names
}

func (e *encoder) atStampedPath() bool {
	return slices.ContainsFunc(e.stamped, func(path []string) bool {
		return slices.EqualFunc(path, e.path, func(name string, s step) bool { return name == s.name })
	})
}

// finishTransforms adds the stamps, and returns all the transforms in order of path.
func (e *encoder) finishTransforms() []*pb.DocumentTransform_FieldTransform {
	for _, path := range e.stamped {
		fieldPath := query.JoinPath(path...)
		if !slices.ContainsFunc(e.transforms, func(t *pb.DocumentTransform_FieldTransform) bool { return t.GetFieldPath() == fieldPath }) {
			e.transforms = append(e.transforms, serverTimestamp(fieldPath))
		}
	}
	slices.SortFunc(e.transforms, func(a, b *pb.DocumentTransform_FieldTransform) int {
		return cmp.Compare(a.GetFieldPath(), b.GetFieldPath())
	})
	return e.transforms
}
