package wire_test

import (
	"sync"
	"testing"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/wire"
)

// With -race, this fails if Shallow reads what proto.Marshal writes.
func TestAMessageCanBeCopiedWhileItIsSent(t *testing.T) {
	doc := &pb.Document{Name: "n"}
	wire.SetPacked(doc, wire.Packed(&pb.Document{Fields: map[string]*pb.Value{"a": wire.Int(1)}}))
	var sending sync.WaitGroup
	sending.Go(func() { _, _ = proto.Marshal(doc) })
	copied := wire.Shallow(doc)
	sending.Wait()
	if !proto.Equal(copied, doc) {
		t.Errorf("the copy is %v", copied)
	}
}
