package listen

import (
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/errs"
)

// A view is a listener's copy of its targets. The server's messages are only
// consistent at the points that it marks, so they are held apart until the next one.
type view struct {
	targets []target // the one with ID n is at n-1
	docs    map[string]*pb.Document
	holders map[string]int // how many targets hold each of docs
	token   []byte         // resumes from the last consistent point
	started bool           // a snapshot has been given
}

type target struct {
	current bool                    // the server has caught it up on this stream
	names   map[string]bool         // what it held at the last consistent point
	pending map[string]*pb.Document // what has come since, and nil for what has gone
}

func newView(targets int) *view {
	v := &view{targets: make([]target, targets), docs: map[string]*pb.Document{}, holders: map[string]int{}}
	for i := range v.targets {
		v.targets[i] = target{names: map[string]bool{}, pending: map[string]*pb.Document{}}
	}
	return v
}

// restart goes back to the last consistent point for a new stream, and returns the
// token from which to resume. With none, the server will send everything again.
func (v *view) restart() []byte {
	for i := range v.targets {
		t := &v.targets[i]
		t.current = false
		if clear(t.pending); v.token == nil {
			t.reset()
		}
	}
	return v.token
}

// reset takes every document for gone, unless the server sends it again.
func (t *target) reset() {
	t.current = false
	clear(t.pending)
	for name := range t.names {
		t.pending[name] = nil
	}
}

func (t *target) count() int {
	n := len(t.names)
	for name, doc := range t.pending {
		if doc != nil && !t.names[name] {
			n++
		} else if doc == nil && t.names[name] {
			n--
		}
	}
	return n
}

// each calls f for the targets with these IDs, or for all if there are no IDs.
func (v *view) each(ids []int32, f func(*target)) {
	for _, id := range ids {
		if id >= 1 && int(id) <= len(v.targets) {
			f(&v.targets[id-1])
		}
	}
	for i := 0; len(ids) == 0 && i < len(v.targets); i++ {
		f(&v.targets[i])
	}
}

// apply records a message, and reports whether it marks a consistent point.
func (v *view) apply(res *pb.ListenResponse) (consistent bool, err error) {
	set := func(ids []int32, name string, doc *pb.Document) {
		v.each(ids, func(t *target) { t.pending[name] = doc })
	}
	switch res := res.GetResponseType().(type) {
	case *pb.ListenResponse_DocumentChange:
		change := res.DocumentChange
		if ids := change.GetRemovedTargetIds(); len(ids) > 0 {
			set(ids, change.GetDocument().GetName(), nil)
		}
		if ids := change.GetTargetIds(); len(ids) > 0 {
			set(ids, change.GetDocument().GetName(), change.GetDocument())
		}
	case *pb.ListenResponse_DocumentDelete:
		set(res.DocumentDelete.GetRemovedTargetIds(), res.DocumentDelete.GetDocument(), nil)
	case *pb.ListenResponse_DocumentRemove:
		set(res.DocumentRemove.GetRemovedTargetIds(), res.DocumentRemove.GetDocument(), nil)
	case *pb.ListenResponse_Filter:
		// After a resume the server may tell how many documents match, and not which have gone.
		v.each([]int32{res.Filter.GetTargetId()}, func(t *target) {
			if t.count() != int(res.Filter.GetCount()) {
				v.token, err = nil, errs.Errorf(codes.Unavailable, "the listener's results are out of date")
			}
		})
	case *pb.ListenResponse_TargetChange:
		return v.changeTargets(res.TargetChange)
	}
	return false, err
}

func (v *view) changeTargets(change *pb.TargetChange) (consistent bool, err error) {
	switch change.GetTargetChangeType() {
	case pb.TargetChange_CURRENT:
		v.each(change.GetTargetIds(), func(t *target) { t.current = true })
	case pb.TargetChange_RESET:
		v.each(change.GetTargetIds(), (*target).reset)
	case pb.TargetChange_REMOVE:
		if err := status.ErrorProto(change.GetCause()); err != nil {
			return false, err
		}
		return false, errs.Errorf(codes.Internal, "the server removed a target and gave no cause")
	case pb.TargetChange_NO_CHANGE:
		behind := slices.ContainsFunc(v.targets, func(t target) bool { return !t.current })
		return len(change.GetTargetIds()) == 0 && change.GetReadTime() != nil && !behind, nil
	}
	return false, nil
}

// commit moves the view to a consistent point, and reports whether its snapshot is news.
func (v *view) commit(point *pb.TargetChange) (Snapshot, bool) {
	before := map[string]*pb.Document{}
	for i := range v.targets {
		t := &v.targets[i]
		for name, doc := range t.pending {
			if _, noted := before[name]; !noted {
				before[name] = v.docs[name]
			}
			if t.names[name] {
				delete(t.names, name)
				v.holders[name]--
			}
			if doc == nil {
				continue
			}
			t.names[name] = true
			v.holders[name]++
			if held := v.docs[name]; held == nil || !doc.GetUpdateTime().AsTime().Before(held.GetUpdateTime().AsTime()) {
				v.docs[name] = doc
			}
		}
		if len(t.pending) > 0 {
			t.pending = map[string]*pb.Document{} // a cleared map would stay as slow to range over as its largest size
		}
	}
	snapshot := Snapshot{Docs: v.docs, ReadTime: point.GetReadTime().AsTime()}
	for name, old := range before {
		if v.holders[name] == 0 {
			delete(v.holders, name)
			delete(v.docs, name)
		}
		if !proto.Equal(old.GetUpdateTime(), v.docs[name].GetUpdateTime()) {
			snapshot.Changed = append(snapshot.Changed, name)
		}
	}
	first := !v.started
	v.started, v.token = true, point.GetResumeToken()
	if len(v.token) == 0 {
		v.token = nil
	}
	return snapshot, first || len(snapshot.Changed) > 0
}
