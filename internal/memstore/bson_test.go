package memstore_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex/internal/memstore"
)

func decimal(text string) *pb.Value { return object("__decimal128__", text) }

func bsonTimestamp(seconds, increment any) *pb.Value {
	return object("__request_timestamp__", object("seconds", seconds, "increment", increment))
}

func regex(pattern, options any) *pb.Value {
	return object("__regex__", object("pattern", pattern, "options", options))
}

func TestBSONValuesSortAmongTheOthers(t *testing.T) {
	t.Parallel()
	b := start(t, memstore.Options{})
	ascending := []any{
		nil, object("__min__", nil), false, decimal("NaN"), math.Inf(-1), decimal("-2E+309"), decimal("-1E+309"), -math.MaxFloat64,
		math.MinInt64 + 1, math.MinInt64 + 2, -0.1, decimal("-0.1"), decimal("-1E-400"), 0, decimal("1E-6176"), decimal("1E-400"), 5e-324,
		decimal("0.1"), decimal("0.1000000000000000055511151231257827"), 0.1, decimal("0.1000000000000000055511151231257828"),
		object("__int__", 2), 2.5, 1 << 53, decimal("9007199254740992.5"), 1<<53 + 1, decimal("1E+309"), decimal("Infinity"),
		b.now().AsTime(), bsonTimestamp(1, 3), bsonTimestamp(2, 0), "", []byte{0xff}, object("__binary__", []byte{1, 2}),
		reference(b.name("c/a")), object("__oid__", strings.Repeat("0", 24)), geoPoint(0, 0), regex("a", ""), regex("a", "i"), regex("b", ""),
		array(object("__min__", nil)), vector(1.0), object("z", 1), object("__max__", nil),
	}
	var want []string
	for i, v := range ascending {
		want = append(want, fmt.Sprint("c/", 99-i))
		b.write(b.set(want[i], "v", v))
	}
	equal(t, b.paths(b.query(from("c", "v"), nil)), strings.Join(want, " "))
}

func TestBSONNumbersEqualOtherNumbers(t *testing.T) {
	t.Parallel()
	b := start(t, memstore.Options{})
	b.write(b.set("c/a", "v", 1.0), b.set("c/b", "v", object("__int__", 1)), b.set("c/c", "v", decimal("1.00")), b.set("c/d", "v", decimal("9007199254740993")))
	for operand, want := range map[int]string{1: "c/a c/b c/c", 1<<53 + 1: "c/d", 1 << 53: ""} {
		q := from("c")
		q.Where = where("v", pb.StructuredQuery_FieldFilter_EQUAL, operand)
		equal(t, b.paths(b.query(q, nil)), want)
	}
}

func TestDecimalsAreStoredInStandardForm(t *testing.T) {
	t.Parallel()
	b := start(t, memstore.Options{})
	for sent, want := range map[string]string{
		"+1.5": "1.5", "15e-1": "1.5", "01.50": "1.50", ".5": "0.5", "-0": "-0", "100": "100", "1e2": "1E+2", "inf": "Infinity",
		"0.000001": "0.000001", "0.0000001": "1E-7", "0E-7000": "0E-6176", "1E+6144": "1." + strings.Repeat("0", 33) + "E+6144",
		"12345678901234567890123456789012340": "1.234567890123456789012345678901234E+34",
	} {
		b.write(b.set("c/a", "v", decimal(sent)))
		doc, err := b.get("c/a", nil)
		b.ok(err)
		equal(t, show(doc.Fields["v"]), show(decimal(want)))
	}
}

func TestMalformedBSONIsRefused(t *testing.T) {
	t.Parallel()
	b := start(t, memstore.Options{})
	for _, v := range []*pb.Value{
		object("__int__", "x"), object("__int__", 1<<31), object("__int__", 1, "b", 2), object("__min__", 1), object("__bson__", 1),
		decimal(""), decimal("abc"), decimal(" 1"), decimal("+NaN"), decimal("1E+6145"), decimal("1E-6177"), decimal(strings.Repeat("1", 35)),
		bsonTimestamp(-1, 0), bsonTimestamp(0, 1<<32), object("__request_timestamp__", 1),
		object("__binary__", []byte{}), object("__binary__", []byte{0, 1}), object("__oid__", strings.Repeat("F", 24)),
		regex("a", "mi"), regex("a", "z"), regex(1, ""), array(object("__int__", 1.5)),
	} {
		b.fails(errOf(b.commit(nil, b.set("c/a", "v", v))), codes.InvalidArgument, "")
	}
	b.fails(errOf(b.commit(nil, b.set("c/a", "__int__", 1))), codes.InvalidArgument, "reserved")
}
