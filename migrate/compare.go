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

// mirrorOf is the reverse of copyOf. It returns what the old side of p should hold in
// place of onOld when the new side holds onNew. Either may be nil. What Restore
// cannot bring back of onOld stays, and intact is false if onNew has changed such a value.
func (m *Migration) mirrorOf(p *pair, onOld, onNew *pb.Document) (_ *pb.Document, intact bool, _ error) {
	if onNew == nil {
		return nil, true, nil
	}
	data, err := m.restore(p, onNew.GetFields())
	if err != nil || onOld == nil || !m.reshapes(p) {
		return &pb.Document{Fields: data}, true, err
	}
	unchanged, err := m.roundTrip(p, onOld)
	data, intact = carryOver(onOld.GetFields(), unchanged, data)
	return &pb.Document{Fields: data}, intact, err
}

// oldMirrors reports whether the old side of p is as a write of onNew leaves it. The
// two need not agree then, since onNew may hold more than the old shape can.
func (m *Migration) oldMirrors(p *pair, onNew *pb.Document) bool {
	mirror, _, err := m.mirrorOf(p, p.old.doc, onNew)
	return err == nil && mirror != nil && sameFields(mirror.GetFields(), p.old.doc.GetFields())
}

// agree reports whether onNew is the copy of onOld, whether or not its references
// have been redirected yet. Either may be nil.
func (m *Migration) agree(p *pair, onOld, onNew *pb.Document) (bool, error) {
	if onOld == nil || onNew == nil {
		return onOld == onNew, nil
	}
	want, err := m.transform(p, onOld.GetFields())
	return err == nil && sameFields(want, m.withNewReferences(onNew.GetFields())), err
}

func sameFields(a, b fields) bool { return maps.EqualFunc(a, b, sameValue) }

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
		return s.Phase.cutOver() && m.oldMirrors(p, p.new.doc), nil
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
		equal, err := m.agree(p, p.old.doc, then.Doc)
		return err == nil && (equal || m.oldMirrors(p, then.Doc)), err
	}
	return m.agree(p, then.Doc, p.new.doc)
}

// restorable reports whether Restore can bring back all that the old side of p holds,
// from its copy or from what the new side holds now.
func (m *Migration) restorable(p *pair) (bool, error) {
	if !m.reshapes(p) {
		return true, nil
	}
	old := m.withOldReferences(p.old.doc.GetFields())
	if restored, err := m.roundTrip(p, p.old.doc); err != nil || contains(restored, old) || p.new.doc == nil {
		return err == nil && contains(restored, old), err
	}
	restored, err := m.restore(p, p.new.doc.GetFields())
	return err == nil && contains(restored, old), nil
}

// roundTrip returns the data of an old document after Transform and Restore.
func (m *Migration) roundTrip(p *pair, old *pb.Document) (fields, error) {
	transformed, err := m.transform(p, old.GetFields())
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
	var kept *pb.Document
	if m.reshapes(p) && phase != Retired {
		kept = p.old.doc
	}
	doc, intact, err := m.mirrorOf(p, kept, s.doc)
	if err != nil {
		return nil, err
	}
	if !intact {
		return nil, differenceAt(p.path())
	}
	doc.Name, doc.CreateTime, doc.UpdateTime = p.old.name, s.doc.GetCreateTime(), s.doc.GetUpdateTime()
	if kept != nil && p.old.updateTime().After(s.updateTime()) {
		doc.UpdateTime = kept.GetUpdateTime()
	}
	return doc, nil
}

// carryOver applies to old the changes that lead from before to after. before is
// old as it comes back from Transform and Restore, and after is the new side,
// restored. intact is false if that replaces a value that did not come back as it was.
func carryOver(old, before, after fields) (merged fields, intact bool) {
	merged, intact = fields{}, true
	maps.Copy(merged, old)
	names := fields{}
	maps.Copy(names, before)
	maps.Copy(names, after)
	for name := range names {
		o, b, a := old[name], before[name], after[name]
		switch {
		case sameValue(b, a) || sameValue(o, a):
		case o.GetMapValue() != nil && b.GetMapValue() != nil && a.GetMapValue() != nil:
			inner, innerIntact := carryOver(o.GetMapValue().GetFields(), b.GetMapValue().GetFields(), a.GetMapValue().GetFields())
			merged[name], intact = wire.Map(inner), intact && innerIntact
		default:
			intact = intact && (o == nil || sameValue(o, b))
			if merged[name] = a; a == nil {
				delete(merged, name)
			}
		}
	}
	return merged, intact
}
