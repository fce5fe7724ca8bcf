// Package migrate changes stored data while the application runs. [Backfill]
// rewrites documents in place. A [Migration] moves live traffic from one
// collection to another, with new IDs and a new shape if need be.
//
// The application reads and writes through the Migration, or through the
// repository that [NewRepo] makes of it. Every write goes to both collections in
// one atomic commit, from the first write until the old collection is removed.
// Meanwhile [Migration.Run] copies the existing documents, moves a growing share
// of the reads, compares the two collections and cuts over. The application then
// changes to [NewTargetRepo], which has the new IDs and the new shape.
//
// No write made through a Migration is lost, and no deleted document comes
// back, however late a process learns of a new phase and wherever Run is
// interrupted. What may repeat is the last round of copying or comparing.
//
// While both collections are kept, a write costs three: one on each side, and a
// small record that the two are equal. Each document costs Run three writes and
// about nine reads. Each client reads the state document once a second while it
// has traffic.
package migrate

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/indexes"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/wire"
)

const (
	stateCollection = "firestorex_migrations"
	defaultRefresh  = time.Second
	// In this time the 500/50/5 rule grows to 740,000 operations a second.
	defaultMaxHold = 90 * time.Minute
)

// Options adjusts a [Migration]. All processes must give the same functions and
// the same State. The functions must be safe for concurrent use, and must
// always give the same result for the same input.
type Options struct {
	// NewID gives a document's ID in the new collection, and OldID reverses it,
	// as ids.Scatter and ids.Unscatter do. Set both or neither. An ID that does
	// not come back as it was is refused, so two documents can never share one.
	NewID, OldID func(id string) (string, error)

	// Transform turns the data of an old document into that of the new one, and
	// Restore reverses it. Set both or neither. The application goes on using
	// the old IDs and the old shape. Their results cannot hold server timestamps
	// or other field transforms.
	//
	// Both get documents as they are stored. In their results, references to
	// documents of the other collection are redirected to the copies.
	//
	// What Restore does not bring back stays in the old collection, and
	// [Migration.RemoveOld] reports those documents and keeps them.
	Transform, Restore func(id string, data map[string]any) (map[string]any, error)

	// Subcollections copies subcollections as they are. Without it, Run refuses
	// a collection that has any. Write to them through a repository that is
	// derived from [NewRepo]'s; verification reports any other write.
	Subcollections bool

	// State is the document that holds the phase. Nil means one named after the
	// new collection, in the root collection "firestorex_migrations".
	State *firestore.DocumentRef
	// Refresh is how long a process relies on the state that it last read. Zero
	// means one second. The process that starts the migration sets it for all.
	Refresh time.Duration
	// Step is the least time for which each share of the reads is kept. Zero
	// means twice Refresh, which is also the minimum.
	Step time.Duration
	// MaxHold is the longest that Run stays in [Shifting] for the sake of
	// processes that have more reads than their ramp allows yet. Zero means 90
	// minutes. If it is too short, the cut-over sends the new collection more
	// reads than it has been warmed for.
	MaxHold time.Duration
	// Progress, if set, is called by Run whenever the status changes.
	Progress func(Status)
}

func (o Options) validate() error {
	switch {
	case (o.NewID == nil) != (o.OldID == nil):
		return errs.Invalid("set both NewID and OldID, or neither: it takes OldID to prove that no two documents get the same ID")
	case (o.Transform == nil) != (o.Restore == nil):
		return errs.Invalid("set both Transform and Restore, or neither: it takes Restore to read the new collection in the old shape")
	case o.Refresh < 0:
		return errs.Invalid("Options.Refresh is %v, and must be zero or more", o.Refresh)
	case o.Step < 0:
		return errs.Invalid("Options.Step is %v, and must be zero or more", o.Step)
	case o.MaxHold < 0:
		return errs.Invalid("Options.MaxHold is %v, and must be zero or more", o.MaxHold)
	default:
		return nil
	}
}

// A Migration is a handle on the move from one collection to another. Any number
// of processes may hold one at once. It is safe for concurrent use and needs no
// closing. It is cheap enough to make for each request: the handles of one client
// share what they know of the state, and one ramp.
//
// Its reads are strong whatever the context says, because a snapshot from
// before a document was copied would lack it.
type Migration struct {
	root     *firestorex.Client
	client   *core.Client
	from, to *firestore.CollectionRef
	store    stateStore
	opts     Options
}

// New returns a handle on the migration between two collections of c's
// database. It makes no RPC. The first write through it, or [Migration.Run],
// starts the migration, and fails if the new collection already holds
// documents or the old one is a queue's. Reads and [Migration.Status] start
// nothing. opts may be nil.
func New(c *firestorex.Client, from, to *firestore.CollectionRef, opts *Options) (*Migration, error) {
	client, err := core.Of(c)
	if err != nil {
		return nil, wrap(err)
	}
	m := &Migration{root: c, client: client, opts: *cmp.Or(opts, &Options{})}
	if err := cmp.Or(m.opts.validate(), m.locate(from, to)); err != nil {
		return nil, wrap(err)
	}
	m.opts.Refresh, m.opts.MaxHold = cmp.Or(m.opts.Refresh, defaultRefresh), cmp.Or(m.opts.MaxHold, defaultMaxHold)
	// The new collection is written long before it is queried, so an advisor must not
	// take its fields for unused.
	client.DeclareIndexes(func() indexes.Spec {
		return indexes.Spec{Required: []indexes.RequiredIndex{indexes.RequireOrder(m.to.ID, "*", indexes.Ascending)}}
	})
	return m, nil
}

// locate sets the two collections and the state document, none of which may
// lie inside another.
func (m *Migration) locate(from, to *firestore.CollectionRef) (err error) {
	if m.from, err = m.client.Collection(from); err != nil {
		return fmt.Errorf("from: %w", err)
	}
	if m.to, err = m.client.Collection(to); err != nil {
		return fmt.Errorf("to: %w", err)
	}
	if within(m.from.Path, m.to) || within(m.to.Path, m.from) {
		return errs.Invalid("the collections %s and %s overlap", m.from.ID, m.to.ID)
	}
	// The state is named after the target, so that a second migration into the
	// same collection finds the first one's state and is refused.
	digest := sha256.Sum256([]byte(wire.Relative(m.to.Path)))
	byDefault := m.root.Collection(stateCollection).Doc(fmt.Sprintf("%x", digest[:10]))
	if m.store, err = newStateStore(m.root, cmp.Or(m.opts.State, byDefault)); err != nil {
		return errs.Invalid("Options.State: %w", err)
	}
	if within(m.store.name, m.from) || within(m.store.name, m.to) {
		return errs.Invalid("the State document is inside a collection of the migration")
	}
	return nil
}

// within reports whether the full name is that of coll, or of something under it.
func within(name string, coll *firestore.CollectionRef) bool {
	rest, ok := strings.CutPrefix(name, coll.Path)
	return ok && (rest == "" || rest[0] == '/')
}

// wrap marks an error as this package's, on its way out of an exported function.
func wrap(err error) error { return errs.Prefix("migrate", err) }
