package firestoretest

import (
	"context"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/indexes"
	"github.com/firestorex/firestorex/internal/memstore"
	"github.com/firestorex/firestorex/internal/memstore/load"
)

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
		Load:           (*load.Limits)(o.Load),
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

// serve calls the store's method for c.
func (e *embedded) serve(c rpc) error {
	switch r := c.request.(type) {
	case *pb.CommitRequest:
		return c.reply(e.store.Commit(c.ctx, r))
	case *pb.BatchWriteRequest:
		return c.reply(e.store.BatchWrite(c.ctx, r))
	case *pb.BeginTransactionRequest:
		return c.reply(e.store.BeginTransaction(c.ctx, r))
	case *pb.RollbackRequest:
		return c.reply(e.store.Rollback(c.ctx, r))
	case *pb.GetDocumentRequest:
		return c.reply(e.store.GetDocument(c.ctx, r))
	case *pb.CreateDocumentRequest:
		return c.reply(e.store.CreateDocument(c.ctx, r))
	case *pb.UpdateDocumentRequest:
		return c.reply(e.store.UpdateDocument(c.ctx, r))
	case *pb.DeleteDocumentRequest:
		return c.reply(e.store.DeleteDocument(c.ctx, r))
	case *pb.ListDocumentsRequest:
		return c.reply(e.store.ListDocuments(c.ctx, r))
	case *pb.ListCollectionIdsRequest:
		return c.reply(e.store.ListCollectionIds(c.ctx, r))
	case *pb.PartitionQueryRequest:
		return c.reply(e.store.PartitionQuery(c.ctx, r))
	case *pb.BatchGetDocumentsRequest:
		return e.store.BatchGetDocuments(r, streamOf[*pb.BatchGetDocumentsResponse](c, r))
	case *pb.RunQueryRequest:
		return e.store.RunQuery(r, streamOf[*pb.RunQueryResponse](c, r))
	case *pb.RunAggregationQueryRequest:
		return e.store.RunAggregationQuery(r, streamOf[*pb.RunAggregationQueryResponse](c, r))
	case *pb.ExecutePipelineRequest:
		return e.store.ExecutePipeline(r, streamOf[*pb.ExecutePipelineResponse](c, r))
	case *pb.ListenRequest:
		return e.store.Listen(streamOf[*pb.ListenResponse](c, r))
	case *pb.WriteRequest:
		return e.store.Write(streamOf[*pb.WriteResponse](c, r))
	}
	return status.Errorf(codes.Unimplemented, "firestoretest: unknown method %s", c.method.name)
}

// reply sends the one response of a call, unless the call failed.
func (c rpc) reply(response proto.Message, err error) error {
	if err != nil {
		return err
	}
	return c.send(response)
}

// A localStream presents an rpc as the stream that the store's methods take.
type localStream[Response, Request proto.Message] struct {
	grpc.ServerStream // nil: the store uses only the methods below
	call              rpc
	first             Request
	firstReceived     bool
}

func streamOf[Response, Request proto.Message](c rpc, first Request) *localStream[Response, Request] {
	return &localStream[Response, Request]{call: c, first: first}
}

func (s *localStream[_, _]) Context() context.Context { return s.call.ctx }

func (s *localStream[Response, _]) Send(response Response) error { return s.call.send(response) }

func (s *localStream[_, Request]) Recv() (Request, error) {
	if !s.firstReceived {
		s.firstReceived = true
		return s.first, nil
	}
	next, err := s.call.recv()
	request, _ := next.(Request)
	return request, err
}
