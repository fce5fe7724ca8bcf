package firestoretest

import (
	"context"
	"errors"
	"io"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
)

// An rpc is one call of any kind on its way to the back end. A layer passes on
// a copy with the parts that it wants to intercept replaced.
type rpc struct {
	ctx     context.Context
	method  *method
	request proto.Message                 // the first
	recv    func() (proto.Message, error) // the rest, for a duplex method
	send    func(proto.Message) error
}

// describe returns c as the filters of a fault see it.
func (c rpc) describe() Call {
	md, _ := metadata.FromIncomingContext(c.ctx)
	return Call{Method: c.method.name, Request: c.request, Metadata: md}
}

// A handler serves an rpc and returns its status.
type handler func(rpc) error

// call makes a call of the server's own to h, and drops the reply.
func call(ctx context.Context, h handler, name Method, request proto.Message) error {
	return h(rpc{ctx: ctx, method: methods[name], request: request, send: func(proto.Message) error { return nil }})
}

// handle serves every gRPC call. It records the call in the journal, and passes it
// through the faults and then billing to the back end.
func (s *Server) handle(_ any, stream grpc.ServerStream) error {
	path, _ := grpc.MethodFromServerStream(stream)
	m := methods[Method(strings.TrimPrefix(path, servicePrefix))]
	if m == nil {
		return status.Errorf(codes.Unimplemented, "firestoretest: unknown method %s", path)
	}
	wire, request, err := firstRequest(stream, m)
	if m.duplex && errors.Is(err, io.EOF) {
		return nil // the client closed a stream that it never used
	} else if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	c := rpc{
		ctx:     ctx,
		method:  m,
		request: request,
		send:    func(response proto.Message) error { return stream.SendMsg(response) },
		recv: func() (proto.Message, error) {
			next := m.request.New().Interface()
			return next, stream.RecvMsg(next)
		},
	}

	entry := s.journal.begin(m, wire)
	billed := func(c rpc) error { return bill(c, entry.charge, s.backend.serve) }
	err = withFaults(s.faults.matching(c), billed)(c)
	entry.end(err)
	return err
}

// firstRequest returns a call's request both as it was sent and decoded.
func firstRequest(stream grpc.ServerStream, m *method) ([]byte, proto.Message, error) {
	var raw emptypb.Empty // it knows no field, so it keeps every byte
	if err := stream.RecvMsg(&raw); err != nil {
		return nil, nil, err
	}
	wire := raw.ProtoReflect().GetUnknown()
	request := m.request.New().Interface()
	if err := proto.Unmarshal(wire, request); err != nil {
		return nil, nil, status.Errorf(codes.InvalidArgument, "firestoretest: malformed request: %v", err)
	}
	return wire, request, nil
}
