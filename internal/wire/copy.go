package wire

import (
	"reflect"
	"slices"

	"google.golang.org/protobuf/proto"
)

// Assign makes dst a copy of src that shares what src's fields point to, and the
// bytes of a packed document. Both must be of one generated type.
//
// It leaves out the unexported fields, since proto.Marshal writes to those, and
// another goroutine may be sending src.
func Assign(dst, src proto.Message) {
	to, from := reflect.ValueOf(dst).Elem(), reflect.ValueOf(src).Elem()
	for i := range to.NumField() {
		if field := to.Field(i); field.CanSet() {
			field.Set(from.Field(i))
		}
	}
	dst.ProtoReflect().SetUnknown(slices.Clip(src.ProtoReflect().GetUnknown()))
}

// Shallow returns a copy of m that shares what m's fields point to.
func Shallow[M proto.Message](m M) M {
	copied, _ := m.ProtoReflect().New().Interface().(M)
	Assign(copied, m)
	return copied
}
