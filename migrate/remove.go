package migrate

import (
	"cmp"
	"context"
	"sync"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/bulk"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/wire"
)

// RemoveOld stops the writes to the old collection, deletes it with its
// subcollections, and returns how many documents it deleted. The migration must
// be [Finished]. After an error it can be called again. opts may be nil.
//
// On every call it deletes a document only after seeing that the new collection
// holds the same data or a later version of it, and on condition that both are
// still so. It keeps all others, and lists them in a [*DifferenceError]. The
// first call looks at every document before it deletes any.
//
// A document that was deleted from the new collection without going through the
// migration is kept too, since nothing shows whether that was meant. Set or Delete
// the listed documents through the Migration and call RemoveOld again, or call
// [Migration.DiscardOld].
func (m *Migration) RemoveOld(ctx context.Context, opts *bulk.Options) (int, error) {
	s, err := m.prepareRemoval(ctx, opts)
	if err != nil {
		return 0, wrap(err)
	}
	r := &removal{m: m, state: s, opts: *cmp.Or(opts, &bulk.Options{})}
	concurrency := cmp.Or(r.opts.Concurrency, defaultConcurrency)
	if s.Phase != Retired {
		check := pass{m: m, concurrency: concurrency, decide: r.check}
		if err := check.visitAll(ctx, oldSide(s.Splits)); err != nil {
			return 0, wrap(err)
		}
		if err := m.retire(ctx); err != nil {
			return 0, wrap(err)
		}
	}
	r.began = time.Now()
	remove := pass{m: m, concurrency: concurrency, decide: r.remove, committed: r.record}
	if err = remove.visitAll(ctx, oldSide(s.Splits)); err == nil {
		err = m.store.deleteSyncRecords(ctx) // any whose old document was deleted by other means
	}
	return r.progress.Succeeded, wrap(err)
}

// DiscardOld is [Migration.RemoveOld] without its checks: it also deletes what
// only the old collection holds, which is then lost. Call it when you have seen
// what RemoveOld reports and want none of it.
func (m *Migration) DiscardOld(ctx context.Context, opts *bulk.Options) (int, error) {
	if _, err := m.prepareRemoval(ctx, opts); err != nil {
		return 0, wrap(err)
	}
	if err := m.retire(ctx); err != nil {
		return 0, wrap(err)
	}
	deleted, err := bulk.DeleteCollection(ctx, m.root, m.from, opts)
	if err == nil {
		err = m.store.deleteSyncRecords(ctx)
	}
	return deleted, wrap(err)
}

// prepareRemoval returns the state once every process knows of the cut-over, and no
// copy refers to the old collection.
func (m *Migration) prepareRemoval(ctx context.Context, opts *bulk.Options) (*state, error) {
	if opts != nil && opts.Concurrency < 0 {
		return nil, errs.Invalid("Options.Concurrency is %d, and must be zero or more", opts.Concurrency)
	}
	s, err := m.load(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := retired(s); err != nil {
		return nil, err
	}
	if err := s.waitUntilKnown(ctx); err != nil {
		return nil, err
	}
	return s, m.redirectEarlierCopies(ctx, s)
}

func (m *Migration) retire(ctx context.Context) error { return m.changePhase(ctx, retired) }

func retired(s *state) (Phase, error) {
	if !s.Phase.cutOver() {
		return s.Phase, refusef("the old collection is still needed: the phase is %q", s.Phase)
	}
	return Retired, nil
}

// A removal is one call of RemoveOld.
type removal struct {
	m     *Migration
	state *state
	opts  bulk.Options
	began time.Time

	mu       sync.Mutex
	progress bulk.Progress
}

// check reports p as differing if deleting its old side would lose something.
func (r *removal) check(ctx context.Context, p *pair) (decision, error) {
	if p.old.doc == nil {
		return decision{}, nil
	}
	held, err := r.m.restorable(p)
	if held {
		held, err = r.m.overwritable(ctx, p, r.state)
	}
	return decision{differs: !held}, err
}

// remove deletes the old side of p if check allows it.
func (r *removal) remove(ctx context.Context, p *pair) (decision, error) {
	if p.old.doc == nil && p.replyLost {
		r.record([]*pair{p}, nil)
	}
	if d, err := r.check(ctx, p); err != nil || d.differs || p.old.doc == nil {
		return d, err
	}
	if r.m.client.Ramp(r.m.from.ID).Wait(ctx, 1) != nil {
		return decision{}, retry.Ended(ctx, nil)
	}
	// The new side need only exist: a write to it since the read is a later version.
	return decision{writes: []*pb.Write{p.old.replace(nil), r.m.recordSync(p, true), wire.Require(p.new.name, wire.IfExists(true))}}, nil
}

// record counts the outcome of a commit, and tells the caller's callbacks.
func (r *removal) record(pairs []*pair, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil {
		r.progress.Succeeded += len(pairs)
	} else {
		r.progress.Failed += len(pairs)
	}
	if err != nil && r.opts.OnFailure != nil {
		for _, p := range pairs {
			r.opts.OnFailure(bulk.Failure{Ref: r.m.root.Doc(p.path()), Err: err})
		}
	}
	if r.opts.Progress != nil {
		r.progress.Rate = float64(r.progress.Succeeded+r.progress.Failed) / max(time.Since(r.began), time.Millisecond).Seconds()
		r.opts.Progress(r.progress)
	}
}
