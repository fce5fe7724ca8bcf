package migrate

import (
	"context"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/wire"
)

// Get reads the document with this old ID, in the old shape. The snapshot's Ref
// is always in the old collection, whichever was read; do not write to it. Its
// times are those of the copy that was read. While reads are shared, a miss on
// one side is tried on the other. If there is no such document, the error
// matches [firestorex.ErrNotFound].
func (m *Migration) Get(ctx context.Context, id string) (*firestore.DocumentSnapshot, error) {
	name, err := m.oldName(id)
	if err != nil {
		return nil, wrap(err)
	}
	rows, err := m.read(ctx, []string{name})
	if err != nil {
		return nil, wrap(err)
	}
	if rows[0].Doc == nil {
		return nil, wrap(errNotFound)
	}
	return m.client.Snapshot(rows[0].Doc, rows[0].ReadTime), nil
}

// Set creates or replaces the document with this old ID, on both sides at once
// and in one round trip. data is a struct or a map, stored as package codec says.
func (m *Migration) Set(ctx context.Context, id string, data any) error {
	return wrap(m.put(ctx, id, data, nil))
}

// Create is like [Migration.Set], but if the document exists the error matches
// [firestorex.ErrConflict] and has the status code ALREADY_EXISTS.
func (m *Migration) Create(ctx context.Context, id string, data any) error {
	return wrap(m.put(ctx, id, data, wire.IfExists(false)))
}

func (m *Migration) put(ctx context.Context, id string, data any, condition *pb.Precondition) error {
	name, err := m.oldName(id)
	if err != nil {
		return err
	}
	write, err := m.encode(name, data)
	if err != nil {
		return err
	}
	write.CurrentDocument = condition
	_, err = m.commit(ctx, []*pb.Write{write}, nil)
	return err
}

// encode returns the write that stores data under an old name, and has the client
// enforce the fields that its type tags as unique.
func (m *Migration) encode(name string, data any) (*pb.Write, error) {
	m.client.DeclareUniqueOf(name, data)
	return m.client.Codec().Set(name, data)
}

// Delete deletes the document with this old ID, if there is one, on both sides
// at once. As ever in Firestore, its subcollections stay.
func (m *Migration) Delete(ctx context.Context, id string) error {
	name, err := m.oldName(id)
	if err == nil {
		_, err = m.commit(ctx, []*pb.Write{wire.Delete(name, nil)}, nil)
	}
	return wrap(err)
}

// Mutate reads the document with this old ID, and replaces it on both sides
// with the data that f returns. If the document changes in between, f is called
// again, until ctx ends or Config.Timeout has passed; then the error matches
// [firestorex.ErrConflict]. An error from f ends the call with nothing written.
// If there is no such document, the error matches [firestorex.ErrNotFound].
//
// If the write would destroy a change that only one side has, nothing is written
// and the error is a [*DifferenceError].
func (m *Migration) Mutate(ctx context.Context, id string, f func(*firestore.DocumentSnapshot) (any, error)) error {
	if f == nil {
		return errs.Invalid("migrate: the function given to Mutate is nil")
	}
	name, err := m.oldName(id)
	if err != nil {
		return wrap(err)
	}
	for backoff := m.client.Backoff(); ; {
		writes, err := m.mutation(ctx, name, f)
		if err != nil {
			return wrap(err)
		}
		if _, err := m.client.Commit(ctx, writes, nil); !core.PreconditionFailed(err) {
			return wrap(err)
		}
		if err := backoff.Wait(ctx, errLostRace); err != nil {
			return wrap(err)
		}
	}
}

// mutation reads a document, calls f, and returns the writes to both sides.
func (m *Migration) mutation(ctx context.Context, name string, f func(*firestore.DocumentSnapshot) (any, error)) ([]*pb.Write, error) {
	d := &dualWriter{m: m}
	rows, err := d.read(ctx, []string{name})
	if err != nil {
		return nil, err
	}
	if rows[0].Doc == nil {
		return nil, errNotFound
	}
	data, err := f(m.client.Snapshot(rows[0].Doc, rows[0].ReadTime))
	if err != nil {
		return nil, err
	}
	write, err := m.encode(name, data)
	if err != nil {
		return nil, err
	}
	write.CurrentDocument = wire.IfExists(true)
	dual, err := d.translate(ctx, write)
	return dual.writes, err
}
