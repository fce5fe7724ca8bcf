package memstore

import (
	"context"
	"crypto/rand"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/memstore/resource"
	"github.com/firestorex/firestorex/internal/memstore/value"
)

// CreateDocument implements [pb.FirestoreServer].
func (s *Store) CreateDocument(ctx context.Context, req *pb.CreateDocumentRequest) (*pb.Document, error) {
	parent, err := resource.ParseParent(req.Parent)
	if err != nil {
		return nil, err
	}
	if req.Document.GetName() != "" {
		return nil, errs.Invalid("The document to create must not have a name.")
	}
	id := req.DocumentId
	if id == "" {
		id = rand.Text()[:20]
	}
	for _, segment := range []string{req.CollectionId, id} {
		if err := resource.CheckID(segment); err != nil {
			return nil, err
		}
	}
	doc := &pb.Document{Name: parent.Child(req.CollectionId, id), Fields: req.Document.GetFields()}
	return s.writeOne(ctx, req, doc.Name, req.Mask, &pb.Write{
		Operation:       &pb.Write_Update{Update: doc},
		CurrentDocument: &pb.Precondition{ConditionType: &pb.Precondition_Exists{}},
	})
}

// UpdateDocument implements [pb.FirestoreServer].
func (s *Store) UpdateDocument(ctx context.Context, req *pb.UpdateDocumentRequest) (*pb.Document, error) {
	return s.writeOne(ctx, req, req.Document.GetName(), req.Mask, &pb.Write{
		Operation:       &pb.Write_Update{Update: req.Document},
		UpdateMask:      req.UpdateMask,
		CurrentDocument: req.CurrentDocument,
	})
}

// DeleteDocument implements [pb.FirestoreServer].
func (s *Store) DeleteDocument(ctx context.Context, req *pb.DeleteDocumentRequest) (*emptypb.Empty, error) {
	_, err := s.writeOne(ctx, req, req.Name, nil, &pb.Write{
		Operation:       &pb.Write_Delete{Delete: req.Name},
		CurrentDocument: req.CurrentDocument,
	})
	if err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, nil
}

// writeOne commits a write to the named document and returns what it left, if anything.
func (s *Store) writeOne(ctx context.Context, req proto.Message, name string, returned *pb.DocumentMask, w *pb.Write) (*pb.Document, error) {
	r, err := resource.ParseDocument(name)
	if err != nil {
		return nil, err
	}
	m, err := value.ParseMask(returned, value.ParsePath)
	if err != nil {
		return nil, err
	}
	writes, err := parseRequest(req, r.Database, []*pb.Write{w})
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := s.commit(ctx, nil, writes, s.arrivalTime(writes)); err != nil || w.GetDelete() != "" {
		return nil, err
	}
	return s.documents.Current(name).Document(m), nil
}
