package memstore

import (
	"context"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/firestorex/firestorex/internal/memstore/resource"
)

// BeginTransaction implements [pb.FirestoreServer].
func (s *Store) BeginTransaction(_ context.Context, req *pb.BeginTransactionRequest) (*pb.BeginTransactionResponse, error) {
	if err := resource.CheckDatabase(req.Database); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tick()
	tx, err := s.transactions.Begin(req.Database, req.Options, req.Options.GetReadOnly() != nil)
	if err != nil {
		return nil, err
	}
	return &pb.BeginTransactionResponse{Transaction: tx.ID()}, nil
}

// Rollback implements [pb.FirestoreServer].
func (s *Store) Rollback(_ context.Context, req *pb.RollbackRequest) (*emptypb.Empty, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tick()
	if err := s.transactions.Rollback(req.Database, req.Transaction); err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, nil
}

// ExpireTransactions ends every open transaction as if its time had run out.
func (s *Store) ExpireTransactions() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.transactions.ExpireAll("")
}
