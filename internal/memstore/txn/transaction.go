// Package txn keeps the transactions of the in-memory Firestore and their locks. It
// says whom a commit must wait for, and leaves the waiting to its caller.
package txn

import (
	"encoding/binary"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/memstore/clock"
	"github.com/firestorex/firestorex/internal/memstore/storage"
)

// A transaction expires when it has not been used for IdleLimit, or
// TotalLimit after it began.
const (
	IdleLimit  = 60 * time.Second
	TotalLimit = 270 * time.Second
)

// expiredText is production's message for a transaction that has ended.
const expiredText = "The referenced transaction has expired or is no longer valid."

// A id is a transaction's ID. It says which store began the transaction and when,
// so that the store can give the right error after it has forgotten the rest.
type id struct {
	Instance, Serial uint64
	Began            clock.Instant
}

type state int

const (
	active state = iota
	committed
	rolledBack
	expired
	aborted // by a write to something that it had read
	failed  // its Commit was refused
)

// err is the answer to a request that uses a transaction in this state.
func (st state) err() error {
	switch st {
	case active:
		return nil
	case aborted:
		return status.Error(codes.Aborted, "Aborted due to cross-transaction contention. This occurs when multiple transactions attempt to access the same data, requiring Firestore to abort at least one in order to enforce serializability.")
	case failed:
		return errs.Invalid(expiredText)
	default:
		return status.Error(codes.Aborted, expiredText)
	}
}

// A Transaction is an open or recently ended transaction. A write outside any has one
// of its own, from [Manager.NewWriter].
type Transaction struct {
	ReadOnly bool
	Snapshot clock.Instant // the time at which a read-only transaction reads

	id         id
	database   string
	state      state
	done       chan struct{}
	lastUsed   clock.Instant
	optimistic bool
	age        uint64                       // lower is older; 0 until the first lock
	documents  []string                     // the names that it has locked
	ranges     []func(*storage.Change) bool // for each of its queries, whether a change touches the range
}

// ID returns the ID that clients know tx by.
func (tx *Transaction) ID() []byte {
	b, _ := binary.Append(nil, binary.BigEndian, tx.id) // fails only for a type of no fixed size
	return b
}

// Err returns nil while tx is active, and afterwards the answer to a request that uses it.
func (tx *Transaction) Err() error { return tx.state.err() }

// Done returns a channel that is closed when tx ends.
func (tx *Transaction) Done() <-chan struct{} { return tx.done }

// Deadline returns when tx expires, unless it is used again.
func (tx *Transaction) Deadline() clock.Instant {
	return min(tx.lastUsed+clock.Instant(IdleLimit.Microseconds()), tx.id.Began+clock.Instant(TotalLimit.Microseconds()))
}
