package listen

import (
	"encoding/binary"
	"maps"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/memstore/clock"
	"github.com/firestorex/firestorex/internal/memstore/resource"
)

// A Listener serves one Listen stream. Only one goroutine may call its methods.
type Listener struct {
	hub          *Hub
	sendToClient func(*pb.ListenResponse) error
	wake         chan struct{}
	targets      map[int32]*target // written under the store's mutex
	lastID       int32             // of those that the server chose
	err          error             // of the first send that failed
}

// Close stops commits from noting their changes for l.
func (l *Listener) Close() { l.hub.locked(func(clock.Instant) { delete(l.hub.listeners, l) }) }

// Changed returns a channel that has a signal whenever [Listener.SendSnapshot] has
// something to send.
func (l *Listener) Changed() <-chan struct{} { return l.wake }

// Handle adds or removes a target. An error ends the stream.
func (l *Listener) Handle(req *pb.ListenRequest) error {
	if err := resource.CheckDatabase(req.Database); err != nil {
		return err
	}
	switch x := req.TargetChange.(type) {
	case *pb.ListenRequest_AddTarget:
		return l.add(req.Database, x.AddTarget)
	case *pb.ListenRequest_RemoveTarget:
		if l.targets[x.RemoveTarget] == nil {
			return errs.Invalid("Target ID not found: %d", x.RemoveTarget)
		}
		return l.remove(x.RemoveTarget, nil)
	}
	return errs.Invalid("A listen request must add or remove a target.")
}

func (l *Listener) add(database string, in *pb.Target) error {
	id := in.GetTargetId()
	if id == 0 {
		l.lastID++
		id = l.lastID
	}
	if id < 0 || l.targets[id] != nil {
		return errs.Invalid("Target ID %d is negative or already exists.", id)
	}
	t, err := l.hub.parseTarget(database, id, in)
	if err != nil {
		return l.remove(id, err)
	}
	since, resumed, err := l.hub.resumePoint(in)
	if err != nil {
		return l.remove(id, err)
	}
	l.sendTargetChange(&pb.TargetChange{TargetChangeType: pb.TargetChange_ADD, TargetIds: []int32{id}})
	if resumed && !t.resume(l.hub, since) {
		l.sendTargetChange(&pb.TargetChange{TargetChangeType: pb.TargetChange_RESET, TargetIds: []int32{id}})
	}
	l.hub.locked(func(clock.Instant) { l.targets[id] = t })
	if err := l.SendSnapshot(); err != nil || !in.Once {
		return err
	}
	return l.remove(id, nil)
}

func (l *Listener) remove(id int32, cause error) error {
	l.hub.locked(func(clock.Instant) { delete(l.targets, id) })
	l.sendTargetChange(&pb.TargetChange{TargetChangeType: pb.TargetChange_REMOVE, TargetIds: []int32{id}, Cause: status.Convert(cause).Proto()})
	return l.err
}

// SendSnapshot brings every target up to the present and ends with a consistent snapshot.
func (l *Listener) SendSnapshot() error {
	var (
		at      clock.Instant
		ids     = slices.Sorted(maps.Keys(l.targets))
		updates = make([]update, len(ids))
	)
	l.hub.locked(func(now clock.Instant) {
		select {
		case <-l.wake: // this snapshot answers it
		default:
		}
		at = now
		for i, id := range ids {
			updates[i] = l.targets[id].collect(l.hub.documents, at)
		}
	})
	token := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, l.hub.instance), uint64(at))
	for i, id := range ids {
		t := l.targets[id]
		t.report(l.hub, updates[i].resolve(t), at, l.send)
		if !t.current {
			t.current = true
			l.sendTargetChange(&pb.TargetChange{TargetChangeType: pb.TargetChange_CURRENT, TargetIds: []int32{id}, ResumeToken: token, ReadTime: at.Proto()})
		}
	}
	l.sendTargetChange(&pb.TargetChange{ResumeToken: token, ReadTime: at.Proto()})
	return l.err
}

// resumePoint returns the time as of which the client already has a target. A
// token from another store gives a time too old to resume from.
func (h *Hub) resumePoint(t *pb.Target) (since clock.Instant, resumed bool, err error) {
	switch token := t.GetResumeToken(); {
	case t.GetReadTime() != nil:
		return clock.InstantOf(t.GetReadTime()), true, clock.CheckMicroseconds("read_time", t.GetReadTime())
	case len(token) == 0:
		return 0, false, nil
	case len(token) != 16:
		return 0, false, errs.Invalid("Invalid resume token.")
	case binary.BigEndian.Uint64(token) != h.instance:
		return 0, true, nil
	default:
		return clock.Instant(binary.BigEndian.Uint64(token[8:])), true, nil
	}
}

func (l *Listener) sendTargetChange(c *pb.TargetChange) {
	l.send(&pb.ListenResponse{ResponseType: &pb.ListenResponse_TargetChange{TargetChange: c}})
}

func (l *Listener) send(res *pb.ListenResponse) {
	if l.err == nil {
		l.err = l.sendToClient(res)
	}
}
