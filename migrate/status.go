package migrate

import "context"

// A Phase is a stage of a migration. Writes go to both collections in every
// phase but Retired.
type Phase string

// The phases, in the order in which a migration passes through them.
const (
	// NotStarted means that no state is stored. Reads go to the old collection,
	// and the first write or Run starts the migration.
	NotStarted Phase = "not started"
	// Surveying counts the old documents and divides them into ranges.
	Surveying Phase = "surveying"
	// Copying fills the new collection. Reads still go to the old one.
	Copying Phase = "copying"
	// Shifting moves a growing share of the reads to the new collection.
	Shifting Phase = "shifting"
	// Verifying compares the two collections.
	Verifying Phase = "verifying"
	// Finished follows the cut-over: reads give what the new collection holds.
	Finished Phase = "finished"
	// Retired follows [Migration.RemoveOld]: the new collection alone is written.
	Retired Phase = "retired"
	// RolledBack follows [Migration.Rollback]: the old collection alone is read.
	RolledBack Phase = "rolled back"
)

var storedPhases = []Phase{Surveying, Copying, Shifting, Verifying, Finished, Retired, RolledBack}

// sharesReads reports whether reads are divided between the two collections.
func (p Phase) sharesReads() bool { return p == Shifting || p == Verifying }

// cutOver reports whether the new collection has become the one that counts.
func (p Phase) cutOver() bool { return p == Finished || p == Retired }

// Status tells how far a migration has come.
type Status struct {
	Phase Phase
	// Total is the number of old documents that the survey has found. Visited
	// is how many of them Copying or Verifying has passed, and at most Total.
	Visited, Total int
	// Percent is the share of the keys whose reads go to the new collection.
	Percent int
	// Held reports that Run is waiting for the ramp of a busy process to grow.
	Held bool
}

// Status reads the migration's present status. It writes nothing.
func (m *Migration) Status(ctx context.Context) (Status, error) {
	s, err := m.load(ctx)
	if err != nil {
		return Status{}, wrap(err)
	}
	return s.status(), nil
}

func (s *state) status() Status {
	return Status{Phase: s.Phase, Visited: min(s.Visited, s.Total), Total: s.Total, Percent: s.Percent, Held: s.heldFor() > 0}
}
