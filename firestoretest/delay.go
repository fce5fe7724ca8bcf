package firestoretest

import (
	"cmp"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
)

// maxDelayedMessages is how many responses of a duplex stream can be on their way at once.
const maxDelayedMessages = 4096

func delay(roundTrip time.Duration) effect {
	return func(in *Injection, c rpc, next handler) error {
		if !in.tryHit() {
			return next(c)
		}
		start := time.Now()
		if err := sleep(c.ctx, roundTrip/2, nil); err != nil {
			return err
		}
		if c.method.duplex {
			return delayEach(c, roundTrip/2, next)
		}
		// Timers fire late, so the reply waits only for what is left of the round trip.
		return delayFirst(c, roundTrip-time.Since(start), next)
	}
}

// delayFirst holds back the first response, or else the status. The back end
// sends the rest as fast as it can, so they all arrive later by the same d.
func delayFirst(c rpc, d time.Duration, next handler) error {
	waitOnce := sync.OnceValue(func() error { return sleep(c.ctx, d, nil) })
	send := c.send
	c.send = func(m proto.Message) error {
		if err := waitOnce(); err != nil {
			return err
		}
		return send(m)
	}
	err := next(c)
	return cmp.Or(waitOnce(), err)
}

// delayEach delays each message of a stream on which either side may send at any time.
func delayEach(c rpc, d time.Duration, next handler) error {
	type delayedMessage struct {
		message proto.Message
		due     time.Time
	}
	queue := make(chan delayedMessage, maxDelayedMessages)
	send, recv := c.send, c.recv
	var sender sync.WaitGroup
	sender.Go(func() {
		for p := range queue {
			if sleep(c.ctx, time.Until(p.due), nil) == nil {
				_ = send(p.message) // a failure ends c.ctx, and so the back end's call
			}
		}
	})
	c.send = func(m proto.Message) error {
		queue <- delayedMessage{proto.Clone(m), time.Now().Add(d)}
		return nil
	}
	c.recv = func() (proto.Message, error) {
		m, err := recv()
		return m, cmp.Or(err, sleep(c.ctx, d, nil))
	}
	err := next(c)
	due := time.Now().Add(d)
	close(queue)
	sender.Wait()
	return cmp.Or(sleep(c.ctx, time.Until(due), nil), err)
}
