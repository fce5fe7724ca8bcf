package conn

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/transport/rpc"
)

// largeRequest is the size from which a request may take seconds to send on a slow link.
const largeRequest = 16 << 10

var serverStream = &grpc.StreamDesc{ServerStreams: true}

// Send makes one attempt at a call, on one connection.
func (p *Pool) Send(ctx context.Context, c rpc.Call) rpc.Stream {
	l, err := p.take(false)
	if err != nil {
		return rpc.Result(nil, err)
	}
	if c.OnLink != nil {
		c.OnLink(&l.Link)
	}
	s := &slot{link: l}
	if request, onSilence := c.Request, c.OnSilence; onSilence != nil && p.dial != nil {
		s.stopSilence = context.AfterFunc(l.alive.Load().Context, func() {
			if proto.Size(request) < largeRequest {
				onSilence()
			}
		})
	}
	options := append(make([]grpc.CallOption, 0, len(c.Options)+2), c.Options...)
	if l.intercepted {
		c.Request, c.OneReply = rpc.Unpacked(c.Request), false
	} else if c.Packed {
		options = append(options, packedDocuments)
	}
	if c.OneReply || !c.Method.Is(rpc.Streams) {
		defer s.release()
		return rpc.Result(l.invoke(ctx, c, options))
	}
	stream, err := s.open(ctx, serverStream, c.Method.Path, options)
	if err != nil {
		return rpc.Result(nil, err)
	}
	if c.OnStream != nil {
		c.OnStream(stream)
	}
	if err := stream.SendMsg(c.Request); err != nil && !errors.Is(err, io.EOF) {
		s.release()
		return rpc.Result(nil, retry.Unencodable(err))
	}
	_ = stream.CloseSend() // it does nothing on the wire, but interceptors expect it
	method := c.Method
	return func() (proto.Message, error) {
		reply := method.NewReply()
		l.waiting.Add(1)
		err := stream.RecvMsg(reply)
		l.waiting.Add(-1)
		if l.Replies.Add(1); err != nil {
			s.release()
			return nil, err
		}
		return reply, nil
	}
}

func (l *link) invoke(ctx context.Context, c rpc.Call, options []grpc.CallOption) (proto.Message, error) {
	proof := sendProof{intercepted: l.intercepted}
	reply := c.Method.NewReply()
	l.waiting.Add(1)
	err := l.conn.Invoke(ctx, c.Method.Path, c.Request, reply, proof.addTo(options)...)
	l.waiting.Add(-1)
	l.Replies.Add(1)
	if got, ok := reply.(*pb.BatchGetDocumentsResponse); err == nil || ok && got.GetResult() != nil {
		return reply, nil // the answer came, however its stream ended
	}
	if err = retry.Unencodable(err); proof.unsent() {
		return nil, l.unsent(err)
	}
	return nil, err
}

// A sendProof finds out whether a unary call that failed had left the process. gRPC tells
// that through the call's options, which an interceptor may not have passed on.
type sendProof struct {
	intercepted bool
	peer        peer.Peer
	passedOn    atomic.Bool
}

func (p *sendProof) addTo(options []grpc.CallOption) []grpc.CallOption {
	if p.intercepted {
		options = append(options, grpc.OnFinish(func(error) { p.passedOn.Store(true) }))
	}
	return append(options, grpc.Peer(&p.peer))
}

func (p *sendProof) unsent() bool { return p.peer.Addr == nil && (!p.intercepted || p.passedOn.Load()) }

// OpenDuplex opens a stream that goes both ways, such as a listener, and tells which
// connection carries it. onSilence, unless nil, is called if that goes silent.
func (p *Pool) OpenDuplex(ctx context.Context, desc *grpc.StreamDesc, path string, options []grpc.CallOption, onSilence func()) (grpc.ClientStream, *rpc.Link, error) {
	l, err := p.take(p.dial != nil)
	if err != nil {
		return nil, nil, err
	}
	s := &slot{link: l}
	if onSilence != nil {
		s.stopSilence = context.AfterFunc(l.alive.Load().Context, onSilence)
	}
	options = slices.Clip(options)
	if !l.intercepted && slices.ContainsFunc(options, func(o grpc.CallOption) bool { return o == rpc.PackedReplies{} }) {
		options = append(options, packedDocuments)
	}
	stream, err := s.open(ctx, desc, path, options)
	return stream, &l.Link, err
}

// open starts the stream that s was taken for.
func (s *slot) open(ctx context.Context, desc *grpc.StreamDesc, path string, options []grpc.CallOption) (grpc.ClientStream, error) {
	stream, err := s.link.conn.NewStream(context.WithValue(ctx, slotKey{}, s), desc, path, append(options, grpc.OnFinish(func(error) { s.release() }))...)
	if err != nil {
		s.release()
		return nil, s.link.unsent(err)
	}
	return stream, nil
}

// unsent returns the error of a call that got no connection. Our retries are
// paced already, so gRPC's longer wait between reconnections would only add to them.
func (l *link) unsent(err error) error {
	if single, ok := l.conn.(singleConn); ok && status.Code(err) == codes.Unavailable {
		l.reconnect.Do(single.ResetConnectBackoff)
	}
	return retry.Unsent(err)
}

// packedDocuments makes gRPC leave the documents in a call's replies packed.
var packedDocuments = grpc.ForceCodecV2(packedCodec{encoding.GetCodecV2(protocodec.Name)})

type packedCodec struct{ encoding.CodecV2 }

// Name is empty so that the content type stays application/grpc.
func (packedCodec) Name() string { return "" }

func (c packedCodec) Unmarshal(data mem.BufferSlice, v any) error {
	reply, ok := v.(proto.Message)
	if !ok {
		return c.CodecV2.Unmarshal(data, v)
	}
	return rpc.UnmarshalPacked(data.Materialize(), reply)
}
