package query

import (
	"math"
	"slices"
	"sync/atomic"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/memstore/resource"
	"github.com/firestorex/firestorex/internal/memstore/schema"
	"github.com/firestorex/firestorex/internal/memstore/value"
)

const (
	// maxComponents bounds the filters, orders and parent of a query, taken together.
	maxComponents = 100
	unlimited     = math.MaxInt
)

var errComponents = errs.Invalid("The query may not have more than %d filters, sort orders and parents in total.", maxComponents)

// A Compiler checks queries and plans them. It is safe for concurrent use.
type Compiler struct {
	// Deployed returns the indexes that are deployed now.
	Deployed func() *schema.Schema
	// RequireIndexes refuses a query that those do not serve.
	RequireIndexes bool
	// Enterprise shuffles the results that a query's explicit order does not tell apart.
	Enterprise bool
	// Seed fixes that shuffle.
	Seed uint64

	shuffles atomic.Uint64 // how many queries have been shuffled
}

// Compile checks a query, with the aggregations that are to run over it, and
// returns its plan.
func (c *Compiler) Compile(parentName string, q *pb.StructuredQuery, aggregates []*Aggregate) (*Plan, error) {
	parent, err := resource.ParseParent(parentName)
	if err != nil {
		return nil, err
	}
	from, err := parseFrom(q)
	if err != nil {
		return nil, err
	}
	p := newPlan(parent, from.GetCollectionId(), from.GetAllDescendants())
	f, err := parseFilter(parent.Database, q.Where)
	if err != nil {
		return nil, err
	}
	p.disjuncts = f.disjuncts
	orderedByName := slices.ContainsFunc(q.OrderBy, ordersByName)
	implicitOrder := f.inequalities
	if c.Enterprise {
		implicitOrder = nil
		if !orderedByName {
			p.shuffle = &shuffle{c.Seed, c.shuffles.Add(1)}
		}
	}
	if p.order, err = compileOrder(q.OrderBy, implicitOrder); err != nil {
		return nil, err
	}
	underDocument := from.GetAllDescendants() && parent.Path != "" // which amounts to a filter on the name
	if from.GetCollectionId() == "" || underDocument {
		if err := p.checkUsesOnlyName(f, underDocument); err != nil {
			return nil, err
		}
	}
	if err := p.addAggregatedFields(q, aggregates, orderedByName || f.onName || underDocument); err != nil {
		return nil, err
	}
	for _, step := range []func(*pb.StructuredQuery) error{p.setBounds, p.setOffsetAndLimit, p.setProjection, p.setNearest, p.checkComponents} {
		if err := step(q); err != nil {
			return nil, err
		}
	}
	if underDocument && p.order[0].Descending { // any invalid argument is reported first
		return nil, status.Error(codes.FailedPrecondition, "A query on the descendants of a document can order only by __name__ ascending.")
	}
	if !c.RequireIndexes {
		return p, nil
	}
	var aggregations []*pb.StructuredAggregationQuery_Aggregation
	for _, a := range aggregates {
		aggregations = append(aggregations, a.spec)
	}
	return p, c.Deployed().CheckServes(q, aggregations)
}

// checkUsesOnlyName checks a query with no collection ID, or one on the descendants
// of a document. The service has no index for those, only the order of names.
func (p *Plan) checkUsesOnlyName(f filter, underDocument bool) error {
	switch usesFields := f.onFields || len(p.order) > 1; {
	case usesFields && underDocument:
		return errs.Invalid("collection group queries are only allowed at the root parent")
	case usesFields || p.order[0].Descending && p.group.CollectionID == "":
		return errs.Invalid("A query with no collection ID can filter only on __name__ and order only by __name__ ascending.")
	}
	return nil
}

// parseFrom returns the query's selector, which is nil for any collection.
func parseFrom(q *pb.StructuredQuery) (*pb.StructuredQuery_CollectionSelector, error) {
	switch {
	case q == nil:
		return nil, errs.Invalid("The request has no query.")
	case len(q.From) == 0:
		return nil, nil
	case len(q.From) > 1:
		return nil, errs.Invalid("StructuredQuery.from cannot have more than one collection selector.")
	case q.From[0].GetCollectionId() == "":
		return q.From[0], nil
	}
	return q.From[0], resource.CheckID(q.From[0].CollectionId)
}

func (p *Plan) setOffsetAndLimit(q *pb.StructuredQuery) error {
	if q.Offset < 0 || q.Limit.GetValue() < 0 {
		return errs.Invalid("The offset and the limit must not be negative.")
	}
	p.offset = int(q.Offset)
	if q.Limit != nil {
		p.limit = int(q.Limit.Value)
	}
	return nil
}

func (p *Plan) setProjection(q *pb.StructuredQuery) error {
	if q.Select != nil {
		p.Projection = value.Mask{}
	}
	for _, f := range q.Select.GetFields() {
		path, err := value.ParsePath(f.GetFieldPath())
		if err != nil {
			return err
		}
		p.Projection = append(p.Projection, path)
	}
	return nil
}

func (p *Plan) checkComponents(q *pb.StructuredQuery) error {
	for _, disjunct := range p.disjuncts {
		if len(disjunct)+len(q.OrderBy)+min(len(p.scope), 1) > maxComponents {
			return errComponents
		}
	}
	return nil
}
