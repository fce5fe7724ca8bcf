package memstore_test

import (
	"context"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/firestorex/firestorex/internal/memstore"
	"github.com/firestorex/firestorex/internal/memstore/load"
)

// wire is the server's side of a call whose client sends the same bytes n times.
type wire struct {
	grpc.ServerStream
	ctx  context.Context
	data []byte
	n    int
}

func (w *wire) Context() context.Context { return w.ctx }

func (w *wire) SendMsg(m any) error { return errOf(proto.Marshal(m.(proto.Message))) }

func (w *wire) RecvMsg(m any) error {
	if w.n--; w.n < 0 {
		return io.EOF
	}
	if err := proto.Unmarshal(w.data, m.(proto.Message)); err != nil {
		return status.Error(codes.Internal, err.Error())
	}
	return nil
}

// handle gives data to every handler of the store. Any status will do but
// UNKNOWN, which would be an error that was not meant for a client.
func handle(t *testing.T, store *memstore.Store, data []byte) {
	check := func(method string, err error) {
		if status.Code(err) == codes.Unknown {
			t.Errorf("%s: %v", method, err)
		}
	}
	for _, m := range pb.Firestore_ServiceDesc.Methods {
		w := &wire{data: data, n: 1}
		res, err := m.Handler(store, t.Context(), w.RecvMsg, nil)
		if err == nil {
			err = w.SendMsg(res)
		}
		check(m.MethodName, err)
	}
	for _, s := range pb.Firestore_ServiceDesc.Streams {
		check(s.StreamName, s.Handler(store, &wire{ctx: t.Context(), data: data, n: 2}))
	}
}

// samples returns a filled store and requests of every kind for it.
func samples(t testing.TB, n int) (*memstore.Store, []proto.Message) {
	store := memstore.New(memstore.Options{Load: &load.Limits{DocumentWrites: 1e9, ColdWrites: 1e9}, History: 1 << 16})
	b := &backend{FirestoreClient: direct{store: store}, t: t, ctx: t.Context(), database: "projects/p/databases/d", store: store}
	g := generator{rand.New(rand.NewPCG(1, 0)), b}
	for range 40 {
		_, _ = b.commit(nil, g.write()) // some are invalid
	}
	var requests []proto.Message
	for _, e := range slices.Concat(b.queryEdges(), b.otherEdges()) {
		requests = append(requests, e.req)
	}
	for range n {
		q := g.query()
		requests = append(requests, q, g.nearestQuery(), g.aggregation(), b.commitOf(g.writes()...),
			&pb.BatchGetDocumentsRequest{Database: b.database, Documents: []string{b.name(g.path())}, Mask: g.mask()},
			&pb.PartitionQueryRequest{Parent: q.Parent, PartitionCount: 2, QueryType: &pb.PartitionQueryRequest_StructuredQuery{StructuredQuery: q.GetStructuredQuery()}},
			&pb.ListenRequest{Database: b.database, TargetChange: &pb.ListenRequest_AddTarget{AddTarget: queryTarget(g.query())}},
		)
	}
	return store, requests
}

func FuzzHandlers(f *testing.F) {
	store, requests := samples(f, 5)
	for _, req := range requests {
		data, _ := proto.Marshal(req) // its strings are valid
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) { handle(t, store, data) })
}

// Random bytes seldom get past the decoder, so this damages well-formed requests.
func TestDamagedRequestsNeverPanic(t *testing.T) {
	t.Parallel()
	store, requests := samples(t, 100)
	r := rand.New(rand.NewPCG(1, 0))
	for _, req := range requests {
		req = proto.Clone(req)
		damage(r, req.ProtoReflect())
		data, _ := proto.Marshal(req) // its strings are valid
		handle(t, store, data)
	}
}

// damage clears some fields of m, and sets others to empty or extreme values.
func damage(r *rand.Rand, m protoreflect.Message) {
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		switch fd, hit := fields.Get(i), r.IntN(60) == 0; {
		case hit && m.Has(fd):
			m.Clear(fd)
		case hit && fd.IsList():
			m.Mutable(fd).List().Append(m.Mutable(fd).List().NewElement())
		case hit && fd.Kind() == protoreflect.EnumKind:
			m.Set(fd, protoreflect.ValueOfEnum(protoreflect.EnumNumber(r.IntN(20)-5)))
		case hit && fd.Kind() == protoreflect.Int32Kind:
			m.Set(fd, protoreflect.ValueOfInt32(int32(r.Uint32())))
		case hit:
			m.Set(fd, m.NewField(fd))
		case !m.Has(fd) || fd.Message() == nil || fd.IsMap():
		case fd.IsList():
			for j := range m.Get(fd).List().Len() {
				damage(r, m.Get(fd).List().Get(j).Message())
			}
		default:
			damage(r, m.Get(fd).Message())
		}
	}
}
