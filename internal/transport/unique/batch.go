package unique

import (
	"cmp"
	"context"
	"errors"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"golang.org/x/sync/errgroup"

	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/transport/rpc"
	"github.com/firestorex/firestorex/internal/transport/write"
	"github.com/firestorex/firestorex/internal/wire"
)

// batchWrite commits each write that stores a unique value by itself, since it needs
// its locks in the same commit, and sends the rest together.
func (ch *Checker) batchWrite(ctx context.Context, c rpc.Call, request *pb.BatchWriteRequest) (*pb.BatchWriteResponse, error) {
	writes := request.GetWrites()
	if !slices.ContainsFunc(writes, func(w *pb.Write) bool { return ch.Fields.AnyClaim(w) }) {
		return rpc.OnlyAs[*pb.BatchWriteResponse](ch.Next(ctx, c))
	}
	options := *cmp.Or(c.Write, &rpc.WriteOptions{})
	results, failures := make([]*pb.WriteResult, len(writes)), make([]error, len(writes))
	rest := wire.Shallow(request)
	rest.Writes = nil
	var restAt []int
	var commits errgroup.Group
	commits.SetLimit(maxParallel)
	for i, w := range writes {
		if !ch.Fields.AnyClaim(w) {
			rest.Writes, restAt = append(rest.Writes, w), append(restAt, i)
			continue
		}
		commits.Go(func() error {
			results[i], failures[i] = ch.commitAlone(ctx, c, w, options.BeforeSend)
			return nil
		})
	}
	if len(restAt) > 0 {
		restCall, restOptions := c.With(rest), options
		restCall.Write, restOptions.Errors = &restOptions, make([]error, len(restAt))
		reply, _ := rpc.OnlyAs[*pb.BatchWriteResponse](ch.Next(ctx, restCall)) // its error is also each write's
		for i, at := range restAt {
			if failures[at] = restOptions.Errors[i]; failures[at] == nil {
				results[at] = reply.GetWriteResults()[i]
			}
		}
	}
	_ = commits.Wait() // their errors are in failures
	copy(options.Errors, failures)
	for i, err := range failures {
		if errors.Is(err, ErrDuplicate) {
			failures[i] = ErrDuplicate // a status matches only with the very same message
		}
	}
	return write.Report(results, failures)
}

// commitAlone commits one write of the BatchWrite c, at the pace of its ramp.
func (ch *Checker) commitAlone(ctx context.Context, c rpc.Call, w *pb.Write, beforeSend func()) (*pb.WriteResult, error) {
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(ch.Life.Context, cancel)()
	if err := ch.Ramps.Of(wire.CollectionID(wire.Target(w))).Wait(waiting, 1); ch.Life.Err() != nil {
		return nil, retry.ErrClosed
	} else if err != nil {
		return nil, retry.Ended(ctx, nil)
	}
	if beforeSend != nil {
		beforeSend()
	}
	reply, err := rpc.Helper{Next: ch.Handle, For: c}.Commit(ctx, w)
	if len(reply.GetWriteResults()) == 0 {
		return nil, err
	}
	return reply.GetWriteResults()[0], err
}
