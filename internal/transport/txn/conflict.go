package txn

import (
	"context"
	"hash/maphash"
	"slices"
	"strconv"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/transport/rpc"
)

// This file is an attempt's side of the local locks.

var errGaveWay = status.Error(codes.Aborted, "firestorex: gave way to another transaction that wants the same documents")

// lockLocally waits for the local lock of each name that is contended. Where two
// attempts would wait for each other, one that has not begun lets go and queues again,
// and one that has is aborted, or goes on without the lock if it could not run again.
func (a *Attempt) lockLocally(ctx context.Context, names []string) error {
	locks, h := &a.runner.locks, &a.holder
	if a.options.ReadOnly {
		return nil
	}
	if names = locks.neededAmong(h, names); len(names) == 0 {
		return nil
	}
	h.busy.Lock()
	defer h.busy.Unlock()
	// Leave half of the caller's time for the transaction itself.
	queueing := ctx
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		queueing, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	a.mu.Lock()
	read := sortedSet(a.touched)
	a.mu.Unlock()
	slices.Sort(names)
	for i := 0; i < len(names); i++ {
		if locks.take(queueing, a.runner.Policy, h, names[i], read) {
			continue
		}
		if a.begun() == nil && len(a.beginning) == 0 {
			locks.letGo(h)
			locks.take(queueing, a.runner.Policy, h, names[i], nil)
			i = -1
		} else if !a.isLast() {
			a.noteRead(names[i]) // the next attempt takes it before it reads
			return a.noteFailure(ctx, errGaveWay)
		}
	}
	if ctx.Err() != nil {
		return retry.Ended(ctx, nil)
	}
	return nil
}

// A query's documents are not known until it has locked them on the server, so the
// query itself has a local lock. It counts as written when a document that it returned is.

var queryLockSeed = maphash.MakeSeed()

// queryLockName returns the name of the local lock that equal queries share.
func queryLockName(request *pb.RunQueryRequest) string {
	encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(rpc.WithoutTransaction(request)) // sending it reports the error
	return strconv.FormatUint(maphash.Bytes(queryLockSeed, encoded), 36)
}

// A row is a document that a query returned, and the name of that query's lock.
type row struct{ name, queryLock string }

// rewritten returns the names that the attempt has read and that writes change, sorted.
func (a *Attempt) rewritten(writes []*pb.Write) []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	written := rpc.Targets(writes)
	var names []string
	for _, name := range a.touched {
		if inSet(written, name) {
			names = append(names, name)
		}
	}
	for _, r := range a.rows {
		if inSet(written, r.name) {
			names = append(names, r.queryLock)
		}
	}
	return sortedSet(names)
}
