package memstore

import (
	"context"
	"errors"
	"io"
	"strconv"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/memstore/resource"
)

// serve passes each request of a stream to handle, and calls woken, if there is
// one, for each signal on wake. It returns when the client has finished, either
// function fails, or the store closes.
func serve[T any](ctx context.Context, s *Store, recv func() (T, error), handle func(T) error, wake <-chan struct{}, woken func() error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	requests, failure := make(chan T), make(chan error, 1)
	go func() { // ends with the stream, which is over once its handler returns
		for {
			req, err := recv()
			if err != nil {
				failure <- err
				return
			}
			select {
			case requests <- req:
			case <-ctx.Done():
				return
			}
		}
	}()
	var err error
	for err == nil {
		select {
		case req := <-requests:
			err = handle(req)
		case <-wake:
			err = woken()
		case err = <-failure:
		case <-ctx.Done():
			err = status.FromContextError(ctx.Err()).Err()
		case <-s.closed.Done():
			err = errClosed
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// Write implements [pb.FirestoreServer]. A stream cannot be resumed.
func (s *Store) Write(stream pb.Firestore_WriteServer) error {
	database, replies := "", 0
	return serve(stream.Context(), s, stream.Recv, func(req *pb.WriteRequest) error {
		res := &pb.WriteResponse{StreamToken: strconv.AppendInt(nil, int64(replies), 10)}
		switch replies++; {
		case req.StreamId != "" && database == "":
			return unsupported("Resuming a Write stream")
		case database == "":
			if err := resource.CheckDatabase(req.Database); err != nil {
				return err
			}
			if len(req.Writes) > 0 {
				return errs.Invalid("The first request of a stream must have no writes.")
			}
			database, res.StreamId = req.Database, "0"
		case len(req.Writes) == 0: // only acknowledges earlier replies
			return nil
		default:
			commit, err := s.Commit(stream.Context(), &pb.CommitRequest{Database: database, Writes: req.Writes})
			if err != nil {
				return err
			}
			res.WriteResults, res.CommitTime = commit.WriteResults, commit.CommitTime
		}
		return stream.Send(res)
	}, nil, nil)
}

// Listen implements [pb.FirestoreServer].
func (s *Store) Listen(stream pb.Firestore_ListenServer) error {
	l := s.listeners.Open(stream.Send)
	defer l.Close()
	return serve(stream.Context(), s, stream.Recv, l.Handle, l.Changed(), l.SendSnapshot)
}
