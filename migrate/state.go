package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/subtree"
	"github.com/firestorex/firestorex/internal/wire"
)

const formatVersion = 1

// A Phase is a stage of a migration. Writes go to both collections in every
// phase but Retired.
type Phase string

// The phases, in the order in which a migration passes through them.
const (
	// Surveying counts the old documents and divides them into ranges.
	Surveying Phase = "surveying"
	// Copying fills the new collection. Reads still go to the old one.
	Copying Phase = "copying"
	// Shifting moves a growing share of the reads to the new collection.
	Shifting Phase = "shifting"
	// Verifying compares the two collections.
	Verifying Phase = "verifying"
	// Finished follows the cut-over: the new collection alone is read.
	Finished Phase = "finished"
	// Retired follows [Migration.RemoveOld]: the new collection alone is written.
	Retired Phase = "retired"
	// RolledBack follows [Migration.Rollback]: the old collection alone is read.
	RolledBack Phase = "rolled back"
)

var phases = []Phase{Surveying, Copying, Shifting, Verifying, Finished, Retired, RolledBack}

// sharing reports whether reads are shared between the two collections.
func (p Phase) sharing() bool { return p == Shifting || p == Verifying }

// cutOver reports whether the new collection has become the authority.
func (p Phase) cutOver() bool { return p == Finished || p == Retired }

// Status tells how far a migration has come.
type Status struct {
	Phase Phase
	// Total is the number of old documents that the survey has found. Visited
	// is how many of them Copying or Verifying has passed, and at most Total.
	Visited, Total int
	// Percent is the share of the keys whose reads go to the new collection.
	Percent int
}

// Status reads the migration's present status.
func (m *Migration) Status(ctx context.Context) (Status, error) {
	s, err := m.load(ctx)
	if err != nil {
		return Status{}, wrap(err)
	}
	return s.status(), nil
}

// state is the state document. Paths in it are relative to the database.
type state struct {
	Version int   `firestore:"version"`
	Plan    plan  `firestore:"plan"`
	Phase   Phase `firestore:"phase"`
	// Refresh is Options.Refresh, in nanoseconds.
	Refresh time.Duration `firestore:"refresh"`

	Total int `firestore:"total"`
	// Splits holds the path of every Stride-th old document.
	Splits []string `firestore:"splits"`
	Stride int      `firestore:"stride"`
	// Lanes is what this phase has yet to visit.
	Lanes   []lane `firestore:"lanes"`
	Visited int    `firestore:"visited"`

	Percent int `firestore:"percent"`
	// HeldUntil keeps Percent from growing. Processes that have more reads than
	// the ramp allows push it ahead.
	HeldUntil time.Time `firestore:"heldUntil,omitempty"`
	// VerifiedFrom is when the last verification began.
	VerifiedFrom time.Time `firestore:"verifiedFrom,omitempty"`

	updateTime *timestamppb.Timestamp // nil until it is stored
	read       time.Time              // on the server's clock
}

// A plan is what all processes of a migration must agree on.
type plan struct {
	From      string `firestore:"from"`
	To        string `firestore:"to"`
	NewID     bool   `firestore:"newID"`
	Transform bool   `firestore:"transform"`
}

func (m *Migration) plan() plan {
	return plan{wire.Relative(m.from.Path), wire.Relative(m.to.Path), m.opts.NewID != nil, m.opts.Transform != nil}
}

func (s *state) status() Status {
	return Status{Phase: s.Phase, Visited: min(s.Visited, s.Total), Total: s.Total, Percent: s.Percent}
}

// enter begins a phase.
func (s *state) enter(p Phase) {
	s.Phase, s.Lanes, s.Visited = p, nil, 0
	switch p {
	case Surveying:
		s.Lanes, s.Percent = []lane{{}}, 0
		s.Total, s.Splits, s.Stride = 0, nil, firstStride
	case Copying:
		s.Lanes, s.Percent = bothSides(s.Splits), 0
	case Shifting:
		s.Percent = shares[0]
	case Verifying:
		s.Lanes, s.VerifiedFrom = bothSides(s.Splits), s.read
	case RolledBack:
		s.Percent = 0
	case Finished, Retired:
	}
}

// load reads the state, and first creates it if the migration has not begun.
func (m *Migration) load(ctx context.Context) (*state, error) {
	stored := side{name: m.stateRef.Path}
	err := m.read(ctx, &stored)
	for err == nil && stored.doc == nil {
		// Another process may begin at the same moment, and write to the new
		// collection. So a failure to begin counts only if nobody has.
		beginErr := m.begin(ctx)
		if err = m.read(ctx, &stored); stored.doc == nil && beginErr != nil {
			return nil, beginErr
		}
	}
	if err != nil {
		return nil, fmt.Errorf("reading the state: %w", err)
	}
	s, err := m.decodeState(stored)
	if err != nil {
		return nil, fmt.Errorf("the state in %s: %w", wire.Relative(stored.name), err)
	}
	return s, nil
}

func (m *Migration) begin(ctx context.Context) error {
	names, err := subtree.Collection(m.to.Path).FirstNames(ctx, m.client, 1)
	if err != nil {
		return fmt.Errorf("looking into the new collection: %w", err)
	}
	if len(names) > 0 {
		return fmt.Errorf("the new collection must start empty, but holds %s", wire.Relative(names[0]))
	}
	s := &state{Version: formatVersion, Plan: m.plan(), Refresh: cmp.Or(m.opts.Refresh, defaultRefresh)}
	s.enter(Surveying)
	return m.save(ctx, s)
}

func (m *Migration) decodeState(stored side) (*state, error) {
	s := &state{updateTime: stored.doc.UpdateTime, read: stored.read.AsTime()}
	snap := m.client.Snapshot(stored.doc, s.read)
	version := stored.doc.Fields["version"].GetIntegerValue()
	if version > formatVersion {
		return nil, fmt.Errorf("its format version is %d, and this release reads up to %d; upgrade firestorex", version, formatVersion)
	}
	if version < 1 || snap.DataTo(s) != nil || !slices.Contains(phases, s.Phase) || s.Stride < 1 || s.Refresh <= 0 {
		return nil, errors.New("it is not a migration's state")
	}
	if s.Plan != m.plan() {
		return nil, fmt.Errorf("it belongs to the migration %+v, and this one is %+v", s.Plan, m.plan())
	}
	return s, nil
}

// save stores s unless the state has changed since s was read. Callers load the
// state again in either case, so losing that race is no error.
func (m *Migration) save(ctx context.Context, s *state) error {
	write, err := encode(m.stateRef, s)
	if err != nil {
		return err
	}
	write.CurrentDocument = wire.IfUnchanged(s.updateTime)
	err = m.commit(ctx, write)
	if err != nil && !core.PreconditionFailed(err) && !errors.Is(err, firestorex.ErrOutcomeUnknown) {
		return fmt.Errorf("saving the state: %w", err)
	}
	return nil
}
