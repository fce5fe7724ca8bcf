package query

import (
	"bytes"
	"cmp"
	"maps"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/internal/wire"
)

// The types of value, in the order in which the service sorts them.
const (
	nullRank = iota
	boolRank
	numberRank
	timestampRank
	stringRank
	bytesRank
	referenceRank
	geoPointRank
	arrayRank
	vectorRank
	mapRank
)

func rank(v *pb.Value) int {
	switch v.GetValueType().(type) {
	case *pb.Value_BooleanValue:
		return boolRank
	case *pb.Value_IntegerValue, *pb.Value_DoubleValue:
		return numberRank
	case *pb.Value_TimestampValue:
		return timestampRank
	case *pb.Value_StringValue:
		return stringRank
	case *pb.Value_BytesValue:
		return bytesRank
	case *pb.Value_ReferenceValue:
		return referenceRank
	case *pb.Value_GeoPointValue:
		return geoPointRank
	case *pb.Value_ArrayValue:
		return arrayRank
	case *pb.Value_MapValue:
		if wire.IsVector(v.GetMapValue()) {
			return vectorRank
		}
		return mapRank
	}
	return nullRank
}

// ComparePositions orders two results of [Position] as a query with this order does.
func ComparePositions(order []*pb.StructuredQuery_Order, a, b []*pb.Value) int {
	for i, o := range order {
		if c := Compare(a[i], b[i]); c != 0 {
			if o.GetDirection() == pb.StructuredQuery_DESCENDING {
				return -c
			}
			return c
		}
	}
	return 0
}

// Compare orders two values as the service does, looking at the whole of each.
// The Standard edition sees only the start of a long value: see [Truncate].
func Compare(a, b *pb.Value) int {
	kind := rank(a)
	if c := cmp.Compare(kind, rank(b)); c != 0 {
		return c
	}
	switch kind {
	case boolRank:
		return strings.Compare(strconv.FormatBool(a.GetBooleanValue()), strconv.FormatBool(b.GetBooleanValue()))
	case numberRank:
		return compareNumbers(a, b)
	case timestampRank:
		return a.GetTimestampValue().AsTime().Compare(b.GetTimestampValue().AsTime())
	case stringRank:
		return strings.Compare(a.GetStringValue(), b.GetStringValue())
	case bytesRank:
		return bytes.Compare(a.GetBytesValue(), b.GetBytesValue())
	case referenceRank:
		return CompareNames(a.GetReferenceValue(), b.GetReferenceValue())
	case geoPointRank:
		p, q := a.GetGeoPointValue(), b.GetGeoPointValue()
		return cmp.Or(cmp.Compare(p.GetLatitude(), q.GetLatitude()), cmp.Compare(p.GetLongitude(), q.GetLongitude()))
	case arrayRank:
		return slices.CompareFunc(a.GetArrayValue().GetValues(), b.GetArrayValue().GetValues(), Compare)
	case vectorRank:
		x, y := a.GetMapValue().GetFields()["value"], b.GetMapValue().GetFields()["value"]
		return cmp.Or(cmp.Compare(len(x.GetArrayValue().GetValues()), len(y.GetArrayValue().GetValues())), Compare(x, y))
	case mapRank:
		x, y := a.GetMapValue().GetFields(), b.GetMapValue().GetFields()
		return slices.CompareFunc(slices.Sorted(maps.Keys(x)), slices.Sorted(maps.Keys(y)), func(k, l string) int {
			return cmp.Or(strings.Compare(k, l), Compare(x[k], y[l]))
		})
	}
	return 0
}

// compareNumbers compares exactly, with NaN lowest.
func compareNumbers(a, b *pb.Value) int {
	_, aDouble := a.GetValueType().(*pb.Value_DoubleValue)
	_, bDouble := b.GetValueType().(*pb.Value_DoubleValue)
	switch {
	case aDouble && bDouble:
		return cmp.Compare(a.GetDoubleValue(), b.GetDoubleValue())
	case bDouble:
		return -compareNumbers(b, a)
	case !aDouble:
		return cmp.Compare(a.GetIntegerValue(), b.GetIntegerValue())
	case math.IsNaN(a.GetDoubleValue()):
		return -1
	default: // a float64 cannot hold every int64
		return big.NewFloat(a.GetDoubleValue()).Cmp(new(big.Float).SetInt64(b.GetIntegerValue()))
	}
}

// CompareNames orders the names of two documents ID by ID. Numeric IDs come before
// all others, in the order of their numbers.
func CompareNames(a, b string) int {
	// Most names that are compared have one parent, whose segments need no look.
	if parent := a[:strings.LastIndexByte(a, '/')+1]; strings.HasPrefix(b, parent) {
		a, b = a[len(parent):], b[len(parent):]
	}
	for a != "" && b != "" {
		var x, y string
		x, a, _ = strings.Cut(a, "/")
		y, b, _ = strings.Cut(b, "/")
		if x == y {
			continue
		}
		switch xNumeric, yNumeric := ids.IsNumeric(x), ids.IsNumeric(y); {
		case xNumeric && yNumeric:
			return cmp.Compare(idNumber(x), idNumber(y))
		case xNumeric:
			return -1
		case yNumeric:
			return 1
		default:
			return strings.Compare(x, y)
		}
	}
	return cmp.Compare(len(a), len(b))
}

func idNumber(numericID string) int64 {
	n, _ := strconv.ParseInt(strings.Trim(numericID, "_id"), 10, 64)
	return n
}
