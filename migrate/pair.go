package migrate

import (
	"context"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/wire"
	"github.com/firestorex/firestorex/stale"
)

// A pair is one document's places in the two collections. Whatever is written
// because of what a pair held carries preconditions on both sides. That takes the
// place of a transaction, whose locks would make the application wait for Run.
type pair struct {
	id        string // the old ID; for a nested document, that of its ancestor in the collection
	old, new  side
	nested    bool // in a subcollection
	replyLost bool // Run or RemoveOld does not know whether its last commit to the pair applied
}

// path is how reports name the pair.
func (p *pair) path() string { return wire.Relative(p.old.name) }

// primary returns the side of p that counts in a phase if the two differ, and
// secondary the other.
func (p *pair) primary(phase Phase) *side {
	if phase.cutOver() {
		return &p.new
	}
	return &p.old
}

func (p *pair) secondary(phase Phase) *side {
	if phase.cutOver() {
		return &p.old
	}
	return &p.new
}

// changed reports whether the last read found either side changed.
func (p *pair) changed() bool { return p.old.changed || p.new.changed }

// A side is one place of a pair, as it was last read.
type side struct {
	name     string
	doc      *pb.Document // nil if there is none
	readTime time.Time    // zero if it has not been read
	changed  bool         // the last read found another version than the one before it
}

// updateTime returns the document's update time, or the zero time if there is none.
func (s *side) updateTime() time.Time {
	if s.doc == nil {
		return time.Time{}
	}
	return s.doc.GetUpdateTime().AsTime()
}

// unchanged returns the precondition that s is still as it was read.
func (s *side) unchanged() *pb.Precondition { return wire.IfUnchanged(s.doc.GetUpdateTime()) }

// store returns a write that stores the fields of doc at s, or deletes if doc is nil.
func (s *side) store(doc *pb.Document) *pb.Write {
	if doc == nil {
		return wire.Delete(s.name, nil)
	}
	return wire.Set(s.name, doc.GetFields(), nil)
}

// replace is store on condition that s is still as it was read.
func (s *side) replace(doc *pb.Document) *pb.Write {
	write := s.store(doc)
	write.CurrentDocument = s.unchanged()
	return write
}

func sidesOf(pairs []*pair) []*side {
	sides := make([]*side, 0, 2*len(pairs))
	for _, p := range pairs {
		sides = append(sides, &p.old, &p.new)
	}
	return sides
}

// readSides fills in the sides with one strong read, which is part of tx unless that is nil.
func readSides(ctx context.Context, c *core.Client, tx *core.Tx, sides ...*side) error {
	names := make([]string, len(sides))
	for i, s := range sides {
		names[i] = s.name
	}
	rows, err := c.Get(stale.Strong(ctx), names, &core.ReadOptions{Tx: tx})
	for i, row := range rows {
		s, before := sides[i], sides[i].updateTime()
		s.doc, s.readTime = row.Doc, row.ReadTime
		s.changed = !s.updateTime().Equal(before)
	}
	return err
}
