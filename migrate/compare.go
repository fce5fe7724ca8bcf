package migrate

import (
	"context"
	"maps"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/wire"
)

// The functions of this file answer questions about a pair whose sides have both been read.

// historyKept is how far back the service lets us read, less a margin.
const historyKept = 55 * time.Minute

// copyOf returns what the new side of p should hold when the old side holds old.
// Both are nil for no document.
func (m *Migration) copyOf(p *pair, old *pb.Document) (*pb.Document, error) {
	if old == nil {
		return nil, nil
	}
	data, err := m.transform(p, old.GetFields())
	return &pb.Document{Fields: data}, err
}

// agree reports whether onNew is the copy of onOld. Either may be nil.
func (m *Migration) agree(p *pair, onOld, onNew *pb.Document) (bool, error) {
	if onOld == nil || onNew == nil {
		return onOld == onNew, nil
	}
	want, err := m.transform(p, onOld.GetFields())
	return err == nil && maps.EqualFunc(want, onNew.GetFields(), sameValue), err
}

func sameValue(a, b *pb.Value) bool { return proto.Equal(a, b) }

// overwritable reports whether the secondary side of p holds no change that the
// primary side lacks: it is missing, equal, or an earlier state of the primary.
//
// The proof of the last is to read the primary side as it was when the secondary
// was written. Where the service no longer keeps that, the sync record must show it.
func (m *Migration) overwritable(ctx context.Context, p *pair, s *state) (bool, error) {
	primary, secondary := p.primary(s.Phase), p.secondary(s.Phase)
	if secondary.doc == nil {
		return true, nil
	}
	if equal, err := m.agree(p, p.old.doc, p.new.doc); equal || err != nil {
		return equal, err
	}
	written := secondary.updateTime()
	if primary.doc != nil && !primary.updateTime().After(written) {
		return false, nil
	}
	if s.Phase.cutOver() {
		// A new document that is missing, or was created after both the verification
		// and the old one's last write, is no later version of the old one.
		created := primary.doc.GetCreateTime().AsTime()
		if primary.doc == nil || created.After(written) && created.After(s.VerifiedFrom) {
			return false, nil
		}
		if written.Before(s.VerifiedFrom) { // the verification has seen the two equal
			return true, nil
		}
	}
	if secondary.readTime.Sub(written) > historyKept {
		return m.unwrittenSinceSync(ctx, p, secondary)
	}
	then, err := m.client.Own().GetOne(ctx, primary.name, &core.ReadOptions{At: written})
	if err != nil {
		return false, err
	}
	if s.Phase.cutOver() {
		return m.agree(p, p.old.doc, then.Doc)
	}
	return m.agree(p, then.Doc, p.new.doc)
}

// survivesTransform reports whether Restore brings back all that the old side of p holds.
func (m *Migration) survivesTransform(p *pair) (bool, error) {
	if !m.reshapes(p) {
		return true, nil
	}
	restored, err := m.roundTrip(p)
	return err == nil && contains(restored, p.old.doc.GetFields()), err
}

// roundTrip returns the old side of p after Transform and Restore.
func (m *Migration) roundTrip(p *pair) (fields, error) {
	transformed, err := m.transform(p, p.old.doc.GetFields())
	if err != nil {
		return nil, err
	}
	return m.restore(p, transformed)
}

// contains reports whether whole has every field of part, at any depth of maps.
func contains(whole, part fields) bool {
	for name, want := range part {
		got := whole[name]
		if got.GetMapValue() != nil && want.GetMapValue() != nil {
			if !contains(got.GetMapValue().GetFields(), want.GetMapValue().GetFields()) {
				return false
			}
		} else if !sameValue(got, want) {
			return false
		}
	}
	return true
}

// present returns the document that the application should see for a side of p:
// under its old name and in the old shape. It is nil if the side holds none.
//
// While the old side is kept, the result has whatever of it Restore cannot bring
// back. Otherwise a caller that saves what it has read would erase that. A change
// to those fields leaves the new side as it is, so the update time is then the
// later of the two.
func (m *Migration) present(p *pair, s *side, phase Phase) (*pb.Document, error) {
	if s.doc == nil || s == &p.old {
		return s.doc, nil
	}
	data, err := m.restore(p, s.doc.GetFields())
	if err != nil {
		return nil, err
	}
	updated := s.doc.GetUpdateTime()
	if m.reshapes(p) && p.old.doc != nil && phase != Retired {
		if p.old.updateTime().After(s.updateTime()) {
			updated = p.old.doc.GetUpdateTime()
		}
		unchanged, err := m.roundTrip(p)
		if err != nil {
			return nil, err
		}
		var ok bool
		if data, ok = carryOver(p.old.doc.GetFields(), unchanged, data); !ok {
			return nil, differenceAt(p.path())
		}
	}
	return &pb.Document{Name: p.old.name, Fields: data, CreateTime: s.doc.GetCreateTime(), UpdateTime: updated}, nil
}

// carryOver applies to old the changes that lead from before to after. before is
// old as it comes back from Transform and Restore, and after is the new side,
// restored. It reports false if a value has changed that does not come back intact.
func carryOver(old, before, after fields) (fields, bool) {
	merged := fields{}
	maps.Copy(merged, old)
	names := fields{}
	maps.Copy(names, before)
	maps.Copy(names, after)
	for name := range names {
		o, b, a := old[name], before[name], after[name]
		switch {
		case sameValue(b, a):
		case o.GetMapValue() != nil && b.GetMapValue() != nil && a.GetMapValue() != nil:
			inner, ok := carryOver(o.GetMapValue().GetFields(), b.GetMapValue().GetFields(), a.GetMapValue().GetFields())
			if !ok {
				return nil, false
			}
			merged[name] = wire.Map(inner)
		case o != nil && !sameValue(o, b):
			return nil, false
		case a == nil:
			delete(merged, name)
		default:
			merged[name] = a
		}
	}
	return merged, true
}
