package listen

import (
	"maps"
	"slices"
	"testing"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// These tests feed a view the messages that the service sends and the test servers do not.

func changed(name string, version int64, targets ...int32) *pb.ListenResponse {
	doc := &pb.Document{Name: name, UpdateTime: &timestamppb.Timestamp{Seconds: version}}
	return &pb.ListenResponse{ResponseType: &pb.ListenResponse_DocumentChange{DocumentChange: &pb.DocumentChange{Document: doc, TargetIds: targets}}}
}

func targetChange(kind pb.TargetChange_TargetChangeType, targets ...int32) *pb.ListenResponse {
	change := &pb.TargetChange{TargetChangeType: kind, TargetIds: targets, ReadTime: timestamppb.Now(), ResumeToken: []byte("token")}
	return &pb.ListenResponse{ResponseType: &pb.ListenResponse_TargetChange{TargetChange: change}}
}

func counted(target, count int32) *pb.ListenResponse {
	return &pb.ListenResponse{ResponseType: &pb.ListenResponse_Filter{Filter: &pb.ExistenceFilter{TargetId: target, Count: count}}}
}

// wantSnapshot applies messages and then a consistent point, and checks the snapshot.
func wantSnapshot(t *testing.T, v *view, docs, changes []string, messages ...*pb.ListenResponse) {
	t.Helper()
	for _, m := range append(messages, targetChange(pb.TargetChange_CURRENT)) {
		if consistent, err := v.apply(m); consistent || err != nil {
			t.Fatalf("%v gave %v, %v", m, consistent, err)
		}
	}
	point := targetChange(pb.TargetChange_NO_CHANGE)
	consistent, _ := v.apply(point)
	s, news := v.commit(point.GetTargetChange())
	if slices.Sort(s.Changed); !consistent || news != (changes != nil) || !slices.Equal(slices.Sorted(maps.Keys(s.Docs)), docs) || !slices.Equal(s.Changed, changes) {
		t.Fatalf("got %+v (consistent %v, news %v), want %v with the changes %v", s, consistent, news, docs, changes)
	}
}

func TestAWrongCountStartsAfresh(t *testing.T) {
	v := newView(1)
	wantSnapshot(t, v, []string{"a", "b"}, []string{"a", "b"}, changed("a", 1, 1), changed("b", 1, 1), counted(1, 2))
	if v.restart() == nil {
		t.Fatal("there is no token to resume from")
	}
	if _, err := v.apply(counted(1, 1)); err == nil || v.restart() != nil {
		t.Fatalf("a count that shows a missed deletion gave %v, and kept the token", err)
	}
	wantSnapshot(t, v, []string{"a"}, []string{"b"}, changed("a", 1, 1))
}

func TestAResetTouchesOnlyItsTarget(t *testing.T) {
	v := newView(2)
	all := []string{"both", "one", "two"}
	wantSnapshot(t, v, all, all, changed("one", 1, 1), changed("two", 1, 2), changed("both", 1, 1, 2))
	wantSnapshot(t, v, []string{"both", "two"}, []string{"one"}, targetChange(pb.TargetChange_RESET, 1), targetChange(pb.TargetChange_NO_CHANGE))
}

func TestHalfASnapshotIsDroppedWithItsStream(t *testing.T) {
	v := newView(1)
	wantSnapshot(t, v, []string{"a"}, []string{"a"}, changed("a", 1, 1))
	if _, err := v.apply(changed("b", 2, 1)); err != nil {
		t.Fatal(err)
	}
	v.restart()
	wantSnapshot(t, v, []string{"a"}, nil)
}
