package memstore

import (
	"context"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/internal/memstore/clock"
	"github.com/firestorex/firestorex/internal/memstore/query"
	"github.com/firestorex/firestorex/internal/memstore/resource"
	"github.com/firestorex/firestorex/internal/memstore/storage"
	"github.com/firestorex/firestorex/internal/memstore/txn"
	"github.com/firestorex/firestorex/internal/memstore/value"
)

// A readRequest may also name a transaction, or ask for a new one.
type readRequest interface {
	proto.Message
	GetReadTime() *timestamppb.Timestamp
}

// A view is the snapshot that a request reads.
type view struct {
	at    clock.Instant
	tx    *txn.Transaction // nil outside a transaction
	began bool             // this request began tx
}

// read calls f, holding s.mu, with the view that req selects.
func (s *Store) read(database string, req readRequest, f func(view) error) (view, error) {
	if err := checkRequestSize(req); err != nil {
		return view{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	v, err := s.selectView(database, req)
	if err != nil {
		return v, err
	}
	if err = f(v); err != nil && v.began {
		_ = s.transactions.Rollback(database, v.tx.ID()) // it fails only after a commit
	}
	return v, err
}

func (s *Store) selectView(database string, req readRequest) (v view, err error) {
	v.at = s.tick()
	if r, ok := req.(interface{ GetTransaction() []byte }); ok && r.GetTransaction() != nil {
		v.tx, err = s.transactions.Use(database, r.GetTransaction())
	} else if r, ok := req.(interface{ GetNewTransaction() *pb.TransactionOptions }); ok && r.GetNewTransaction() != nil {
		v.began = true
		v.tx, err = s.transactions.Begin(database, r.GetNewTransaction(), r.GetNewTransaction().GetReadWrite() == nil)
	} else if req.GetReadTime() != nil {
		v.at, err = s.documents.CheckReadTime(req.GetReadTime())
	}
	if v.tx != nil && v.tx.ReadOnly {
		v.at = v.tx.Snapshot
	}
	return v, err
}

// sendNewID sends the ID of the transaction that the request began, if it began
// one. A client that does not get the ID cannot end the transaction, which then
// holds its locks until it expires.
func (v view) sendNewID(send func(id []byte) error) error {
	if !v.began {
		return nil
	}
	return send(v.tx.ID())
}

// get reads documents by name. Those that are missing are nil.
func (s *Store) get(database string, req readRequest, names ...string) ([]*storage.Version, view, error) {
	found := make([]*storage.Version, len(names))
	v, err := s.read(database, req, func(v view) (err error) {
		for i, name := range names {
			s.transactions.LockDocument(v.tx, name)
			if found[i], err = s.documents.VersionAt(name, v.at); err != nil {
				return err
			}
		}
		return nil
	})
	return found, v, err
}

// startScan binds p to the view that req selects.
func (s *Store) startScan(p *query.Plan, req readRequest) (sc *query.Scan, v view, err error) {
	v, err = s.read(p.Database(), req, func(v view) (err error) {
		if sc, err = p.Scan(s.documents, v.at); err == nil {
			s.transactions.LockRange(v.tx, p.AffectedBy)
		}
		return err
	})
	return sc, v, err
}

// GetDocument implements [pb.FirestoreServer].
func (s *Store) GetDocument(_ context.Context, req *pb.GetDocumentRequest) (*pb.Document, error) {
	r, err := resource.ParseDocument(req.Name)
	if err != nil {
		return nil, err
	}
	m, err := value.ParseMask(req.Mask, value.ParsePath)
	if err != nil {
		return nil, err
	}
	found, _, err := s.get(r.Database, req, req.Name)
	if err != nil {
		return nil, err
	}
	if found[0] == nil {
		return nil, status.Errorf(codes.NotFound, "Document %q not found.", req.Name)
	}
	return found[0].Document(m), nil
}

// BatchGetDocuments implements [pb.FirestoreServer]. It answers once for each
// distinct name.
func (s *Store) BatchGetDocuments(req *pb.BatchGetDocumentsRequest, stream pb.Firestore_BatchGetDocumentsServer) error {
	names, err := resource.DistinctDocuments(req.Database, req.Documents)
	if err != nil {
		return err
	}
	m, err := value.ParseMask(req.Mask, value.ParsePath)
	if err != nil {
		return err
	}
	found, v, err := s.get(req.Database, req, names...)
	if err != nil {
		return err
	}
	err = v.sendNewID(func(id []byte) error {
		return stream.Send(&pb.BatchGetDocumentsResponse{Transaction: id})
	})
	for i := 0; err == nil && i < len(names); i++ {
		res := &pb.BatchGetDocumentsResponse{ReadTime: v.at.Proto()}
		if found[i] == nil {
			res.Result = &pb.BatchGetDocumentsResponse_Missing{Missing: names[i]}
		} else {
			res.Result = &pb.BatchGetDocumentsResponse_Found{Found: found[i].Document(m)}
		}
		err = stream.Send(res)
	}
	return err
}
