package txn

import (
	"context"
	"errors"
	"sync"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/readtime"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/transport/rpc"
)

const (
	// firstReadGrace is how long a first read goes on after its caller has left. Only
	// its reply can tell us the ID to roll back, and it may first wait 20 s for a lock.
	firstReadGrace = 25 * time.Second
	// synchronousGrace applies instead on a client whose caller has to wait for the read.
	synchronousGrace = time.Second
	// silentGrace applies instead on a silent connection, which may only be paused. It is
	// the longest that a transaction can hold its locks.
	silentGrace = 270 * time.Second
)

var errNoTransactionID = status.Error(codes.Internal, "firestorex: the server began a transaction without giving its ID")

// startRead starts a read in the attempt's transaction, beginning that if need be.
func (a *Attempt) startRead(ctx context.Context, c rpc.Call) rpc.Stream {
	next := a.runner.Next
	if a.pin != nil { // a fixed snapshot needs no transaction
		return next(readtime.With(ctx, a.pin), c.With(rpc.WithoutTransaction(c.Request)))
	}
	if err := a.lockBeginning(ctx); err != nil {
		return rpc.Result(nil, err)
	}
	// If the reply to a first read is lost, nobody knows the ID under which it holds its
	// locks, and they block every client until they expire. So where replies have been
	// lost of late, the transaction begins with an RPC of its own.
	if a.begun() == nil && c.Method.Is(rpc.Begins) && (a.options.ReadOnly || !a.runner.Policy.Unsteady()) {
		return a.beginWithRead(ctx, c)
	}
	var err error
	if a.begun() == nil {
		err = a.beginSeparately(ctx, c)
	}
	if a.unlockBeginning(); err != nil {
		return rpc.Result(nil, err)
	}
	return next(ctx, c.With(rpc.WithTransaction(c.Request, a.begun())))
}

func (a *Attempt) lockBeginning(ctx context.Context) error {
	select {
	case a.beginning <- struct{}{}:
	case <-a.over:
		return errAttemptOver
	case <-ctx.Done():
		return retry.Ended(ctx, nil)
	}
	select {
	case <-a.over:
		a.unlockBeginning()
		return errAttemptOver
	default:
		return nil
	}
}

func (a *Attempt) unlockBeginning() { <-a.beginning }

func (a *Attempt) mode() *pb.TransactionOptions {
	if a.options.ReadOnly {
		return rpc.ReadOnlyAt(nil)
	}
	return &pb.TransactionOptions{Mode: &pb.TransactionOptions_ReadWrite_{
		ReadWrite: &pb.TransactionOptions_ReadWrite{RetryTransaction: a.previousID},
	}}
}

func (a *Attempt) setServerID(id []byte) {
	if len(id) > 0 {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.serverID = id
	}
}

func (a *Attempt) beginSeparately(ctx context.Context, c rpc.Call) error {
	mode := a.mode()
	if !a.options.ReadOnly && a.previousID == nil {
		mode = nil // the default, which the SDK leaves unsaid too, so its recordings match
	}
	id, err := rpc.Helper{Next: a.runner.Next, For: c}.Begin(readtime.With(ctx, nil), mode)
	a.setServerID(id)
	return err
}

// beginWithRead sends c as the read that begins the transaction, and unlocks the
// beginning when its first reply comes, whether or not the caller asks for it.
//
// Such a read cannot move off a silent connection. The attempt fails instead, so that
// another starts elsewhere, and the read stays to learn the ID to roll back.
func (a *Attempt) beginWithRead(caller context.Context, c rpc.Call) rpc.Stream {
	wanted, giveUp := context.WithCancelCause(caller)
	ctx, cancel := rpc.Outlive(readtime.With(wanted, nil), func() time.Duration {
		switch {
		case a.runner.Synchronous:
			return synchronousGrace
		case errors.Is(context.Cause(wanted), rpc.ErrSilent):
			return silentGrace
		default:
			return firstReadGrace
		}
	})
	c.Caller = wanted
	var once sync.Once // decides between the first reply and silence
	if !a.isLast() && !a.runner.Synchronous {
		c.OnSilence = func() { once.Do(func() { giveUp(rpc.ErrSilent) }) }
	}
	answered := make(chan rpc.Stream, 1)
	a.runner.Life.Go(func() {
		defer a.unlockBeginning()
		s := a.runner.Next(ctx, c.With(rpc.WithNewTransaction(c.Request, a.mode())))
		first, err := s()
		once.Do(func() {})
		if err == nil && len(rpc.TransactionOf(first)) == 0 {
			err = errNoTransactionID
		}
		a.setServerID(rpc.TransactionOf(first))
		answered <- afterFirst(wanted, func() { cancel(); giveUp(nil) }, first, err, s)
	})
	var replies rpc.Stream
	return func() (reply proto.Message, err error) {
		if replies == nil {
			select {
			case replies = <-answered:
			case <-wanted.Done():
				if caller.Err() == nil && !errors.Is(context.Cause(wanted), rpc.ErrSilent) {
					replies = <-answered // the read itself has failed
					break
				}
				replies = rpc.Result(nil, status.Error(codes.Canceled, context.Canceled.Error()))
			}
		}
		if reply, err = replies(); status.Code(err) == codes.Canceled {
			if caller.Err() != nil {
				return nil, retry.Ended(caller, nil)
			}
			if errors.Is(context.Cause(wanted), rpc.ErrSilent) {
				return nil, rpc.ErrSilent
			}
		}
		return reply, err
	}
}

// afterFirst returns the replies of a first read without the one that only holds the
// ID, which the SDK's Get rejects. From here the read ends when it is no longer wanted.
func afterFirst(wanted context.Context, release func(), first proto.Message, err error, s rpc.Stream) rpc.Stream {
	if err != nil {
		release()
		return rpc.Result(nil, err)
	}
	if get, ok := first.(*pb.BatchGetDocumentsResponse); !ok || get.GetResult() != nil {
		s = rpc.Prepend(first, s)
	}
	stop := context.AfterFunc(wanted, release)
	return func() (proto.Message, error) {
		reply, err := s()
		if err != nil {
			stop()
			release()
		}
		return reply, err
	}
}
