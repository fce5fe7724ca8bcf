package conn

import (
	"context"
	"errors"
	"io"

	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/transport/rpc"
)

// Timeouts ends an attempt that goes for its Timeout without progress. The bytes of a
// large message are progress, and the time that the consumer takes does not count.
func Timeouts(next rpc.Handler) rpc.Handler {
	return func(parent context.Context, c rpc.Call) rpc.Stream {
		if c.Timeout == 0 {
			return next(parent, c)
		}
		ctx, cancel := context.WithCancel(parent)
		t := &attemptTimer{rpc.ProgressTimer{Timeout: c.Timeout, Moving: (*rpc.Link).Transferring, OnExpiry: cancel}, cancel, c.OnLink}
		c.OnLink = t.watch
		t.Start()
		s := next(ctx, c)
		if t.Stop(); !c.Method.Is(rpc.Streams) {
			reply, err := s()
			return rpc.Result(reply, t.end(parent, err))
		}
		return func() (proto.Message, error) {
			t.Start()
			reply, err := s()
			if err != nil {
				return nil, t.end(parent, err)
			}
			t.Stop()
			return reply, nil
		}
	}
}

// An attemptTimer cancels an attempt when it expires.
type attemptTimer struct {
	rpc.ProgressTimer
	cancel context.CancelFunc
	onLink func(*rpc.Link) // of the step above, or nil
}

func (t *attemptTimer) watch(link *rpc.Link) {
	if t.Watch(link); t.onLink != nil {
		t.onLink(link)
	}
}

// end releases the attempt's context, and names the timeout if that is what ended it.
func (t *attemptTimer) end(parent context.Context, err error) error {
	expired := t.Stop()
	t.cancel()
	switch {
	case err == nil || !expired || errors.Is(err, io.EOF) || parent.Err() != nil:
		return err
	case retry.WasUnsent(err):
		return retry.Unsent(retry.Stalled(t.Timeout))
	default:
		return retry.Stalled(t.Timeout)
	}
}
