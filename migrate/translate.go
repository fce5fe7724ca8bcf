package migrate

import (
	"cmp"
	"context"
	"slices"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/wire"
)

// An edit is one write of the application to a document of the migration.
type edit struct {
	*pair
	state *state
	// history is the application's writes to the document in this commit, up to this one.
	history []*pb.Write
	// newShape is set if they name the new collection, and so have its shape.
	newShape bool
}

// translate returns the writes that carry out write in the present phase.
func (d *dualWriter) translate(ctx context.Context, write *pb.Write) (dualWrite, error) {
	name := wire.Target(write)
	if !d.m.covers(name) {
		return dualWrite{writes: []*pb.Write{write}}, nil
	}
	write, err := d.m.withOwnReferences(write)
	if err != nil {
		return dualWrite{}, err
	}
	e, err := d.editFor(ctx, write)
	if err != nil {
		return dualWrite{}, err
	}
	_, wasRead := d.pairs[name]

	var dual dualWrite
	var after *pb.Document
	if wasRead || !isBlind(write) || d.m.reshapes(e.pair) {
		if after, dual.transformResults, err = d.outcome(ctx, e); err != nil {
			return dualWrite{}, err
		}
	}
	var onOld, onNew *pb.Write
	if write.GetUpdateMask() == nil && !d.m.reshapes(e.pair) {
		// Server timestamps come out equal, since a commit has one time for all of them.
		onOld, onNew = d.m.repeatOnBothSides(e.pair, write)
		dual.transformResults = nil
	} else {
		onOld, onNew, err = d.m.storeOnBothSides(e, after)
	}
	if err != nil {
		return dualWrite{}, err
	}
	if wasRead && d.tx == nil && len(e.history) == 1 { // a transaction protects its own reads
		onOld.CurrentDocument, onNew.CurrentDocument = e.old.unchanged(), e.new.unchanged()
	}
	if d.earlier == nil {
		d.earlier = map[string]edit{}
	}
	d.earlier[e.old.name] = e

	deletes := write.GetDelete() != ""
	switch phase := e.state.Phase; {
	case phase == Retired && !deletes:
		dual.writes = []*pb.Write{onNew}
	case phase == Retired: // an old document that outlived the new one would be reported by RemoveOld
		dual.writes = []*pb.Write{wire.Delete(e.old.name, nil), onNew}
	case e.newShape || phase == Finished && !d.m.reshapes(e.pair): // with Transform, only the side that was named sees every change
		dual.writes = []*pb.Write{onOld, d.m.recordSync(e.pair, deletes), onNew}
	default:
		dual.writes = []*pb.Write{onNew, d.m.recordSync(e.pair, deletes), onOld}
	}
	dual.primary = len(dual.writes) - 1 // a transaction looks for the result of its last write
	return dual, nil
}

// editFor gathers what is needed to translate write, and reads the document if it must.
func (d *dualWriter) editFor(ctx context.Context, write *pb.Write) (e edit, err error) {
	name := wire.Target(write)
	if e.pair, err = d.m.pairAt(name); err != nil {
		return edit{}, err
	}
	if e.nested && !d.m.opts.Subcollections {
		return edit{}, subcollectionError(name)
	}
	earlier := d.earlier[e.old.name]
	e.history, e.newShape = append(slices.Clip(earlier.history), write), name == e.new.name
	if earlier.pair != nil && earlier.newShape != e.newShape {
		return edit{}, errs.Invalid("a transaction cannot write one document through both NewRepo and NewTargetRepo")
	}
	if d.m.needsRead(e.history[0]) {
		if err := d.load(ctx, []string{name}); err != nil {
			return edit{}, err
		}
	}
	s, err := d.m.recentState(ctx, startIt) // after the read, as in read
	if err != nil {
		return edit{}, err
	}
	// All writes to a document use the state of the first, or else the old side could
	// get only some of them.
	e.pair, e.state = cmp.Or(d.pairs[name], e.pair), cmp.Or(earlier.state, s)
	return e, d.m.keepUnique(ctx, e)
}

// outcome returns the document that e leaves, in the shape of its writes, and the
// results of the last write's transforms. It fails if a precondition does not
// hold, or if storing the document would destroy a change that one side lacks.
func (d *dualWriter) outcome(ctx context.Context, e edit) (doc *pb.Document, results []*pb.Value, err error) {
	p, phase, stored := e.pair, e.state.Phase, e.new.doc
	if !e.newShape {
		if stored, err = d.m.present(p, p.primary(phase), phase); err != nil {
			return nil, nil, err
		}
	}
	now := p.old.readTime
	hasTransforms := slices.ContainsFunc(e.history, func(w *pb.Write) bool { return len(w.GetUpdateTransforms()) > 0 })
	if now.IsZero() && hasTransforms && (d.m.reshapes(p) || len(e.history) > 1) {
		if now, err = d.m.client.Now(ctx); err != nil {
			return nil, nil, err
		}
	}
	if stored != nil { // its references are redirected as those of the writes were, so that the two compare equal
		doc = wire.Shallow(stored)
		doc.Fields, _ = d.m.redirect(doc.GetFields(), d.m.otherThan(wire.Target(e.history[0])))
	}
	for _, write := range e.history {
		if err := d.checkPrecondition(p, phase, write.GetCurrentDocument(), doc); err != nil {
			return nil, nil, err
		}
		if doc, results, err = applyWrite(doc, write, now.Truncate(time.Millisecond)); err != nil {
			return nil, nil, err
		}
	}

	safe := true
	if phase != Retired {
		safe, err = d.m.overwritable(ctx, p, e.state)
	}
	if safe && phase.cutOver() && !e.newShape && d.m.reshapes(p) && doc != nil {
		safe, err = d.m.agree(p, stored, p.new.doc) // if not, the new side has what the old shape cannot hold
	}
	if !safe {
		return nil, nil, cmp.Or(err, differenceAt(p.path()))
	}
	return doc, results, nil
}

// checkPrecondition returns the error of a write whose condition doc does not
// meet. A version may come from either side, as long as the two agree.
func (d *dualWriter) checkPrecondition(p *pair, phase Phase, condition *pb.Precondition, doc *pb.Document) error {
	switch {
	case wire.Holds(condition, doc):
		return nil
	case condition.GetExists():
		return errNotFound
	case condition.GetUpdateTime() == nil:
		return errExists
	case !wire.Holds(condition, p.secondary(phase).doc):
		return errChanged
	}
	switch equal, err := d.m.agree(p, p.old.doc, p.new.doc); {
	case equal && d.m.reshapes(p) && p.old.updateTime().After(condition.GetUpdateTime().AsTime()):
		return errChanged // in a field that Transform drops
	case equal || err != nil:
		return err
	case phase.cutOver():
		return errChanged
	default:
		return errReadBehindPrimary
	}
}

// storeOnBothSides returns the writes that store doc, which is the outcome of e.
func (m *Migration) storeOnBothSides(e edit, doc *pb.Document) (onOld, onNew *pb.Write, err error) {
	if !e.newShape {
		copied, err := m.copyOf(e.pair, doc)
		return e.old.store(doc), e.new.store(copied), err
	}
	var mirror *pb.Document
	if doc != nil {
		doc = &pb.Document{Fields: m.withNewReferences(doc.GetFields())}
	}
	if kept := e.old.doc; e.state.Phase != Retired {
		if slices.ContainsFunc(e.history, func(w *pb.Write) bool { return w.GetDelete() != "" }) {
			kept = nil
		}
		// A value that the application has changed is replaced, intact or not.
		mirror, _, err = m.mirrorOf(e.pair, kept, doc)
	}
	return e.old.store(mirror), e.new.store(doc), err
}

// repeatOnBothSides returns a write of a whole document as it is for each side of p,
// without its precondition. Its document must be unpacked.
func (m *Migration) repeatOnBothSides(p *pair, write *pb.Write) (onOld, onNew *pb.Write) {
	if write.GetDelete() != "" {
		return p.old.store(nil), p.new.store(nil)
	}
	repeat := func(s *side, other *firestore.CollectionRef) *pb.Write {
		redirected := m.redirectWrite(write, other)
		repeated := s.store(redirected.GetUpdate())
		repeated.UpdateTransforms = redirected.GetUpdateTransforms()
		return repeated
	}
	return repeat(&p.old, m.to), repeat(&p.new, m.from)
}
