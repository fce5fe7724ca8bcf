package codec

import (
	"math"

	"cloud.google.com/go/firestore"
)

// Each of the SDK's BSON types is stored as a map with one reserved key.
const (
	bsonObjectID   = "__oid__"
	bsonRegex      = "__regex__"
	bsonTimestamp  = "__request_timestamp__"
	bsonDecimal128 = "__decimal128__"
	bsonMinKey     = "__min__"
	bsonMaxKey     = "__max__"
	bsonBinary     = "__binary__"
	bsonInt32      = "__int__"
)

func bsonToMap(v any) map[string]any {
	switch x := v.(type) {
	case firestore.BSONObjectID:
		return map[string]any{bsonObjectID: string(x)}
	case firestore.BSONRegex:
		return map[string]any{bsonRegex: map[string]any{"pattern": x.Pattern, "options": x.Options}}
	case firestore.BSONTimestamp:
		return map[string]any{bsonTimestamp: map[string]any{"seconds": x.Seconds, "increment": x.Increment}}
	case firestore.BSONDecimal128:
		return map[string]any{bsonDecimal128: string(x)}
	case firestore.BSONMinKey:
		return map[string]any{bsonMinKey: nil}
	case firestore.BSONMaxKey:
		return map[string]any{bsonMaxKey: nil}
	case firestore.BSONBinary:
		return map[string]any{bsonBinary: append([]byte{x.Subtype}, x.Data...)}
	case firestore.BSONInt32:
		return map[string]any{bsonInt32: int64(x)}
	}
	return nil
}

// bsonFromMap reverses bsonToMap for a map of one entry. It returns m itself if
// the key is not reserved.
func bsonFromMap(m map[string]any) (any, *DecodeError) {
	var decoded any
	var valid bool
	for key, value := range m {
		text, isText := value.(string)
		fields, _ := value.(map[string]any)
		switch key {
		case bsonObjectID:
			decoded, valid = firestore.BSONObjectID(text), isText
		case bsonRegex:
			pattern, hasPattern := fields["pattern"].(string)
			options, hasOptions := fields["options"].(string)
			decoded, valid = firestore.BSONRegex{Pattern: pattern, Options: options}, hasPattern && hasOptions
		case bsonTimestamp:
			seconds, hasSeconds := integerWithin(fields["seconds"], 0, math.MaxUint32)
			increment, hasIncrement := integerWithin(fields["increment"], 0, math.MaxUint32)
			decoded, valid = firestore.BSONTimestamp{Seconds: uint32(seconds), Increment: uint32(increment)}, hasSeconds && hasIncrement
		case bsonDecimal128:
			decoded, valid = firestore.BSONDecimal128(text), isText
		case bsonMinKey:
			decoded, valid = firestore.BSONMinKey{}, value == nil
		case bsonMaxKey:
			decoded, valid = firestore.BSONMaxKey{}, value == nil
		case bsonBinary:
			if payload, _ := value.([]byte); len(payload) > 0 {
				decoded, valid = firestore.BSONBinary{Subtype: payload[0], Data: payload[1:]}, true
			}
		case bsonInt32:
			n, ok := integerWithin(value, math.MinInt32, math.MaxInt32)
			decoded, valid = firestore.BSONInt32(n), ok
		default:
			return m, nil
		}
	}
	if !valid {
		return nil, misfitf("the BSON value is malformed")
	}
	return decoded, nil
}

func integerWithin(v any, lowest, highest int64) (int64, bool) {
	n, ok := v.(int64)
	return n, ok && lowest <= n && n <= highest
}
