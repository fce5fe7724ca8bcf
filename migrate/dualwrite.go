package migrate

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/wire"
)

// A dualWriter turns the application's writes to the old collection into writes
// to both collections. It serves one attempt of a commit or of a transaction.
//
// A write that replaces or deletes a whole document unconditionally is simply
// repeated on the new side. Any other depends on what is stored. For those it
// reads both sides, works out the resulting document itself, and stores that on
// both, on condition that neither has changed.
type dualWriter struct {
	m       *Migration
	tx      *core.Tx                 // nil outside a transaction
	pairs   map[string]*pair         // the pairs that have been read, by old name
	earlier map[string]earlierWrites // by old name
}

// earlierWrites are the application's writes so far to one document.
type earlierWrites struct {
	writes []*pb.Write
	// state is the one that the first was translated under. The others use it too, or
	// else the old side could get only some of them.
	state *state
}

// A dualWrite is what one write of the application becomes.
type dualWrite struct {
	writes  []*pb.Write
	primary int // the index of the write whose result the application gets
	// transformResults stands in for the server's if the transforms were worked out here.
	transformResults []*pb.Value
}

// errReadBehindPrimary is the failure of a write whose version came from a new
// document that does not match the old one, which still counts.
var errReadBehindPrimary = errs.Also(refusef("the document changed after that version"), core.ErrConflict)

// commit applies writes, all or nothing. Those to the old collection go to both,
// and any others are sent as they are. The reply has a result for each of writes.
func (m *Migration) commit(ctx context.Context, writes []*pb.Write, opts *core.CommitOptions) (*pb.CommitResponse, error) {
	options := *cmp.Or(opts, &core.CommitOptions{})
	d := &dualWriter{m: m, pairs: map[string]*pair{}}
	var toRead []string
	for _, write := range writes {
		name := wire.Target(write)
		if !within(name, m.from) || isBlind(write) {
			continue
		}
		p, err := m.pairAt(name)
		if err != nil {
			return nil, err
		}
		if options.Fresh == name {
			options.Fresh = p.new.name // which is written in every phase
		}
		// A create first takes both sides to be missing, which saves it the read.
		if wire.Holds(write.GetCurrentDocument(), nil) && write.GetUpdateMask() == nil {
			d.pairs[name] = p
		} else {
			toRead = append(toRead, name)
		}
	}
	if err := d.load(ctx, toRead); err != nil {
		return nil, err
	}

	for backoff := m.client.Backoff(); ; {
		reply, sent, err := d.send(ctx, writes, &options)
		if !sent || !core.PreconditionFailed(err) {
			return reply, err
		}
		if err := backoff.Wait(ctx, errLostRace); err != nil {
			return nil, err
		}
		pairs := slices.Collect(maps.Values(d.pairs))
		if err := readSides(ctx, m.client, nil, sidesOf(pairs)...); err != nil {
			return nil, err
		}
		othersGuarded := slices.ContainsFunc(writes, func(w *pb.Write) bool {
			return !within(wire.Target(w), m.from) && w.GetCurrentDocument() != nil
		})
		if othersGuarded && !slices.ContainsFunc(pairs, (*pair).changed) {
			return nil, err // it was the precondition of a write outside the migration
		}
	}
}

// send makes one attempt at a commit. It reports whether it reached the server.
func (d *dualWriter) send(ctx context.Context, writes []*pb.Write, opts *core.CommitOptions) (_ *pb.CommitResponse, sent bool, _ error) {
	d.earlier = nil
	var all []*pb.Write
	duals := make([]dualWrite, len(writes))
	for i, write := range writes {
		dual, err := d.translate(ctx, write)
		if errors.Is(err, errReadBehindPrimary) {
			// Copy the document, or the caller would read that version again and again.
			differing, copyErr := d.m.copying().visit(ctx, []string{wire.Target(write)})
			if err = cmp.Or(copyErr, err); len(differing) > 0 {
				err = differenceAt(differing...)
			}
		}
		if err != nil {
			return nil, false, err
		}
		dual.primary += len(all)
		duals[i], all = dual, append(all, dual.writes...)
	}
	full, err := d.m.client.Commit(ctx, all, opts)
	if err != nil {
		return nil, true, err
	}
	reply := &pb.CommitResponse{CommitTime: full.GetCommitTime(), WriteResults: make([]*pb.WriteResult, len(writes))}
	for i, dual := range duals {
		result := full.GetWriteResults()[dual.primary]
		if reply.WriteResults[i] = result; dual.transformResults != nil {
			reply.WriteResults[i] = &pb.WriteResult{UpdateTime: result.GetUpdateTime(), TransformResults: dual.transformResults}
		}
	}
	return reply, true, nil
}

// isBlind reports whether the effect of write is the same whatever is stored.
func isBlind(write *pb.Write) bool {
	return write.GetCurrentDocument() == nil && write.GetUpdateMask() == nil
}

// load reads both sides of those of the named documents that it has not read yet.
func (d *dualWriter) load(ctx context.Context, names []string) error {
	pairs, err := d.m.pairsAt(slices.DeleteFunc(slices.Clone(names), func(name string) bool { return d.pairs[name] != nil }))
	if err != nil {
		return err
	}
	if err := readSides(ctx, d.m.client, d.tx, sidesOf(pairs)...); err != nil {
		return err
	}
	if d.pairs == nil {
		d.pairs = map[string]*pair{}
	}
	for _, p := range pairs {
		d.pairs[p.old.name] = p
	}
	return nil
}

// read returns the named documents as a write would find them.
func (d *dualWriter) read(ctx context.Context, names []string) ([]core.Row, error) {
	if err := d.load(ctx, names); err != nil {
		return nil, err
	}
	// Asking for the state after the read, not before, rules out trusting an old
	// side that had stopped being written while this process was paused.
	s, err := d.m.recentState(ctx, afterMiss)
	if err != nil {
		return nil, err
	}
	pairs, sides := make([]*pair, len(names)), make([]*side, len(names))
	for i, name := range names {
		pairs[i], sides[i] = d.pairs[name], d.pairs[name].primary(s.Phase)
	}
	return d.m.rows(pairs, sides, s.Phase)
}

// translate returns the writes that carry out write in the present phase.
func (d *dualWriter) translate(ctx context.Context, write *pb.Write) (dualWrite, error) {
	name := wire.Target(write)
	if !within(name, d.m.from) {
		return dualWrite{writes: []*pb.Write{write}}, nil
	}
	earlier := d.earlier[name]
	history := append(slices.Clip(earlier.writes), write)
	if !isBlind(history[0]) {
		if err := d.load(ctx, []string{name}); err != nil {
			return dualWrite{}, err
		}
	}
	s, err := d.m.recentState(ctx, forWriting) // after the read, as in read
	if err != nil {
		return dualWrite{}, err
	}
	s = cmp.Or(earlier.state, s)
	p, wasRead := d.pairs[name]
	if !wasRead {
		if p, err = d.m.pairAt(name); err != nil {
			return dualWrite{}, err
		}
	}

	var dual dualWrite
	var after *pb.Document
	if wasRead || !isBlind(write) || d.m.reshapes(p) {
		if after, dual.transformResults, err = d.outcome(ctx, p, s, history); err != nil {
			return dualWrite{}, err
		}
	}
	var onOld, onNew *pb.Write
	if write.GetUpdateMask() == nil && !d.m.reshapes(p) {
		// Server timestamps come out equal, since a commit has one time for all of them.
		onOld, onNew, dual.transformResults = retarget(write, p.old.name), retarget(write, p.new.name), nil
	} else {
		copied, err := d.m.copyOf(p, after)
		if err != nil {
			return dualWrite{}, err
		}
		onOld, onNew = p.old.store(after), p.new.store(copied)
	}
	if wasRead && d.tx == nil && len(history) == 1 { // a transaction protects its own reads
		onOld.CurrentDocument, onNew.CurrentDocument = p.old.unchanged(), p.new.unchanged()
	}
	if d.earlier == nil {
		d.earlier = map[string]earlierWrites{}
	}
	d.earlier[name] = earlierWrites{history, s}

	record := d.m.recordSync(p, onOld.GetDelete() != "")
	switch {
	case s.Phase == Retired && onOld.GetDelete() == "":
		dual.writes = []*pb.Write{onNew}
	case s.Phase == Retired: // an old document that outlived the new one would be reported by RemoveOld
		dual.writes = []*pb.Write{wire.Delete(p.old.name, nil), onNew}
	case s.Phase == Finished && !d.m.reshapes(p): // with Transform, only the old side sees every change
		dual.writes = []*pb.Write{onOld, record, onNew}
	default:
		dual.writes = []*pb.Write{onNew, record, onOld}
	}
	dual.primary = len(dual.writes) - 1 // a transaction looks for the result of its last write
	return dual, nil
}

// outcome returns the document, in the old shape, that history leaves at p, and
// the results of the last write's transforms. It fails if a precondition does not
// hold, or if storing the document would destroy a change that one side lacks.
func (d *dualWriter) outcome(ctx context.Context, p *pair, s *state, history []*pb.Write) (doc *pb.Document, results []*pb.Value, err error) {
	stored, err := d.m.present(p, p.primary(s.Phase), s.Phase)
	if err != nil {
		return nil, nil, err
	}
	now := p.old.readTime
	if now.IsZero() && (d.m.reshapes(p) || len(history) > 1) && slices.ContainsFunc(history, func(w *pb.Write) bool { return len(w.GetUpdateTransforms()) > 0 }) {
		if now, err = d.m.client.Now(ctx); err != nil {
			return nil, nil, err
		}
	}
	doc = stored
	for _, write := range history {
		if err := d.checkPrecondition(p, s.Phase, write.GetCurrentDocument(), doc); err != nil {
			return nil, nil, err
		}
		if doc, results, err = applyWrite(doc, write, now.Truncate(time.Millisecond)); err != nil {
			return nil, nil, err
		}
	}

	safe := true
	if s.Phase != Retired {
		safe, err = d.m.overwritable(ctx, p, s)
	}
	if safe && s.Phase.cutOver() && d.m.reshapes(p) && doc != nil {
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

// retarget returns a write of a whole document as it would be for the named one,
// and without its precondition.
func retarget(write *pb.Write, name string) *pb.Write {
	if write.GetDelete() != "" {
		return wire.Delete(name, nil)
	}
	doc := wire.Shallow(write.GetUpdate())
	doc.Name = name
	return &pb.Write{Operation: &pb.Write_Update{Update: doc}, UpdateTransforms: write.GetUpdateTransforms()}
}
