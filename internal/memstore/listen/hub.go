// Package listen serves the Listen streams of the in-memory Firestore.
//
// A commit only notes which documents it touched. Each stream's own goroutine works
// out what its client must be told, so a slow client gets fewer, larger snapshots and
// holds nobody up.
package listen

import (
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/memstore/clock"
	"github.com/firestorex/firestorex/internal/memstore/query"
	"github.com/firestorex/firestorex/internal/memstore/storage"
)

// A Hub tells the open listeners of a store about its commits.
type Hub struct {
	documents *storage.Documents
	compiler  *query.Compiler
	instance  uint64
	locked    func(func(now clock.Instant))
	listeners map[*Listener]struct{} // guarded by the store's mutex
}

// NewHub returns a hub with no listeners. Resume tokens will hold instance, which tells
// them from those of another store. locked must call its argument with the present time,
// holding the mutex that guards documents.
func NewHub(documents *storage.Documents, compiler *query.Compiler, instance uint64, locked func(func(now clock.Instant))) *Hub {
	return &Hub{documents, compiler, instance, locked, map[*Listener]struct{}{}}
}

// Open returns a listener that sends its responses with send. The caller must close it.
func (h *Hub) Open(send func(*pb.ListenResponse) error) *Listener {
	l := &Listener{hub: h, sendToClient: send, wake: make(chan struct{}, 1), targets: map[int32]*target{}}
	h.locked(func(clock.Instant) { h.listeners[l] = struct{}{} })
	return l
}

// Notify tells the listeners of a change. It requires the store's mutex.
func (h *Hub) Notify(c *storage.Change) {
	for l := range h.listeners {
		for _, t := range l.targets {
			if t.noteChange(c) {
				select {
				case l.wake <- struct{}{}:
				default:
				}
			}
		}
	}
}
