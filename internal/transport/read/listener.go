package read

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/transport/rpc"
)

// listenerSilence is how long a listener may hear nothing. The service sends a
// healthy one a heartbeat more often, and Google's Node client has the same bound.
const listenerSilence = 2 * time.Minute

// errListenerSilent has a code on which the SDK opens the listener again, from its resume token.
var errListenerSilent = status.Error(codes.Unavailable, "firestorex: the listener went silent")

// OpenListener opens a Listen stream with open, and ends it with UNAVAILABLE when it or
// its connection has gone silent. The stream is freed once nobody can read it any more:
// when it is unreachable or, with endOnClose, at CloseSend, which is all that the SDK's Stop does.
func OpenListener(ctx context.Context, endOnClose bool, open func(ctx context.Context, onSilence func()) (grpc.ClientStream, *rpc.Link, error)) (grpc.ClientStream, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	onSilence := func() { cancel(errListenerSilent) }
	stream, link, err := open(ctx, onSilence)
	if err != nil {
		cancel(nil)
		return nil, err
	}
	silence := &rpc.ProgressTimer{Timeout: listenerSilence, Moving: (*rpc.Link).Receiving, OnExpiry: onSilence}
	silence.Watch(link)
	l := &listener{ClientStream: stream, ctx: ctx, cancel: cancel, endOnClose: endOnClose, silence: silence}
	rpc.CancelWhenDropped(ctx, l, func() { cancel(nil) })
	return l, nil
}

type listener struct {
	grpc.ClientStream
	ctx        context.Context
	cancel     context.CancelCauseFunc
	endOnClose bool
	silence    *rpc.ProgressTimer
}

func (l *listener) RecvMsg(m any) error {
	l.silence.Start()
	err := l.ClientStream.RecvMsg(m)
	if l.silence.Stop(); err == nil {
		return nil
	}
	if l.cancel(nil); errors.Is(context.Cause(l.ctx), errListenerSilent) {
		return errListenerSilent
	}
	return err
}

func (l *listener) CloseSend() error {
	if l.endOnClose {
		defer l.cancel(nil)
	}
	return l.ClientStream.CloseSend()
}
