package memstore_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/internal/memstore"
)

func TestValuesSortAsDocumented(t *testing.T) {
	t.Parallel()
	b := start(t, memstore.Options{})
	ascending := []any{
		nil, false, true, math.NaN(), math.Inf(-1), math.MinInt64, -1.5, 0, float64(1 << 53), 1<<53 + 1, math.MaxInt64, float64(1 << 63),
		b.now().AsTime(), "", "a", "a\x00", "\uffff", "😀", []byte{}, reference(b.name("c/__id9__")), reference(b.name("c/__id10__")),
		reference(b.name("c/a/c/a")), reference(b.name("c/a-")), geoPoint(-1, 5), geoPoint(0, 0), array(), array(1, 2), array(2),
		vector(9.0), vector(1.0, 1.0), object(), object("a", 2), object("a", 2, "b", 0), object("b", 1),
	}
	var up, down []string
	for i, v := range ascending {
		path := fmt.Sprint("c/", 99-i)
		b.write(b.set(path, "v", v))
		up, down = append(up, path), append([]string{path}, down...)
	}
	equal(t, b.paths(b.query(from("c", "v"), nil)), strings.Join(up, " "))
	equal(t, b.paths(b.query(from("c", "-v"), nil)), strings.Join(down, " "))
}

// A whole document is sent as it is stored. A mask makes the store decode it first.
func TestValuesComeBackAsTheyWereWritten(t *testing.T) {
	t.Parallel()
	b := start(t, memstore.Options{})
	scalars := []any{
		nil, false, true, 0, -1, math.MinInt64, 0.0, -1.5, math.NaN(), "", "é", []byte{}, []byte{0xff}, b.now().AsTime(),
		reference(b.name("c/a")), geoPoint(0, 0), geoPoint(1, -2), object(), vector(1.0), decimal("1.5"),
		strings.Repeat("x", 124), strings.Repeat("x", 128), strings.Repeat("x", 20_000), // lengths of one to three bytes
	}
	for _, v := range scalars {
		w := b.set("c/a", "v", v, "list", array(v, object("v", v)), "m", object("empty", array(), "m", object("v", v)))
		b.write(w)
		for _, mask := range []*pb.DocumentMask{nil, {FieldPaths: []string{"v", "list", "m"}}, {FieldPaths: []string{"v", "list", "m.empty", "m.m.v", "list.v"}}} {
			doc, err := b.GetDocument(b.ctx, &pb.GetDocumentRequest{Name: b.name("c/a"), Mask: mask})
			b.ok(err)
			if !proto.Equal(&pb.Document{Name: doc.Name, Fields: doc.Fields}, w.GetUpdate()) {
				t.Errorf("with the mask %v, %.100s came back as %.300s", mask, show(value(v)), showFields(doc.Fields))
			}
		}
	}
}

func TestDatabasesAreIsolated(t *testing.T) {
	t.Parallel()
	b := start(t, memstore.Options{})
	b.write(b.set("c/a"))
	b.holding(nil, "c/b")
	for _, b.database = range []string{"projects/p/databases/other", "projects/other/databases/(default)"} {
		b.fails(errOf(b.get("c/a", nil)), codes.NotFound, "")
		b.write(b.set("c/b"))
		everything := from("")
		everything.From[0].AllDescendants = true
		equal(t, b.paths(b.query(everything, nil)), "c/b")
	}
}

func TestListingsPage(t *testing.T) {
	t.Parallel()
	b := start(t, memstore.Options{})
	before := b.write(b.set("c/a"), b.set("c/a/x/1"), b.set("c/b/x/1/y/1"), b.set("c/b/z/1"), b.set("c/c"), b.set("d/a/x/1"), b.set("e/a"))
	b.write(b.delete("e/a"), b.delete("c/c"))

	list := func(req *pb.ListDocumentsRequest) string {
		req.Parent, req.CollectionId, req.PageSize = b.name(""), "c", 1
		var lines []string
		for {
			res, err := b.ListDocuments(b.ctx, req)
			b.ok(err)
			lines = append(lines, b.showDocuments(res.Documents...)...)
			if req.PageToken = res.NextPageToken; req.PageToken == "" {
				return strings.Join(lines, ", ")
			}
		}
	}
	then := &pb.ListDocumentsRequest_ReadTime{ReadTime: before}
	equal(t, list(&pb.ListDocumentsRequest{}), "c/a new {}")
	equal(t, list(&pb.ListDocumentsRequest{ShowMissing: true, ConsistencySelector: then}), "c/a new {}, c/b missing, c/c new {}")
	equal(t, list(&pb.ListDocumentsRequest{OrderBy: "__name__ desc", ConsistencySelector: then}), "c/c new {}, c/a new {}")

	collections := func(req *pb.ListCollectionIdsRequest) string {
		req.PageSize = 1
		var ids []string
		for {
			res, err := b.ListCollectionIds(b.ctx, req)
			b.ok(err)
			ids = append(ids, res.CollectionIds...)
			if req.PageToken = res.NextPageToken; req.PageToken == "" {
				return strings.Join(ids, " ")
			}
		}
	}
	equal(t, collections(&pb.ListCollectionIdsRequest{Parent: b.name("")}), "c d")
	equal(t, collections(&pb.ListCollectionIdsRequest{Parent: b.name("c/b")}), "x z")
	equal(t, collections(&pb.ListCollectionIdsRequest{Parent: b.name(""), ConsistencySelector: &pb.ListCollectionIdsRequest_ReadTime{ReadTime: before}}), "c d e")
}

func TestSkippedResultsComeInAMessageOfTheirOwn(t *testing.T) {
	t.Parallel()
	b := start(t, memstore.Options{})
	b.write(b.set("c/a"), b.set("c/b"), b.set("c/c"))
	for offset, want := range map[int32]string{0: "[0:c/a 0:c/b 0:c/c]", 2: "[2: 0:c/c]", 9: "[3:]"} {
		q := from("c")
		q.Offset = offset
		responses, err := drain(b.RunQuery(b.ctx, b.query(q, nil)))
		b.ok(err)
		var messages []string
		for _, res := range responses {
			equal(t, res.ReadTime != nil, true)
			messages = append(messages, fmt.Sprint(res.SkippedResults, ":", b.path(res.Document.GetName())))
		}
		equal(t, fmt.Sprint(messages), want)
	}
}

func TestSumsOfDoublesAreCompensated(t *testing.T) {
	t.Parallel()
	b := start(t, memstore.Options{})
	for want, numbers := range map[float64][]any{
		0.6:         {0.1, 0.2, 0.3},
		1:           {1e100, 1.0, -1e100},
		3.6:         {0.1, 3, 0.2, 0.3},
		math.Inf(1): {1.0, math.Inf(1), 2.0},
	} {
		q := from(fmt.Sprint(want))
		b.write(repeat(len(numbers), func(i int) *pb.Write { return b.set(fmt.Sprint(want, "/", i), "n", numbers[i]) })...)
		responses, err := drain(b.RunAggregationQuery(b.ctx, &pb.RunAggregationQueryRequest{
			Parent: b.name(""),
			QueryType: &pb.RunAggregationQueryRequest_StructuredAggregationQuery{StructuredAggregationQuery: &pb.StructuredAggregationQuery{
				QueryType:    &pb.StructuredAggregationQuery_StructuredQuery{StructuredQuery: q},
				Aggregations: []*pb.StructuredAggregationQuery_Aggregation{sumOf("n")},
			}},
		}))
		b.ok(err)
		equal(t, responses[0].Result.AggregateFields["field_1"].GetDoubleValue(), want)
	}
}

func TestRefusalsUseProductionsWords(t *testing.T) {
	t.Parallel()
	b := start(t, memstore.Options{})
	stored := b.write(b.set("c/a")).AsTime().UnixMicro()
	with := func(p *pb.Precondition, w *pb.Write) *pb.Write {
		w.CurrentDocument = p
		return w
	}
	exists := &pb.Precondition{ConditionType: &pb.Precondition_Exists{Exists: true}}
	missing := &pb.Precondition{ConditionType: &pb.Precondition_Exists{}}
	stale := &pb.Precondition{ConditionType: &pb.Precondition_UpdateTime{UpdateTime: &timestamppb.Timestamp{Seconds: 1}}}
	for _, c := range []struct {
		writes []*pb.Write
		code   codes.Code
		text   string
	}{
		{[]*pb.Write{with(exists, b.set("c/b"))}, codes.NotFound, "No document to update: " + b.name("c/b")},
		{[]*pb.Write{with(exists, b.delete("c/b"))}, codes.NotFound, "No document to update: " + b.name("c/b")},
		{[]*pb.Write{with(missing, b.set("c/a"))}, codes.AlreadyExists, "Document already exists: " + b.name("c/a")},
		{[]*pb.Write{with(stale, b.set("c/a"))}, codes.FailedPrecondition, fmt.Sprintf("the stored version (%d) does not match the required base version (1000000)", stored)},
		{[]*pb.Write{with(stale, b.delete("c/b"))}, codes.FailedPrecondition, "the stored version (0) does not match"},
		{[]*pb.Write{with(missing, b.set("c/b")), with(missing, b.set("c/b"))}, codes.InvalidArgument, "Cannot insert then insert an entity in the same request."},
	} {
		b.fails(errOf(b.commit(nil, c.writes...)), c.code, c.text)
	}

	req := b.query(from("c", "a"), nil)
	req.Parent, req.GetStructuredQuery().From[0].AllDescendants = b.name("c/a"), true
	b.fails(errOf(b.run(req)), codes.InvalidArgument, "collection group queries are only allowed at the root parent")
	equal(t, b.write() == nil, true)
}

func TestWriteStream(t *testing.T) {
	t.Parallel()
	b := start(t, memstore.Options{})
	stream, err := b.Write(b.ctx)
	b.ok(err)
	b.ok(stream.Send(&pb.WriteRequest{Database: b.database}))
	hello, err := stream.Recv()
	b.ok(err)
	b.ok(stream.Send(&pb.WriteRequest{StreamToken: hello.StreamToken, Writes: []*pb.Write{b.set("c/a"), b.set("c/b")}}))
	res, err := stream.Recv()
	b.ok(err)
	equal(t, b.paths(b.query(from("c"), res.CommitTime)), "c/a c/b")
	b.ok(stream.Send(&pb.WriteRequest{StreamToken: res.StreamToken, Writes: []*pb.Write{b.set("c/c"), {}}}))
	b.fails(errOf(stream.Recv()), codes.InvalidArgument, "no operation")
	equal(t, b.paths(b.query(from("c"), nil)), "c/a c/b")

	stream, err = b.Write(b.ctx)
	b.ok(err)
	b.ok(stream.Send(&pb.WriteRequest{Database: b.database, StreamId: hello.StreamId, StreamToken: res.StreamToken}))
	b.fails(errOf(stream.Recv()), codes.Unimplemented, "Resuming")
}

func TestPipelinesAreUnimplemented(t *testing.T) {
	t.Parallel()
	b := start(t, memstore.Options{})
	b.fails(errOf(drain(b.ExecutePipeline(b.ctx, &pb.ExecutePipelineRequest{Database: b.database}))), codes.Unimplemented, "pipeline")
}
