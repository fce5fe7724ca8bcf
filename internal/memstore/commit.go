package memstore

import (
	"context"
	"slices"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/status"
)

// Commit implements [pb.FirestoreServer].
func (s *Store) Commit(ctx context.Context, req *pb.CommitRequest) (*pb.CommitResponse, error) {
	writes, err := parseWrites(req, req.Database, req.Writes)
	s.mu.Lock()
	defer s.mu.Unlock()
	arrived := s.arrive(writes)
	if len(req.Transaction) == 0 {
		if err != nil {
			return nil, err
		}
		if len(writes) == 0 {
			return &pb.CommitResponse{}, nil // production gives it no commit time
		}
		return s.commit(ctx, nil, writes, arrived)
	}
	tx, txErr := s.use(req.Database, req.Transaction)
	if txErr != nil {
		return nil, txErr
	}
	if err == nil && tx.readOnly && len(writes) > 0 {
		err = invalid("Cannot modify entities in a read-only transaction.")
	}
	if err != nil {
		s.end(tx, failed)
		return nil, err
	}
	res, err := s.commit(ctx, tx, writes, arrived)
	s.end(tx, stateAfterCommit(err))
	return res, err
}

// BatchWrite implements [pb.FirestoreServer]. One malformed write fails the
// whole request; otherwise each is a commit of its own.
func (s *Store) BatchWrite(ctx context.Context, req *pb.BatchWriteRequest) (*pb.BatchWriteResponse, error) {
	writes, err := parseWrites(req, req.Database, req.Writes)
	if err != nil {
		return nil, err
	}
	seen := make(map[string]bool, len(writes))
	for _, w := range writes {
		if seen[w.name] {
			return nil, invalid("The same document cannot be written more than once in a single request.")
		}
		seen[w.name] = true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	arrived, res := s.arrive(writes), &pb.BatchWriteResponse{}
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

// arrive returns the time at which a request counts as having arrived. Its server
// timestamps are the millisecond of that time.
//
// In production a commit takes longer than a millisecond, so one that follows
// another gets a later server timestamp. Here it may be quicker, and then waits for
// the next millisecond. Commits that wait together tie, as concurrent ones can in
// production. It requires s.mu, and releases it while it waits.
func (s *Store) arrive(writes []*write) instant {
	earliest := s.lastServerTimestamp + millisecond
	if s.tick() < earliest && slices.ContainsFunc(writes, (*write).setsServerTimestamp) {
		s.mu.Unlock()
		time.Sleep(min(time.UnixMicro(int64(earliest)).Sub(s.now()), time.Millisecond))
		s.mu.Lock()
		s.last = max(s.tick(), earliest)
	}
	return s.last
}

// commit applies writes atomically, in tx unless that is nil. It requires s.mu,
// and releases it while it waits for locks.
func (s *Store) commit(ctx context.Context, tx *transaction, writes []*write, arrived instant) (*pb.CommitResponse, error) {
	if tx == nil {
		tx = &transaction{}
	}
	s.startLocking(tx)
	serverTimestamp := arrived - arrived%millisecond
	for {
		b, err := s.stage(writes, serverTimestamp)
		if err != nil {
			return nil, err
		}
		blocker, victims := s.findConflicts(tx, b.changes)
		if blocker == nil {
			if err := s.load.admit(b.changes, s.deployed.Load().schema, s.last); err != nil {
				return nil, err
			}
			if slices.ContainsFunc(writes, (*write).setsServerTimestamp) {
				s.lastServerTimestamp = max(s.lastServerTimestamp, serverTimestamp)
			}
			return s.publish(b, victims), nil
		}
		if err := s.waitForLock(ctx, tx, blocker, arrived+lockWait); err != nil {
			return nil, err
		}
		if s.tick(); tx.state != active {
			return nil, tx.state.err()
		}
	}
}

// A batch is the effect that a commit would have now.
type batch struct {
	changes []*change
	results []*pb.WriteResult
	written []*version // what each write left
}

func (s *Store) stage(writes []*write, requestTime instant) (*batch, error) {
	b := &batch{}
	byName := map[string]*change{}
	for _, w := range writes {
		c := byName[w.name]
		if c == nil {
			v := s.current(w.name)
			c = &change{name: w.name, before: v, after: v}
			byName[w.name], b.changes = c, append(b.changes, c)
		}
		values, err := w.apply(c, requestTime, s.deployed.Load().schema)
		if err != nil {
			return nil, err
		}
		b.results = append(b.results, &pb.WriteResult{TransformResults: values})
		b.written = append(b.written, c.after)
	}
	return b, nil
}

// publish gives a batch its commit time and makes it visible.
func (s *Store) publish(b *batch, victims []*transaction) *pb.CommitResponse {
	for _, tx := range victims {
		s.end(tx, wounded)
	}
	s.last++
	for i, v := range b.written {
		if v == nil {
			continue
		}
		if v.updated == forever {
			v.created, v.updated = min(v.created, s.last), s.last
		}
		b.results[i].UpdateTime = v.updated.proto()
	}
	for _, c := range b.changes {
		if c.after != c.before {
			s.install(c, s.last)
			s.notify(c)
		}
	}
	s.trimHistory()
	return &pb.CommitResponse{WriteResults: b.results, CommitTime: s.last.proto()}
}
