package observe

import (
	"context"
	"io"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/readtime"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/transport/rpc"
)

// A Learner takes from each attempt what other calls can use: whether the service is
// up, how far away it is, and what its clock says.
type Learner struct {
	Next   rpc.Handler
	Policy *retry.Policy
	Clock  *readtime.Clock
}

// Handle is the [rpc.Handler].
func (l *Learner) Handle(ctx context.Context, c rpc.Call) rpc.Stream {
	start, request := time.Now(), c.Request
	s := l.Next(ctx, c)
	first := true
	return func() (proto.Message, error) {
		reply, err := s()
		switch {
		case first && ctx.Err() == nil:
			took := time.Since(start)
			if l.Policy.Learn(err, took); err == nil {
				l.learnTime(request, reply, took)
			}
		case err != nil && err != io.EOF: //nolint:errorlint // only the bare value ends a stream
			l.Policy.Failed(err)
		}
		first = false
		return reply, err
	}
}

func (l *Learner) learnTime(request, reply proto.Message, took time.Duration) {
	at, present := rpc.ReadTimeOf(reply), rpc.Strong(request)
	if committed, ok := reply.(*pb.CommitResponse); ok {
		at, present = committed.GetCommitTime(), len(committed.GetWriteResults()) > 0
	}
	if batch, ok := reply.(*pb.BatchWriteResponse); ok {
		for _, result := range batch.GetWriteResults() {
			if at == nil || result.GetUpdateTime().AsTime().After(at.AsTime()) {
				at, present = result.GetUpdateTime(), false // a write that changes nothing keeps an old time
			}
		}
	}
	if at == nil {
		return
	}
	l.Clock.Saw(at.AsTime())
	if present {
		l.Clock.Learn(at.AsTime(), took)
	}
}
