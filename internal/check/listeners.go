package check

import (
	"context"
	"maps"
	"slices"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/wire"
)

func tryListeners(ctx context.Context, s *scratch) (string, error) {
	l := &listener{holds: map[string]bool{}}
	first, disconnect := context.WithCancel(ctx)
	defer disconnect()

	committed, err := s.commit(ctx, s.set("a", 1, nil))
	if err == nil {
		err = l.open(first, s)
	}
	if err == nil {
		err = l.expect(committed, "at first", s.name("a"))
	}
	if err != nil {
		return "", err
	}

	if committed, err = s.commit(ctx, s.set("b", 1, nil)); err == nil {
		err = l.expect(committed, "after a write", s.name("a"), s.name("b"))
	}
	if err != nil {
		return "", err
	}

	disconnect()
	if committed, err = s.commit(ctx, wire.Delete(s.name("a"), nil), s.set("c", 1, nil)); err == nil {
		err = l.open(ctx, s)
	}
	if err == nil {
		err = l.expect(committed, "after resuming", s.name("b"), s.name("c"))
	}
	return "", err
}

// A listener follows the names in the trial's collection, and never reconnects.
type listener struct {
	stream  pb.Firestore_ListenClient
	token   []byte
	holds   map[string]bool
	current bool // the server has said that it has caught up
	// outdated is set if the server has given a count that differs from what the
	// listener holds. That is one way of telling of deletions: a client then starts afresh.
	outdated bool
}

// open starts a stream, from the last token if there is one.
func (l *listener) open(ctx context.Context, s *scratch) (err error) {
	target := &pb.Target{TargetId: 1, TargetType: &pb.Target_Query{Query: &pb.Target_QueryTarget{
		Parent: s.parent(), QueryType: &pb.Target_QueryTarget_StructuredQuery{StructuredQuery: s.selectAll(firestore.DocumentID)},
	}}}
	if l.token != nil {
		target.ResumeType = &pb.Target_ResumeToken{ResumeToken: l.token}
	}
	l.current = false
	if l.stream, err = s.api.Listen(ctx); err == nil {
		_ = l.stream.Send(&pb.ListenRequest{Database: s.database, TargetChange: &pb.ListenRequest_AddTarget{AddTarget: target}}) // Recv reports the cause
	}
	return err
}

// expect reads up to the first consistent point that is not before a commit, and
// returns a violation unless the listener then holds want, which is sorted.
func (l *listener) expect(committed *pb.CommitResponse, when string, want ...string) error {
	for {
		reply, err := l.stream.Recv()
		if err != nil {
			return err
		}
		if err := l.apply(reply); err != nil {
			return err
		}
		change := reply.GetTargetChange()
		consistent := l.current && change.GetReadTime() != nil && change.GetTargetChangeType() == pb.TargetChange_NO_CHANGE && len(change.GetTargetIds()) == 0
		if !consistent || change.GetReadTime().AsTime().Before(committed.GetCommitTime().AsTime()) {
			continue
		}
		if l.token = change.GetResumeToken(); len(l.token) == 0 {
			return violationf("%s, the server gave no resume token", when)
		}
		if !l.outdated && !slices.Equal(slices.Sorted(maps.Keys(l.holds)), want) {
			return violationf("%s, the listener's results differ from what is stored", when)
		}
		return nil
	}
}

func (l *listener) apply(reply *pb.ListenResponse) error {
	switch reply := reply.GetResponseType().(type) {
	case *pb.ListenResponse_DocumentChange:
		if name := reply.DocumentChange.GetDocument().GetName(); len(reply.DocumentChange.GetTargetIds()) > 0 {
			l.holds[name] = true
		} else {
			delete(l.holds, name)
		}
	case *pb.ListenResponse_DocumentDelete:
		delete(l.holds, reply.DocumentDelete.GetDocument())
	case *pb.ListenResponse_DocumentRemove:
		delete(l.holds, reply.DocumentRemove.GetDocument())
	case *pb.ListenResponse_Filter:
		l.outdated = l.outdated || int(reply.Filter.GetCount()) != len(l.holds)
	case *pb.ListenResponse_TargetChange:
		switch reply.TargetChange.GetTargetChangeType() {
		case pb.TargetChange_CURRENT:
			l.current = true
		case pb.TargetChange_RESET:
			l.current = false
			clear(l.holds)
		case pb.TargetChange_REMOVE:
			if err := status.ErrorProto(reply.TargetChange.GetCause()); err != nil {
				return err
			}
			return violation("the server removed the listener's target")
		default:
		}
	}
	return nil
}
