package migrate

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/subtree"
	"github.com/firestorex/firestorex/internal/wire"
)

// A reference from one moved document to another would lead nowhere once the old
// collection is removed. So it is redirected: on the new side it points to the new
// copy, and in the old shape it points to the old one.

// redirect returns data with its references into coll, which is either collection,
// pointing into the other one. It reports whether there were any, and does not change data.
func (m *Migration) redirect(data fields, coll *firestore.CollectionRef) (_ fields, changed bool) {
	result := data
	for name, value := range data {
		if redirected := m.redirectValue(value, coll); redirected != value {
			if !changed {
				result, changed = maps.Clone(data), true
			}
			result[name] = redirected
		}
	}
	return result, changed
}

// redirectValue is redirect for one value. It returns v itself if nothing changes.
func (m *Migration) redirectValue(v *pb.Value, coll *firestore.CollectionRef) *pb.Value {
	switch kind := v.GetValueType().(type) {
	case *pb.Value_ReferenceValue:
		if within(kind.ReferenceValue, coll) {
			// An ID with no counterpart is not that of a moved document, so it stays.
			if other, err := m.counterpart(kind.ReferenceValue); err == nil {
				return wire.Reference(other)
			}
		}
	case *pb.Value_MapValue:
		if data, changed := m.redirect(kind.MapValue.GetFields(), coll); changed {
			return wire.Map(data)
		}
	case *pb.Value_ArrayValue:
		elements := slices.Clone(kind.ArrayValue.GetValues())
		for i, element := range elements {
			elements[i] = m.redirectValue(element, coll)
		}
		if !slices.Equal(elements, kind.ArrayValue.GetValues()) {
			return wire.Array(elements)
		}
	}
	return v
}

func (m *Migration) withNewReferences(data fields) fields {
	data, _ = m.redirect(data, m.from)
	return data
}

func (m *Migration) withOldReferences(data fields) fields {
	data, _ = m.redirect(data, m.to)
	return data
}

// withOwnReferences returns write unpacked, and with its references pointing into the collection
// that it writes. The application may have read one to the other copy, as from a third collection.
func (m *Migration) withOwnReferences(write *pb.Write) (*pb.Write, error) {
	if write.GetUpdate() == nil {
		return write, nil
	}
	doc, err := wire.Unpack(write.GetUpdate())
	if err != nil {
		return nil, err
	}
	write = wire.Shallow(write)
	write.Operation = &pb.Write_Update{Update: doc}
	return m.redirectWrite(write, m.otherThan(doc.GetName())), nil
}

// otherThan returns the collection of the migration that does not hold the document with this full name.
func (m *Migration) otherThan(name string) *firestore.CollectionRef {
	if within(name, m.to) {
		return m.from
	}
	return m.to
}

// redirectWrite is redirect for an update whose document is unpacked, and for its changes to arrays.
func (m *Migration) redirectWrite(write *pb.Write, coll *firestore.CollectionRef) *pb.Write {
	data, _ := m.redirect(write.GetUpdate().GetFields(), coll)
	redirected := wire.Set(write.GetUpdate().GetName(), data, write.GetCurrentDocument())
	redirected.UpdateMask = write.GetUpdateMask()
	for _, t := range write.GetUpdateTransforms() {
		t = proto.CloneOf(t)
		if array := cmp.Or(t.GetAppendMissingElements(), t.GetRemoveAllFromArray()); array != nil {
			array.Values = m.redirectValue(wire.Array(array.GetValues()), coll).GetArrayValue().GetValues()
		}
		redirected.UpdateTransforms = append(redirected.UpdateTransforms, t)
	}
	return redirected
}

// refersInto reports whether a filter compares with a reference to a moved document's copy in coll.
func (m *Migration) refersInto(f *pb.StructuredQuery_Filter, coll *firestore.CollectionRef) bool {
	value := f.GetFieldFilter().GetValue()
	return m.redirectValue(value, coll) != value ||
		slices.ContainsFunc(f.GetCompositeFilter().GetFilters(), func(part *pb.StructuredQuery_Filter) bool { return m.refersInto(part, coll) })
}

// checkFilter refuses a filter on one collection that refers into the other. It would
// match nothing, since each collection refers to its own copies.
func (m *Migration) checkFilter(f *pb.StructuredQuery_Filter, queried, other *firestore.CollectionRef) error {
	if m.refersInto(f, other) {
		return errs.Invalid("migrate: a filter has a reference into %s, but the documents of %s refer to the copies in %[2]s; use that copy's reference", other.ID, queried.ID)
	}
	return nil
}

// redirectEarlierCopies redirects the references in the new collection, if the
// migration was begun by release 0.1.0, which copied them as they were.
func (m *Migration) redirectEarlierCopies(ctx context.Context, s *state) error {
	if s.Redirects {
		return nil
	}
	for page, err := range subtree.Collection(m.to.Path).Scan(ctx, m.client, nil) {
		g, ctx := errgroup.WithContext(ctx)
		g.SetLimit(defaultConcurrency)
		for _, doc := range page.Docs {
			g.Go(func() error { return m.redirectStored(ctx, &side{name: doc.GetName(), doc: doc}) })
		}
		if err == nil {
			err = g.Wait()
		}
		if err != nil {
			return fmt.Errorf("redirecting references: %w", err)
		}
	}
	return nil
}

// redirectStored rewrites a new document if it refers to the old collection.
func (m *Migration) redirectStored(ctx context.Context, s *side) error {
	for backoff := m.client.Backoff(); ; {
		data, changed := m.redirect(s.doc.GetFields(), m.from)
		if !changed {
			return nil
		}
		if m.client.Ramp(m.to.ID).Wait(ctx, 1) != nil {
			return retry.Ended(ctx, nil)
		}
		_, err := m.client.Own().Commit(ctx, []*pb.Write{s.replace(&pb.Document{Fields: data})}, nil)
		if !mustReadAgain(err) {
			return writeFailure(err, s.name)
		}
		if err := backoff.Wait(ctx, errLostRace); err != nil {
			return err
		}
		if err := readSides(ctx, m.client.Own(), nil, s); err != nil {
			return err
		}
	}
}
