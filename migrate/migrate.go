// Package migrate moves live traffic from one collection to another, with new
// IDs and a new shape if need be.
//
// The application reads and writes through a [Migration]. Every write goes to
// both collections in one atomic commit, from the first call until the old
// collection is removed. Meanwhile [Migration.Run] copies the existing
// documents, moves a growing share of the reads, compares the two sides and
// cuts over.
//
// No write made through a Migration is lost, and no deleted document comes
// back, however late a process learns of a new phase and wherever Run is
// interrupted. What may repeat is the last round of copying or comparing.
//
// Writes cost double while both collections are kept. Each document costs Run
// two writes and about nine reads. Each process reads the state document once a
// second while it has traffic.
package migrate

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"cloud.google.com/go/firestore"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/wire"
)

const (
	stateCollection = "firestorex_migrations"
	defaultRefresh  = time.Second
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
	// the old IDs and the old shape. Server timestamps and other field
	// transforms are refused, since Transform could not know their values.
	Transform, Restore func(id string, data map[string]any) (map[string]any, error)

	// Subcollections copies subcollections as they are. Without it, Run refuses
	// a collection that has any. They cannot be written through the Migration,
	// so they should be at rest; verification reports those that were not.
	Subcollections bool

	// State is the document that holds the phase. Nil means one named after the
	// new collection, in the root collection "firestorex_migrations".
	State *firestore.DocumentRef
	// Refresh is how long a process goes by the state that it last read. Zero
	// means one second. The first process to start sets it for all.
	Refresh time.Duration
	// Step is the least time for which each share of the reads is held. Zero
	// means twice Refresh, which is also the minimum.
	Step time.Duration
	// Progress, if set, is called by Run whenever the status changes.
	Progress func(Status)
}

func (o Options) validate() error {
	switch {
	case (o.NewID == nil) != (o.OldID == nil):
		return core.Invalid("set both NewID and OldID, or neither: it takes OldID to prove that no two documents get the same ID")
	case (o.Transform == nil) != (o.Restore == nil):
		return core.Invalid("set both Transform and Restore, or neither: it takes Restore to read the new collection in the old shape")
	case o.Refresh < 0:
		return core.Invalid("Options.Refresh is %v, and must be zero or more", o.Refresh)
	case o.Step < 0:
		return core.Invalid("Options.Step is %v, and must be zero or more", o.Step)
	default:
		return nil
	}
}

// A Migration is one process's handle on the move from one collection to
// another. Any number of processes may hold one at once. It is safe for
// concurrent use and needs no closing.
//
// Its reads are strong whatever the context says, because a snapshot from
// before a document was copied would lack it.
type Migration struct {
	client   *core.Client
	root     *firestorex.Client
	from, to *firestore.CollectionRef
	stateRef *firestore.DocumentRef
	opts     Options
	limiter  core.Pacer // the client's, for the new collection

	view       atomic.Pointer[view]
	refreshing *semaphore.Weighted
	gets       atomic.Int64 // since the view was made
}

// New returns a handle on the migration between two collections of c's
// database. It makes no RPC. The first call that does starts the migration, and
// fails if the new collection already holds documents. opts may be nil.
func New(c *firestorex.Client, from, to *firestore.CollectionRef, opts *Options) (*Migration, error) {
	client, err := core.Of(c)
	if err != nil {
		return nil, wrap(err)
	}
	m := &Migration{client: client, root: c, opts: *cmp.Or(opts, &Options{}), refreshing: semaphore.NewWeighted(1)}
	if err := cmp.Or(m.opts.validate(), m.locate(from, to)); err != nil {
		return nil, wrap(err)
	}
	m.limiter = m.client.Ramp(m.to.ID)
	return m, nil
}

// locate sets the two collections and the state document, which must lie apart.
func (m *Migration) locate(from, to *firestore.CollectionRef) (err error) {
	if m.from, err = m.client.Collection(from); err != nil {
		return fmt.Errorf("from: %w", err)
	}
	if m.to, err = m.client.Collection(to); err != nil {
		return fmt.Errorf("to: %w", err)
	}
	if within(m.from.Path, m.to) || within(m.to.Path, m.from) {
		return core.Invalid("the collections %s and %s overlap", wire.Relative(m.from.Path), wire.Relative(m.to.Path))
	}
	// Naming the state after the target makes two migrations into it meet.
	digest := sha256.Sum256([]byte(wire.Relative(m.to.Path)))
	byDefault := m.client.SDK().Collection(stateCollection).Doc(fmt.Sprintf("%x", digest[:10]))
	if m.stateRef, err = m.client.Doc(cmp.Or(m.opts.State, byDefault)); err != nil {
		return core.Invalid("Options.State: %w", err)
	}
	if within(m.stateRef.Path, m.from) || within(m.stateRef.Path, m.to) {
		return core.Invalid("the State document %s is inside a collection of the migration", wire.Relative(m.stateRef.Path))
	}
	return nil
}

func within(name string, coll *firestore.CollectionRef) bool {
	return strings.HasPrefix(name+"/", coll.Path+"/")
}

// wrap marks an error as this package's, on its way out of an exported method.
func wrap(err error) error {
	if err == nil {
		return nil
	}
	if _, ok := status.FromError(err); !ok { // the end of a context has a code too
		return core.Errorf(status.FromContextError(err).Code(), "migrate: %w", err)
	}
	return fmt.Errorf("migrate: %w", err)
}
