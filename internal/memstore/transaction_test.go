package memstore_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/firestorex/firestorex/internal/memstore"
)

// direct is a client that calls a store with no network between, so that
// testing/synctest can tell when a commit is waiting for a lock.
type direct struct {
	pb.FirestoreClient
	store *memstore.Store
}

func (d direct) Commit(ctx context.Context, req *pb.CommitRequest, _ ...grpc.CallOption) (*pb.CommitResponse, error) {
	return d.store.Commit(ctx, req)
}

// inBubble runs f on a fake clock that passes whenever every goroutine waits.
func inBubble(t *testing.T, f func(t *testing.T, b *backend)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		jumped := &atomic.Int64{}
		store := memstore.New(memstore.Options{Now: func() time.Time {
			return time.Now().Add(time.Duration(jumped.Load()) * time.Microsecond)
		}})
		f(t, &backend{FirestoreClient: direct{store: store}, t: t, ctx: t.Context(), database: "projects/p/databases/d", store: store, clock: jumped})
	})
}

func (b *backend) begin(opts *pb.TransactionOptions) []byte {
	b.t.Helper()
	res, err := b.store.BeginTransaction(b.ctx, &pb.BeginTransactionRequest{Database: b.database, Options: opts})
	b.ok(err)
	return res.Transaction
}

func (b *backend) rollback(tx []byte) error {
	return errOf(b.store.Rollback(b.ctx, &pb.RollbackRequest{Database: b.database, Transaction: tx}))
}

// A sink is the server's side of a stream.
type sink[T any] struct {
	grpc.ServerStream
	ctx  context.Context
	send func(*T)
}

func (s sink[T]) Context() context.Context { return s.ctx }

func (s sink[T]) Send(res *T) error {
	if s.send != nil {
		s.send(res)
	}
	return nil
}

// readIn reads a document in a transaction and reports whether it exists.
func (b *backend) readIn(tx []byte, path string) (exists bool, err error) {
	err = b.store.BatchGetDocuments(&pb.BatchGetDocumentsRequest{
		Database: b.database, Documents: []string{b.name(path)},
		ConsistencySelector: &pb.BatchGetDocumentsRequest_Transaction{Transaction: tx},
	}, sink[pb.BatchGetDocumentsResponse]{ctx: b.ctx, send: func(res *pb.BatchGetDocumentsResponse) { exists = res.GetFound() != nil }})
	return exists, err
}

// holding begins a transaction that has read a document.
func (b *backend) holding(opts *pb.TransactionOptions, path string) []byte {
	b.t.Helper()
	tx := b.begin(opts)
	b.ok(errOf(b.readIn(tx, path)))
	return tx
}

type result struct {
	*pb.CommitResponse
	err error
}

// blocked starts a commit and checks that it has to wait.
func (b *backend) blocked(tx []byte, w *pb.Write) <-chan result {
	b.t.Helper()
	done := make(chan result, 1)
	go func() {
		res, err := b.commit(tx, w)
		done <- result{res, err}
	}()
	if synctest.Wait(); len(done) > 0 {
		b.t.Fatalf("the commit did not wait: %v", <-done)
	}
	return done
}

func TestOlderWoundsYounger(t *testing.T) {
	inBubble(t, func(t *testing.T, b *backend) {
		began := time.Now()
		younger := b.begin(nil) // age starts at the first lock, not here
		older := b.holding(nil, "c/a")
		b.ok(errOf(b.readIn(younger, "c/a")))
		waiting := b.blocked(younger, b.set("c/a", "by", "younger"))
		b.ok(errOf(b.commit(older, b.set("c/a", "by", "older"))))
		b.fails((<-waiting).err, codes.Aborted, "cross-transaction contention")
		equal(t, time.Since(began), 0)

		newcomer := b.holding(nil, "c/a")
		retry := b.holding(readWrite(younger), "c/a") // inherits the age
		b.ok(errOf(b.commit(retry, b.set("c/a", "by", "retry"))))
		b.fails(errOf(b.readIn(newcomer, "c/b")), codes.Aborted, "cross-transaction contention")
		b.ok(b.rollback(newcomer))
	})
}

func TestWaiterGivesUpAndHolderKeepsItsLock(t *testing.T) {
	inBubble(t, func(t *testing.T, b *backend) {
		began := time.Now()
		holder := b.holding(nil, "c/a")
		b.fails((<-b.blocked(nil, b.set("c/a"))).err, codes.Aborted, "Too much contention")
		equal(t, time.Since(began), 20*time.Second)
		b.ok(errOf(b.commit(holder, b.set("c/a"))))
	})
}

func TestWaitEndsWithContextOrStore(t *testing.T) {
	inBubble(t, func(_ *testing.T, b *backend) {
		b.holding(nil, "c/a")
		waiting := b.blocked(nil, b.set("c/a"))
		var cancel context.CancelFunc
		b.ctx, cancel = context.WithTimeout(b.ctx, time.Second)
		defer cancel()
		b.fails((<-b.blocked(nil, b.set("c/a"))).err, codes.DeadlineExceeded, "")
		b.store.Close()
		b.fails((<-waiting).err, codes.Unavailable, "")
	})
}

func TestExpiryFreesLocks(t *testing.T) {
	inBubble(t, func(t *testing.T, b *backend) {
		began := time.Now()
		idle := b.holding(nil, "c/a")
		time.Sleep(50 * time.Second)
		b.ok((<-b.blocked(nil, b.set("c/a"))).err)
		equal(t, time.Since(began), 60*time.Second)
		b.fails(errOf(b.commit(idle)), codes.Aborted, "transaction has expired")

		b.holding(nil, "c/a")
		waiting := b.blocked(nil, b.set("c/a"))
		b.advance(61 * time.Second)
		b.ok((<-waiting).err)
		equal(t, time.Since(began), 60*time.Second) // the jump alone woke it
	})
}

func TestBusyTransactionExpiresToo(t *testing.T) {
	inBubble(t, func(_ *testing.T, b *backend) {
		tx := b.begin(nil)
		for range 5 {
			time.Sleep(53 * time.Second)
			b.ok(errOf(b.readIn(tx, "c/a")))
		}
		time.Sleep(5 * time.Second)
		b.fails(errOf(b.readIn(tx, "c/a")), codes.Aborted, "transaction has expired")
		time.Sleep(31 * time.Second)
		b.fails(errOf(b.commit(tx)), codes.InvalidArgument, "Invalid transaction")
	})
}

func TestEndedTransactions(t *testing.T) {
	inBubble(t, func(_ *testing.T, b *backend) {
		const gone = "transaction has expired or is no longer valid"
		tx := b.begin(nil)
		b.ok(errOf(b.commit(tx, b.set("c/a"))))
		b.fails(errOf(b.commit(tx, b.set("c/a"))), codes.Aborted, gone)
		b.fails(b.rollback(tx), codes.Aborted, gone)

		tx = b.begin(nil)
		b.ok(b.rollback(tx))
		b.ok(b.rollback(tx))
		b.fails(errOf(b.commit(tx)), codes.Aborted, gone)

		tx = b.holding(nil, "c/a")
		create := b.set("c/a")
		create.CurrentDocument = &pb.Precondition{ConditionType: &pb.Precondition_Exists{}}
		b.fails(errOf(b.commit(tx, create)), codes.AlreadyExists, "")
		b.fails(errOf(b.commit(tx)), codes.InvalidArgument, gone)
		b.write(b.delete("c/a")) // its lock is free

		tx = b.begin(nil)
		b.database = "projects/p/databases/other"
		b.fails(errOf(b.commit(tx)), codes.InvalidArgument, "Invalid transaction")
	})
}

func TestQueryLocksItsRange(t *testing.T) {
	inBubble(t, func(_ *testing.T, b *backend) {
		b.write(b.set("c/a", "n", 1), b.set("c/b", "n", 2))
		q := from("c", "n")
		q.Where, q.Limit = where("n", pb.StructuredQuery_FieldFilter_GREATER_THAN, 0), wrapperspb.Int32(1)
		tx, req := b.begin(nil), b.query(q, nil)
		req.ConsistencySelector = &pb.RunQueryRequest_Transaction{Transaction: tx}
		b.ok(b.store.RunQuery(req, sink[pb.RunQueryResponse]{ctx: b.ctx}))

		b.write(b.set("c/outside", "n", -1), b.set("c/a/c/nested", "n", 1), b.set("d/a", "n", 1))
		entering, leaving := b.blocked(nil, b.set("c/past-the-limit", "n", 9)), b.blocked(nil, b.set("c/a", "n", -1))
		b.ok(b.rollback(tx))
		b.ok((<-entering).err)
		b.ok((<-leaving).err)
	})
}

func TestReadOnlyAndOptimisticHoldNobodyUp(t *testing.T) {
	inBubble(t, func(t *testing.T, b *backend) {
		readOnly := b.holding(&pb.TransactionOptions{Mode: &pb.TransactionOptions_ReadOnly_{ReadOnly: &pb.TransactionOptions_ReadOnly{}}}, "c/a")
		opts := readWrite(nil)
		opts.GetReadWrite().ConcurrencyMode = pb.TransactionOptions_OPTIMISTIC
		optimistic := b.holding(opts, "c/a")
		b.write(b.set("c/a"))

		exists, err := b.readIn(readOnly, "c/a")
		b.ok(err)
		equal(t, exists, false)
		b.fails(errOf(b.commit(readOnly, b.set("c/b"))), codes.InvalidArgument, "read-only")
		b.fails(errOf(b.commit(optimistic, b.set("c/b"))), codes.Aborted, "contention")
	})
}

func TestTransactionOfAClientThatGaveUpKeepsItsLocks(t *testing.T) {
	inBubble(t, func(_ *testing.T, b *backend) {
		req := &pb.BatchGetDocumentsRequest{
			Database: b.database, Documents: []string{b.name("c/a")},
			ConsistencySelector: &pb.BatchGetDocumentsRequest_NewTransaction{NewTransaction: readWrite(nil)},
		}
		cancelled, cancel := context.WithCancel(b.ctx)
		cancel()
		b.ok(b.store.BatchGetDocuments(req, sink[pb.BatchGetDocumentsResponse]{ctx: cancelled}))
		b.fails(errOf(b.commit(nil, b.delete("c/a"))), codes.Aborted, "Too much contention")
		b.store.ExpireTransactions()
		b.write(b.set("c/a"))
	})
}

func TestServerTimestampPrecedesCommit(t *testing.T) {
	inBubble(t, func(t *testing.T, b *backend) {
		time.Sleep(1500 * time.Microsecond)
		arrived := time.Now()
		holder := b.holding(nil, "c/a")
		w := b.set("c/a")
		w.UpdateTransforms = []*pb.DocumentTransform_FieldTransform{{
			FieldPath:     "at",
			TransformType: &pb.DocumentTransform_FieldTransform_SetToServerValue{SetToServerValue: pb.DocumentTransform_FieldTransform_REQUEST_TIME},
		}}
		waiting := b.blocked(nil, w)
		time.Sleep(3 * time.Second)
		b.ok(b.rollback(holder))
		res := <-waiting
		b.ok(res.err)
		equal(t, res.WriteResults[0].TransformResults[0].GetTimestampValue().AsTime(), arrived.Truncate(time.Millisecond).UTC())
		equal(t, res.CommitTime.AsTime().Sub(arrived).Truncate(time.Second), 3*time.Second)
	})
}

func TestWriteThatChangesNothingKeepsUpdateTime(t *testing.T) {
	inBubble(t, func(t *testing.T, b *backend) {
		first := b.write(b.set("c/a", "n", 1, "m", object("x", 1, "y", 2)))
		res, err := b.commit(nil, b.set("c/a", "n", 1, "m", object("x", 1, "y", 2)))
		b.ok(err)
		equal(t, proto.Equal(res.WriteResults[0].UpdateTime, first), true)
		res, err = b.commit(nil, b.set("c/a", "n", 1.0, "m", object("x", 1, "y", 2)))
		b.ok(err)
		equal(t, proto.Equal(res.WriteResults[0].UpdateTime, res.CommitTime), true)
	})
}
