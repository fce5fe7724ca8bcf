package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/googleapis/gax-go/v2"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/internal/companion"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/subtree"
	"github.com/firestorex/firestorex/internal/wire"
	"github.com/firestorex/firestorex/stale"
)

const formatVersion = 1

// state is the state document. Paths in it are relative to the database.
type state struct {
	Version int   `firestore:"version"`
	Plan    plan  `firestore:"plan"`
	Phase   Phase `firestore:"phase"`
	// Refresh is Options.Refresh, in nanoseconds.
	Refresh time.Duration `firestore:"refresh"`
	// Redirects is set if the references in every copy have been redirected from the start.
	Redirects bool `firestore:"redirects,omitempty"`
	// Rewritten is set if they were not, and Run has redirected them since the cut-over.
	Rewritten bool `firestore:"rewritten,omitempty"`

	Total int `firestore:"total"`
	// Splits holds the path of every Stride-th old document.
	Splits []string `firestore:"splits"`
	Stride int      `firestore:"stride"`
	// Ranges is what this phase has yet to visit.
	Ranges  []keyRange `firestore:"lanes"`
	Visited int        `firestore:"visited"`

	Percent int `firestore:"percent"`
	// HeldUntil keeps Percent from growing. Processes that have more reads than
	// their ramp allows move it ahead, until the time is HoldLimit.
	HeldUntil time.Time `firestore:"heldUntil,omitempty"`
	HoldLimit time.Time `firestore:"holdLimit,omitempty"`
	// VerifiedFrom is when the last verification began.
	VerifiedFrom time.Time `firestore:"verifiedFrom,omitempty"`
	// With Transform, these hold the paths of the unique fields of the new shape and of the old.
	Unique    []string `firestore:"unique,omitempty"`
	OldUnique []string `firestore:"oldUnique,omitempty"`

	updateTime *timestamppb.Timestamp `firestore:"-"` // nil until it is stored
	readTime   time.Time              `firestore:"-"` // on the server's clock
}

// A plan is what all processes of a migration must agree on.
type plan struct {
	From      string `firestore:"from"`
	To        string `firestore:"to"`
	NewID     bool   `firestore:"newID"`
	Transform bool   `firestore:"transform"`
}

func (p plan) String() string {
	return fmt.Sprintf("from %s to %s (NewID: %t, Transform: %t)", wire.CollectionID(p.From+"/"), wire.CollectionID(p.To+"/"), p.NewID, p.Transform)
}

func (m *Migration) plan() plan {
	return plan{wire.Relative(m.from.Path), wire.Relative(m.to.Path), m.opts.NewID != nil, m.opts.Transform != nil}
}

// refersToOwnCopies reports whether references in the new collection point to the new copies.
func (s *state) refersToOwnCopies() bool { return s.Redirects || s.Rewritten }

// enter begins a phase.
func (s *state) enter(p Phase) {
	s.Phase, s.Ranges, s.Visited = p, nil, 0
	switch p {
	case Surveying:
		s.Ranges, s.Percent = []keyRange{{}}, 0
		s.Total, s.Splits, s.Stride = 0, nil, firstStride
	case Copying:
		s.Ranges, s.Percent = bothSides(s.Splits), 0
	case Shifting:
		s.Percent, s.HeldUntil, s.HoldLimit = shares[0], time.Time{}, time.Time{}
	case Verifying:
		s.Ranges, s.VerifiedFrom = bothSides(s.Splits), s.readTime
	case RolledBack:
		s.Percent = 0
	case NotStarted, Finished, Retired:
	}
}

// heldFor returns how much longer a busy process keeps the share from growing.
func (s *state) heldFor() time.Duration {
	if s.Phase != Shifting || !s.mayBeHeld() {
		return 0
	}
	return max(s.HeldUntil.Sub(s.readTime), 0)
}

func (s *state) mayBeHeld() bool { return s.HoldLimit.IsZero() || s.readTime.Before(s.HoldLimit) }

// waitUntilKnown waits until no process can be relying on a state older than s.
func (s *state) waitUntilKnown(ctx context.Context) error {
	if s.updateTime == nil {
		return nil
	}
	return gax.Sleep(ctx, s.updateTime.AsTime().Add(s.Refresh).Sub(s.readTime))
}

// A stateStore reads and writes one state document. It needs none of the
// application's options.
type stateStore struct {
	root   *firestorex.Client
	client *core.Client
	name   string
}

func newStateStore(c *firestorex.Client, ref *firestore.DocumentRef) (stateStore, error) {
	client, err := core.Of(c)
	if err != nil {
		return stateStore{}, err
	}
	if ref, err = client.Doc(ref); err != nil {
		return stateStore{}, err
	}
	return stateStore{c, client.Own(), ref.Path}, core.CheckIDs(ref.Path)
}

// load reads the state. If there is none, its phase is NotStarted.
func (st stateStore) load(ctx context.Context) (*state, error) {
	row, err := st.client.GetOne(stale.Strong(ctx), st.name, nil)
	if err != nil {
		return nil, fmt.Errorf("reading the state: %w", err)
	}
	return st.decode(row.Doc, row.ReadTime)
}

func (st stateStore) decode(doc *pb.Document, readTime time.Time) (*state, error) {
	s := &state{Phase: NotStarted, updateTime: doc.GetUpdateTime(), readTime: readTime}
	if doc == nil {
		return s, nil
	}
	if err := checkVersion(doc); err != nil {
		return nil, err
	}
	if st.client.Codec().Unmarshal(doc, s) != nil || s.Version < 1 || !slices.Contains(storedPhases, s.Phase) || s.Stride < 1 || s.Refresh <= 0 {
		return nil, errNotAState
	}
	return s, nil
}

// checkVersion refuses a state document that a later release has written.
func checkVersion(doc *pb.Document) error {
	if version := doc.GetFields()["version"].GetIntegerValue(); version > formatVersion {
		return refusef("the state's format version is %d, and this release reads up to %d; upgrade firestorex", version, formatVersion)
	}
	return nil
}

// save stores s unless the state has changed since s was read. Callers load the
// state again in either case, so losing that race is no error.
func (st stateStore) save(ctx context.Context, s *state) error {
	write, err := st.client.Codec().Set(st.name, s)
	if err != nil {
		return err
	}
	write.CurrentDocument = wire.IfUnchanged(s.updateTime)
	if _, err := st.client.Commit(ctx, []*pb.Write{write}, nil); err != nil && !mustReadAgain(err) {
		return fmt.Errorf("saving the state: %w", err)
	}
	return nil
}

// mustReadAgain reports whether a commit with preconditions lost a race or its
// reply. Either way, the documents tell what is left to do.
func mustReadAgain(err error) bool {
	return core.PreconditionFailed(err) || errors.Is(err, firestorex.ErrOutcomeUnknown)
}

func (st stateStore) enter(ctx context.Context, s *state, next Phase) error {
	s.enter(next)
	return st.save(ctx, s)
}

// changePhase enters the phase that choose picks, unless the migration is in it
// already, and waits until every process knows.
func (st stateStore) changePhase(ctx context.Context, choose func(*state) (Phase, error)) error {
	for {
		s, err := st.load(ctx)
		if err != nil {
			return err
		}
		next, err := choose(s)
		if err != nil {
			return err
		}
		if next == s.Phase {
			return s.waitUntilKnown(ctx)
		}
		if err := st.enter(ctx, s, next); err != nil {
			return err
		}
	}
}

// load reads the state, which must be that of this migration.
func (m *Migration) load(ctx context.Context) (*state, error) {
	s, err := m.store.load(ctx)
	if err != nil {
		return nil, err
	}
	return s, m.checkPlan(s)
}

func (m *Migration) checkPlan(s *state) error {
	if s.Phase != NotStarted && s.Plan != m.plan() {
		return refusef("the state belongs to the migration %v, and this one is %v; if that one was started by mistake, call Abandon", s.Plan, m.plan())
	}
	return nil
}

// loadOrStart is load that first starts the migration if nobody has.
func (m *Migration) loadOrStart(ctx context.Context) (*state, error) {
	s, err := m.load(ctx)
	for err == nil && s.Phase == NotStarted {
		// Another process may start at the same moment, and write to the new
		// collection. So a failure to start counts only if nobody has.
		startErr := m.start(ctx)
		if s, err = m.load(ctx); startErr != nil && (s == nil || s.Phase == NotStarted) {
			return nil, startErr
		}
	}
	return s, err
}

func (m *Migration) start(ctx context.Context) error {
	empty, err := isEmpty(ctx, m.client, m.to.Path)
	if err != nil {
		return err
	}
	if !empty {
		return refusef("the new collection must start empty, but there are documents in or under %s", m.to.ID)
	}
	switch companions, err := companion.Find(ctx, m.client, m.from.Path, time.Time{}); {
	case err != nil:
		return fmt.Errorf("looking for a queue's documents: %w", err)
	case len(companions) > 0:
		return refusef("%s is a queue, whose waiting jobs and other shards would be left behind; enqueue to a new queue, and let this one drain", m.from.ID)
	}
	return m.store.enter(ctx, &state{Version: formatVersion, Plan: m.plan(), Refresh: m.opts.Refresh, Redirects: true}, Surveying)
}

// isEmpty reports whether there is no document in or under the named collection.
func isEmpty(ctx context.Context, c *core.Client, collection string) (bool, error) {
	names, err := subtree.Collection(collection).FirstNames(ctx, c, 1)
	if err != nil {
		return false, fmt.Errorf("listing documents: %w", err)
	}
	return len(names) == 0, nil
}
