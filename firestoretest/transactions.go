package firestoretest

import (
	"context"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"
)

// ExpireTransactions ends every open transaction as if its time had run out,
// which frees its locks. It does not move the clock.
//
// A transaction whose first reply was lost is orphaned: its client never learnt
// the ID and cannot end it. As in production, its locks block writers until it
// expires. ExpireTransactions spares a test that wait, on either back end.
func (s *Server) ExpireTransactions() { s.backend.expireTransactions() }

// ReleaseLocks makes the server roll back a transaction at once if f keeps its
// ID from the client. Production does not: there the locks stay until the
// transaction expires. Use it for tests that lose replies at random and cannot
// wait for that.
func (f Fault) ReleaseLocks() Fault {
	inner := f.effect
	if inner == nil {
		return f // Inject refuses the zero value
	}
	f.effect = func(in *Injection, c rpc, next handler) error {
		var begun, delivered []byte
		err := inner(in, noteTransaction(c, &delivered), func(c rpc) error { return next(noteTransaction(c, &begun)) })
		if begun != nil && delivered == nil {
			rollBack(in.server.backend.serve, databaseNameOf(c.request), begun)
		}
		return err
	}
	return f
}

// noteTransaction returns a call that stores in id the ID of a new transaction,
// when it sends a reply that holds one.
func noteTransaction(c rpc, id *[]byte) rpc {
	send := c.send
	c.send = func(response proto.Message) error {
		if begun := transactionIn(response); begun != nil {
			*id = begun
		}
		return send(response)
	}
	return c
}

// transactionIn returns the transaction ID in a request or a response, or nil.
func transactionIn(m proto.Message) []byte {
	if m, ok := m.(interface{ GetTransaction() []byte }); ok && len(m.GetTransaction()) > 0 {
		return m.GetTransaction()
	}
	return nil
}

// beginsTransaction reports whether the first reply to request holds the ID of a
// new transaction.
func beginsTransaction(request proto.Message) bool {
	switch r := request.(type) {
	case *pb.BeginTransactionRequest:
		return true
	case interface{ GetNewTransaction() *pb.TransactionOptions }:
		return r.GetNewTransaction() != nil
	}
	return false
}

// upstreamTimeout bounds the server's own calls to its back end.
const upstreamTimeout = 5 * time.Second

// rollBack ends a transaction. The call meets no faults and is not recorded.
func rollBack(backend handler, database string, id []byte) {
	ctx, cancel := context.WithTimeout(context.Background(), upstreamTimeout)
	defer cancel()
	// It fails only if the transaction, or the back end, is gone already.
	_ = call(ctx, backend, Rollback, &pb.RollbackRequest{Database: database, Transaction: id})
}
