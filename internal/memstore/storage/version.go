package storage

import (
	"fmt"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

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

// EncodeFields returns the [Version.Data] of a document that has the fields f.
func EncodeFields(f value.Fields) []byte {
	data, err := proto.MarshalOptions{Deterministic: true}.Marshal(&pb.Document{Fields: f})
	if err != nil {
		panic(fmt.Sprintf("memstore: encoding fields that came off the wire: %v", err))
	}
	return data
}

func decode(data []byte, m proto.Message) {
	if err := proto.Unmarshal(data, m); err != nil {
		panic(fmt.Sprintf("memstore: decoding a stored document: %v", err))
	}
}

// Fields returns a copy of the document's contents.
func (v *Version) Fields() value.Fields {
	doc := &pb.Document{}
	if v != nil {
		decode(v.Data, doc)
	}
	if doc.Fields == nil {
		return value.Fields{}
	}
	return doc.Fields
}

// Lookup decodes just the value at p. It returns nil if there is none.
func (v *Version) Lookup(p value.Path) *pb.Value {
	const mapValueField = 6 // of pb.Value
	data := findEntry(v.Data, p[0])
	for _, name := range p[1:] {
		if number, _, _ := protowire.ConsumeTag(data); number != mapValueField {
			return nil
		}
		entries, _ := nextField(data)
		data = findEntry(entries, name)
	}
	if data == nil {
		return nil
	}
	value := &pb.Value{}
	decode(data, value)
	return value
}

// findEntry returns the encoded value that a run of map entries has for name.
func findEntry(entries []byte, name string) []byte {
	for len(entries) > 0 {
		var entry []byte
		entry, entries = nextField(entries)
		if key, rest := nextField(entry); string(key) == name {
			value, _ := nextField(rest)
			return value
		}
	}
	return nil
}

// nextField splits off a length-delimited field that has a one-byte tag.
func nextField(data []byte) (contents, rest []byte) {
	contents, n := protowire.ConsumeBytes(data[1:])
	return contents, data[1+n:]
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
