// Package wire spells out the service's protos: values, writes and preconditions, and
// documents whose fields are kept as wire bytes.
package wire

import (
	"cmp"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// Set returns the write that replaces a document, if only holds or is nil.
func Set(name string, fields map[string]*pb.Value, only *pb.Precondition) *pb.Write {
	return &pb.Write{Operation: &pb.Write_Update{Update: &pb.Document{Name: name, Fields: fields}}, CurrentDocument: only}
}

// Delete returns the write that deletes a document, if only holds or is nil.
func Delete(name string, only *pb.Precondition) *pb.Write {
	return &pb.Write{Operation: &pb.Write_Delete{Delete: name}, CurrentDocument: only}
}

// Target returns the full name of the document that w writes.
func Target(w *pb.Write) string {
	return cmp.Or(w.GetUpdate().GetName(), w.GetDelete(), w.GetTransform().GetDocument())
}

// IfExists requires that a document exists, or that it does not.
func IfExists(exists bool) *pb.Precondition {
	return &pb.Precondition{ConditionType: &pb.Precondition_Exists{Exists: exists}}
}

// IfUnchanged requires the version written at updateTime or, if that is nil, no document.
func IfUnchanged(updateTime *timestamppb.Timestamp) *pb.Precondition {
	if updateTime == nil {
		return IfExists(false)
	}
	return &pb.Precondition{ConditionType: &pb.Precondition_UpdateTime{UpdateTime: updateTime}}
}

// Holds reports whether doc, which is nil if there is none, meets a precondition.
func Holds(p *pb.Precondition, doc *pb.Document) bool {
	switch p := p.GetConditionType().(type) {
	case *pb.Precondition_Exists:
		return p.Exists == (doc != nil)
	case *pb.Precondition_UpdateTime:
		return doc != nil && doc.GetUpdateTime().AsTime().Equal(p.UpdateTime.AsTime())
	default:
		return true
	}
}
