package codec

import (
	"cmp"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/wire"
)

// An Event is a change to one document, as a Cloud Functions or Eventarc trigger reports it.
type Event[T any] struct {
	// Path is the document's path in its database, such as "orders/7".
	Path string
	// Before is nil if the document was created, and After is nil if it was deleted.
	Before, After *T
	// Changed has the paths of the fields that an update changed. It is empty for other events.
	Changed []string
}

// The field numbers of google.events.cloud.firestore.v1.DocumentEventData.
const (
	eventValue      protowire.Number = 1
	eventOldValue   protowire.Number = 2
	eventUpdateMask protowire.Number = 3
)

// UnmarshalEvent decodes the payload of a Firestore trigger, which is a DocumentEventData
// in protobuf's binary form. c may be nil, for default options and no client.
//
// If a document does not fit T, the error is a [*DecodeError]. For a payload that is not
// such an event, the status code is INVALID_ARGUMENT.
func UnmarshalEvent[T any](payload []byte, c *Codec) (Event[T], error) {
	// The event's documents and mask have the same wire form as the API's.
	after, before, mask := &pb.Document{}, &pb.Document{}, &pb.DocumentMask{}
	parts := map[protowire.Number]proto.Message{eventValue: after, eventOldValue: before, eventUpdateMask: mask}
	r, wellFormed := wire.NewReader(payload), true
	for number, _, _, content := r.Next(); number != 0 && wellFormed; number, _, _, content = r.Next() {
		wellFormed = parts[number] == nil || proto.UnmarshalOptions{Merge: true, DiscardUnknown: true}.Unmarshal(content, parts[number]) == nil
	}
	event := Event[T]{Path: wire.Relative(cmp.Or(after.GetName(), before.GetName())), Changed: mask.GetFieldPaths()}
	if !wellFormed || r.Malformed() || event.Path == "" {
		return Event[T]{}, invalidf("the payload is not a Firestore event in binary form; the trigger's content type must be application/protobuf")
	}
	var err error
	if event.After, err = unmarshalIfThere[T](c, after); err == nil {
		event.Before, err = unmarshalIfThere[T](c, before)
	}
	if err != nil {
		return Event[T]{Path: event.Path}, err
	}
	return event, nil
}

func unmarshalIfThere[T any](c *Codec, doc *pb.Document) (*T, error) {
	if doc.GetName() == "" {
		return nil, nil
	}
	v := new(T)
	return v, cmp.Or(c, defaultCodec()).Unmarshal(doc, v)
}
