package wire_test

import (
	"errors"
	"strings"
	"testing"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/wire"
)

func TestBothFormsOfADocumentReadAlike(t *testing.T) {
	long := wire.String(strings.Repeat("x", 300))
	plain := &pb.Document{Name: "n", Fields: map[string]*pb.Value{"a": wire.Int(1), "m": wire.Map(map[string]*pb.Value{"long": long})}}
	packed := &pb.Document{Name: "n"}
	wire.SetPacked(packed, wire.Packed(plain))
	if !wire.IsPacked(packed) || wire.IsPacked(plain) || wire.IsPacked(nil) || proto.Size(packed) != proto.Size(plain) {
		t.Error("IsPacked or Size is wrong")
	}
	for _, doc := range []*pb.Document{plain, packed} {
		if unpacked, err := wire.Unpack(doc); err != nil || !proto.Equal(unpacked, plain) {
			t.Errorf("Unpack gave %v, %v", unpacked, err)
		}
		for path, want := range map[string]*pb.Value{"a": wire.Int(1), "m.long": long, "b": nil, "a.b": nil, "m.a": nil, "b.long": nil} {
			if got, ok := wire.Field(doc, strings.Split(path, ".")); ok != (want != nil) || !proto.Equal(got, want) {
				t.Errorf("Field(%s) gave %v, %v", path, got, ok)
			}
		}
	}
	entries := wire.Packed(packed)
	wire.SetPacked(packed, entries[:len(entries)-1])
	if _, err := wire.Unpack(packed); !errors.Is(err, wire.ErrMalformed) {
		t.Errorf("Unpack of bytes that are cut short gave %v", err)
	}
	if _, ok := wire.Field(packed, []string{"a"}); ok {
		t.Error("Field trusts bytes that are cut short")
	}
}
