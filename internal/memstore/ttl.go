package memstore

import (
	"slices"
	"time"

	"github.com/firestorex/firestorex/internal/memstore/storage"
	"github.com/firestorex/firestorex/internal/memstore/value"
	"github.com/firestorex/firestorex/internal/memstore/write"
)

// ttlInterval is how often expired documents are deleted while the clock is not
// moved. As in production, they can be read until then.
const ttlInterval = time.Minute

// scheduleTTL starts the timer that deletes expired documents, once there is a
// TTL policy. It requires s.mu.
func (s *Store) scheduleTTL() {
	if s.ttlTimer != nil || s.closed.Err() != nil || !s.deployed.Load().HasTTL() {
		return
	}
	s.ttlTimer = time.AfterFunc(ttlInterval, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.tick()
		s.deleteExpired()
		s.ttlTimer = nil
		s.scheduleTTL()
	})
}

// deleteExpired deletes the documents whose TTL field is at least Options.TTLDelay
// old. One that a transaction has locked is left for the next time. It requires s.mu.
func (s *Store) deleteExpired() {
	sch := s.deployed.Load()
	if !sch.HasTTL() {
		return
	}
	for _, key := range s.documents.GroupKeys() {
		for _, name := range s.expiredIn(key, sch.TTLField(key.CollectionID)) {
			deletion := []*storage.Change{{Name: name, Before: s.documents.Current(name)}}
			if blocker, victims := s.transactions.FindConflicts(s.transactions.NewWriter(), deletion); blocker == nil {
				s.publish(&write.Batch{Changes: deletion}, victims)
			}
		}
	}
}

// expiredIn returns the names of a group's expired documents. Only a timestamp
// expires a document, or on the Enterprise edition an array that holds one.
func (s *Store) expiredIn(key storage.GroupKey, ttlField value.Path) (names []string) {
	if ttlField == nil {
		return nil
	}
	kinds := []storage.ColumnKind{storage.ByValue}
	if s.enterprise {
		kinds = append(kinds, storage.ByElement)
	}
	due := value.TimestampsUpTo(s.clock.Now() - s.ttlDelay)
	for _, kind := range kinds {
		names = append(names, s.documents.CurrentNames(key, []storage.Column{{Kind: kind, Path: ttlField}, {Path: value.NamePath}}, due)...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
