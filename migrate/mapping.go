package migrate

import (
	"strings"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/wire"
)

// fields is the data of a document.
type fields = map[string]*pb.Value

// oldName checks an ID that the application gave, and returns its full name in
// the old collection.
func (m *Migration) oldName(id string) (string, error) {
	return m.from.Path + "/" + id, ids.Validate(id)
}

// covers reports whether a full name is in or under either collection.
func (m *Migration) covers(name string) bool { return within(name, m.from) || within(name, m.to) }

// pairAt returns the pair of the document with this full name, on either side.
func (m *Migration) pairAt(name string) (*pair, error) {
	other, err := m.counterpart(name)
	if err != nil {
		return nil, err
	}
	isNew := within(name, m.to)
	if isNew {
		name, other = other, name
	}
	id, _, nested := strings.Cut(strings.TrimPrefix(name, m.from.Path+"/"), "/")
	if nested && !isNew && !m.opts.Subcollections {
		return nil, subcollectionError(name)
	}
	return &pair{id: id, old: side{name: name}, new: side{name: other}, nested: nested}, nil
}

func subcollectionError(name string) error {
	return documentErrorf(name, "%w", refusef("it is in a subcollection, which only one side would have; set Options.Subcollections to copy it"))
}

// counterpart returns the full name that a document of either collection has in the other.
func (m *Migration) counterpart(name string) (string, error) {
	here, there, forth, back := m.from, m.to, m.opts.NewID, m.opts.OldID
	if within(name, m.to) {
		here, there, forth, back = there, here, back, forth
	}
	id, below, nested := strings.Cut(strings.TrimPrefix(name, here.Path+"/"), "/")
	otherID, err := mapID(id, forth, back)
	switch {
	case err != nil:
		return "", documentErrorf(name, "it has no ID in %s: %w", there.ID, err)
	case nested:
		return there.Path + "/" + otherID + "/" + below, nil
	default:
		return there.Path + "/" + otherID, nil
	}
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
		return "", errs.Invalid("its ID does not come back as it was; NewID and OldID must reverse each other")
	}
	return mapped, nil
}

// reshapes reports whether the two sides of p have different shapes.
func (m *Migration) reshapes(p *pair) bool { return m.opts.Transform != nil && !p.nested }

// transform returns data, which has the old shape, in the new one.
func (m *Migration) transform(p *pair, data fields) (fields, error) {
	data, err := m.reshape(p, data, "Transform", m.opts.Transform)
	return m.withNewReferences(data), err
}

// restore returns data, which has the new shape, in the old one.
func (m *Migration) restore(p *pair, data fields) (fields, error) {
	data, err := m.reshape(p, data, "Restore", m.opts.Restore)
	return m.withOldReferences(data), err
}

// reshape passes data through one of the application's functions. The result is
// as the server would store it, so it can be compared with what is read.
func (m *Migration) reshape(p *pair, data fields, option string, f func(string, map[string]any) (map[string]any, error)) (_ fields, err error) {
	if !m.reshapes(p) {
		return data, nil
	}
	defer func() {
		if err != nil {
			err = documentErrorf(p.old.name, "%s: %w", option, err)
		}
	}()
	values := map[string]any{}
	if err := m.client.Codec().Unmarshal(&pb.Document{Name: p.old.name, Fields: data}, &values); err != nil {
		return nil, err
	}
	if values, err = f(p.id, values); err != nil {
		return nil, err
	}
	if values == nil {
		return nil, errs.Invalid("the result is a nil map")
	}
	write, err := m.client.Codec().Set(p.old.name, values)
	if err != nil {
		return nil, err
	}
	if transforms := write.GetUpdateTransforms(); len(transforms) > 0 {
		return nil, errs.Invalid("the server would set %s, so the copy could not be verified; give it a value", transforms[0].GetFieldPath())
	}
	doc, err := wire.Unpack(write.GetUpdate())
	return doc.GetFields(), err
}
