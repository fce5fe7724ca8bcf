package memstore

import (
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/memstore/resource"
	"github.com/firestorex/firestorex/internal/memstore/write"
)

// Put applies writes to a database, all or none. It is for fixtures, so unlike
// Commit it takes a request of any size, is not counted by the load model, and
// aborts the transactions that have locked its documents instead of waiting.
func (s *Store) Put(database string, list []*pb.Write) error {
	writes, err := write.ParseAll(database, list)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	b, err := write.Stage(writes, s.documents, s.deployed.Load(), s.tick())
	if err != nil {
		return err
	}
	s.publish(b, s.transactions.HoldersOf(b.Changes))
	return nil
}

// CheckWrite returns the error that any store would give for the names and values
// in w. It does not check the limits on a whole document's size and index entries.
func CheckWrite(database string, w *pb.Write) error {
	_, err := write.Parse(database, w)
	return err
}

// Clear deletes every document of a database, such as
// "projects/p/databases/(default)", and ends its transactions. Listeners see the
// deletions, and reads at an earlier time still see the documents.
func (s *Store) Clear(database string) error {
	if err := resource.CheckDatabase(database); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tick()
	s.transactions.ExpireAll(database)
	s.publish(&write.Batch{Changes: s.documents.DeletionsOfAll(database)}, nil)
	return nil
}
