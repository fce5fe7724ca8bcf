package txn

import (
	"encoding/binary"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/hashicorp/golang-lru/v2/simplelru"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/memstore/clock"
	"github.com/firestorex/firestorex/internal/memstore/storage"
)

const (
	// idLifetime is how long after its beginning an ID is recognised.
	idLifetime = 300 * clock.Second
	// The manager remembers the outcome of this many transactions. Older ones count as
	// expired, which gives a Commit the same error as if they had committed.
	endedTransactions = 4096
)

var errUnknownTransaction = errs.Invalid("Invalid transaction.")

// A Manager holds the transactions of a store. It is not safe for concurrent use.
type Manager struct {
	clock               *clock.Clock
	documents           *storage.Documents
	instance            uint64
	optimisticByDefault bool
	serial              uint64 // numbers transactions and their ages
	open                map[id]*Transaction
	ended               *simplelru.LRU[id, *Transaction]
	locks               lockTable
}

// NewManager returns a manager with no transactions. Their IDs will hold instance, which
// tells them from those of another store.
func NewManager(c *clock.Clock, documents *storage.Documents, instance uint64, optimisticByDefault bool) *Manager {
	ended, _ := simplelru.NewLRU[id, *Transaction](endedTransactions, nil) // fails only for a size below 1
	return &Manager{
		clock:               c,
		documents:           documents,
		instance:            instance,
		optimisticByDefault: optimisticByDefault,
		open:                map[id]*Transaction{},
		ended:               ended,
		locks:               lockTable{documents: map[string]holders{}, ranges: holders{}},
	}
}

// Begin starts a transaction.
func (m *Manager) Begin(database string, opts *pb.TransactionOptions, readOnly bool) (tx *Transaction, err error) {
	m.serial++
	mode := opts.GetReadWrite().GetConcurrencyMode()
	tx = &Transaction{
		id:         id{m.instance, m.serial, m.clock.Now()},
		database:   database,
		done:       make(chan struct{}),
		lastUsed:   m.clock.Now(),
		ReadOnly:   readOnly,
		Snapshot:   m.clock.Now(),
		optimistic: mode == pb.TransactionOptions_OPTIMISTIC || m.optimisticByDefault && mode != pb.TransactionOptions_PESSIMISTIC,
	}
	if t := opts.GetReadOnly().GetReadTime(); t != nil {
		if tx.Snapshot, err = m.documents.CheckReadTime(t); err != nil {
			return nil, err
		}
	}
	if id := opts.GetReadWrite().GetRetryTransaction(); len(id) > 0 {
		if tx.age, err = m.endRetriedAttempt(database, id); err != nil {
			return nil, err
		}
	}
	m.open[tx.id] = tx
	return tx, nil
}

// endRetriedAttempt ends the attempt that a transaction retries and returns its age.
// The retry keeps that age, so it becomes the oldest in the end and cannot starve.
func (m *Manager) endRetriedAttempt(database string, raw []byte) (age uint64, err error) {
	if _, err := m.parseID(raw); err != nil {
		return 0, err
	}
	if previous, err := m.find(database, raw); err == nil {
		m.end(previous, rolledBack)
		age, previous.age = previous.age, 0
	}
	return age, nil
}

func (m *Manager) parseID(raw []byte) (id id, err error) {
	if n, err := binary.Decode(raw, binary.BigEndian, &id); err != nil || n != len(raw) || id.Instance != m.instance {
		return id, errUnknownTransaction
	}
	return id, nil
}

// find returns a transaction in any state.
func (m *Manager) find(database string, raw []byte) (*Transaction, error) {
	id, err := m.parseID(raw)
	if err != nil || m.clock.Now()-id.Began > idLifetime {
		return nil, errUnknownTransaction
	}
	tx, ok := m.open[id]
	if !ok {
		if tx, ok = m.ended.Peek(id); !ok {
			return &Transaction{state: expired}, nil
		}
	}
	if tx.database != database {
		return nil, errUnknownTransaction
	}
	m.expireIfDue(tx)
	return tx, nil
}

// Use returns an active transaction and restarts its idle time.
func (m *Manager) Use(database string, raw []byte) (*Transaction, error) {
	tx, err := m.find(database, raw)
	if err != nil {
		return nil, err
	}
	tx.lastUsed = m.clock.Now()
	return tx, tx.state.err()
}

// end releases a transaction, unless it has ended already.
func (m *Manager) end(tx *Transaction, how state) {
	if tx.state != active {
		return
	}
	tx.state = how
	m.locks.release(tx)
	close(tx.done)
	delete(m.open, tx.id)
	m.ended.Add(tx.id, tx)
}

func (m *Manager) expireIfDue(tx *Transaction) {
	if m.clock.Now() >= tx.Deadline() {
		m.end(tx, expired)
	}
}

// Sweep ends the transactions whose time has run out.
func (m *Manager) Sweep() {
	for _, tx := range m.open {
		m.expireIfDue(tx)
	}
}

// Rollback ends the transaction that has the given ID. It fails if that has committed.
func (m *Manager) Rollback(database string, id []byte) error {
	tx, err := m.find(database, id)
	if err != nil {
		return err
	}
	if tx.state == committed {
		return tx.Err()
	}
	m.end(tx, rolledBack)
	return nil
}

// EndCommit ends a transaction whose Commit returned err.
func (m *Manager) EndCommit(tx *Transaction, err error) {
	switch status.Code(err) {
	case codes.OK:
		m.end(tx, committed)
	case codes.InvalidArgument, codes.FailedPrecondition, codes.NotFound, codes.AlreadyExists:
		m.end(tx, failed)
	default:
		m.end(tx, rolledBack)
	}
}

// Abort ends transactions that have read what a commit is about to change.
func (m *Manager) Abort(victims []*Transaction) {
	for _, tx := range victims {
		m.end(tx, aborted)
	}
}

// ExpireAll ends the open transactions of a database as if their time had run out. An
// empty name stands for all databases.
func (m *Manager) ExpireAll(database string) {
	for _, tx := range m.open {
		if database == "" || tx.database == database {
			m.end(tx, expired)
		}
	}
}
