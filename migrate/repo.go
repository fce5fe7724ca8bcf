package migrate

import (
	"context"
	"strings"
	"sync"

	"cloud.google.com/go/firestore"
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
		return nil, errNilMigration
	}
	return routedRepo[T](m, m.from, oldRoute{m})
}

// NewTargetRepo returns the repository of m's new collection, with the new IDs and
// the new shape. Deploy it in place of [NewRepo] when [Migration.Run] has returned
// nil; until then its calls are refused. It sends nothing.
//
// It reads the new collection. Its writes also go to the old one, through OldID and
// Restore, until [Migration.RemoveOld] retires that. So while the deployment rolls
// out, the queries and listeners of either repository see the writes of both.
//
// It writes only documents whose ID NewID can give. Like NewRepo, it fails with a
// [*DifferenceError] if a write would destroy a change that only the other copy has.
// After RemoveOld, replace it with [firestorex.NewRepo], which needs fewer reads.
func NewTargetRepo[T any](m *Migration) (*firestorex.Repo[T], error) {
	if m == nil {
		return nil, errNilMigration
	}
	return routedRepo[T](m, m.to, targetRoute{m})
}

var errNilMigration = errs.Invalid("migrate: the migration is nil")

func routedRepo[T any](m *Migration, coll *firestore.CollectionRef, route core.Route) (*firestorex.Repo[T], error) {
	routed := *m.root
	core.Rebind(&routed, m.client.Routed(route))
	return firestorex.NewRepo[T](&routed, strings.Split(wire.Relative(coll.Path), "/")...)
}

// oldRoute is the [core.Route] of [NewRepo].
type oldRoute struct{ m *Migration }

// Get implements [core.Route].
func (r oldRoute) Get(ctx context.Context, names []string, opts *core.ReadOptions) (rows []core.Row, err error) {
	switch {
	case !within(names[0], r.m.from): // such as the state of a backfill
		return r.m.client.Get(ctx, names, opts)
	case opts.Tx != nil:
		err = r.m.inTransaction(opts.Tx, func(d *dualWriter) error {
			rows, err = d.read(ctx, names)
			return err
		})
	default:
		rows, err = r.m.read(ctx, names)
	}
	return rows, wrap(err)
}

// Commit implements [core.Route].
func (r oldRoute) Commit(ctx context.Context, writes []*pb.Write, opts *core.CommitOptions) (*pb.CommitResponse, error) {
	reply, err := r.m.commit(ctx, writes, opts)
	return reply, wrap(err)
}

// TxWrite implements [core.Route].
func (r oldRoute) TxWrite(tx *core.Tx, write *pb.Write) error {
	return wrap(r.m.txWrite(tx, write))
}

// CheckQuery implements [core.Route].
func (r oldRoute) CheckQuery(ctx context.Context, q *pb.StructuredQuery) error {
	if err := r.m.checkFilter(q.GetWhere(), r.m.from, r.m.to); err != nil {
		return err
	}
	s, err := r.m.recentState(ctx, trustCache)
	if err == nil && s.Phase == Retired {
		err = refusef("queries read the old collection, which is no longer written; use a repository of the new one")
	}
	return wrap(err)
}

// targetRoute is the [core.Route] of [NewTargetRepo].
type targetRoute struct{ m *Migration }

// Get implements [core.Route].
func (r targetRoute) Get(ctx context.Context, names []string, opts *core.ReadOptions) ([]core.Row, error) {
	if err := r.requireCutOver(ctx); err != nil {
		return nil, err
	}
	return r.m.client.Get(ctx, names, opts)
}

// Commit implements [core.Route].
func (r targetRoute) Commit(ctx context.Context, writes []*pb.Write, opts *core.CommitOptions) (*pb.CommitResponse, error) {
	if err := r.requireCutOver(ctx); err != nil {
		return nil, err
	}
	reply, err := r.m.commit(ctx, writes, opts)
	return reply, wrap(err)
}

// TxWrite implements [core.Route].
func (r targetRoute) TxWrite(tx *core.Tx, write *pb.Write) error {
	if err := r.requireCutOver(tx.Context()); err != nil {
		return err
	}
	return wrap(r.m.txWrite(tx, write))
}

// CheckQuery implements [core.Route].
func (r targetRoute) CheckQuery(ctx context.Context, q *pb.StructuredQuery) error {
	if err := r.m.checkFilter(q.GetWhere(), r.m.to, r.m.from); err != nil {
		return err
	}
	if err := r.requireCutOver(ctx); err != nil || !r.m.refersInto(q.GetWhere(), r.m.to) {
		return err
	}
	s, err := r.m.recentState(ctx, lookAgain)
	if err == nil && !s.refersToOwnCopies() {
		err = refusef("a filter on a reference to a moved document would miss the copies that release 0.1.0 made; call Run again, which redirects their references")
	}
	return wrap(err)
}

func (r targetRoute) requireCutOver(ctx context.Context) error {
	s, err := r.m.recentState(ctx, lookAgain)
	if err == nil && !s.Phase.cutOver() {
		err = refusef("the new collection is not complete until Run has finished, and the phase is %q; until then, use migrate.NewRepo", s.Phase)
	}
	return wrap(err)
}

// txWriters holds what a transaction has read and written through each
// migration, by the name of its state, whichever repository was used.
type txWriters struct {
	mu      sync.Mutex
	byState map[string]*dualWriter
}

// txWrite adds to a transaction the writes that carry out write.
func (m *Migration) txWrite(tx *core.Tx, write *pb.Write) error {
	return m.inTransaction(tx, func(d *dualWriter) error {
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
	})
}

func (m *Migration) inTransaction(tx *core.Tx, f func(*dualWriter) error) error {
	writers := core.TxState[txWriters](tx)
	writers.mu.Lock()
	defer writers.mu.Unlock()
	if writers.byState == nil {
		writers.byState = map[string]*dualWriter{}
	}
	if writers.byState[m.store.name] == nil {
		writers.byState[m.store.name] = &dualWriter{m: m, tx: tx}
	}
	return f(writers.byState[m.store.name])
}
