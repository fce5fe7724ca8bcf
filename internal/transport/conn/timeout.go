package conn

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/transport/rpc"
)

// maxSharedExtensions bounds how often an attempt gets more time for bytes that may
// all belong to other calls on its connection.
const maxSharedExtensions = 10

// Timeouts ends an attempt that goes for its Timeout without progress. The bytes of a
// large message are progress, and the time that the consumer takes does not count.
func Timeouts(next rpc.Handler) rpc.Handler {
	return func(parent context.Context, c rpc.Call) rpc.Stream {
		if c.Timeout == 0 {
			return next(parent, c)
		}
		ctx, cancel := context.WithCancel(parent)
		t := &attemptTimer{timeout: c.Timeout, cancel: cancel, onLink: c.OnLink}
		c.OnLink = t.watch
		t.start()
		s := next(ctx, c)
		t.stop()
		if !c.Method.Is(rpc.Streams) {
			reply, err := s()
			return rpc.Result(reply, t.end(parent, err))
		}
		return func() (proto.Message, error) {
			t.start()
			reply, err := s()
			if t.stop(); err != nil {
				return nil, t.end(parent, err)
			}
			return reply, nil
		}
	}
}

// An attemptTimer runs while an attempt waits for the server.
type attemptTimer struct {
	timeout time.Duration
	cancel  context.CancelFunc
	onLink  func(*rpc.Link) // of the step above, or nil

	mu         sync.Mutex
	timer      *time.Timer
	running    bool
	expired    bool
	link       *rpc.Link
	traffic    rpc.Traffic // when the timer was last set
	extensions int
}

func (t *attemptTimer) watch(link *rpc.Link) {
	t.mu.Lock()
	t.link, t.traffic = link, link.Traffic()
	t.mu.Unlock()
	if t.onLink != nil {
		t.onLink(link)
	}
}

func (t *attemptTimer) start() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running, t.extensions = true, 0
	t.set()
}

func (t *attemptTimer) set() {
	if t.link != nil {
		t.traffic = t.link.Traffic()
	}
	if t.timer == nil {
		t.timer = time.AfterFunc(t.timeout, t.fire)
	} else {
		t.timer.Reset(t.timeout)
	}
}

func (t *attemptTimer) stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running = false
	t.timer.Stop()
}

func (t *attemptTimer) fire() {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case !t.running:
	case t.link != nil && t.link.Transferring(t.traffic) && t.extensions < maxSharedExtensions:
		if t.link.Traffic().Replies > t.traffic.Replies {
			t.extensions++
		}
		t.set()
	default:
		t.expired = true
		t.cancel()
	}
}

// end releases the attempt's context, and names the timeout if that is what ended it.
func (t *attemptTimer) end(parent context.Context, err error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cancel()
	switch {
	case err == nil || !t.expired || errors.Is(err, io.EOF) || parent.Err() != nil:
		return err
	case retry.WasUnsent(err):
		return retry.Unsent(retry.Stalled(t.timeout))
	default:
		return retry.Stalled(t.timeout)
	}
}
