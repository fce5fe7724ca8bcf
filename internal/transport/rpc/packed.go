package rpc

import (
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/internal/wire"
)

// The numbers of the fields that an ordinary row has.
const (
	foundField, getTimeField              protowire.Number = 1, 4 // BatchGetDocumentsResponse
	documentField, queryTimeField         protowire.Number = 1, 3 // RunQueryResponse
	changeField, changedField             protowire.Number = 3, 1 // ListenResponse, and its DocumentChange
	nameField, createdField, updatedField protowire.Number = 1, 3, 4
	secondsField, nanosField              protowire.Number = 1, 2
)

// A packedRow holds the parts of one reply, so that they take one allocation.
type packedRow struct {
	found                  pb.BatchGetDocumentsResponse_Found
	doc                    pb.Document
	created, updated, read timestamppb.Timestamp
}

// UnmarshalPacked is proto.Unmarshal into an empty reply, except that the document of
// a get, a query or a listener is left packed. The reply keeps b, which must never change.
func UnmarshalPacked(b []byte, reply proto.Message) error {
	switch reply := reply.(type) {
	case *pb.BatchGetDocumentsResponse:
		if row := new(packedRow); row.parse(b, foundField, getTimeField) {
			row.found.Found = &row.doc
			reply.Result, reply.ReadTime = &row.found, &row.read
			return nil
		}
	case *pb.RunQueryResponse:
		if row := new(packedRow); row.parse(b, documentField, queryTimeField) {
			reply.Document, reply.ReadTime = &row.doc, &row.read
			return nil
		}
	case *pb.ListenResponse:
		if change := parseChange(b); change != nil {
			reply.ResponseType = &pb.ListenResponse_DocumentChange{DocumentChange: change}
			return nil
		}
	}
	return proto.Unmarshal(b, reply)
}

// parseChange reads a listener's reply that holds a changed document and then its
// targets. It returns nil for any other.
func parseChange(b []byte) *pb.DocumentChange {
	reply := wire.NewReader(b)
	number, _, _, content := reply.Next()
	if number != changeField || len(reply.Rest()) > 0 {
		return nil
	}
	fields := wire.NewReader(content)
	number, layout, _, doc := fields.Next()
	row, change := new(packedRow), &pb.DocumentChange{}
	if number != changedField || layout != protowire.BytesType || !row.parseDocument(doc) ||
		proto.Unmarshal(fields.Rest(), change) != nil || change.GetDocument() != nil {
		return nil
	}
	change.Document = &row.doc
	return change
}

// PackedReplies is the call option that does for a listener what [Call.Packed] does for a call.
type PackedReplies struct{ grpc.EmptyCallOption }

// parse reads a reply that holds a document, a read time and nothing else. It
// reports false for any other, which is rare enough to be decoded in full.
func (row *packedRow) parse(b []byte, docField, timeField protowire.Number) bool {
	var hasDoc, hasTime bool
	for r := wire.NewReader(b); ; {
		switch number, layout, _, content := r.Next(); {
		case number == 0:
			return hasDoc && hasTime && !r.Malformed()
		case layout != protowire.BytesType:
			return false
		case number == docField && !hasDoc && row.parseDocument(content):
			hasDoc = true
		case number == timeField && parseTime(content, &row.read):
			hasTime = true
		default:
			return false
		}
	}
}

func (row *packedRow) parseDocument(b []byte) bool {
	var start, end int // of the entries, which servers send side by side
	for at := 0; at < len(b); {
		number, layout, tagSize := protowire.ConsumeTag(b[at:])
		if tagSize < 0 || layout != protowire.BytesType {
			return false
		}
		content, size := protowire.ConsumeBytes(b[at+tagSize:])
		next := at + tagSize + size
		switch {
		case size < 0:
			return false
		case number == wire.DocumentEntries && end == 0:
			start, end = at, next
		case number == wire.DocumentEntries && end == at:
			end = next
		case number == nameField:
			row.doc.Name = string(content)
		case number == createdField && parseTime(content, &row.created):
			row.doc.CreateTime = &row.created
		case number == updatedField && parseTime(content, &row.updated):
			row.doc.UpdateTime = &row.updated
		default:
			return false
		}
		at = next
	}
	if end > 0 {
		wire.SetPacked(&row.doc, b[start:end:end])
	}
	return true
}

func parseTime(b []byte, t *timestamppb.Timestamp) bool {
	for r := wire.NewReader(b); ; {
		switch number, layout, scalar, _ := r.Next(); {
		case number == 0:
			return !r.Malformed()
		case number == secondsField && layout == protowire.VarintType:
			t.Seconds = int64(scalar)
		case number == nanosField && layout == protowire.VarintType:
			t.Nanos = int32(scalar)
		default:
			return false
		}
	}
}

// Unpacked returns request with no packed document in it, for code outside the
// library, which looks for a document's fields in the usual place.
func Unpacked(request proto.Message) proto.Message {
	switch r := request.(type) {
	case *pb.CommitRequest:
		if slices.ContainsFunc(r.GetWrites(), isPacked) {
			r = wire.Shallow(r)
			r.Writes = UnpackedWrites(r.GetWrites())
			return r
		}
	case *pb.BatchWriteRequest:
		if slices.ContainsFunc(r.GetWrites(), isPacked) {
			r = wire.Shallow(r)
			r.Writes = UnpackedWrites(r.GetWrites())
			return r
		}
	case *pb.UpdateDocumentRequest:
		if doc, err := wire.Unpack(r.GetDocument()); err == nil && doc != r.GetDocument() {
			r = wire.Shallow(r)
			r.Document = doc
			return r
		}
	}
	return request
}

func isPacked(w *pb.Write) bool { return wire.IsPacked(w.GetUpdate()) }

// UnpackedWrites is [Unpacked] for writes.
func UnpackedWrites(writes []*pb.Write) []*pb.Write {
	writes = slices.Clone(writes)
	for i, w := range writes {
		if !isPacked(w) {
			continue
		}
		if doc, err := wire.Unpack(w.GetUpdate()); err == nil { // the server refuses one that is malformed
			writes[i] = wire.Shallow(w)
			writes[i].Operation = &pb.Write_Update{Update: doc}
		}
	}
	return writes
}
