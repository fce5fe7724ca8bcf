package rpc_test

import (
	"slices"
	"strings"
	"testing"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"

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
