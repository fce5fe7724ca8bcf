package sdk

import (
	"errors"
	"reflect"
	"slices"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// The unexported types of the SDK's sentinels, transforms and write options.
var (
	sentinelType       = reflect.TypeOf(firestore.Delete)
	arrayUnionType     = reflect.TypeOf(firestore.ArrayUnion())
	arrayRemoveType    = reflect.TypeOf(firestore.ArrayRemove())
	numericType        = reflect.TypeOf(firestore.Increment(0))
	mergeType          = reflect.TypeOf(firestore.MergeAll)
	lastUpdateTimeType = reflect.TypeOf(firestore.LastUpdateTime(time.Time{}))
)

// An Operation is what a special value asks for, in place of being stored.
type Operation int

// The operations, named after the SDK's values and functions.
const (
	NoOperation Operation = iota
	Delete
	ServerTimestamp
	ArrayUnion
	ArrayRemove
	Numeric // Increment, FieldTransformMaximum or FieldTransformMinimum
)

// IsOperation reports whether t is the type of a sentinel or a transform.
func IsOperation(t reflect.Type) bool {
	return t == sentinelType || t == arrayUnionType || t == arrayRemoveType || t == numericType
}

// OperationOf returns what v asks for.
func OperationOf(v any) Operation {
	switch t := reflect.TypeOf(v); {
	case t == sentinelType && v == firestore.Delete:
		return Delete
	case t == sentinelType && v == firestore.ServerTimestamp:
		return ServerTimestamp
	case t == arrayUnionType:
		return ArrayUnion
	case t == arrayRemoveType:
		return ArrayRemove
	case t == numericType:
		return Numeric
	}
	return NoOperation
}

// Elements returns the arguments of an [ArrayUnion] or [ArrayRemove] value.
func Elements(v any) []any { return unexported[[]any](v, "elems") }

// NumericTransform returns a copy of the transform in a [Numeric] value, without
// a field path. It reports false if the SDK refused the operand's type.
func NumericTransform(v any) (*pb.DocumentTransform_FieldTransform, bool) {
	t := unexported[*pb.DocumentTransform_FieldTransform](v, "t")
	return proto.CloneOf(t), t != nil && unexported[error](v, "err") == nil
}

// Merge returns the paths that option merges, or whether it is MergeAll. It
// reports false for nil, and if the SDK refused one of the paths.
func Merge(option firestore.SetOption) (paths []firestore.FieldPath, all, ok bool) {
	if reflect.TypeOf(option) != mergeType {
		return nil, false, false
	}
	return unexported[[]firestore.FieldPath](option, "paths"), unexported[bool](option, "all"), unexported[error](option, "err") == nil
}

// Precondition returns p as a proto, or nil if p is nil or of an unknown type.
func Precondition(p firestore.Precondition) *pb.Precondition {
	timeType := reflect.TypeFor[time.Time]()
	switch t := reflect.TypeOf(p); {
	case p == firestore.Exists:
		return &pb.Precondition{ConditionType: &pb.Precondition_Exists{Exists: true}}
	case t == lastUpdateTimeType && t.ConvertibleTo(timeType):
		at, _ := reflect.TypeAssert[time.Time](reflect.ValueOf(p).Convert(timeType))
		return &pb.Precondition{ConditionType: &pb.Precondition_UpdateTime{UpdateTime: timestamppb.New(at)}}
	}
	return nil
}

// Reference returns the reference that client would decode from the full name of
// a document, or nil if the name is malformed. Unlike the client's own methods it
// accepts a name in another database, and a nil client.
func Reference(client *firestore.Client, name string) *firestore.DocumentRef {
	doc := &pb.Document{Fields: map[string]*pb.Value{"ref": {ValueType: &pb.Value_ReferenceValue{ReferenceValue: name}}}}
	value, _ := Snapshot(client, nil, doc, time.Time{}).DataAtPath(firestore.FieldPath{"ref"})
	ref, _ := value.(*firestore.DocumentRef)
	return ref
}

// unexported returns the named field of the struct v, or zero if it has no such
// field of type F.
func unexported[F any](v any, name string) (zero F) {
	addressable := reflect.New(reflect.TypeOf(v)).Elem()
	if addressable.Kind() != reflect.Struct {
		return zero
	}
	addressable.Set(reflect.ValueOf(v))
	if f := addressable.FieldByName(name); f.IsValid() && f.Type() == reflect.TypeFor[F]() {
		return *(*F)(f.Addr().UnsafePointer())
	}
	return zero
}

// checkValues makes one of each special value, and reads it back.
func checkValues() error {
	var errs []error
	expect := func(name string, holds bool) {
		if !holds {
			errs = append(errs, errors.New("cannot read the result of firestore."+name))
		}
	}
	expect("Delete", OperationOf(firestore.Delete) == Delete)
	expect("ServerTimestamp", OperationOf(firestore.ServerTimestamp) == ServerTimestamp)
	union, remove := firestore.ArrayUnion(1), firestore.ArrayRemove(2)
	expect("ArrayUnion", OperationOf(union) == ArrayUnion && slices.Equal(Elements(union), []any{1}))
	expect("ArrayRemove", OperationOf(remove) == ArrayRemove && slices.Equal(Elements(remove), []any{2}))

	increment, ok := NumericTransform(firestore.Increment(3))
	_, acceptsText := NumericTransform(firestore.Increment("3"))
	expect("Increment", ok && !acceptsText && increment.GetIncrement().GetIntegerValue() == 3)
	expect("FieldTransformMaximum", OperationOf(firestore.FieldTransformMaximum(1)) == Numeric)
	expect("FieldTransformMinimum", OperationOf(firestore.FieldTransformMinimum(1)) == Numeric)

	_, all, ok := Merge(firestore.MergeAll)
	expect("MergeAll", ok && all)
	paths, all, ok := Merge(firestore.Merge(firestore.FieldPath{"a"}))
	_, _, acceptsEmpty := Merge(firestore.Merge(firestore.FieldPath{}))
	expect("Merge", ok && !all && !acceptsEmpty && len(paths) == 1)

	expect("LastUpdateTime", Precondition(firestore.LastUpdateTime(time.Unix(4, 0))).GetUpdateTime().GetSeconds() == 4)
	const name = "projects/p/databases/d/documents/c/d"
	ref := Reference(nil, name)
	expect("DocumentSnapshot.DataAtPath", ref != nil && ref.Path == name)
	return errors.Join(errs...)
}
