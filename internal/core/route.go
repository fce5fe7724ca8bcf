package core

import (
	"context"
	"sync"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
)

// A Route takes over a client's gets and writes. Package migrate has one, so
// that an ordinary repository can read and write through a migration.
type Route interface {
	// Get is [Client.Get] for at least one name, with no name twice.
	Get(ctx context.Context, names []string, opts *ReadOptions) ([]Row, error)
	// Commit is [Client.Commit].
	Commit(ctx context.Context, writes []*pb.Write, opts *CommitOptions) (*pb.CommitResponse, error)
	// TxWrite is [Client.TxWrite].
	TxWrite(tx *Tx, w *pb.Write) error
	// CheckQuery returns an error if q must not run. q is nil for a listener of one document,
	// and for one that is already running.
	CheckQuery(ctx context.Context, q *pb.StructuredQuery) error
}

type routing struct {
	Route
	state sync.Map // see [State]
}

// Routed returns a view of c that hands its gets and writes to route. The view
// has a [State] of its own, so its calls never share a request with c's.
func (c *Client) Routed(route Route) *Client {
	return &Client{shared: c.shared, own: c.own, route: &routing{Route: route}}
}

// IsRouted reports whether c comes from [Client.Routed]. The update time of a
// document may then differ from one read to the next, so only the route can tell
// whether a version is current. It checks a write's precondition at once.
func (c *Client) IsRouted() bool { return c.route != nil }

// TxWrite adds w to a transaction. Its result will be that of the transaction's
// last write so far.
func (c *Client) TxWrite(tx *Tx, w *pb.Write) error {
	if c.route != nil {
		return c.route.TxWrite(tx, w)
	}
	return tx.Write(w)
}

// CheckQuery returns an error if c's route does not allow q, as [Route] says.
func (c *Client) CheckQuery(ctx context.Context, q *pb.StructuredQuery) error {
	if c.route != nil {
		return c.route.CheckQuery(ctx, q)
	}
	return nil
}

// getRouted is [Client.GetEach] for a routed client.
func (c *Client) getRouted(ctx context.Context, names []string, opts *ReadOptions, yield func(Row, error) bool) {
	seen := make(map[string]bool, len(names))
	distinct := make([]string, 0, len(names))
	for _, name := range names {
		if !seen[name] {
			seen[name], distinct = true, append(distinct, name)
		}
	}
	rows, err := c.route.Get(ctx, distinct, opts)
	if err != nil {
		yield(Row{}, err)
		return
	}
	for _, row := range rows {
		if !yield(row, nil) {
			return
		}
	}
}

// Rebind makes a copy of a *firestorex.Client lead to c.
func Rebind(copied interface{ setCoreClient(*Client) }, c *Client) { copied.setCoreClient(c) }

func (h *Handle) setCoreClient(c *Client) { h.client = c }
