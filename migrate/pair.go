package migrate

import (
	"cmp"
	"context"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/internal/wire"
	"github.com/firestorex/firestorex/stale"
)

// A pair is one document's two places. Whatever is written because of what a
// pair held carries preconditions on both sides. That takes the place of a
// transaction, whose locks would make the application wait for the backfill.
type pair struct {
	old, new side
	nested   bool // in a subcollection
}

// path is how errors name the pair.
func (p *pair) path() string { return wire.Relative(p.old.name) }

// A side is one place of a pair, as it was last read.
type side struct {
	name    string
	doc     *pb.Document // nil if there is none
	read    *timestamppb.Timestamp
	changed bool // since the read before, or this was the first
}

// written returns the document's update time, or the zero time if there is none.
func (s side) written() time.Time {
	if s.doc == nil {
		return time.Time{}
	}
	return s.doc.UpdateTime.AsTime()
}

// replace returns a write that stores doc, or deletes if doc is nil, provided
// that s is still as it was read.
func (s side) replace(doc *pb.Document) *pb.Write {
	if doc == nil {
		return wire.Delete(s.name, s.unchanged())
	}
	return wire.Set(s.name, doc.Fields, s.unchanged())
}

// unchanged returns the precondition that s is still as it was read.
func (s side) unchanged() *pb.Precondition { return wire.IfUnchanged(s.doc.GetUpdateTime()) }

// assert returns a write that changes nothing, not even the update time, and
// fails its commit unless s is still as it was read.
func (s side) assert() *pb.Write {
	if s.doc == nil {
		return s.replace(nil)
	}
	write := s.replace(&pb.Document{Name: s.name})
	write.UpdateMask = &pb.DocumentMask{}
	return write
}

func (m *Migration) commit(ctx context.Context, writes ...*pb.Write) error {
	_, err := m.client.Commit(ctx, writes, nil)
	return err
}

// read fills in the sides, with one strong read.
func (m *Migration) read(ctx context.Context, sides ...*side) error {
	ctx, cancel := context.WithCancel(stale.Strong(ctx))
	defer cancel()
	req := &pb.BatchGetDocumentsRequest{Database: m.client.Database()}
	byName := make(map[string]*side, len(sides))
	for _, s := range sides {
		req.Documents = append(req.Documents, s.name)
		byName[s.name] = s
	}
	for res, err := range wire.Responses(m.client.Raw().BatchGetDocuments(ctx, req)) {
		if err != nil {
			return err
		}
		if s := byName[cmp.Or(res.GetFound().GetName(), res.GetMissing())]; s != nil {
			before := *s
			s.doc, s.read = res.GetFound(), res.ReadTime
			s.changed = before.read == nil || !s.written().Equal(before.written())
		}
	}
	return nil
}
