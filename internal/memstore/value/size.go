package value

import (
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/memstore/resource"
)

// fieldsSize returns the storage size of the fields of a document or a map.
func fieldsSize(f Fields) int {
	size := 0
	for name, v := range f {
		size += len(name) + 1 + Size(v)
	}
	return size
}

// Size returns the storage size of v, by the service's formula.
func Size(v *pb.Value) int {
	switch x := v.GetValueType().(type) {
	case *pb.Value_NullValue, *pb.Value_BooleanValue:
		return 1
	case *pb.Value_StringValue:
		return len(x.StringValue) + 1
	case *pb.Value_BytesValue:
		return len(x.BytesValue)
	case *pb.Value_ReferenceValue:
		return resource.StorageSize(resource.Split(x.ReferenceValue).Path)
	case *pb.Value_GeoPointValue:
		return 16
	case *pb.Value_ArrayValue:
		size := 0
		for _, e := range x.ArrayValue.GetValues() {
			size += Size(e)
		}
		return max(size, 1)
	case *pb.Value_MapValue:
		if bson, ok := asBSON(v); ok {
			return bson.size()
		}
		if IsVector(v) {
			return 8 * len(VectorElements(v))
		}
		return max(fieldsSize(x.MapValue.GetFields()), 1)
	}
	return 8
}
