package codec

import (
	"reflect"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/firestorex/firestorex/internal/sdk"
	"github.com/firestorex/firestorex/internal/wire"
)

// Set returns the write that stores v as the document with this full name. v is a
// struct or a map, or a pointer to one, and the write shares no memory with it.
//
// With firestore.MergeAll or firestore.Merge, only those fields are written. As in
// the SDK, a merge that selects no fields gives no write: the result is then nil.
func (c *Codec) Set(name string, v any, opts ...firestore.SetOption) (*pb.Write, error) {
	return c.set(new([]byte), name, v, opts)
}

// SetInto is [Codec.Set] that keeps the write's fields in *room, which grows if need be.
// The write is good only until room is used again.
func (c *Codec) SetInto(room *[]byte, name string, v any) (*pb.Write, error) {
	return c.set(room, name, v, nil)
}

func (c *Codec) set(room *[]byte, name string, v any, opts []firestore.SetOption) (*pb.Write, error) {
	if len(opts) > 1 {
		return nil, invalidf("Set takes at most one option")
	}
	e := newEncoder(c.plans)
	defer e.release()
	p, value, err := e.startDocument(v)
	if err != nil {
		return nil, err
	}
	if len(opts) == 1 {
		return e.merge(name, p, value, opts[0])
	}
	if err := e.value(p, value); err != nil {
		return nil, err
	}
	encoded := e.copySince(position{}, *room)
	*room = encoded
	if root, _ := wire.ParseValue(encoded); len(encoded) > 0 && root.Kind != wire.MapKind {
		return nil, invalidf(notADocument, reflect.TypeOf(v))
	}
	if c.reusesStrings {
		c.longStrings = e.longStrings()
	}
	return e.write(name, encoded), nil
}

const notADocument = "%v cannot be a document; use a struct or a map, or a pointer to one"

// startDocument finds the struct or map behind v, and notes which of its fields are stamped.
func (e *encoder) startDocument(v any) (*plan, reflect.Value, error) {
	value := reflect.ValueOf(v)
	for range maxIndirections {
		if !value.IsValid() || isNil(value) {
			return nil, value, invalidf("the document's data is nil")
		}
		p := e.plans.planFor(value.Type(), asDocument)
		if p.form != pointerForm && p.form != interfaceForm {
			e.stamped = (*Shape)(p).Stamped()
			return p, value, nil
		}
		value = value.Elem()
	}
	return nil, value, e.refusef(leadsToItself)
}

// write returns the write of an encoded map, whose bytes it changes and keeps, and of e's transforms.
func (e *encoder) write(name string, encoded []byte) *pb.Write {
	root, _ := wire.ParseValue(encoded)
	entries := root.Bytes
	// A document's entries differ from a map's only in the field number, which is
	// in the first byte of each.
	for rest := entries; len(rest) > 0; {
		_, _, size := protowire.ConsumeField(rest)
		rest[0] = byte(protowire.EncodeTag(wire.DocumentEntries, protowire.BytesType))
		rest = rest[size:]
	}
	parts := &struct { // one allocation in place of three
		write  pb.Write
		update pb.Write_Update
		doc    pb.Document
	}{}
	parts.doc.Name = name
	wire.SetPacked(&parts.doc, entries)
	parts.update.Update = &parts.doc
	parts.write.Operation, parts.write.UpdateTransforms = &parts.update, e.finishTransforms()
	return &parts.write
}

// Precondition returns the proto for at most one of the SDK's preconditions, or nil for none.
func Precondition(preconds ...firestore.Precondition) (*pb.Precondition, error) {
	if len(preconds) == 0 {
		return nil, nil
	}
	if len(preconds) > 1 {
		return nil, invalidf("a write takes at most one precondition")
	}
	p := sdk.Precondition(preconds[0])
	if p == nil {
		return nil, invalidf("a precondition must be firestore.Exists or come from firestore.LastUpdateTime")
	}
	if t := p.GetUpdateTime(); t != nil && !t.IsValid() {
		return nil, invalidf("the precondition's time is outside the years 1 to 9999")
	}
	return p, nil
}
