package memstore

import (
	"context"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/memstore/clock"
	"github.com/firestorex/firestorex/internal/memstore/txn"
	"github.com/firestorex/firestorex/internal/memstore/write"
)

// Commit implements [pb.FirestoreServer].
func (s *Store) Commit(ctx context.Context, req *pb.CommitRequest) (*pb.CommitResponse, error) {
	writes, err := parseRequest(req, req.Database, req.Writes)
	s.mu.Lock()
	defer s.mu.Unlock()
	arrived := s.arrivalTime(writes)
	if len(req.Transaction) == 0 {
		if err != nil {
			return nil, err
		}
		if len(writes) == 0 {
			return &pb.CommitResponse{}, nil // production gives it no commit time
		}
		return s.commit(ctx, nil, writes, arrived)
	}
	tx, txErr := s.transactions.Use(req.Database, req.Transaction)
	if txErr != nil {
		return nil, txErr
	}
	if err == nil && tx.ReadOnly && len(writes) > 0 {
		err = errs.Invalid("Cannot modify entities in a read-only transaction.")
	}
	if err != nil {
		s.transactions.EndCommit(tx, err)
		return nil, err
	}
	res, err := s.commit(ctx, tx, writes, arrived)
	s.transactions.EndCommit(tx, err)
	return res, err
}

// BatchWrite implements [pb.FirestoreServer]. One malformed write fails the
// whole request; otherwise each is a commit of its own.
func (s *Store) BatchWrite(ctx context.Context, req *pb.BatchWriteRequest) (*pb.BatchWriteResponse, error) {
	writes, err := parseRequest(req, req.Database, req.Writes)
	if err != nil {
		return nil, err
	}
	seen := make(map[string]bool, len(writes))
	for _, w := range writes {
		if seen[w.Name] {
			return nil, errs.Invalid("The same document cannot be written more than once in a single request.")
		}
		seen[w.Name] = true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	arrived, res := s.arrivalTime(writes), &pb.BatchWriteResponse{}
	for i := range writes {
		result := &pb.WriteResult{}
		one, err := s.commit(ctx, nil, writes[i:i+1], arrived)
		if err == nil {
			result = one.WriteResults[0]
		}
		res.WriteResults = append(res.WriteResults, result)
		res.Status = append(res.Status, status.New(status.Code(err), status.Convert(err).Message()).Proto())
	}
	return res, nil
}

// arrivalTime returns the time at which a request counts as having arrived. Its server
// timestamps are the millisecond of that time.
//
// In production a commit takes longer than a millisecond, so one that follows
// another gets a later server timestamp. Here it may be quicker, and then waits for
// the next millisecond. Commits that wait together tie, as concurrent ones can in
// production. It requires s.mu, and releases it while it waits.
func (s *Store) arrivalTime(writes []*write.Write) clock.Instant {
	earliest := s.lastServerTimestamp + clock.Millisecond
	if s.tick() < earliest && write.AnySetsServerTimestamp(writes) {
		wait := min(s.clock.Until(earliest), time.Millisecond)
		s.mu.Unlock()
		time.Sleep(wait)
		s.mu.Lock()
		s.tick()
		s.clock.SkipTo(earliest)
	}
	return s.clock.Now()
}

// commit applies writes atomically, in tx unless that is nil. It requires s.mu,
// and releases it while it waits for locks.
func (s *Store) commit(ctx context.Context, tx *txn.Transaction, writes []*write.Write, arrived clock.Instant) (*pb.CommitResponse, error) {
	if tx == nil {
		tx = s.transactions.NewWriter()
	}
	s.transactions.StartLocking(tx)
	serverTimestamp := arrived - arrived%clock.Millisecond
	for {
		b, err := write.Stage(writes, s.documents, s.deployed.Load(), serverTimestamp)
		if err != nil {
			return nil, err
		}
		blocker, victims := s.transactions.FindConflicts(tx, b.Changes)
		if blocker == nil {
			if err := s.load.Admit(b.Changes, s.deployed.Load(), s.clock.Now()); err != nil {
				return nil, err
			}
			if write.AnySetsServerTimestamp(writes) {
				s.lastServerTimestamp = max(s.lastServerTimestamp, serverTimestamp)
			}
			return s.publish(b, victims), nil
		}
		if err := s.waitForLock(ctx, tx, blocker, arrived+lockWait); err != nil {
			return nil, err
		}
		if s.tick(); tx.Err() != nil {
			return nil, tx.Err()
		}
	}
}

// publish gives a batch its commit time and makes it visible. It aborts the victims,
// which are transactions that have read what the batch changes.
func (s *Store) publish(b *write.Batch, victims []*txn.Transaction) *pb.CommitResponse {
	s.transactions.Abort(victims)
	at := s.clock.NextCommitTime()
	b.SetCommitTime(at)
	for _, c := range b.Changes {
		if c.After != c.Before {
			s.documents.Install(c, at)
			s.listeners.Notify(c)
		}
	}
	s.documents.TrimHistory()
	return &pb.CommitResponse{WriteResults: b.Results, CommitTime: at.Proto()}
}

// parseRequest checks the size of a request, and the writes that it holds.
func parseRequest(req proto.Message, database string, list []*pb.Write) ([]*write.Write, error) {
	if err := checkRequestSize(req); err != nil {
		return nil, err
	}
	return write.ParseAll(database, list)
}

// lockWait is how long a commit waits for locks before it gives up.
const lockWait = 20 * clock.Second

// waitForLock releases s.mu until the blocker may have ended, or the writer has.
// It fails once the time giveUp has come.
func (s *Store) waitForLock(ctx context.Context, writer, blocker *txn.Transaction, giveUp clock.Instant) error {
	if s.clock.Now() >= giveUp {
		return txn.ErrContention
	}
	timer := time.NewTimer(time.Duration(min(giveUp, blocker.Deadline())-s.clock.Now()) * time.Microsecond)
	defer timer.Stop()
	moved := s.clockMoved
	s.mu.Unlock()
	defer s.mu.Lock()
	select {
	case <-blocker.Done():
	case <-writer.Done():
	case <-moved:
	case <-timer.C:
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	case <-s.closed.Done():
		return errClosed
	}
	return nil
}
