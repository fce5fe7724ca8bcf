package migrate

import (
	"context"
	"fmt"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/cenkalti/backoff/v4"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/wire"
)

// Get reads the document with this old ID, in the old shape. The snapshot's Ref
// tells which collection it came from; do not write to it. While reads are
// shared, a miss on one side is tried on the other. If there is no such
// document, the error is [firestorex.ErrNotFound].
func (m *Migration) Get(ctx context.Context, id string) (*firestore.DocumentSnapshot, error) {
	snap, err := m.get(ctx, id)
	return snap, wrap(err)
}

func (m *Migration) get(ctx context.Context, id string) (*firestore.DocumentSnapshot, error) {
	p, v, err := m.open(ctx, id)
	if err != nil {
		return nil, err
	}
	m.gets.Add(1)
	first, second := &p.old, &p.new
	if v.readsNew(ctx, id) {
		first, second = second, first
		m.limiter.Record(1)
	}
	if err := m.read(ctx, first); err != nil {
		return nil, err
	}
	if first.doc != nil {
		return m.snapshot(p, first)
	}

	// The old collection may have been removed while that read was on its way.
	if v, err = m.current(ctx); err != nil {
		return nil, err
	}
	if v.phase.sharing() || v.authority(p) == second {
		if err := m.read(ctx, second); err != nil {
			return nil, err
		}
	}
	return m.snapshot(p, second)
}

// Set creates or replaces the document with this old ID, on both sides at once
// and in one round trip. data is what [firestore.DocumentRef.Set] takes.
func (m *Migration) Set(ctx context.Context, id string, data any) error {
	p, v, err := m.open(ctx, id)
	if err != nil {
		return wrap(err)
	}
	onOld, onNew, err := m.setWrites(p, data)
	if err != nil {
		return wrap(err)
	}
	return wrap(m.commit(ctx, v.kept(onOld, onNew)...))
}

// Delete deletes the document with this old ID, if there is one, on both sides
// at once. As ever in Firestore, its subcollections stay.
func (m *Migration) Delete(ctx context.Context, id string) error {
	p, v, err := m.open(ctx, id)
	if err != nil {
		return wrap(err)
	}
	return wrap(m.commit(ctx, v.kept(wire.Delete(p.old.name, nil), wire.Delete(p.new.name, nil))...))
}

// Create is like [Migration.Set], but fails with ALREADY_EXISTS if the document
// exists. It reads both sides first.
func (m *Migration) Create(ctx context.Context, id string, data any) error {
	return wrap(m.modify(ctx, id, func(p *pair, now *side) (any, error) {
		if now.doc != nil {
			return nil, core.Also(core.Errorf(codes.AlreadyExists, "%s already exists", p.path()), firestorex.ErrConflict)
		}
		return data, nil
	}))
}

// Mutate reads the document with this old ID, and replaces it on both sides
// with the data that f returns. If the document changes in between, f is called
// again, for up to a minute; then the error is [firestorex.ErrConflict]. An
// error from f ends the call with nothing written. If there is no such
// document, the error is [firestorex.ErrNotFound].
func (m *Migration) Mutate(ctx context.Context, id string, f func(*firestore.DocumentSnapshot) (any, error)) error {
	if f == nil {
		return core.Invalid("migrate: the function given to Mutate is nil")
	}
	return wrap(m.modify(ctx, id, func(p *pair, now *side) (any, error) {
		snap, err := m.snapshot(p, now)
		if err != nil {
			return nil, err
		}
		return f(snap)
	}))
}

// modify replaces a document with data that depends on its present state.
func (m *Migration) modify(ctx context.Context, id string, change func(p *pair, now *side) (any, error)) error {
	p, err := m.pairFor(id)
	if err != nil {
		return err
	}
	policy := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(2*time.Millisecond),
		backoff.WithMaxInterval(500*time.Millisecond),
		backoff.WithMaxElapsedTime(time.Minute),
	)
	return backoff.Retry(func() error {
		writes, err := m.guardedWrites(ctx, p, change)
		if err != nil {
			return backoff.Permanent(err)
		}
		if err = m.commit(ctx, writes...); core.PreconditionFailed(err) {
			return fmt.Errorf("%s keeps changing: %w", p.path(), firestorex.ErrConflict)
		}
		return backoff.Permanent(err)
	}, backoff.WithContext(policy, ctx))
}

func (m *Migration) guardedWrites(ctx context.Context, p *pair, change func(*pair, *side) (any, error)) ([]*pb.Write, error) {
	if err := m.read(ctx, &p.old, &p.new); err != nil {
		return nil, err
	}
	// Asking after the read, not before, rules out trusting an old side that
	// had stopped being written while this process was paused.
	v, err := m.current(ctx)
	if err != nil {
		return nil, err
	}
	data, err := change(p, v.authority(p))
	if err != nil {
		return nil, err
	}
	onOld, onNew, err := m.setWrites(p, data)
	if err != nil {
		return nil, err
	}
	onOld.CurrentDocument, onNew.CurrentDocument = p.old.unchanged(), p.new.unchanged()
	return v.kept(onOld, onNew), nil
}

func (m *Migration) open(ctx context.Context, id string) (*pair, *view, error) {
	p, err := m.pairFor(id)
	if err != nil {
		return nil, nil, err
	}
	v, err := m.current(ctx)
	return p, v, err
}

// setWrites returns the writes that store data on the two sides of p. Server
// timestamps come out equal, since a commit has one time for all of them.
func (m *Migration) setWrites(p *pair, data any) (onOld, onNew *pb.Write, err error) {
	onOld, err = encode(m.client.SDK().Doc(p.path()), data)
	if err == nil && m.opts.Transform != nil {
		err = requireValues(onOld)
	}
	if err != nil {
		return nil, nil, err
	}
	doc, err := m.forward(p, onOld.GetUpdate().Fields)
	return onOld, &pb.Write{Operation: &pb.Write_Update{Update: doc}, UpdateTransforms: onOld.UpdateTransforms}, err
}

// snapshot returns what one side of p held, in the old shape.
func (m *Migration) snapshot(p *pair, s *side) (_ *firestore.DocumentSnapshot, err error) {
	if s.doc == nil {
		return nil, fmt.Errorf("%s: %w", p.path(), firestorex.ErrNotFound)
	}
	if s == &p.new && m.opts.Restore != nil {
		if s.doc.Fields, err = m.reshape(p, s.doc.Fields, m.opts.Restore); err != nil {
			return nil, fmt.Errorf("restoring %s: %w", p.path(), err)
		}
	}
	return m.client.Snapshot(s.doc, s.read.AsTime()), nil
}

// authority returns the side of p that counts if the two differ.
func (v *view) authority(p *pair) *side {
	if v.phase.cutOver() {
		return &p.new
	}
	return &p.old
}

// kept returns the writes to those collections that are still kept up to date.
func (v *view) kept(onOld, onNew *pb.Write) []*pb.Write {
	if v.phase == Retired {
		return []*pb.Write{onNew}
	}
	return []*pb.Write{onNew, onOld}
}
