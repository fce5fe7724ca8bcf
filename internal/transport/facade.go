package transport

import (
	"context"
	"reflect"
	"runtime"
	"sync/atomic"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/transport/read"
	"github.com/firestorex/firestorex/internal/transport/rpc"
	"github.com/firestorex/firestorex/internal/transport/write"
	"github.com/firestorex/firestorex/internal/wire"
)

// A facade presents the chain to generated code as a pool of connections.
// Interceptors would be simpler, but are ignored on a caller's own connection
// and under FIRESTORE_EMULATOR_HOST.
type facade struct {
	t *Transport
	// forSDK is set on the facade under the official client. See sdk.go.
	forSDK bool
	// own is as in [rpc.Call].
	own bool
}

// Conn returns a connection that bypasses the chain.
func (f facade) Conn() *grpc.ClientConn { return f.t.pool.Conn() }

func (f facade) Num() int { return 1 }

func (f facade) Close() error { return f.t.Close() }

func (f facade) Invoke(ctx context.Context, path string, args, reply any, options ...grpc.CallOption) error {
	request, isRequest := args.(proto.Message)
	sample, isReply := reply.(proto.Message)
	if !isRequest || !isReply {
		return status.Errorf(codes.Internal, "firestorex: cannot send a %T for a %T", args, reply)
	}
	return receive(f.start(ctx, rpc.Call{Method: rpc.Unary(path, sample), Request: request, Options: options}), reply)
}

func (f facade) NewStream(ctx context.Context, desc *grpc.StreamDesc, path string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	if m := rpc.Known(path); m != nil {
		return &replyStream{facade: f, ctx: ctx, call: rpc.Call{Method: m, Options: options}}, nil
	}
	// Listen and Write resume by token, which is their caller's business, so they bypass
	// the chain. So does a stream that we do not know, which is treated as one that writes.
	ctx = rpc.WithDatabaseHeader(ctx, f.t.database)
	open := func(ctx context.Context, onSilence func()) (grpc.ClientStream, *rpc.Link, error) {
		return f.t.pool.OpenDuplex(ctx, desc, path, options, onSilence)
	}
	var stream grpc.ClientStream
	var err error
	if path == "/"+pb.Firestore_ServiceDesc.ServiceName+"/Listen" {
		stream, err = read.OpenListener(ctx, f.forSDK, open)
	} else if stream, _, err = open(ctx, nil); err == nil {
		stream = f.t.checker.Duplex(write.Duplex(stream))
	}
	if err != nil {
		return nil, err
	}
	return f.t.reporter.Duplex(ctx, stream, f.own), nil
}

func (f facade) start(ctx context.Context, c rpc.Call) rpc.Stream {
	if f.forSDK {
		return f.t.sendForSDK(ctx, c)
	}
	if c.Method.Is(rpc.Reads) { // its attempts can outlast the call, after which the caller may reuse the request
		c.Request = proto.Clone(c.Request)
	}
	if database := rpc.DatabaseOf(c.Request); database != "" {
		ctx = rpc.WithDatabaseHeader(ctx, database)
	}
	c.Own = f.own
	return f.t.Transactions.Handle(ctx, c)
}

// receive moves the next reply of s into dst.
func receive(s rpc.Stream, dst any) error {
	reply, err := s()
	if err != nil {
		return err
	}
	message, ok := dst.(proto.Message)
	if !ok || reflect.TypeOf(dst) != reflect.TypeOf(reply) {
		return status.Errorf(codes.Internal, "firestorex: cannot receive a %T into a %T", reply, dst)
	}
	wire.Assign(message, reply)
	return nil
}

// A replyStream is a server-streaming call as generated code drives it.
type replyStream struct {
	facade
	ctx     context.Context
	call    rpc.Call
	replies rpc.Stream
	cancel  context.CancelFunc
	carrier *atomic.Pointer[grpc.ClientStream] // of the latest attempt; nil for the SDK, which never asks
}

func (s *replyStream) SendMsg(m any) error {
	request, ok := m.(proto.Message)
	if !ok {
		return status.Errorf(codes.Internal, "firestorex: cannot send a %T", m)
	}
	ctx, c := s.ctx, s.call.With(request)
	if !s.forSDK {
		carrier := new(atomic.Pointer[grpc.ClientStream])
		s.carrier, c.OnStream = carrier, func(stream grpc.ClientStream) { carrier.Store(&stream) }
	}
	if !s.forSDK || c.Method != rpc.BatchGet { // the SDK reads a get to its end
		ctx, s.cancel = context.WithCancel(ctx)
		rpc.CancelWhenDropped(ctx, s, s.cancel)
	}
	s.replies = s.start(ctx, c)
	return nil
}

func (s *replyStream) RecvMsg(m any) error {
	err := receive(s.replies, m)
	if err != nil && s.cancel != nil {
		s.cancel()
	}
	runtime.KeepAlive(s)
	return err
}

func (s *replyStream) CloseSend() error         { return nil }
func (s *replyStream) Context() context.Context { return s.ctx }

func (s *replyStream) Header() (metadata.MD, error) {
	defer runtime.KeepAlive(s)
	if s.carrier == nil || s.carrier.Load() == nil {
		return metadata.MD{}, nil
	}
	return (*s.carrier.Load()).Header()
}

func (s *replyStream) Trailer() metadata.MD {
	if s.carrier == nil || s.carrier.Load() == nil {
		return nil
	}
	return (*s.carrier.Load()).Trailer()
}
