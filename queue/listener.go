package queue

import (
	"context"
	"fmt"
	"iter"
	"sync/atomic"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/googleapis/gax-go/v2"

	"github.com/firestorex/firestorex/internal/listen"
	"github.com/firestorex/firestorex/internal/wire"
)

const (
	// pollWithoutListener is the longest wait between polls while no listener is working.
	pollWithoutListener = 5 * time.Second
	// relistenAfter is the wait before another try at a listener that was refused.
	relistenAfter = time.Minute
)

// A listener passes the snapshots of a Firestore listener to a select loop. That
// loop also polls, so the queue works, if more slowly, where listeners do not.
type listener struct {
	updates chan listenerUpdate
	broken  chan struct{} // signalled when pollInterval has become shorter
	stop    func()
	working atomic.Bool
	maxPoll time.Duration
}

// A listenerUpdate is what the queue needs of one of a listener's snapshots.
type listenerUpdate struct {
	docs     []*pb.Document
	removed  bool // the snapshot before this one had more documents
	readTime time.Time
}

func (c *consumer) listen(ctx context.Context, follow func(context.Context) iter.Seq2[listen.Snapshot, error]) *listener {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	l := &listener{updates: make(chan listenerUpdate), broken: make(chan struct{}, 1), maxPoll: c.q.opts.MaxPoll, stop: func() { cancel(); <-done }}
	go func() {
		defer close(done)
		for ctx.Err() == nil {
			if err := l.relay(ctx, follow(ctx)); ctx.Err() == nil {
				c.report(fmt.Errorf("polling in place of a listener: %w", err))
			}
			l.working.Store(false)
			signal(l.broken)
			_ = gax.Sleep(ctx, relistenAfter)
		}
	}()
	return l
}

func (l *listener) relay(ctx context.Context, snapshots iter.Seq2[listen.Snapshot, error]) error {
	before := 0
	for snapshot, err := range snapshots {
		if err != nil {
			return err
		}
		update := listenerUpdate{removed: len(snapshot.Docs) < before, readTime: snapshot.ReadTime}
		for _, packed := range snapshot.Docs {
			doc, err := wire.Unpack(packed)
			if err != nil {
				return err
			}
			update.docs = append(update.docs, doc)
		}
		l.working.Store(true)
		select {
		case l.updates <- update:
			before = len(snapshot.Docs)
		case <-ctx.Done():
		}
	}
	return nil
}

// pollInterval returns how long to rely on the listener alone.
func (l *listener) pollInterval() time.Duration {
	if l.working.Load() {
		return l.maxPoll
	}
	return min(l.maxPoll, pollWithoutListener)
}
