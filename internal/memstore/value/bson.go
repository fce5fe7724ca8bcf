package value

import (
	"math"
	"regexp"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/errs"
)

// Clients send a BSON value as a map with one field, whose reserved name gives
// the type. The service checks, measures and orders it as that type, not as a map.
const (
	bsonMinKey    = "__min__"
	bsonMaxKey    = "__max__"
	bsonInt32     = "__int__"
	bsonDecimal   = "__decimal128__"
	bsonTimestamp = "__request_timestamp__"
	bsonBinary    = "__binary__"
	bsonObjectID  = "__oid__"
	bsonRegex     = "__regex__"
)

var (
	objectIDSyntax     = regexp.MustCompile(`^[0-9a-f]{24}$`)
	regexOptionsSyntax = regexp.MustCompile(`^i?m?s?u?x?$`)
)

// A bsonValue is the one field of such a map.
type bsonValue struct {
	typeName string
	content  *pb.Value
}

func asBSON(v *pb.Value) (bsonValue, bool) {
	if f := v.GetMapValue().GetFields(); len(f) == 1 {
		for name, content := range f {
			switch name {
			case bsonMinKey, bsonMaxKey, bsonInt32, bsonDecimal, bsonTimestamp, bsonBinary, bsonObjectID, bsonRegex:
				return bsonValue{name, content}, true
			}
		}
	}
	return bsonValue{}, false
}

// part returns a field of a BSON timestamp or regular expression.
func (b bsonValue) part(name string) *pb.Value { return b.content.GetMapValue().GetFields()[name] }

// keepParts drops any other fields of a timestamp or a regular expression.
func (b bsonValue) keepParts(first, second string) {
	b.content.GetMapValue().Fields = Fields{first: b.part(first), second: b.part(second)}
}

// check checks b and changes it, in place, to the form that the service stores.
func (b bsonValue) check() error {
	switch b.typeName {
	case bsonMinKey, bsonMaxKey:
		if _, ok := b.content.GetValueType().(*pb.Value_NullValue); !ok {
			return errs.Invalid("Field %s must be null.", b.typeName)
		}
	case bsonInt32:
		if !isIntegerBetween(b.content, math.MinInt32, math.MaxInt32) {
			return errs.Invalid("Field %s must be a 32-bit integer.", b.typeName)
		}
	case bsonDecimal:
		d, ok := parseDecimal(b.content.GetStringValue())
		if !ok {
			return errs.Invalid("Invalid decimal128 string")
		}
		b.content.ValueType = &pb.Value_StringValue{StringValue: d.String()}
	case bsonTimestamp:
		if !isIntegerBetween(b.part("seconds"), 0, math.MaxUint32) || !isIntegerBetween(b.part("increment"), 0, math.MaxUint32) {
			return errs.Invalid("Field %s must hold seconds and an increment, each an unsigned 32-bit integer.", b.typeName)
		}
		b.keepParts("seconds", "increment")
	case bsonBinary:
		if data := b.content.GetBytesValue(); len(data) == 0 || data[0] == 0 {
			return errs.Invalid("Field %s must hold bytes that begin with a subtype other than 0.", b.typeName)
		}
	case bsonObjectID:
		if !objectIDSyntax.MatchString(b.content.GetStringValue()) {
			return errs.Invalid("Invalid object ID hex string.")
		}
	case bsonRegex:
		if !isString(b.part("pattern")) || !isString(b.part("options")) || !regexOptionsSyntax.MatchString(b.part("options").GetStringValue()) {
			return errs.Invalid("Field %s must hold a pattern, and options that are some of imsux in that order.", b.typeName)
		}
		b.keepParts("pattern", "options")
	}
	return nil
}

// size returns the storage size of a checked value.
func (b bsonValue) size() int {
	switch b.typeName {
	case bsonInt32:
		return 4
	case bsonTimestamp:
		return 8
	case bsonObjectID:
		return 12
	case bsonDecimal:
		return 16
	case bsonRegex:
		return Size(b.part("pattern")) + Size(b.part("options"))
	}
	return Size(b.content)
}

// appendKey appends the key of a checked value. The two number types sort among
// integers and doubles, and equal those of the same value.
func (b bsonValue) appendKey(key []byte) []byte {
	switch b.typeName {
	case bsonMinKey:
		return append(key, tagMinKey)
	case bsonMaxKey:
		return append(key, tagMaxKey)
	case bsonInt32:
		return appendKey(key, b.content)
	case bsonDecimal:
		d, _ := parseDecimal(b.content.GetStringValue())
		return d.appendKey(key)
	case bsonTimestamp:
		key = appendInt(append(key, tagBSONTimestamp), b.part("seconds").GetIntegerValue())
		return appendInt(key, b.part("increment").GetIntegerValue())
	case bsonBinary:
		return appendText(key, tagBSONBinary, string(b.content.GetBytesValue()))
	case bsonObjectID:
		return appendText(key, tagObjectID, b.content.GetStringValue())
	}
	key = appendText(key, tagRegex, b.part("pattern").GetStringValue())
	return appendText(key, tagString, b.part("options").GetStringValue())
}

func isIntegerBetween(v *pb.Value, least, greatest int64) bool {
	return IsInteger(v) && least <= v.GetIntegerValue() && v.GetIntegerValue() <= greatest
}
