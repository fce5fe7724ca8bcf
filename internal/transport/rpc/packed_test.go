package rpc_test

import (
	"slices"
	"strings"
	"testing"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/internal/transport/rpc"
	"github.com/firestorex/firestorex/internal/wire"
)

func TestACommitInPartsIsTheSameCommit(t *testing.T) {
	packed := func(name string, size int) *pb.Write {
		w := wire.Set(name, map[string]*pb.Value{"a": wire.String(strings.Repeat("x", size))}, wire.IfExists(true))
		w.UpdateMask = &pb.DocumentMask{FieldPaths: []string{"a"}}
		wire.SetPacked(w.GetUpdate(), wire.Packed(w.GetUpdate()))
		return w
	}
	large := packed("large", 100_000)
	commit := &pb.CommitRequest{Database: "d", Transaction: []byte("t"), Writes: []*pb.Write{
		packed("small", 10), large, packed("next", 50_000), wire.Delete("last", nil),
	}}
	parts, err := rpc.MarshalInParts(commit)
	if err != nil || !rpc.HasLargeDocument(commit) {
		t.Fatalf("the commit is not taken as large, or failed: %v", err)
	}
	received := &pb.CommitRequest{}
	if err := proto.Unmarshal(slices.Concat(parts...), received); err != nil || !proto.Equal(received, rpc.Unpacked(commit)) {
		t.Errorf("the server would receive another commit; error: %v", err)
	}
	if fields := wire.Packed(large.GetUpdate()); !slices.ContainsFunc(parts, func(part []byte) bool { return &part[0] == &fields[0] }) {
		t.Error("the large document was copied")
	}
	large.GetUpdate().Name = "\xff"
	if _, err := rpc.MarshalInParts(commit); err == nil {
		t.Error("a name that is not UTF-8 was sent")
	}
}

func TestAListenersReplyIsTheSamePacked(t *testing.T) {
	doc := &pb.Document{Name: "d", Fields: map[string]*pb.Value{"a": wire.Int(1)}, UpdateTime: timestamppb.Now()}
	for _, sent := range []*pb.ListenResponse{
		{ResponseType: &pb.ListenResponse_DocumentChange{DocumentChange: &pb.DocumentChange{Document: doc, TargetIds: []int32{1}, RemovedTargetIds: []int32{2}}}},
		{ResponseType: &pb.ListenResponse_DocumentChange{DocumentChange: &pb.DocumentChange{TargetIds: []int32{1}}}},
		{ResponseType: &pb.ListenResponse_DocumentDelete{DocumentDelete: &pb.DocumentDelete{Document: "d"}}},
	} {
		encoded, _ := proto.Marshal(sent)
		got := &pb.ListenResponse{}
		err := rpc.UnmarshalPacked(encoded, got)
		if change := got.GetDocumentChange(); change.GetDocument() != nil {
			if !wire.IsPacked(change.GetDocument()) {
				t.Error("the document is not packed")
			}
			change.Document, err = wire.Unpack(change.GetDocument())
		}
		if err != nil || !proto.Equal(got, sent) {
			t.Errorf("got %v, %v; want %v", got, err, sent)
		}
	}
}
