// Package unique is the step of the transport's chain that keeps two documents of a
// collection from holding the same value in a unique field. Every write of a client
// passes it, whichever route the write took.
//
// The documents themselves are the only record of who holds a value, and a query
// finds the holder. So there is nothing to release when a document is changed or
// deleted, and documents that were written some other way count too.
//
// What a query cannot do is stop another writer between the check and the commit. Each
// value therefore belongs to one of a fixed set of lock documents. A commit that stores
// the value also rewrites that document, on condition that nobody has since the check.
package unique

import (
	"cmp"
	"context"
	"errors"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/transport/rpc"
	"github.com/firestorex/firestorex/internal/transport/write"
	"github.com/firestorex/firestorex/internal/wire"
)

// ErrDuplicate is exported and documented by the root package. It is gRPC's own kind of
// error, so that it also matches the status that the SDK's BulkWriter gives to a job.
var ErrDuplicate = status.Error(codes.AlreadyExists, "firestorex: another document holds the unique value")

var (
	errLockTaken   = errs.Errorf(codes.Aborted, "firestorex: another write took the lock of a unique value")
	errNeedsCommit = errs.Invalid("firestorex: this RPC cannot store a value in a unique field; use Commit or BatchWrite")
)

// A Checker checks the writes that store a value in one of its Fields.
type Checker struct {
	Next   rpc.Handler
	Fields *Fields
	Policy *retry.Policy
	Ramps  *write.Ramps
	Life   *rpc.Lifetime
}

// Handle is the [rpc.Handler].
func (ch *Checker) Handle(ctx context.Context, c rpc.Call) rpc.Stream {
	if ch.Fields.none() {
		return ch.Next(ctx, c)
	}
	switch request := c.Request.(type) {
	case *pb.CommitRequest:
		return rpc.Result(ch.commit(ctx, c, request))
	case *pb.BatchWriteRequest:
		return rpc.Result(ch.batchWrite(ctx, c, request))
	}
	if ch.Fields.AnyClaim(rpc.WritesIn(c.Request)...) {
		return rpc.Result(nil, errNeedsCommit)
	}
	return ch.Next(ctx, c)
}

// commit sends a commit along with the locks of its unique values.
func (ch *Checker) commit(ctx context.Context, c rpc.Call, request *pb.CommitRequest) (*pb.CommitResponse, error) {
	writes := request.GetWrites()
	claims, err := ch.Fields.claims(writes)
	if err != nil {
		return nil, ch.refuse(ctx, c, err)
	}
	if len(claims) == 0 {
		return rpc.OnlyAs[*pb.CommitResponse](ch.Next(ctx, c))
	}
	extra, err := ch.check(ctx, c, claims)
	if err != nil {
		return nil, ch.refuse(ctx, c, err)
	}
	options := *cmp.Or(c.Write, &rpc.WriteOptions{})
	c.Write, options.Lock = &options, wire.Target(extra.locks[0])
	for loop, first := ch.Policy.Loop(), true; ; first = false {
		request = wire.Shallow(request)
		request.Writes = slices.Concat(writes, extra.locks, extra.records)
		reply, commitErr := rpc.OnlyAs[*pb.CommitResponse](ch.Next(ctx, c.With(request)))
		if len(reply.GetWriteResults()) > len(writes) {
			reply.WriteResults = reply.GetWriteResults()[:len(writes)]
		}
		if !mayBePrecondition(commitErr) {
			return reply, commitErr
		}
		if !first {
			if err := loop.Wait(ctx, errLockTaken); err != nil {
				return nil, err
			}
		}
		sent := extra.locks
		if extra, err = ch.check(ctx, c, claims); err != nil {
			return nil, err
		}
		if slices.EqualFunc(sent, extra.locks, samePrecondition) {
			return nil, commitErr // no lock has moved, so the failure is the caller's own
		}
		if rpc.InTransaction(request) {
			return nil, errLockTaken // the failed commit has ended the transaction, so its runner starts another
		}
	}
}

func mayBePrecondition(err error) bool {
	code := status.Code(err)
	return !errors.Is(err, retry.ErrOutcomeUnknown) && (code == codes.FailedPrecondition || code == codes.AlreadyExists || code == codes.NotFound)
}

func samePrecondition(a, b *pb.Write) bool {
	return proto.Equal(a.GetCurrentDocument(), b.GetCurrentDocument())
}

// refuse returns err for a commit that will not be sent. A commit that the server
// refuses ends its transaction, so this does too, unless our own runner will.
func (ch *Checker) refuse(ctx context.Context, c rpc.Call, err error) error {
	if id := rpc.TransactionOf(c.Request); len(id) > 0 && (c.Write == nil || !c.Write.Transaction) {
		request := &pb.RollbackRequest{Database: rpc.DatabaseOf(c.Request), Transaction: id}
		_, _ = rpc.Only(rpc.Helper{Next: ch.Next, For: c}.Start(ctx, rpc.Rollback, request)) // failing that, the server expires it
	}
	return err
}

// Duplex returns a stream of the Write RPC that refuses to store unique values.
func (ch *Checker) Duplex(stream grpc.ClientStream) grpc.ClientStream {
	return checkedStream{stream, ch.Fields}
}

type checkedStream struct {
	grpc.ClientStream
	fields *Fields
}

func (s checkedStream) SendMsg(m any) error {
	if request, ok := m.(proto.Message); ok && s.fields.AnyClaim(rpc.WritesIn(request)...) {
		return errNeedsCommit
	}
	return s.ClientStream.SendMsg(m)
}
