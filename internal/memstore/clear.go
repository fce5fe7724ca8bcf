package memstore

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
