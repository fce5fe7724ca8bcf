package memstore

import (
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
)

// Put applies writes to a database, all or none. It is for fixtures, so unlike
// Commit it takes a request of any size, is not counted by the load model, and
// aborts the transactions that have locked its documents instead of waiting.
func (s *Store) Put(database string, list []*pb.Write) error {
	writes, err := parseWrites(nil, database, list)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	b, err := s.stage(writes, s.tick())
	if err != nil {
		return err
	}
	_, victims := s.findConflicts(&transaction{}, b.changes) // one of age 0 is older than all others
	s.publish(b, victims)
	return nil
}

// CheckWrite returns the error that any store would give for the names and values
// in w. It does not check the limits on a whole document's size and index entries.
func CheckWrite(database string, w *pb.Write) error {
	_, err := parseWrite(database, w)
	return err
}

// Clear deletes every document of a database, such as
// "projects/p/databases/(default)", and ends its transactions. Listeners see the
// deletions, and reads at an earlier time still see the documents.
func (s *Store) Clear(database string) error {
	if err := checkDatabase(database); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tick()
	for _, tx := range s.open {
		if tx.database == database {
			s.end(tx, expired)
		}
	}
	var deletions []*change
	for key, g := range s.groups {
		if key.database != database {
			continue
		}
		for name := range g.documents {
			if v := s.current(name); v != nil {
				deletions = append(deletions, &change{name: name, before: v})
			}
		}
	}
	s.publish(&batch{changes: deletions}, nil)
	return nil
}
