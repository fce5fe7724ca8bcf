package cursor

import (
	"slices"
	"strings"
	"time"

	"cloud.google.com/go/firestore"
	apiv1 "cloud.google.com/go/firestore/apiv1"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/sdk"
	"github.com/firestorex/firestorex/internal/wire"
)

// A plan is a caller's query, taken apart so that any stretch of it can be read.
//
// It runs on the generated client, because the SDK's Query refuses a start and an
// end cursor of different lengths, and its snapshots cannot shed a field that was
// fetched only for its position.
type plan struct {
	client   *firestore.Client
	rpc      *apiv1.Client
	readTime time.Time // from WithReadOptions on the query or its client

	database string              // projects/P/databases/D
	parent   string              // the document or root under which the query looks
	query    *pb.StructuredQuery // the caller's, with its full order spelled out

	// fetch is the projection to send. If it had to be widened to take in the
	// order fields, selected lists the fields that the caller asked for.
	fetch    *pb.StructuredQuery_Projection
	selected [][]string
}

func newPlan(q firestore.Query) (*plan, error) {
	req, err := query.Proto(q)
	if err != nil {
		return nil, invalid("invalid query: %w", err)
	}
	if sdk.Check() != nil {
		return nil, sdk.Check()
	}
	p := &plan{client: sdk.ClientOf(q), parent: req.GetParent(), query: req.GetStructuredQuery()}
	if p.client == nil {
		return nil, invalid("the query has no client; start it from a collection or a collection group")
	}
	p.rpc, p.readTime = sdk.Generated(p.client), sdk.ReadTime(q).Truncate(time.Microsecond)
	switch {
	case sdk.LimitsToLast(q):
		return nil, invalid("a query with LimitToLast cannot be read in order; remove it, and reverse the OrderBy to begin at the end")
	case req.GetExplainOptions() != nil:
		return nil, invalid("the query has ExplainOptions, whose metrics would be lost; run it with Documents")
	case p.query.GetFindNearest() != nil:
		return nil, invalid("a vector search has no cursors; run it with Documents")
	}
	parts := strings.SplitN(p.parent, "/", 5)
	p.database = strings.Join(parts[:min(4, len(parts))], "/")
	p.query.OrderBy = query.Order(p.query)
	return p, p.widen()
}

// widen adds the order fields to the projection, as positions are made of them.
func (p *plan) widen() error {
	if p.fetch = p.query.GetSelect(); p.fetch == nil {
		return nil
	}
	var selected [][]string
	for _, f := range p.fetch.GetFields() {
		path, err := query.SplitPath(f.GetFieldPath())
		if err != nil {
			return invalid("invalid query: %w", err)
		}
		selected = append(selected, path)
	}
	wide := slices.Clone(selected)
	for _, o := range p.query.GetOrderBy() {
		path, err := query.SplitPath(o.GetField().GetFieldPath())
		if err != nil {
			return invalid("invalid query: %w", err)
		}
		if path[0] == firestore.DocumentID || slices.ContainsFunc(wide, func(w []string) bool { return within(path, w) }) {
			continue
		}
		wide = append(slices.DeleteFunc(wide, func(w []string) bool { return within(w, path) }), path)
		p.selected = selected
	}
	p.fetch = &pb.StructuredQuery_Projection{}
	for _, path := range wide {
		p.fetch.Fields = append(p.fetch.Fields, &pb.StructuredQuery_FieldReference{FieldPath: query.JoinPath(path...)})
	}
	return nil
}

// within reports whether path is outer or a field inside it.
func within(path, outer []string) bool {
	return len(path) >= len(outer) && slices.Equal(path[:len(outer)], outer)
}

// project returns those of fields that paths name, and leaves fields as it is.
func project(fields map[string]*pb.Value, paths [][]string) map[string]*pb.Value {
	kept := map[string]*pb.Value{}
	inner := map[string][][]string{}
	for _, path := range paths {
		if name := path[0]; len(path) > 1 {
			inner[name] = append(inner[name], path[1:])
		} else if value, ok := fields[name]; ok {
			kept[name] = value
		}
	}
	for name, paths := range inner {
		if sub := project(fields[name].GetMapValue().GetFields(), paths); len(sub) > 0 && kept[name] == nil {
			kept[name] = wire.Map(sub)
		}
	}
	return kept
}

// after returns the cursor that starts a read just past doc, in either direction.
func (p *plan) after(doc *pb.Document) (*pb.Cursor, error) {
	values, ok := query.Position(p.query.GetOrderBy(), doc)
	if !ok {
		return nil, errNoPosition
	}
	return &pb.Cursor{Values: values}, nil
}

// stretch returns the query for the results between two cursors.
func (p *plan) stretch(start, end *pb.Cursor) *pb.StructuredQuery {
	return &pb.StructuredQuery{
		Select:  p.fetch,
		From:    p.query.GetFrom(),
		Where:   p.query.GetWhere(),
		OrderBy: p.query.GetOrderBy(),
		StartAt: start,
		EndAt:   end,
	}
}

func reversed(order []*pb.StructuredQuery_Order) []*pb.StructuredQuery_Order {
	back := make([]*pb.StructuredQuery_Order, len(order))
	for i, o := range order {
		back[i] = &pb.StructuredQuery_Order{Field: o.GetField(), Direction: pb.StructuredQuery_DESCENDING}
		if o.GetDirection() == pb.StructuredQuery_DESCENDING {
			back[i].Direction = pb.StructuredQuery_ASCENDING
		}
	}
	return back
}

// turned returns the same point between two documents, seen from the other side.
func turned(c *pb.Cursor) *pb.Cursor {
	if c == nil {
		return nil
	}
	return &pb.Cursor{Values: c.GetValues(), Before: !c.GetBefore()}
}
