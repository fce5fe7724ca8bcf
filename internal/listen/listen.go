// Package listen follows a document, or the results of queries, over the Listen RPC
// and in terms of protos.
//
// A listener outlasts any outage: it opens a new stream from its resume token for as
// long as the failures are transient. It queues no snapshots, and reads its stream
// only while the caller waits for the next snapshot.
package listen

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/retry"
)

// A Snapshot is what the listener's targets held at one time. The first comes even
// if they are empty, and later ones only when something has changed.
type Snapshot struct {
	// Docs holds the documents by their full names. The map belongs to the listener,
	// and changes when the loop goes on. The documents in it never change, and may be packed.
	Docs map[string]*pb.Document
	// Changed names the documents that came, went or changed since the last snapshot.
	Changed  []string
	ReadTime time.Time
}

// Query follows the documents that any of queries returns under parent. An error ends the sequence.
func Query(ctx context.Context, c *core.Client, parent string, queries ...*pb.StructuredQuery) iter.Seq2[Snapshot, error] {
	targets := make([]*pb.Target, len(queries))
	for i, q := range queries {
		targets[i] = &pb.Target{TargetType: &pb.Target_Query{Query: &pb.Target_QueryTarget{
			Parent: parent, QueryType: &pb.Target_QueryTarget_StructuredQuery{StructuredQuery: q},
		}}}
	}
	return follow(ctx, c, targets)
}

// Document follows the document with this full name. An error ends the sequence.
func Document(ctx context.Context, c *core.Client, name string) iter.Seq2[Snapshot, error] {
	target := &pb.Target{TargetType: &pb.Target_Documents{Documents: &pb.Target_DocumentsTarget{Documents: []string{name}}}}
	return follow(ctx, c, []*pb.Target{target})
}

// errBreak tells that the caller left the loop.
var errBreak = errors.New("the loop was left")

// outageRetry is the wait before a fresh series of attempts, when one has used up the
// client's timeout and the service is still unreachable.
const outageRetry = time.Second

func follow(ctx context.Context, c *core.Client, targets []*pb.Target) iter.Seq2[Snapshot, error] {
	return func(yield func(Snapshot, error) bool) {
		for _, target := range targets {
			if err := c.CheckQuery(ctx, target.GetQuery().GetStructuredQuery()); err != nil {
				yield(Snapshot{}, err)
				return
			}
		}
		l := &listener{client: c, targets: targets, view: newView(len(targets)), backoff: c.Backoff()}
		for {
			err := l.stream(ctx, yield)
			if errors.Is(err, errBreak) {
				return
			}
			if err = l.wait(ctx, err); err != nil {
				yield(Snapshot{}, err)
				return
			}
		}
	}
}

type listener struct {
	client  *core.Client
	targets []*pb.Target
	view    *view
	backoff retry.Loop
	outage  bool // the last stream failed because the service was unreachable
}

// wait blocks until it is time to replace a stream that failed with err. It returns
// an error if there is to be no other.
func (l *listener) wait(ctx context.Context, err error) error {
	code := status.Code(err)
	outage := code == codes.Unavailable || code == codes.DeadlineExceeded
	if l.outage && !outage {
		l.backoff.Renew() // the time that refusals may last begins only now
	}
	l.outage = outage
	failure := err
	if code == codes.Unauthenticated && l.view.started {
		// The credentials were good, and a stream outlives its token. A new stream gets a new one.
		failure = errs.Errorf(codes.Aborted, "%w", err)
	}
	end := l.backoff.Wait(ctx, failure)
	switch {
	case end == nil || ctx.Err() != nil || errors.Is(end, retry.ErrClosed):
		return end
	case !retry.Transient(failure):
		return fmt.Errorf("the server refused the listener: %w", err)
	case !outage:
		return errs.Errorf(code, "the server keeps refusing the listener: %w", end)
	}
	l.backoff.Progress()
	select {
	case <-time.After(outageRetry):
		return nil
	case <-ctx.Done():
		return retry.Ended(ctx, err)
	}
}

// stream yields snapshots from one stream, and returns why that ended.
func (l *listener) stream(ctx context.Context, yield func(Snapshot, error) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	stream, err := l.client.Listen(ctx)
	if err != nil {
		cancel()
		return err
	}
	// The server answers each target before it reads the next, so with many targets
	// the requests must be sent while the replies are read.
	token, sent := l.view.restart(), make(chan struct{})
	defer func() { cancel(); <-sent }()
	go func() {
		defer close(sent)
		for i, t := range l.targets {
			target := &pb.Target{TargetType: t.GetTargetType(), TargetId: int32(i + 1)}
			if token != nil {
				target.ResumeType = &pb.Target_ResumeToken{ResumeToken: token}
			}
			if stream.Send(&pb.ListenRequest{Database: l.client.Database(), TargetChange: &pb.ListenRequest_AddTarget{AddTarget: target}}) != nil {
				return // Recv reports the cause
			}
		}
	}()
	for {
		res, err := stream.Recv()
		if err == io.EOF { //nolint:errorlint // only the bare value is a clean end
			return errs.Errorf(codes.Unavailable, "the server closed the stream")
		} else if err != nil {
			return err
		}
		consistent, err := l.view.apply(res)
		if err != nil {
			return err
		}
		if !consistent {
			continue
		}
		l.backoff.Progress()
		snapshot, changed := l.view.commit(res.GetTargetChange())
		if !changed {
			continue
		}
		// A migration that removes its old collection has deleted no document of the application's.
		if err := l.client.CheckQuery(ctx, nil); err != nil {
			yield(Snapshot{}, err)
			return errBreak
		}
		if !yield(snapshot, nil) {
			return errBreak
		}
	}
}
