package memstore

import (
	"context"
	"encoding/binary"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
)

// A transaction expires when it has not been used for TransactionIdleLimit, or
// TransactionTotalLimit after it began.
const (
	TransactionIdleLimit  = 60 * time.Second
	TransactionTotalLimit = 270 * time.Second
)

const (
	idleLimit  = instant(TransactionIdleLimit / time.Microsecond)
	totalLimit = instant(TransactionTotalLimit / time.Microsecond)
	// idLifetime is how long after its beginning an ID is recognised.
	idLifetime = 300 * second
	// endedTransactions is for how many transactions the store remembers how they
	// ended. Older ones count as expired, which gives the same error as committed.
	endedTransactions = 4096

	expiredText = "The referenced transaction has expired or is no longer valid."
)

var errUnknownTransaction = invalid("Invalid transaction.")

// A txID is a transaction's ID. It says which store began the transaction and when,
// so that the store can give the right error after it has forgotten the rest.
type txID struct {
	Instance, Serial uint64
	Began            instant
}

func (id txID) bytes() []byte {
	b, _ := binary.Append(nil, binary.BigEndian, id) // fails only for a type of no fixed size
	return b
}

type txState int

const (
	active txState = iota
	committed
	rolledBack
	expired
	wounded // aborted by a conflicting write
	failed  // its Commit was refused
)

// err is the answer to a request that uses a transaction in this state.
func (st txState) err() error {
	switch st {
	case active:
		return nil
	case wounded:
		return status.Error(codes.Aborted, "Aborted due to cross-transaction contention. This occurs when multiple transactions attempt to access the same data, requiring Firestore to abort at least one in order to enforce serializability.")
	case failed:
		return invalid(expiredText)
	default:
		return status.Error(codes.Aborted, expiredText)
	}
}

type transaction struct {
	id         txID
	database   string
	state      txState
	done       chan struct{} // closed when it stops being active
	used       instant
	readOnly   bool
	snapshot   instant // of a read-only transaction
	optimistic bool
	age        uint64 // lower is older; 0 until the first lock
	documents  []string
	ranges     []*plan
}

func (tx *transaction) deadline() instant { return min(tx.used+idleLimit, tx.id.Began+totalLimit) }

// BeginTransaction implements [pb.FirestoreServer].
func (s *Store) BeginTransaction(_ context.Context, req *pb.BeginTransactionRequest) (*pb.BeginTransactionResponse, error) {
	if err := checkDatabase(req.Database); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tick()
	tx, err := s.begin(req.Database, req.Options, req.Options.GetReadOnly() != nil)
	if err != nil {
		return nil, err
	}
	return &pb.BeginTransactionResponse{Transaction: tx.id.bytes()}, nil
}

// Rollback implements [pb.FirestoreServer].
func (s *Store) Rollback(_ context.Context, req *pb.RollbackRequest) (*emptypb.Empty, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tick()
	tx, err := s.find(req.Database, req.Transaction)
	if err != nil {
		return nil, err
	}
	if tx.state == committed {
		return nil, committed.err()
	}
	s.end(tx, rolledBack)
	return &emptypb.Empty{}, nil
}

func (s *Store) begin(database string, opts *pb.TransactionOptions, readOnly bool) (tx *transaction, err error) {
	s.serial++
	mode := opts.GetReadWrite().GetConcurrencyMode()
	tx = &transaction{
		id:         txID{s.instance, s.serial, s.last},
		database:   database,
		done:       make(chan struct{}),
		used:       s.last,
		readOnly:   readOnly,
		snapshot:   s.last,
		optimistic: mode == pb.TransactionOptions_OPTIMISTIC || s.enterprise && mode != pb.TransactionOptions_PESSIMISTIC,
	}
	if t := opts.GetReadOnly().GetReadTime(); t != nil {
		if tx.snapshot, err = s.checkReadTime(t); err != nil {
			return nil, err
		}
	}
	if id := opts.GetReadWrite().GetRetryTransaction(); len(id) > 0 {
		if tx.age, err = s.endRetriedAttempt(database, id); err != nil {
			return nil, err
		}
	}
	s.open[tx.id] = tx
	return tx, nil
}

// endRetriedAttempt ends the attempt that a transaction retries and returns its age.
// The retry keeps that age, so it becomes the oldest in the end and cannot starve.
func (s *Store) endRetriedAttempt(database string, raw []byte) (age uint64, err error) {
	if _, err := s.parseID(raw); err != nil {
		return 0, err
	}
	if previous, err := s.find(database, raw); err == nil {
		s.end(previous, rolledBack)
		age, previous.age = previous.age, 0
	}
	return age, nil
}

func (s *Store) parseID(raw []byte) (id txID, err error) {
	if n, err := binary.Decode(raw, binary.BigEndian, &id); err != nil || n != len(raw) || id.Instance != s.instance {
		return id, errUnknownTransaction
	}
	return id, nil
}

// find returns a transaction in any state.
func (s *Store) find(database string, raw []byte) (*transaction, error) {
	id, err := s.parseID(raw)
	if err != nil || s.last-id.Began > idLifetime {
		return nil, errUnknownTransaction
	}
	tx, ok := s.open[id]
	if !ok {
		if tx, ok = s.ended.Peek(id); !ok {
			return &transaction{state: expired}, nil
		}
	}
	if tx.database != database {
		return nil, errUnknownTransaction
	}
	s.expire(tx)
	return tx, nil
}

// use returns an active transaction and restarts its idle time.
func (s *Store) use(database string, raw []byte) (*transaction, error) {
	tx, err := s.find(database, raw)
	if err != nil {
		return nil, err
	}
	tx.used = s.last
	return tx, tx.state.err()
}

// end releases a transaction, unless it has ended already.
func (s *Store) end(tx *transaction, how txState) {
	if tx.state != active {
		return
	}
	tx.state = how
	s.locks.release(tx)
	close(tx.done)
	delete(s.open, tx.id)
	s.ended.Add(tx.id, tx)
}

func (s *Store) expire(tx *transaction) {
	if s.last >= tx.deadline() {
		s.end(tx, expired)
	}
}

// ExpireTransactions ends every open transaction as if its time had run out.
func (s *Store) ExpireTransactions() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, tx := range s.open {
		s.end(tx, expired)
	}
}

func (s *Store) sweepTransactions() {
	for _, tx := range s.open {
		s.expire(tx)
	}
}

// stateAfterCommit returns the state in which a Commit that ended with err leaves its
// transaction.
func stateAfterCommit(err error) txState {
	switch status.Code(err) {
	case codes.OK:
		return committed
	case codes.InvalidArgument, codes.FailedPrecondition, codes.NotFound, codes.AlreadyExists:
		return failed
	default:
		return rolledBack
	}
}
