package migrate

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/redact"
	"github.com/firestorex/firestorex/internal/sdk"
	"github.com/firestorex/firestorex/internal/wire"
)

// pairFor returns the pair for an ID that the application gave.
func (m *Migration) pairFor(id string) (*pair, error) {
	if err := ids.Validate(id); err != nil {
		return nil, err
	}
	return m.pairAt(m.from.Doc(id).Path)
}

// pairAt returns the pair of the document with this full name, on either side.
func (m *Migration) pairAt(name string) (*pair, error) {
	here, there, forth, back := m.from, m.to, m.opts.NewID, m.opts.OldID
	isNew := within(name, m.to)
	if isNew {
		here, there, forth, back = there, here, back, forth
	}
	id, _, nested := strings.Cut(strings.TrimPrefix(name, here.Path+"/"), "/")
	if nested && !isNew && !m.opts.Subcollections {
		return nil, fmt.Errorf("%s is in a subcollection, which would be left behind; set Options.Subcollections to copy it", wire.Relative(name))
	}
	otherID, err := mapID(id, forth, back)
	if err != nil {
		return nil, fmt.Errorf("%s has no ID in %s: %w", wire.Relative(name), wire.Relative(there.Path), err)
	}
	other := there.Doc(otherID).Path + strings.TrimPrefix(name, here.Doc(id).Path)
	if isNew {
		name, other = other, name
	}
	return &pair{old: side{name: name}, new: side{name: other}, nested: nested}, nil
}

// mapID applies forth, and proves by coming back that no other ID maps to the result.
func mapID(id string, forth, back func(string) (string, error)) (string, error) {
	if forth == nil {
		return id, nil
	}
	mapped, err := forth(id)
	if err != nil {
		return "", err
	}
	if err := ids.Validate(mapped); err != nil {
		return "", err
	}
	again, err := back(mapped)
	if err != nil {
		return "", err
	}
	if again != id {
		return "", fmt.Errorf("it maps to %q, which maps back to %q; NewID and OldID must reverse each other", mapped, again)
	}
	return mapped, nil
}

// forward returns what the new side of p holds when the old side holds fields.
func (m *Migration) forward(p *pair, fields map[string]*pb.Value) (*pb.Document, error) {
	if m.opts.Transform != nil && !p.nested {
		var err error
		if fields, err = m.reshape(p, fields, m.opts.Transform); err != nil {
			return nil, fmt.Errorf("transforming %s: %w", p.path(), err)
		}
	}
	return &pb.Document{Name: p.new.name, Fields: fields}, nil
}

// reshape passes the fields of a document through Transform or Restore.
func (m *Migration) reshape(p *pair, fields map[string]*pb.Value, f func(string, map[string]any) (map[string]any, error)) (map[string]*pb.Value, error) {
	snap := m.client.Snapshot(&pb.Document{Name: p.old.name, Fields: fields}, time.Time{})
	data, err := f(snap.Ref.ID, snap.Data())
	if err != nil {
		return nil, err
	}
	if data == nil {
		return nil, errors.New("the result is a nil map")
	}
	write, err := encode(snap.Ref, data)
	if err != nil {
		return nil, err
	}
	return write.GetUpdate().Fields, requireValues(write)
}

// requireValues refuses a write that leaves the value of a field to the server.
func requireValues(write *pb.Write) error {
	if len(write.UpdateTransforms) > 0 {
		return core.Invalid("the server would set %s, which cannot be combined with Transform; give it a value", write.UpdateTransforms[0].FieldPath)
	}
	return nil
}

// encode returns the write that replaces a document with data, as it will be stored.
func encode(ref *firestore.DocumentRef, data any) (*pb.Write, error) {
	write, err := sdk.Encode(func(tx *firestore.Transaction) error { return tx.Set(ref, data) })
	if err != nil {
		return nil, core.Invalid("cannot encode a document: %s", redact.Values(err))
	}
	for _, v := range write.GetUpdate().Fields {
		cutToMicroseconds(v)
	}
	return write, nil
}

// cutToMicroseconds rounds the times in v as the server does. Otherwise the
// result of Transform would differ from its stored copy.
func cutToMicroseconds(v *pb.Value) {
	if t := v.GetTimestampValue(); t != nil {
		v.ValueType = wire.Time(t.AsTime().Truncate(time.Microsecond)).ValueType
	}
	for _, element := range v.GetArrayValue().GetValues() {
		cutToMicroseconds(element)
	}
	for _, field := range v.GetMapValue().GetFields() {
		cutToMicroseconds(field)
	}
}
