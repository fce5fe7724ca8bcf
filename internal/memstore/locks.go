package memstore

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Locking is wound-wait. A read-write transaction shares a lock on whatever it
// reads. A commit waits for the older holders of what it writes, then aborts the
// younger ones and applies, all under the store's mutex. So exclusive locks are
// never seen held, reads never wait, and waits cannot form a cycle.

const lockWait = 20 * second

var errContention = status.Error(codes.Aborted, "Too much contention on these documents. Please try again.")

type holders map[*transaction]struct{}

type lockTable struct {
	documents map[string]holders
	ranges    holders // the transactions that have run queries
}

// startLocking reports whether tx takes locks. If so, and this is its first, it
// gives tx its age: a number that is lower for transactions that locked earlier.
func (s *Store) startLocking(tx *transaction) bool {
	if tx == nil || tx.readOnly {
		return false
	}
	if tx.age == 0 {
		s.serial++
		tx.age = s.serial
	}
	return true
}

func (s *Store) lockDocument(tx *transaction, name string) {
	if !s.startLocking(tx) {
		return
	}
	if s.locks.documents[name] == nil {
		s.locks.documents[name] = holders{}
	}
	s.locks.documents[name][tx] = struct{}{}
	tx.documents = append(tx.documents, name)
}

// lockRange locks all that a query could return without its limit, as the
// service does.
func (s *Store) lockRange(tx *transaction, p *plan) {
	if s.startLocking(tx) {
		s.locks.ranges[tx] = struct{}{}
		tx.ranges = append(tx.ranges, p)
	}
}

func (t *lockTable) release(tx *transaction) {
	for _, name := range tx.documents {
		if delete(t.documents[name], tx); len(t.documents[name]) == 0 {
			delete(t.documents, name)
		}
	}
	delete(t.ranges, tx)
	tx.documents, tx.ranges = nil, nil
}

// conflicts returns the transactions that have read what the changes write.
func (t *lockTable) conflicts(changes []*change) holders {
	found := holders{}
	for _, c := range changes {
		for tx := range t.documents[c.name] {
			found[tx] = struct{}{}
		}
	}
	for tx := range t.ranges {
		if slices.ContainsFunc(tx.ranges, func(p *plan) bool { return slices.ContainsFunc(changes, p.affectedBy) }) {
			found[tx] = struct{}{}
		}
	}
	return found
}

// findConflicts returns an older transaction that the writer must wait for or, if
// there is none, the transactions that the write must abort. Nobody waits for an
// optimistic transaction.
func (s *Store) findConflicts(writer *transaction, changes []*change) (blocker *transaction, victims []*transaction) {
	for tx := range s.locks.conflicts(changes) {
		if s.expire(tx); tx == writer || tx.state != active {
			continue
		}
		if !tx.optimistic && tx.age < writer.age {
			return tx, nil
		}
		victims = append(victims, tx)
	}
	return nil, victims
}

// waitForLock releases s.mu until the blocker may have ended, or the writer has.
// It fails once the time giveUp has come.
func (s *Store) waitForLock(ctx context.Context, writer, blocker *transaction, giveUp instant) error {
	if s.last >= giveUp {
		return errContention
	}
	timer := time.NewTimer(time.Duration(min(giveUp, blocker.deadline())-s.last) * time.Microsecond)
	defer timer.Stop()
	moved := s.moved
	s.mu.Unlock()
	defer s.mu.Lock()
	select {
	case <-blocker.done:
	case <-writer.done:
	case <-moved:
	case <-timer.C:
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	case <-s.closed.Done():
		return errClosed
	}
	return nil
}
