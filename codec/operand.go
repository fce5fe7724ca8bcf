package codec

import (
	"math"
	"reflect"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/wire"
)

// Operand returns v as a field of this shape stores it, for a filter or a cursor.
// It returns an error if the field could never hold such a value. Null suits any
// field, and any number suits a field of numbers.
func (s *Shape) Operand(v any) (*pb.Value, error) {
	e := newEncoder(s.planner)
	defer e.release()
	e.bare, e.path = true, append(e.path, step{}) // as deep as a top-level field
	if err := e.checked(s, v); err != nil {
		return nil, err
	}
	return parseValue(e.since(position{}))
}

// checked writes v as the value of a field of the target shape. It proves that v
// suits the field by decoding what it wrote into the field's type.
func (e *encoder) checked(target *Shape, v any) error {
	p, u := (*plan)(target), asField
	if p.usage == asText {
		u = asText
	}
	start := e.position()
	if err := e.dynamic(v, u); err != nil {
		return err
	}
	if e.sizeSince(start) == 0 || target.stored().form == interfaceForm || reflect.TypeOf(v) == p.typ {
		return nil
	}
	raw, _ := wire.ParseValue(e.since(start))
	if f := math.Float64frombits(raw.Number); raw.Kind == wire.DoubleKind && target.isFloat32() && math.Abs(f) <= math.MaxFloat32 {
		e.rewind(start)
		e.double(float64(float32(f))) // the field stores 0.1 as 0.10000000149
		return nil
	}
	if raw.Kind == wire.NullKind || e.bare && isNumber(raw.Kind) && isNumber(wireKinds[target.Kind()]) {
		return nil
	}
	d, decoded := decoder{inputSize: e.sizeSince(start), strict: true}, reflect.New(p.typ).Elem()
	if misfit := d.value(p, storedValue{RawValue: raw}, decoded); misfit != nil {
		err := e.refusef("%s", misfit.reason)
		if misfit.Path != "" {
			err = e.refusef("at %s, %s", misfit.Path, misfit.reason)
		}
		err.cause = misfit.cause
		return err
	}
	if target.IsText() { // one value may have several spellings, of which only one is stored
		e.rewind(start)
		return e.value(p, decoded)
	}
	return nil
}

func (s *Shape) isFloat32() bool {
	return s.Kind() == Double && s.stored().typ.Kind() == reflect.Float32
}
