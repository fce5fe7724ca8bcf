package write

import (
	"context"
	"errors"
	"io"
	"sync/atomic"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/transport/rpc"
)

// sendOnce sends a call that we can neither repeat nor look into: a pipeline, or an
// RPC that we do not know. Unless it is known to write nothing yet, a lost reply
// leaves it in doubt.
func (w *Writer) sendOnce(ctx context.Context, c rpc.Call) rpc.Stream {
	loop := w.Policy.Loop()
	if c.Method.Is(rpc.Streams) {
		loop = w.Policy.StreamLoop(false)
	}
	c.Timeout = loop.AttemptTimeout(ctx)
	s := w.Next(ctx, c)
	if pipeline, ok := c.Request.(*pb.ExecutePipelineRequest); ok {
		if !rpc.PipelineWrites(pipeline) || rpc.InTransaction(pipeline) && !pipeline.GetAutoCommitTransaction() {
			return s
		}
	}
	return func() (proto.Message, error) {
		reply, err := s()
		if err != nil && !errors.Is(err, io.EOF) && retry.Ambiguous(err) {
			c.Tally.Add(rpc.Unknowns, 1)
			err = retry.Unknown(loop.Final(ctx, err))
		}
		return reply, err
	}
}

// Duplex keeps the contract on a Write stream, or on a stream that we do not know. If
// it breaks while writes are unanswered, its error is ErrOutcomeUnknown.
func Duplex(stream grpc.ClientStream) grpc.ClientStream { return &writeStream{ClientStream: stream} }

type writeStream struct {
	grpc.ClientStream
	unanswered atomic.Int32 // requests that may hold writes
}

func (s *writeStream) SendMsg(m any) error {
	if request, known := m.(*pb.WriteRequest); !known || len(request.GetWrites()) > 0 {
		s.unanswered.Add(1)
	}
	return s.ClientStream.SendMsg(m)
}

func (s *writeStream) RecvMsg(m any) error {
	err := s.ClientStream.RecvMsg(m)
	if reply, _ := m.(*pb.WriteResponse); err == nil && len(reply.GetWriteResults()) > 0 {
		s.unanswered.Add(-1)
	}
	// A refusal answers the oldest request, and the server drops those after it.
	if err != nil && s.unanswered.Load() > 0 && !errors.Is(err, io.EOF) && retry.Ambiguous(err) {
		return retry.Unknown(err)
	}
	return err
}
