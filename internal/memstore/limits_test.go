package memstore_test

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/internal/memstore"
)

// An edge is a request at or just past one of the service's rules.
type edge struct {
	name string
	req  proto.Message
	want codes.Code
}

const (
	accepted = codes.OK
	refused  = codes.InvalidArgument
)

func TestLimits(t *testing.T) {
	t.Parallel()
	p := &pair{store: start(t, memstore.Options{})}
	if os.Getenv("FIRESTORE_EMULATOR_HOST") != "" {
		p = newPair(t)
	}
	b := p.store
	for _, e := range slices.Concat(b.valueEdges(), b.writeEdges(), b.queryEdges(), b.otherEdges()) {
		got := b.ask(e.req)
		if got.code != e.want {
			t.Errorf("%s: got %v %.200s, want %v", e.name, got.code, got.message, e.want)
		}
		if p.emulator != nil && !slices.Contains(deliberateEdges, e.name) {
			if want := p.emulator.ask(e.req); got.code != want.code || !slices.Equal(got.lines, want.lines) {
				t.Errorf("%s:\n   store: %s\nemulator: %s", e.name, got.against(want), want.against(got))
			}
		}
	}
}

func (b *backend) commitOf(writes ...*pb.Write) proto.Message {
	return &pb.CommitRequest{Database: b.database, Writes: writes}
}

func repeat[T any](n int, f func(i int) T) []T {
	all := make([]T, n)
	for i := range all {
		all[i] = f(i)
	}
	return all
}

func integers(n int) *pb.Value { return array(repeat(n, func(i int) any { return i })...) }

func (b *backend) valueEdges() []edge {
	put := func(pairs ...any) proto.Message { return b.commitOf(b.set("v/a", pairs...)) }
	at := func(path string) proto.Message { return b.commitOf(b.set(path)) }
	x := func(n int) string { return strings.Repeat("x", n) }
	nest := func(n int, v *pb.Value) *pb.Value {
		for range n {
			v = object("m", v)
		}
		return v
	}
	dimensions := func(n int) *pb.Value { return vector(repeat(n, func(int) any { return 1.0 })...) }
	const rest = 1<<20 - 20 - 32 - 2*2 - 500_000 // less the name, the fixed cost, two field names and one value
	return []edge{
		{"largest document", put("a", make([]byte, 500_000), "b", make([]byte, rest)), accepted},
		{"document too large", put("a", make([]byte, 500_000), "b", make([]byte, rest+1)), refused},
		{"longest string", put("a", x(1_048_487)), accepted},
		{"string too long", put("a", x(1_048_488)), refused},
		{"deepest map", put("a", nest(20, value(1))), accepted},
		{"map too deep", put("a", nest(21, value(1))), refused},
		{"deepest array", put("a", nest(19, array(1))), accepted},
		{"array too deep", put("a", nest(20, array(1))), refused},
		{"array in a map in an array", put("a", array(object("a", array(1)))), accepted},
		{"longest field name", put(x(1500), 1), accepted},
		{"field name too long", put(x(1501), 1), refused},
		{"field path too long", put(x(800), object(x(800), 1)), refused},
		{"most index entries", put("a", integers(19_999)), accepted},
		{"too many index entries", put("a", integers(20_000)), refused},
		{"repeated elements count once", put("a", array(repeat(20_000, func(i int) any { return i % 19_999 })...)), accepted},
		{"largest vector", put("a", dimensions(2048)), accepted},
		{"vector too large", put("a", dimensions(2049)), refused},
		{"empty vector", put("a", vector()), refused},
		{"vector of text", put("a", vector("a")), refused},
		{"vector with NaN", put("a", vector(math.NaN())), refused},
		{"geo point with NaN", put("a", geoPoint(math.NaN(), 0)), refused},
		{"year 10000", put("a", &pb.Value{ValueType: &pb.Value_TimestampValue{TimestampValue: &timestamppb.Timestamp{Seconds: 253402300800}}}), refused},
		{"longest ID", at("v/" + x(1500)), accepted},
		{"ID too long", at("v/" + x(1501)), refused},
		{"ID of underscores", at("v/___"), accepted},
		{"reserved ID of underscores", at("v/_____"), refused},
		{"deepest path", at(strings.Repeat("v/a/", 99) + "v/a"), accepted},
		{"path too deep", at(strings.Repeat("v/a/", 100) + "v/a"), refused},
		{"name too long", at(strings.Repeat(x(1100)+"/", 5) + x(1100)), refused},
	}
}

func increment(path string) *pb.DocumentTransform_FieldTransform {
	return &pb.DocumentTransform_FieldTransform{FieldPath: path, TransformType: &pb.DocumentTransform_FieldTransform_Increment{Increment: value(1)}}
}

func (b *backend) writeEdges() []edge {
	with := func(w *pb.Write, more *pb.Write) proto.Message {
		proto.Merge(w, more)
		return b.commitOf(w)
	}
	increments := func(n int) []*pb.DocumentTransform_FieldTransform {
		return repeat(n, func(i int) *pb.DocumentTransform_FieldTransform { return increment(fmt.Sprint("f", i)) })
	}
	transform := func(n int) proto.Message {
		return b.commitOf(&pb.Write{Operation: &pb.Write_Transform{Transform: &pb.DocumentTransform{Document: b.name("w/t"), FieldTransforms: increments(n)}}})
	}
	nested := array(array(array(1))).GetArrayValue()
	onArray := func(t *pb.DocumentTransform_FieldTransform) proto.Message {
		t.FieldPath = "list"
		return with(b.set("w/list"), &pb.Write{UpdateTransforms: []*pb.DocumentTransform_FieldTransform{t}})
	}
	version := func(nanos int32) *pb.Write {
		return &pb.Write{CurrentDocument: &pb.Precondition{ConditionType: &pb.Precondition_UpdateTime{UpdateTime: &timestamppb.Timestamp{Seconds: 1, Nanos: nanos}}}}
	}
	many := func(n int, v any) []*pb.Write {
		return repeat(n, func(i int) *pb.Write { return b.set(fmt.Sprint("many/", i), "a", v) })
	}
	return []edge{
		{"no writes", b.commitOf(), accepted},
		{"no operation", b.commitOf(&pb.Write{}), refused},
		{"501 writes", b.commitOf(many(501, 1)...), accepted},
		{"request of 9 MB", b.commitOf(many(9, make([]byte, 1e6))...), accepted},
		{"request of 11 MB", b.commitOf(many(11, make([]byte, 1e6))...), refused},
		{"most transforms", with(b.set("w/a"), &pb.Write{UpdateTransforms: increments(500)}), accepted},
		{"too many transforms", with(b.set("w/b"), &pb.Write{UpdateTransforms: increments(501)}), refused},
		{"append an array", onArray(&pb.DocumentTransform_FieldTransform{TransformType: &pb.DocumentTransform_FieldTransform_AppendMissingElements{AppendMissingElements: nested}}), refused},
		{"append an unnamed field", onArray(&pb.DocumentTransform_FieldTransform{TransformType: &pb.DocumentTransform_FieldTransform_AppendMissingElements{AppendMissingElements: array(object("", 1)).GetArrayValue()}}), refused},
		{"remove an array", onArray(&pb.DocumentTransform_FieldTransform{TransformType: &pb.DocumentTransform_FieldTransform_RemoveAllFromArray{RemoveAllFromArray: nested}}), accepted},
		{"transform alone", transform(1), accepted},
		{"transform again", transform(2), accepted},
		{"empty transform", transform(0), refused},
		{"delete with a mask", with(b.delete("w/a"), &pb.Write{UpdateMask: &pb.DocumentMask{FieldPaths: []string{"a"}}}), refused},
		{"delete with a transform", with(b.delete("w/a"), &pb.Write{UpdateTransforms: increments(1)}), refused},
		{"empty precondition", with(b.set("w/a"), &pb.Write{CurrentDocument: &pb.Precondition{}}), accepted},
		{"other version", with(b.set("w/a"), version(0)), codes.FailedPrecondition},
		{"version of a missing document", with(b.delete("w/missing"), version(0)), codes.FailedPrecondition},
		{"version in nanoseconds", with(b.set("w/a"), version(1)), refused},
		{"delete twice", b.commitOf(b.delete("w/list"), &pb.Write{Operation: b.delete("w/list").Operation, CurrentDocument: &pb.Precondition{ConditionType: &pb.Precondition_Exists{Exists: true}}}), refused},
		{"other database", b.commitOf(&pb.Write{Operation: &pb.Write_Delete{Delete: "projects/x/databases/y/documents/c/a"}}), refused},
		{"malformed database", &pb.CommitRequest{Database: "projects/x"}, refused},
		{"unknown transaction", &pb.CommitRequest{Database: b.database, Transaction: []byte("x")}, refused},
		{"batch with a repeat", &pb.BatchWriteRequest{Database: b.database, Writes: []*pb.Write{b.set("w/a"), b.delete("w/a")}}, refused},
		{"empty batch", &pb.BatchWriteRequest{Database: b.database}, accepted},
	}
}

func (b *backend) queryEdges() []edge {
	const (
		and   = pb.StructuredQuery_CompositeFilter_AND
		in    = pb.StructuredQuery_FieldFilter_IN
		notIn = pb.StructuredQuery_FieldFilter_NOT_IN
	)
	filtered := func(filters ...*pb.StructuredQuery_Filter) proto.Message {
		q := from("q")
		q.Where = &pb.StructuredQuery_Filter{FilterType: &pb.StructuredQuery_Filter_CompositeFilter{
			CompositeFilter: &pb.StructuredQuery_CompositeFilter{Op: and, Filters: filters},
		}}
		return b.query(q, nil)
	}
	onFields := func(n int, op pb.StructuredQuery_FieldFilter_Operator) proto.Message {
		return filtered(repeat(n, func(i int) *pb.StructuredQuery_Filter { return where(fmt.Sprint("f", i), op, 1) })...)
	}
	counts := func(n int) proto.Message {
		return &pb.RunAggregationQueryRequest{Parent: b.name(""), QueryType: &pb.RunAggregationQueryRequest_StructuredAggregationQuery{
			StructuredAggregationQuery: &pb.StructuredAggregationQuery{
				QueryType: &pb.StructuredAggregationQuery_StructuredQuery{StructuredQuery: from("many")},
				Aggregations: repeat(n, func(int) *pb.StructuredAggregationQuery_Aggregation {
					return &pb.StructuredAggregationQuery_Aggregation{Operator: &pb.StructuredAggregationQuery_Aggregation_Count_{Count: &pb.StructuredAggregationQuery_Aggregation_Count{}}}
				}),
			},
		}}
	}
	return []edge{
		{"most disjunctions", filtered(where("a", in, integers(5)), where("b", in, integers(6))), accepted},
		{"too many disjunctions", filtered(where("a", in, integers(4)), where("b", in, integers(8))), refused},
		{"longest in", filtered(where("a", in, integers(30))), accepted},
		{"in too long", filtered(where("a", in, integers(31))), refused},
		{"empty in", filtered(where("a", in, integers(0))), refused},
		{"longest not-in", filtered(where("a", notIn, integers(10))), accepted},
		{"not-in too long", filtered(where("a", notIn, integers(11))), refused},
		{"longest operand", filtered(where("a", pb.StructuredQuery_FieldFilter_EQUAL, strings.Repeat("x", 1499))), accepted},
		{"operand too long", filtered(where("a", pb.StructuredQuery_FieldFilter_EQUAL, strings.Repeat("x", 1500))), refused},
		{"most inequalities", onFields(10, pb.StructuredQuery_FieldFilter_LESS_THAN), accepted},
		{"too many inequalities", onFields(11, pb.StructuredQuery_FieldFilter_LESS_THAN), refused},
		{"most filters", onFields(99, pb.StructuredQuery_FieldFilter_EQUAL), accepted},
		{"too many filters", onFields(101, pb.StructuredQuery_FieldFilter_EQUAL), refused},
		{"name in another database", filtered(where("__name__", in, array(reference("projects/x/databases/y/documents/q/a")))), refused},
		{"range of a recursive delete", filtered(where("__name__", pb.StructuredQuery_FieldFilter_LESS_THAN, reference(b.name("q\x00/__id-9223372036854775808__")))), accepted},
		{"descending names", b.query(from("w", "-__name__"), nil), accepted},
		{"no query", &pb.RunQueryRequest{Parent: b.name("")}, refused},
		{"explain", &pb.RunQueryRequest{Parent: b.name(""), ExplainOptions: &pb.ExplainOptions{}}, codes.Unimplemented},
		{"most aggregations", counts(5), accepted},
		{"too many aggregations", counts(6), refused},
		{"no aggregation", counts(0), refused},
		{"sum over a group", b.groupSum(""), accepted},
		{"sum over a group under a document", b.groupSum("c/b"), refused},
	}
}

func (b *backend) otherEdges() []edge {
	root, doc := b.name(""), b.set("o/a", "a", 1, "b", 2).GetUpdate()
	onlyA := &pb.DocumentMask{FieldPaths: []string{"a"}}
	create := &pb.CreateDocumentRequest{Parent: root, CollectionId: "o", DocumentId: "b", Document: &pb.Document{Fields: doc.Fields}, Mask: onlyA}
	exists := &pb.Precondition{ConditionType: &pb.Precondition_Exists{Exists: true}}
	return []edge{
		{"create", create, accepted},
		{"create again", create, codes.AlreadyExists},
		{"create with a name", &pb.CreateDocumentRequest{Parent: root, CollectionId: "o", Document: doc}, refused},
		{"create in no collection", &pb.CreateDocumentRequest{Parent: root, Document: &pb.Document{}}, refused},
		{"update a missing document", &pb.UpdateDocumentRequest{Document: doc, CurrentDocument: exists}, codes.NotFound},
		{"delete a missing document", &pb.DeleteDocumentRequest{Name: doc.Name, CurrentDocument: exists}, codes.NotFound},
		{"update by mask", &pb.UpdateDocumentRequest{Document: doc, UpdateMask: onlyA}, accepted},
		{"update nothing", &pb.UpdateDocumentRequest{}, refused},
		{"list in order", &pb.ListDocumentsRequest{Parent: root, CollectionId: "o", OrderBy: "a desc, __name__ desc"}, accepted},
		{"list in a bad order", &pb.ListDocumentsRequest{Parent: root, CollectionId: "o", OrderBy: "a sideways"}, refused},
		{"list missing in order", &pb.ListDocumentsRequest{Parent: root, CollectionId: "o", OrderBy: "a", ShowMissing: true}, refused},
		{"list from a bad token", &pb.ListDocumentsRequest{Parent: root, CollectionId: "o", PageToken: "x"}, refused},
		{"list a negative page", &pb.ListDocumentsRequest{Parent: root, CollectionId: "o", PageSize: -1}, refused},
		{"list under a collection", &pb.ListCollectionIdsRequest{Parent: b.name("o")}, refused},
		{"delete", &pb.DeleteDocumentRequest{Name: doc.Name}, accepted},
		{"get a missing document", &pb.GetDocumentRequest{Name: doc.Name}, codes.NotFound},
		{"get no documents", &pb.BatchGetDocumentsRequest{Database: b.database}, accepted},
		{"roll back nothing", &pb.RollbackRequest{Database: b.database}, refused},
		{"retry an unknown transaction", &pb.BeginTransactionRequest{Database: b.database, Options: readWrite([]byte("x"))}, refused},
	}
}

func readWrite(retry []byte) *pb.TransactionOptions {
	return &pb.TransactionOptions{Mode: &pb.TransactionOptions_ReadWrite_{ReadWrite: &pb.TransactionOptions_ReadWrite{RetryTransaction: retry}}}
}

func (b *backend) groupSum(parent string) proto.Message {
	q := from("c")
	q.From[0].AllDescendants = true
	sum := &pb.StructuredAggregationQuery_Aggregation_Sum_{Sum: &pb.StructuredAggregationQuery_Aggregation_Sum{Field: field("a")}}
	return &pb.RunAggregationQueryRequest{Parent: b.name(parent), QueryType: &pb.RunAggregationQueryRequest_StructuredAggregationQuery{
		StructuredAggregationQuery: &pb.StructuredAggregationQuery{
			QueryType:    &pb.StructuredAggregationQuery_StructuredQuery{StructuredQuery: q},
			Aggregations: []*pb.StructuredAggregationQuery_Aggregation{{Operator: sum}},
		},
	}}
}
