package memstore_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/internal/memstore"
)

// A backend is one database on a server, with shorthands for its RPCs.
type backend struct {
	pb.FirestoreClient
	t        testing.TB
	ctx      context.Context
	database string
	store    *memstore.Store // nil for the emulator
	clock    *atomic.Int64   // microseconds; it moves only by advance
}

// start serves a new store on a loopback port.
func start(t testing.TB, opts memstore.Options) *backend {
	t.Helper()
	clock := &atomic.Int64{}
	clock.Store(time.Date(2030, 1, 1, 0, 0, 0, 123_456_000, time.UTC).UnixMicro())
	if opts.Now == nil {
		opts.Now = func() time.Time { return time.UnixMicro(clock.Load()) }
	}
	store := memstore.New(opts)
	t.Cleanup(store.Close)
	lis, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	srv := grpc.NewServer(grpc.MaxRecvMsgSize(2 * memstore.MaxRequestBytes))
	pb.RegisterFirestoreServer(srv, store)
	go func() { _ = srv.Serve(lis) }() // Stop ends it
	t.Cleanup(srv.Stop)
	b := dial(t, lis.Addr().String(), "projects/p/databases/(default)")
	b.store, b.clock = store, clock
	return b
}

func dial(t testing.TB, addr, database string) *backend {
	t.Helper()
	conn, err := grpc.NewClient("passthrough:///"+addr, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	ctx := metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer owner", "google-cloud-resource-prefix", database)
	return &backend{FirestoreClient: pb.NewFirestoreClient(conn), t: t, ctx: ctx, database: database}
}

func (b *backend) advance(d time.Duration) {
	b.clock.Add(d.Microseconds())
	b.store.ClockMoved()
}

func (b *backend) now() *timestamppb.Timestamp {
	return timestamppb.New(time.UnixMicro(b.clock.Load()))
}

func (b *backend) name(path string) string {
	return strings.TrimSuffix(b.database+"/documents/"+path, "/")
}

func (b *backend) path(name string) string { return strings.TrimPrefix(name, b.name("")+"/") }

// set is a write of alternating field names and values.
func (b *backend) set(path string, pairs ...any) *pb.Write {
	return &pb.Write{Operation: &pb.Write_Update{Update: &pb.Document{Name: b.name(path), Fields: object(pairs...).GetMapValue().Fields}}}
}

func (b *backend) delete(path string) *pb.Write {
	return &pb.Write{Operation: &pb.Write_Delete{Delete: b.name(path)}}
}

func (b *backend) commit(tx []byte, writes ...*pb.Write) (*pb.CommitResponse, error) {
	return b.Commit(b.ctx, &pb.CommitRequest{Database: b.database, Transaction: tx, Writes: writes})
}

// write commits and returns the commit time.
func (b *backend) write(writes ...*pb.Write) *timestamppb.Timestamp {
	b.t.Helper()
	res, err := b.commit(nil, writes...)
	b.ok(err)
	return res.CommitTime
}

func (b *backend) get(path string, at *timestamppb.Timestamp) (*pb.Document, error) {
	req := &pb.GetDocumentRequest{Name: b.name(path)}
	if at != nil {
		req.ConsistencySelector = &pb.GetDocumentRequest_ReadTime{ReadTime: at}
	}
	return b.GetDocument(b.ctx, req)
}

func (b *backend) query(q *pb.StructuredQuery, at *timestamppb.Timestamp) *pb.RunQueryRequest {
	req := &pb.RunQueryRequest{Parent: b.name(""), QueryType: &pb.RunQueryRequest_StructuredQuery{StructuredQuery: q}}
	if at != nil {
		req.ConsistencySelector = &pb.RunQueryRequest_ReadTime{ReadTime: at}
	}
	return req
}

func (b *backend) run(req *pb.RunQueryRequest) ([]*pb.Document, error) {
	responses, err := drain(b.RunQuery(b.ctx, req))
	var docs []*pb.Document
	for _, res := range responses {
		if res.Document != nil {
			docs = append(docs, res.Document)
		}
	}
	return docs, err
}

// paths runs a query and returns its results' paths, separated by spaces.
func (b *backend) paths(req *pb.RunQueryRequest) string {
	b.t.Helper()
	docs, err := b.run(req)
	b.ok(err)
	var paths []string
	for _, doc := range docs {
		paths = append(paths, b.path(doc.Name))
	}
	return strings.Join(paths, " ")
}

func (b *backend) ok(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

// fails checks an error's code and a part of its text.
func (b *backend) fails(err error, code codes.Code, text string) {
	b.t.Helper()
	if s := status.Convert(err); s.Code() != code || !strings.Contains(s.Message(), text) {
		b.t.Fatalf("got %.300v, want %v with %q", err, code, text)
	}
}

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func errOf[T any](_ T, err error) error { return err }

func drain[T any](stream interface{ Recv() (T, error) }, err error) ([]T, error) {
	var all []T
	for err == nil {
		var res T
		if res, err = stream.Recv(); err == nil {
			all = append(all, res)
		}
	}
	if errors.Is(err, io.EOF) {
		return all, nil
	}
	return nil, err
}

func value(x any) *pb.Value {
	switch x := x.(type) {
	case *pb.Value:
		return x
	case nil:
		return &pb.Value{ValueType: &pb.Value_NullValue{}}
	case bool:
		return &pb.Value{ValueType: &pb.Value_BooleanValue{BooleanValue: x}}
	case int:
		return &pb.Value{ValueType: &pb.Value_IntegerValue{IntegerValue: int64(x)}}
	case float64:
		return &pb.Value{ValueType: &pb.Value_DoubleValue{DoubleValue: x}}
	case string:
		return &pb.Value{ValueType: &pb.Value_StringValue{StringValue: x}}
	case []byte:
		return &pb.Value{ValueType: &pb.Value_BytesValue{BytesValue: x}}
	case time.Time:
		return &pb.Value{ValueType: &pb.Value_TimestampValue{TimestampValue: timestamppb.New(x)}}
	}
	panic(fmt.Sprintf("no value for %T", x))
}

func array(elements ...any) *pb.Value {
	a := &pb.ArrayValue{}
	for _, e := range elements {
		a.Values = append(a.Values, value(e))
	}
	return &pb.Value{ValueType: &pb.Value_ArrayValue{ArrayValue: a}}
}

func object(pairs ...any) *pb.Value {
	fields := map[string]*pb.Value{}
	for i := 0; i < len(pairs); i += 2 {
		fields[pairs[i].(string)] = value(pairs[i+1])
	}
	return &pb.Value{ValueType: &pb.Value_MapValue{MapValue: &pb.MapValue{Fields: fields}}}
}

func vector(elements ...any) *pb.Value {
	return object("__type__", "__vector__", "value", array(elements...))
}

func reference(name string) *pb.Value {
	return &pb.Value{ValueType: &pb.Value_ReferenceValue{ReferenceValue: name}}
}

func field(path string) *pb.StructuredQuery_FieldReference {
	return &pb.StructuredQuery_FieldReference{FieldPath: path}
}

// from is a query on a collection. A "-" before a field orders it descending.
func from(collectionID string, orderBy ...string) *pb.StructuredQuery {
	q := &pb.StructuredQuery{From: []*pb.StructuredQuery_CollectionSelector{{CollectionId: collectionID}}}
	for _, o := range orderBy {
		order := &pb.StructuredQuery_Order{Field: field(strings.TrimPrefix(o, "-")), Direction: pb.StructuredQuery_ASCENDING}
		if strings.HasPrefix(o, "-") {
			order.Direction = pb.StructuredQuery_DESCENDING
		}
		q.OrderBy = append(q.OrderBy, order)
	}
	return q
}

func where(path string, op pb.StructuredQuery_FieldFilter_Operator, x any) *pb.StructuredQuery_Filter {
	return &pb.StructuredQuery_Filter{FilterType: &pb.StructuredQuery_Filter_FieldFilter{
		FieldFilter: &pb.StructuredQuery_FieldFilter{Field: field(path), Op: op, Value: value(x)},
	}}
}

func sumOf(path string) *pb.StructuredAggregationQuery_Aggregation {
	sum := &pb.StructuredAggregationQuery_Aggregation_Sum{Field: field(path)}
	return &pb.StructuredAggregationQuery_Aggregation{Operator: &pb.StructuredAggregationQuery_Aggregation_Sum_{Sum: sum}}
}

func averageOf(path string) *pb.StructuredAggregationQuery_Aggregation {
	average := &pb.StructuredAggregationQuery_Aggregation_Avg{Field: field(path)}
	return &pb.StructuredAggregationQuery_Aggregation{Operator: &pb.StructuredAggregationQuery_Aggregation_Avg_{Avg: average}}
}
