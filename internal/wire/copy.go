package wire

import (
	"reflect"

	"google.golang.org/protobuf/proto"
)

// Assign makes dst a copy of src that shares what src's fields point to. Both must
// be of one generated type. Assigning the whole struct misses no field that a
// later SDK adds, and keeps the bytes of a packed document.
func Assign(dst, src proto.Message) {
	reflect.ValueOf(dst).Elem().Set(reflect.ValueOf(src).Elem())
}

// Shallow returns a copy of m that shares what m's fields point to.
func Shallow[M proto.Message](m M) M {
	copied, _ := m.ProtoReflect().New().Interface().(M)
	Assign(copied, m)
	return copied
}
