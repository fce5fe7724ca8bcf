package storage

import (
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/memstore/clock"
	"github.com/firestorex/firestorex/internal/memstore/value"
)

// A Version is one state of a document. It never changes once committed.
// A nil version is a document that does not exist.
type Version struct {
	Name string
	// Data is a pb.Document that has only fields, encoded deterministically. That
	// is a fraction of the decoded size, costs the garbage collector nothing, and
	// is sent as it is.
	Data             []byte
	Created, Updated clock.Instant
}

// Fields returns a copy of the document's contents. A nil version has none.
func (v *Version) Fields() value.Fields {
	if v == nil {
		return value.Fields{}
	}
	return decodeFields(v.Data)
}

// Lookup decodes just the value at p. It returns nil if there is none.
func (v *Version) Lookup(p value.Path) *pb.Value {
	if data := findValue(v.Data, p); data != nil {
		return decodeValue(data)
	}
	return nil
}

// Document renders the fields in m for a reply.
func (v *Version) Document(m value.Mask) *pb.Document {
	doc := &pb.Document{Name: v.Name, CreateTime: v.Created.Proto(), UpdateTime: v.Updated.Proto()}
	if m == nil {
		doc.ProtoReflect().SetUnknown(v.Data)
		return doc
	}
	doc.Fields = value.Fields{}
	for _, p := range m {
		p.Set(doc.Fields, v.Lookup(p))
	}
	return doc
}

// A Change is what a commit does to one document. If it leaves the document as it
// is, Before and After are the same pointer.
type Change struct {
	Name          string
	Before, After *Version
}
