package core

import (
	"context"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/transport/write"
)

// StartOfHistory is called just before a write is sent. If the write ends in doubt, the
// function that it returns gives a server time at which the write had not yet applied.
// Call that function only once the client has had some reply.
func (c *Client) StartOfHistory() func() time.Time {
	clock := c.transport.Clock()
	sent := clock.Mark()
	return func() time.Time { return clock.Before(sent) }
}

// WalkHistory reads the versions that a document had between two rows of it, and gives
// each to visit, mostly from the newest to the oldest, until visit returns false.
//
// same reports that nothing of interest lies between two versions, either of which
// may be nil. The walk bisects, and so skips most versions of a busy document. A
// document that was created and deleted again between two reads is not seen.
func (c *Client) WalkHistory(ctx context.Context, older, newer Row, same func(older, newer *pb.Document) bool, visit func(Row) bool) error {
	name := newer.Name
	state := func(r Row) write.State {
		return write.State{Docs: map[string]*pb.Document{name: r.Doc}, At: r.ReadTime}
	}
	history := write.History{
		Names: []string{name},
		Read: func(at time.Time) (write.State, error) {
			row, err := c.GetOne(ctx, name, &ReadOptions{At: at})
			row.ReadTime = at
			return state(row), err
		},
		Same:  func(a, b write.State) bool { return same(a.Docs[name], b.Docs[name]) },
		Visit: func(s write.State) bool { return visit(Row{name, s.Docs[name], s.At}) },
	}
	_, err := history.Walk(state(older), state(newer))
	return err
}
