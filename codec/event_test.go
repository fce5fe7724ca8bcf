package codec_test

import (
	"testing"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/internal/wire"
)

// eventOf returns a DocumentEventData whose fields, from number 1 on, are parts.
func eventOf(parts ...proto.Message) (payload []byte) {
	for i, part := range parts {
		if part != nil {
			payload = protowire.AppendBytes(protowire.AppendTag(payload, protowire.Number(i+1), protowire.BytesType), must(proto.Marshal(part)))
		}
	}
	return payload
}

func TestUnmarshalEvent(t *testing.T) {
	t.Parallel()
	type counter struct {
		ID string `firestorex:"id"`
		N  int    `json:"count"`
	}
	type event = codec.Event[counter]
	path, one, two := wire.Relative(docName), &counter{docRef.ID, 1}, &counter{docRef.ID, 2}
	older, newer, mask := document(one), document(two), &pb.DocumentMask{FieldPaths: []string{"N"}}
	for _, doc := range []*pb.Document{older, newer} {
		delete(doc.GetFields(), "ID")
	}
	checkEqual(t, "created", must(codec.UnmarshalEvent[counter](eventOf(newer), nil)), event{Path: path, After: two})
	checkEqual(t, "deleted", must(codec.UnmarshalEvent[counter](eventOf(nil, older), nil)), event{Path: path, Before: one})
	checkEqual(t, "updated, with a field from a later version of the event",
		must(codec.UnmarshalEvent[counter](eventOf(newer, older, mask, mask), nil)), event{Path: path, Before: one, After: two, Changed: []string{"N"}})
	byJSONTags := must(codec.New(&codec.Options{JSONTags: true}))
	checkEqual(t, "with a codec", must(codec.UnmarshalEvent[counter](eventOf(document(object{"count": 2})), byJSONTags)).After, two)

	_, err := codec.UnmarshalEvent[counter](eventOf(newer, document(object{"N": "secret"})), nil)
	checkError(t, err, codes.FailedPrecondition, "field N")
	whole := eventOf(newer, older)
	for _, payload := range [][]byte{nil, eventOf(nil, nil, mask), whole[:len(whole)-1], []byte(`{"value":{"name":"secret"}}`), {0x0a, 1, 0xff}} {
		_, err := codec.UnmarshalEvent[counter](payload, nil)
		checkError(t, err, codes.InvalidArgument, "application/protobuf")
	}
}
