package firestoretest

import (
	"strings"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// A translator converts one call's project ID and times between what the client
// sees and what the upstream server holds.
type translator struct {
	clock   *clock
	project string // as the client names it
	suffix  string // what the upstream's name for it has in addition
}

func (t translator) changesNothing() bool { return t.suffix == "" && !t.clock.moved() }

// request returns the upstream's form of m, and leaves m as it is.
func (t translator) request(m proto.Message) proto.Message {
	if t.changesNothing() {
		return m
	}
	m = proto.Clone(m)
	rewriter{t.root(""), t.root(t.suffix), t.clock.toMachine}.message(m.ProtoReflect())
	return m
}

// response changes m to the client's form.
func (t translator) response(m proto.Message) {
	if !t.changesNothing() {
		rewriter{t.root(t.suffix), t.root(""), t.clock.fromMachine}.message(m.ProtoReflect())
	}
}

// status returns err with the client's name for the project.
func (t translator) status(err error) error {
	if t.suffix == "" {
		return err
	}
	s := status.Convert(err).Proto()
	s.Message = strings.ReplaceAll(s.GetMessage(), t.suffix, "")
	return status.ErrorProto(s)
}

func (t translator) root(suffix string) string { return "projects/" + t.project + suffix + "/" }

// A rewriter replaces a prefix in every resource name of a message and shifts
// its times. Users' strings and timestamps are data, and stay as they are.
type rewriter struct {
	from, to string
	shift    func(time.Time) time.Time
}

func (r rewriter) message(m protoreflect.Message) {
	if ts, ok := m.Interface().(*timestamppb.Timestamp); ok {
		if ts.IsValid() {
			shifted := r.shift(ts.AsTime())
			ts.Seconds, ts.Nanos = shifted.Unix(), int32(shifted.Nanosecond())
		}
		return
	}
	m.Range(func(f protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		switch {
		case f.Name() == "string_value" || f.Name() == "timestamp_value":
		case f.IsMap():
			v.Map().Range(func(_ protoreflect.MapKey, v protoreflect.Value) bool {
				r.value(f.MapValue(), v)
				return true
			})
		case f.IsList():
			for i, list := 0, v.List(); i < list.Len(); i++ {
				list.Set(i, r.value(f, list.Get(i)))
			}
		default:
			m.Set(f, r.value(f, v))
		}
		return true
	})
}

func (r rewriter) value(f protoreflect.FieldDescriptor, v protoreflect.Value) protoreflect.Value {
	switch f.Kind() {
	case protoreflect.MessageKind:
		r.message(v.Message())
	case protoreflect.StringKind:
		if rest, ok := strings.CutPrefix(v.String(), r.from); ok {
			return protoreflect.ValueOfString(r.to + rest)
		}
	}
	return v
}
