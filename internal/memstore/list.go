package memstore

import (
	"context"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/memstore/query"
	"github.com/firestorex/firestorex/internal/memstore/resource"
	"github.com/firestorex/firestorex/internal/memstore/value"
)

// ListDocuments implements [pb.FirestoreServer].
func (s *Store) ListDocuments(_ context.Context, req *pb.ListDocumentsRequest) (*pb.ListDocumentsResponse, error) {
	p, err := s.compiler.CompileListing(req)
	if err != nil {
		return nil, err
	}
	m, err := value.ParseMask(req.Mask, value.ParsePath)
	if err != nil {
		return nil, err
	}
	pg, err := query.ParsePage(req.PageSize, req.PageToken)
	if err != nil {
		return nil, err
	}
	sc, _, err := s.startScan(p, req)
	if err != nil {
		return nil, err
	}
	res := &pb.ListDocumentsResponse{}
	res.Documents, res.NextPageToken = sc.ListDocuments(req, pg, m)
	return res, nil
}

// ListCollectionIds implements [pb.FirestoreServer].
func (s *Store) ListCollectionIds(_ context.Context, req *pb.ListCollectionIdsRequest) (*pb.ListCollectionIdsResponse, error) { //nolint:revive // the interface sets the name
	parent, err := resource.ParseParent(req.Parent)
	if err != nil {
		return nil, err
	}
	pg, err := query.ParsePage(req.PageSize, req.PageToken)
	if err != nil {
		return nil, err
	}
	sc, _, err := s.startScan(query.DescendantsOf(parent), req)
	if err != nil {
		return nil, err
	}
	res := &pb.ListCollectionIdsResponse{}
	res.CollectionIds, res.NextPageToken = sc.ListCollectionIDs(parent, pg)
	return res, nil
}
