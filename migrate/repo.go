package migrate

import (
	"context"
	"reflect"
	"strings"
	"sync"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/wire"
)

// NewRepo returns the repository of m's old collection, with every get and write
// going through m. Put it in place of [firestorex.NewRepo], and the rest of the
// service stays as it is: the old IDs, the old shape, partial updates and
// transactions. It sends nothing.
//
// It differs from a plain repository in these ways:
//
//   - Create times, update times and versions are those of the copy that was read,
//     so they change when a document's reads move. A version from either copy is
//     accepted for as long as the document has not changed.
//   - A write that depends on what is stored reads both copies first, and fails
//     with a [*DifferenceError] if it would destroy a change that only one has.
//   - Gets are strong whatever the context says.
//   - Queries and listeners read the old collection, and are refused once the
//     migration is [Retired].
func NewRepo[T any](m *Migration) (*firestorex.Repo[T], error) {
	if m == nil {
		return nil, errs.Invalid("migrate: the migration is nil")
	}
	r := &route{m: m}
	if shape, err := m.client.Codec().Shape(reflect.TypeFor[T]()); err == nil { // NewRepo reports the error
		r.unique = shape.Unique()
	}
	routed := *m.root
	core.Rebind(&routed, m.client.Routed(r))
	return firestorex.NewRepo[T](&routed, strings.Split(wire.Relative(m.from.Path), "/")...)
}

// route is the [core.Route] of a repository that goes through a migration.
type route struct {
	m      *Migration
	unique [][]string // the paths of the fields whose values must be unique
}

// Get implements [core.Route].
func (r *route) Get(ctx context.Context, names []string, opts *core.ReadOptions) (rows []core.Row, err error) {
	switch {
	case !within(names[0], r.m.from): // such as the state of a backfill
		return r.m.client.Get(ctx, names, opts)
	case opts.Tx != nil:
		err = r.inTransaction(opts.Tx, func(d *dualWriter) error {
			rows, err = d.read(ctx, names)
			return err
		})
	default:
		rows, err = r.m.read(ctx, names)
	}
	return rows, wrap(err)
}

// Commit implements [core.Route].
func (r *route) Commit(ctx context.Context, writes []*pb.Write, opts *core.CommitOptions) (*pb.CommitResponse, error) {
	if err := r.m.keepUnique(ctx, r.unique); err != nil {
		return nil, wrap(err)
	}
	reply, err := r.m.commit(ctx, writes, opts)
	return reply, wrap(err)
}

// TxWrite implements [core.Route].
func (r *route) TxWrite(tx *core.Tx, write *pb.Write) error {
	if err := r.m.keepUnique(tx.Context(), r.unique); err != nil {
		return wrap(err)
	}
	return wrap(r.inTransaction(tx, func(d *dualWriter) error {
		dual, err := d.translate(tx.Context(), write)
		if err != nil {
			return err
		}
		for _, write := range dual.writes {
			if err := tx.Write(write); err != nil {
				return err
			}
		}
		return nil
	}))
}

// CheckQuery implements [core.Route].
func (r *route) CheckQuery(ctx context.Context) error {
	s, err := r.m.recentState(ctx, forReading)
	if err == nil && s.Phase == Retired {
		err = refusef("queries read the old collection, which is no longer written; use a repository of the new one")
	}
	return wrap(err)
}

// keepUnique has the client enforce the unique fields in the new collection too,
// once that is the one that counts.
func (m *Migration) keepUnique(ctx context.Context, unique [][]string) error {
	if len(unique) == 0 {
		return nil
	}
	s, err := m.recentState(ctx, forWriting)
	switch {
	case err != nil || !s.Phase.cutOver():
		return err
	case m.opts.Transform == nil:
		m.client.DeclareUnique(m.to.Path, unique)
	case s.Phase == Retired:
		return refusef("unique fields cannot be enforced through Transform once the old collection is retired; use a repository of the new one")
	}
	return nil
}

// txWriters holds what a transaction has read and written through each
// migration, by the name of its state, whichever repository was used.
type txWriters struct {
	mu      sync.Mutex
	byState map[string]*dualWriter
}

func (r *route) inTransaction(tx *core.Tx, f func(*dualWriter) error) error {
	writers := core.TxState[txWriters](tx)
	writers.mu.Lock()
	defer writers.mu.Unlock()
	if writers.byState == nil {
		writers.byState = map[string]*dualWriter{}
	}
	if writers.byState[r.m.store.name] == nil {
		writers.byState[r.m.store.name] = &dualWriter{m: r.m, tx: tx}
	}
	return f(writers.byState[r.m.store.name])
}
