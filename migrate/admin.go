package migrate

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/googleapis/gax-go/v2"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/wire"
	"github.com/firestorex/firestorex/stale"
)

// The functions of this file are for operators' tools. They work from the stored
// state alone, without the application's options.

var (
	errNoState = errs.Also(errs.Errorf(codes.NotFound, "there is no such migration"), core.ErrNotFound)
	errInUse   = refusef("the migration cannot be abandoned while its new collection holds documents; roll it back, stop using it, and delete them first")
)

// Info is what the state document tells about a migration.
type Info struct {
	// State, From and To are the paths of the state document and of the two
	// collections, relative to the database.
	State, From, To string
	Status
	// UpdateTime is when the state last changed.
	UpdateTime time.Time
	// Err is set by [List] for a state that this release cannot read. Only State
	// and UpdateTime are then filled in.
	Err error
}

// List returns the migrations whose state is in the default place. It only reads.
func List(ctx context.Context, c *firestorex.Client) ([]Info, error) {
	client, err := core.Of(c)
	if err != nil {
		return nil, wrap(err)
	}
	var infos []Info
	for page, err := range client.Own().Scan(stale.Strong(ctx), rootOf(client), query.Collection(stateCollection), nil) {
		if err != nil {
			return nil, wrap(fmt.Errorf("listing migrations: %w", err))
		}
		for _, doc := range page.Docs {
			if s, err := (stateStore{c, client, doc.GetName()}).decode(doc, page.ReadTime); err != nil {
				infos = append(infos, Info{State: wire.Relative(doc.GetName()), UpdateTime: doc.GetUpdateTime().AsTime(), Err: wrap(err)})
			} else {
				infos = append(infos, s.info(doc.GetName()))
			}
		}
	}
	return infos, nil
}

// Inspect returns the migration with this state document. It only reads. If
// there is none, the error matches [firestorex.ErrNotFound].
func Inspect(ctx context.Context, c *firestorex.Client, state *firestore.DocumentRef) (Info, error) {
	store, err := newStateStore(c, state)
	if err != nil {
		return Info{}, wrap(err)
	}
	s, err := store.load(ctx)
	if err != nil {
		return Info{}, wrap(err)
	}
	if s.Phase == NotStarted {
		return Info{}, wrap(errNoState)
	}
	return s.info(store.name), nil
}

func (s *state) info(name string) Info {
	return Info{State: wire.Relative(name), From: s.Plan.From, To: s.Plan.To, Status: s.status(), UpdateTime: s.updateTime.AsTime()}
}

// Rollback is [Migration.Rollback] for the migration with this state document.
// If there is none, the error matches [firestorex.ErrNotFound].
func Rollback(ctx context.Context, c *firestorex.Client, stateDoc *firestore.DocumentRef) error {
	store, err := newStateStore(c, stateDoc)
	if err != nil {
		return wrap(err)
	}
	return wrap(store.changePhase(ctx, func(s *state) (Phase, error) {
		if s.Phase == NotStarted {
			return s.Phase, errNoState
		}
		return rolledBack(s)
	}))
}

// Abandon is [Migration.Abandon] for the migration with this state document.
func Abandon(ctx context.Context, c *firestorex.Client, state *firestore.DocumentRef) error {
	store, err := newStateStore(c, state)
	if err != nil {
		return wrap(err)
	}
	return wrap(store.abandon(ctx))
}

func (st stateStore) abandon(ctx context.Context) error {
	var deleted *state
	for {
		s, err := st.load(ctx)
		switch {
		case err != nil:
			return err
		case s.Phase == NotStarted && deleted == nil:
			return nil
		case s.Phase == NotStarted:
			return st.confirmAbandoned(ctx, deleted)
		case s.Phase == Retired:
			return refusef("the migration cannot be abandoned: its old collection is no longer written")
		}
		if empty, err := isEmpty(ctx, st.client, st.client.Name(s.Plan.To)); !empty {
			return cmp.Or(err, errInUse)
		}
		if err := st.deleteSyncRecords(ctx); err != nil {
			return err
		}
		deleted = s
		_, err = st.client.Commit(ctx, []*pb.Write{wire.Delete(st.name, wire.IfUnchanged(s.updateTime))}, nil)
		if err == nil {
			return st.confirmAbandoned(ctx, deleted)
		}
		if !mustReadAgain(err) {
			return fmt.Errorf("deleting the state: %w", err)
		}
	}
}

// confirmAbandoned waits until no process relies on the deleted state. If one has
// written to the new collection meanwhile, no migration could start there, and the
// application's writes would all be refused. So the state is then put back.
func (st stateStore) confirmAbandoned(ctx context.Context, deleted *state) error {
	if err := gax.Sleep(ctx, deleted.Refresh); err != nil {
		return err
	}
	if empty, err := isEmpty(ctx, st.client, st.client.Name(deleted.Plan.To)); empty || err != nil {
		return err
	}
	if s, err := st.load(ctx); err != nil || s.Phase != NotStarted {
		return err // the documents are those of a migration that has started since
	}
	deleted.updateTime = nil
	return cmp.Or(st.enter(ctx, deleted, RolledBack), errInUse)
}

// rootOf returns the parent of the queries on root collections.
func rootOf(c *core.Client) string { return c.Database() + "/documents" }
