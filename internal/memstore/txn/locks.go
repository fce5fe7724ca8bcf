package txn

import (
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/memstore/storage"
)

// Locking follows the wound-wait scheme. A read-write transaction takes a shared lock
// on whatever it reads. A commit waits for the older transactions that have locked what
// it writes. Then, in one step under the store's mutex, it aborts the younger ones and
// applies. So a write needs no lock of its own, reads never wait, and since only the
// younger wait for the older there is no deadlock.

// ErrContention is the answer to a commit that has waited too long for a document.
var ErrContention = status.Error(codes.Aborted, "Too much contention on these documents. Please try again.")

// holders is the set of transactions that hold a lock.
type holders map[*Transaction]struct{}

// A lockTable says which transactions have locked what.
type lockTable struct {
	documents map[string]holders
	ranges    holders // the transactions that have run queries
}

// StartLocking reports whether tx takes locks. If so, and this is its first, it
// gives tx its age: a number that is lower for transactions that locked earlier.
func (m *Manager) StartLocking(tx *Transaction) bool {
	if tx == nil || tx.ReadOnly {
		return false
	}
	if tx.age == 0 {
		m.serial++
		tx.age = m.serial
	}
	return true
}

// NewWriter returns the transaction of a write that is not part of one. It is younger
// than all others, so it waits for their locks.
func (m *Manager) NewWriter() *Transaction {
	tx := &Transaction{}
	m.StartLocking(tx)
	return tx
}

// LockDocument locks a document for tx, unless tx is nil or read-only.
func (m *Manager) LockDocument(tx *Transaction, name string) {
	if !m.StartLocking(tx) {
		return
	}
	if m.locks.documents[name] == nil {
		m.locks.documents[name] = holders{}
	}
	m.locks.documents[name][tx] = struct{}{}
	tx.documents = append(tx.documents, name)
}

// LockRange locks all that a query could return without its limit, as the
// service does. touches reports whether a change concerns that range.
func (m *Manager) LockRange(tx *Transaction, touches func(*storage.Change) bool) {
	if m.StartLocking(tx) {
		m.locks.ranges[tx] = struct{}{}
		tx.ranges = append(tx.ranges, touches)
	}
}

func (t *lockTable) release(tx *Transaction) {
	for _, name := range tx.documents {
		if delete(t.documents[name], tx); len(t.documents[name]) == 0 {
			delete(t.documents, name)
		}
	}
	delete(t.ranges, tx)
	tx.documents, tx.ranges = nil, nil
}

// conflicts returns the transactions that have read what the changes write.
func (t *lockTable) conflicts(changes []*storage.Change) holders {
	found := holders{}
	for _, c := range changes {
		for tx := range t.documents[c.Name] {
			found[tx] = struct{}{}
		}
	}
	for tx := range t.ranges {
		if slices.ContainsFunc(tx.ranges, func(touches func(*storage.Change) bool) bool { return slices.ContainsFunc(changes, touches) }) {
			found[tx] = struct{}{}
		}
	}
	return found
}

// HoldersOf returns the transactions that have read what the changes write.
func (m *Manager) HoldersOf(changes []*storage.Change) []*Transaction {
	return slices.Collect(maps.Keys(m.locks.conflicts(changes)))
}

// FindConflicts returns an older transaction that the writer must wait for or, if
// there is none, the transactions that the write must abort. Nobody waits for an
// optimistic transaction.
func (m *Manager) FindConflicts(writer *Transaction, changes []*storage.Change) (blocker *Transaction, victims []*Transaction) {
	for tx := range m.locks.conflicts(changes) {
		if m.expireIfDue(tx); tx == writer || tx.state != active {
			continue
		}
		if !tx.optimistic && tx.age < writer.age {
			return tx, nil
		}
		victims = append(victims, tx)
	}
	return nil, victims
}
