package rpc_test

import (
	"testing"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/internal/transport/rpc"
	"github.com/firestorex/firestorex/internal/wire"
)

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
