package memstore

import (
	"encoding/binary"
	"maps"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/status"
)

// A listener serves one Listen stream. Commits only note what they touched; the
// stream's own goroutine works out the changes, so a slow client gets fewer,
// larger snapshots and holds nobody up.
type listener struct {
	store   *Store
	stream  pb.Firestore_ListenServer
	wake    chan struct{}
	targets map[int32]*target // written under store.mu
	lastID  int32             // of those that the server chose
	err     error             // of the first Send that failed
}

// Listen implements [pb.FirestoreServer].
func (s *Store) Listen(stream pb.Firestore_ListenServer) error {
	l := &listener{store: s, stream: stream, wake: make(chan struct{}, 1), targets: map[int32]*target{}}
	s.locked(func() { s.listeners[l] = struct{}{} })
	defer s.locked(func() { delete(s.listeners, l) })
	return serve(stream.Context(), s, stream.Recv, l.handle, l.wake, l.sync)
}

// notify tells the listeners of a change. It requires s.mu.
func (s *Store) notify(c *change) {
	for l := range s.listeners {
		for _, t := range l.targets {
			if t.noteChange(c) {
				select {
				case l.wake <- struct{}{}:
				default:
				}
			}
		}
	}
}

func (l *listener) handle(req *pb.ListenRequest) error {
	if err := checkDatabase(req.Database); err != nil {
		return err
	}
	switch x := req.TargetChange.(type) {
	case *pb.ListenRequest_AddTarget:
		return l.add(req.Database, x.AddTarget)
	case *pb.ListenRequest_RemoveTarget:
		if l.targets[x.RemoveTarget] == nil {
			return invalid("Target ID not found: %d", x.RemoveTarget)
		}
		return l.remove(x.RemoveTarget, nil)
	}
	return invalid("A listen request must add or remove a target.")
}

func (l *listener) add(database string, in *pb.Target) error {
	id := in.GetTargetId()
	if id == 0 {
		l.lastID++
		id = l.lastID
	}
	if id < 0 || l.targets[id] != nil {
		return invalid("Target ID %d is negative or already exists.", id)
	}
	t, err := l.store.parseTarget(database, id, in)
	if err != nil {
		return l.remove(id, err)
	}
	since, resumed, err := l.store.resumePoint(in)
	if err != nil {
		return l.remove(id, err)
	}
	l.change(&pb.TargetChange{TargetChangeType: pb.TargetChange_ADD, TargetIds: []int32{id}})
	if resumed && !t.resume(l.store, since) {
		l.change(&pb.TargetChange{TargetChangeType: pb.TargetChange_RESET, TargetIds: []int32{id}})
	}
	l.store.locked(func() { l.targets[id] = t })
	if err := l.sync(); err != nil || !in.Once {
		return err
	}
	return l.remove(id, nil)
}

func (l *listener) remove(id int32, cause error) error {
	l.store.locked(func() { delete(l.targets, id) })
	l.change(&pb.TargetChange{TargetChangeType: pb.TargetChange_REMOVE, TargetIds: []int32{id}, Cause: status.Convert(cause).Proto()})
	return l.err
}

// sync brings every target up to the present and ends with a consistent snapshot.
func (l *listener) sync() error {
	var (
		at      instant
		ids     = slices.Sorted(maps.Keys(l.targets))
		updates = make([]update, len(ids))
	)
	l.store.locked(func() {
		select {
		case <-l.wake: // this snapshot answers it
		default:
		}
		at = l.store.tick()
		for i, id := range ids {
			updates[i] = l.targets[id].collect(l.store, at)
		}
	})
	token := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, l.store.instance), uint64(at))
	for i, id := range ids {
		t := l.targets[id]
		t.report(l.store, updates[i].resolve(t), at, l.send)
		if !t.current {
			t.current = true
			l.change(&pb.TargetChange{TargetChangeType: pb.TargetChange_CURRENT, TargetIds: []int32{id}, ResumeToken: token, ReadTime: at.proto()})
		}
	}
	l.change(&pb.TargetChange{ResumeToken: token, ReadTime: at.proto()})
	return l.err
}

// resumePoint returns the time as of which the client already has a target. A
// token from another store gives a time too old to resume from.
func (s *Store) resumePoint(t *pb.Target) (since instant, resumed bool, err error) {
	switch token := t.GetResumeToken(); {
	case t.GetReadTime() != nil:
		return instantOf(t.GetReadTime()), true, checkMicroseconds("read_time", t.GetReadTime())
	case len(token) == 0:
		return 0, false, nil
	case len(token) != 16:
		return 0, false, invalid("Invalid resume token.")
	case binary.BigEndian.Uint64(token) != s.instance:
		return 0, true, nil
	default:
		return instant(binary.BigEndian.Uint64(token[8:])), true, nil
	}
}

func (l *listener) change(c *pb.TargetChange) {
	l.send(&pb.ListenResponse{ResponseType: &pb.ListenResponse_TargetChange{TargetChange: c}})
}

func (l *listener) send(res *pb.ListenResponse) {
	if l.err == nil {
		l.err = l.stream.Send(res)
	}
}
