package recipes

import "github.com/firestorex/firestorex/indexes"

// AddIndexes adds what the client and the queue need to a firestore.indexes.json.
func (s *Shop) AddIndexes(path string) error {
	return indexes.MergeFile(path, s.client.Indexes(), s.outbox.Indexes())
}
