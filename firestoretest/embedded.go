package firestoretest

import (
	"context"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/firestorex/firestorex/indexes"
	"github.com/firestorex/firestorex/internal/memstore"
	"github.com/firestorex/firestorex/internal/memstore/load"
)

// Load holds the limits of the load model, in writes a second of the server's
// clock. Zero means the default, and a negative rate turns that limit off.
//
//   - DocumentWrites: the sustained rate for one document; 1 by default.
//   - SequentialWrites: the rate at one end of an index; 500 by default.
//   - ColdWrites: the rate that a new collection takes at first; 500 by default.
//
// The defaults are Google's published guidance. The model compares designs; it
// does not predict production's throughput.
type Load = load.Limits

// LoadStats counts the commits that the load model refused, by cause
// (HotDocument, SequentialIndex, ColdCollection), and the deleted index entries
// that queries scanned past (SteppedOver).
type LoadStats = load.Stats

// LoadStats returns the load model's counts so far. They are zero without
// [Options.Load].
func (s *Server) LoadStats() LoadStats {
	if e, ok := s.backend.(*embedded); ok {
		return e.store.LoadStats()
	}
	return LoadStats{}
}

// DeployIndexes adds indexes, exemptions and TTL policies to [Options.Indexes], as
// merging them into the index file and deploying that would. They take effect at
// once. In front of an emulator, which knows none of them, it does nothing.
func (s *Server) DeployIndexes(specs ...indexes.Spec) {
	if e, ok := s.backend.(*embedded); ok {
		e.store.DeployIndexes(specs...)
	}
}

// embedded is the back end that holds the data in this process.
type embedded struct{ store *memstore.Store }

func newEmbedded(o Options, clock *clock) *embedded {
	return &embedded{memstore.New(memstore.Options{
		Now:            clock.now,
		Load:           o.Load,
		Indexes:        o.Indexes,
		RequireIndexes: o.RequireIndexes,
		TTLDelay:       o.TTLDelay,
		Enterprise:     o.Enterprise,
		Seed:           o.Seed,
		History:        o.HistoryBytes,
	})}
}

func (e *embedded) close() error {
	e.store.Close()
	return nil
}

func (e *embedded) put(_ context.Context, database string, writes []*pb.Write) error {
	return e.store.Put(database, writes)
}

func (e *embedded) clear(_ context.Context, project, database string) error {
	return e.store.Clear(databaseName(project, database))
}

func (e *embedded) clockMoved()         { e.store.ClockMoved() }
func (e *embedded) expireTransactions() { e.store.ExpireTransactions() }

// serve calls the store through the service's generated handlers.
func (e *embedded) serve(c rpc) error {
	stream := &localStream{rpc: c}
	for _, d := range pb.Firestore_ServiceDesc.Streams {
		if d.StreamName == string(c.method.name) {
			return d.Handler(e.store, stream)
		}
	}
	for _, d := range pb.Firestore_ServiceDesc.Methods {
		if d.MethodName == string(c.method.name) {
			response, err := d.Handler(e.store, c.ctx, stream.RecvMsg, nil)
			if err != nil {
				return err
			}
			return stream.SendMsg(response)
		}
	}
	return status.Errorf(codes.Unimplemented, "firestoretest: unknown method %s", c.method.name)
}

// localStream presents an rpc as the stream that generated handlers expect.
type localStream struct {
	rpc
	started bool
}

var _ grpc.ServerStream = (*localStream)(nil)

func (s *localStream) RecvMsg(into any) error {
	request := s.request
	if s.started {
		var err error
		if request, err = s.recv(); err != nil {
			return err
		}
	}
	s.started = true
	dst := into.(proto.Message).ProtoReflect()
	request.ProtoReflect().Range(func(f protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		dst.Set(f, v)
		return true
	})
	return nil
}

func (s *localStream) SendMsg(m any) error          { return s.send(m.(proto.Message)) }
func (s *localStream) Context() context.Context     { return s.ctx }
func (s *localStream) SetHeader(metadata.MD) error  { return nil }
func (s *localStream) SendHeader(metadata.MD) error { return nil }
func (s *localStream) SetTrailer(metadata.MD)       {}
