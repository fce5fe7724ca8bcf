package memstore

import (
	"maps"
	"slices"
	"time"
)

// ttlInterval is how often expired documents are deleted while the clock is not
// moved. As in production, they can be read until then.
const ttlInterval = time.Minute

// scheduleTTL starts the timer that deletes expired documents, once there is a
// TTL policy. It requires s.mu.
func (s *Store) scheduleTTL() {
	if s.ttlTimer != nil || s.closed.Err() != nil || !s.deployed.Load().schema.hasTTL() {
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
	sch := s.deployed.Load().schema
	if !sch.hasTTL() {
		return
	}
	for _, key := range slices.Collect(maps.Keys(s.groups)) {
		for _, name := range s.expiredIn(key, sch[key.id].ttlField) {
			deletion := []*change{{name: name, before: s.current(name)}}
			writer := &transaction{}
			s.startLocking(writer)
			if blocker, victims := s.findConflicts(writer, deletion); blocker == nil {
				s.publish(&batch{changes: deletion}, victims)
			}
		}
	}
}

// expiredIn returns the names of a group's expired documents. Only a timestamp
// expires a document, or on the Enterprise edition an array that holds one.
func (s *Store) expiredIn(key groupKey, ttlField fieldPath) (names []string) {
	if ttlField == nil {
		return nil
	}
	kinds := []columnKind{byValue}
	if s.enterprise {
		kinds = append(kinds, byElement)
	}
	due := condition{op: opLessOrEqual, operands: []string{keyOf(timestampValue(s.last - s.ttlDelay))}}.span(false)
	for _, kind := range kinds {
		ix := s.index(key, []column{{kind: kind, path: ttlField}, {path: namePath}})
		ix.live.AscendRange(entry{key: due.lo}, entry{key: due.hi}, func(e entry) bool {
			names = append(names, e.name)
			return true
		})
	}
	slices.Sort(names)
	return slices.Compact(names)
}
