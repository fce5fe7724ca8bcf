package read

import (
	"context"
	"errors"
	"sync"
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
	l := &listener{ClientStream: stream, ctx: ctx, cancel: cancel, endOnClose: endOnClose, silence: &silenceTimer{link: link, onSilence: onSilence}}
	rpc.CancelWhenDropped(ctx, l, func() { cancel(nil) })
	return l, nil
}

type listener struct {
	grpc.ClientStream
	ctx        context.Context
	cancel     context.CancelCauseFunc
	endOnClose bool
	silence    *silenceTimer
}

func (l *listener) RecvMsg(m any) error {
	l.silence.start()
	err := l.ClientStream.RecvMsg(m)
	if l.silence.stop(); err == nil {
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

// A silenceTimer runs while a listener's consumer waits. It calls onSilence after
// listenerSilence, unless a large message is still coming in.
type silenceTimer struct {
	link      *rpc.Link
	onSilence func()

	mu      sync.Mutex
	timer   *time.Timer
	running bool
	traffic rpc.Traffic // when the timer was last set
}

func (t *silenceTimer) start() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.set()
}

func (t *silenceTimer) set() {
	t.running, t.traffic = true, t.link.Traffic()
	if t.timer == nil {
		t.timer = time.AfterFunc(listenerSilence, t.fire)
	} else {
		t.timer.Reset(listenerSilence)
	}
}

func (t *silenceTimer) stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running = false
	t.timer.Stop()
}

func (t *silenceTimer) fire() {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case !t.running:
	case t.link.Receiving(t.traffic):
		t.set()
	default:
		t.onSilence()
	}
}
