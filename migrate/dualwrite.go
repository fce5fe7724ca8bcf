package migrate

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/wire"
)

// A dualWriter turns the application's writes to either collection into writes
// to both. It serves one attempt of a commit or of a transaction.
//
// A write that replaces or deletes a whole document unconditionally is simply
// repeated on the other side. Any other depends on what is stored. For those it
// reads both sides, works out the resulting document itself, and stores that on
// both, on condition that neither has changed.
type dualWriter struct {
	m       *Migration
	tx      *core.Tx         // nil outside a transaction
	pairs   map[string]*pair // the pairs that have been read, by the name that the application used
	earlier map[string]edit  // the last edit of each document, by its old name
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

// commit applies writes, all or nothing. Those to either collection go to both,
// and any others are sent as they are. The reply has a result for each of writes.
func (m *Migration) commit(ctx context.Context, writes []*pb.Write, opts *core.CommitOptions) (*pb.CommitResponse, error) {
	options := *cmp.Or(opts, &core.CommitOptions{})
	d := &dualWriter{m: m, pairs: map[string]*pair{}}
	var toRead []string
	for _, write := range writes {
		name := wire.Target(write)
		if !m.covers(name) || !m.needsRead(write) {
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
		if condition := write.GetCurrentDocument(); condition != nil && wire.Holds(condition, nil) && write.GetUpdateMask() == nil {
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
		_, differs := errors.AsType[*DifferenceError](err)
		if !differs && (!sent || !core.PreconditionFailed(err)) {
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
			return !m.covers(wire.Target(w)) && w.GetCurrentDocument() != nil
		})
		// If nothing has changed, it was the precondition of a write outside the migration,
		// or the difference is real. Google's emulator can show half of a commit to one get.
		if (othersGuarded || differs) && !slices.ContainsFunc(pairs, (*pair).changed) {
			return nil, err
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

// needsRead reports whether both sides must be read before write. With Transform, a
// blind write in the new shape needs that too, to keep what only the old shape holds.
func (m *Migration) needsRead(write *pb.Write) bool {
	return !isBlind(write) || m.opts.Transform != nil && within(write.GetUpdate().GetName(), m.to)
}

// load reads both sides of those of the named documents that it has not read yet.
func (d *dualWriter) load(ctx context.Context, names []string) error {
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return d.pairs[name] != nil })
	pairs, err := d.m.pairsAt(names)
	if err != nil {
		return err
	}
	if err := readSides(ctx, d.m.client, d.tx, sidesOf(pairs)...); err != nil {
		return err
	}
	if d.pairs == nil {
		d.pairs = map[string]*pair{}
	}
	for i, p := range pairs {
		d.pairs[names[i]] = p
	}
	return nil
}

// read returns the documents with these old names as a write would find them.
func (d *dualWriter) read(ctx context.Context, names []string) ([]core.Row, error) {
	if err := d.load(ctx, names); err != nil {
		return nil, err
	}
	// Asking for the state after the read, not before, rules out trusting an old
	// side that had stopped being written while this process was paused.
	s, err := d.m.recentState(ctx, lookAgain)
	if err != nil {
		return nil, err
	}
	pairs, sides := make([]*pair, len(names)), make([]*side, len(names))
	for i, name := range names {
		pairs[i], sides[i] = d.pairs[name], d.pairs[name].primary(s.Phase)
	}
	return d.m.rows(pairs, sides, s.Phase)
}
