// Package plan runs a query that is held as protos. Typed queries and the SDK's
// queries both become a [Plan], so that each way of reading one is written once.
//
// A filter that is too wide for one request is split into parts. The parts are read
// from one snapshot and merged, so callers see the results of the whole.
//
// Errors leave the name of the public package to the caller.
package plan

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/sdk"
)

// ErrExpired is exported, and documented, by package cursor.
var ErrExpired = errors.New("the snapshot being read is too old; start again from the beginning")

// A Plan is a query that is ready to run.
type Plan struct {
	Client *core.Client
	// Parent is the full name of the document, or the root, under which the query looks.
	Parent string
	// Query has its full order spelled out, since the Enterprise edition implies none.
	// Its filter may be too wide to send: see [Plan.Parts].
	Query *pb.StructuredQuery
	// ToLast means that the query's Limit counts from the end of its results.
	ToLast bool
	// Read says which snapshot or transaction to read, and in which form.
	Read core.ReadOptions

	split    query.Split
	explicit int // how many of the query's orders the caller gave
}

// New returns the plan for q, and splits its filter if need be. The lists in the
// filter must hold no value twice.
func New(c *core.Client, parent string, q *pb.StructuredQuery) (*Plan, error) {
	p := &Plan{Client: c, Parent: parent, Query: query.Copy(q), explicit: len(q.GetOrderBy())}
	p.Query.OrderBy = query.Order(q)
	var err error
	if p.split, err = query.SplitFilter(p.Query); err != nil {
		return nil, errs.Invalid("%w", err)
	}
	return p, nil
}

// FromSDK returns the plan for a query of the SDK, on the client that made it and at
// the query's own read time. Its filter is sent as it is.
func FromSDK(q firestore.Query) (*Plan, error) {
	req, err := query.Proto(q)
	if err != nil {
		return nil, errs.Invalid("invalid query: %w", err)
	}
	if err := sdk.Check(); err != nil {
		return nil, err
	}
	c, err := core.OfSDK(sdk.ClientOf(q))
	structured := req.GetStructuredQuery()
	switch {
	case err != nil:
		return nil, fmt.Errorf("the query must start from a collection or a collection group: %w", err)
	case req.GetExplainOptions() != nil:
		return nil, errs.Invalid("the query has ExplainOptions, whose metrics would be lost; run it with Documents")
	case structured.GetFindNearest() != nil:
		return nil, errs.Invalid("a vector search has no cursors; run it with Documents")
	case structured.GetOffset() < 0 || structured.GetLimit().GetValue() < 0:
		return nil, errs.Invalid("the query's Limit and Offset must not be negative")
	}
	explicit := len(structured.GetOrderBy())
	structured.OrderBy = query.Order(structured)
	return &Plan{
		Client: c, Parent: req.GetParent(), Query: structured, ToLast: sdk.LimitsToLast(q),
		Read:     core.ReadOptions{At: sdk.ReadTime(q).Truncate(time.Microsecond)},
		split:    query.Split{Filters: []*pb.StructuredQuery_Filter{structured.GetWhere()}},
		explicit: explicit,
	}, nil
}

// Copy returns a copy of p in which anything but the query's filter can be set.
func (p *Plan) Copy() *Plan {
	copied := *p
	copied.Query = query.Copy(p.Query)
	return &copied
}

// Parts returns the query as requests that the service accepts, which differ only in
// their filters. There are none if the query can match nothing. A document may be
// in several parts, and each part has the whole query's Limit.
func (p *Plan) Parts() []*pb.StructuredQuery {
	if limit := p.Query.GetLimit(); limit != nil && limit.GetValue() == 0 {
		return nil
	}
	parts := make([]*pb.StructuredQuery, len(p.split.Filters))
	for i, filter := range p.split.Filters {
		parts[i] = query.Copy(p.Query)
		parts[i].Where = filter
	}
	return parts
}

// forward returns p or, for LimitToLast, the plan that reads the same documents backwards.
func (p *Plan) forward() *Plan {
	if !p.ToLast {
		return p
	}
	back := p.Copy()
	back.Query, back.ToLast = query.Reverse(p.Query), false
	return back
}

// Rows yields the results in order, from one snapshot. Every row has a document. An
// error ends the sequence.
func (p *Plan) Rows(ctx context.Context) iter.Seq2[core.Row, error] {
	return func(yield func(core.Row, error) bool) {
		if p.ToLast {
			rows, err := p.forward().Collect(ctx)
			if err != nil {
				yield(core.Row{}, err)
			}
			for _, row := range slices.Backward(rows) {
				if !yield(row, nil) {
					return
				}
			}
			return
		}
		var rows iter.Seq2[core.Row, error]
		if parts := p.Parts(); len(parts) == 1 {
			rows = p.Client.Query(ctx, p.Parent, parts[0], &p.Read)
		} else {
			rows = p.merge(ctx, parts)
		}
		for row, err := range rows {
			if err != nil || ctx.Err() != nil {
				yield(core.Row{}, Explain(ctx, err))
				return
			}
			if row.Doc != nil && !yield(row, nil) {
				return
			}
		}
	}
}

// Collect returns all of [Plan.Rows].
func (p *Plan) Collect(ctx context.Context) ([]core.Row, error) {
	var rows []core.Row
	for row, err := range p.Rows(ctx) {
		if err != nil {
			return nil, err
		}
		rows = append(rows, row)
	}
	return rows, nil
}

// Explain returns the error to report for a read that failed with err, or whose
// context has ended. It matches the context's error or [ErrExpired] where they apply.
func Explain(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil && !errors.Is(err, ctx.Err()):
		return retry.Ended(ctx, err)
	case Refused(err, "too old"):
		return fmt.Errorf("%w: %w", ErrExpired, err)
	default:
		return err
	}
}

// Refused reports whether err is a FAILED_PRECONDITION that mentions phrase.
func Refused(err error, phrase string) bool {
	return status.Code(err) == codes.FailedPrecondition && strings.Contains(err.Error(), phrase)
}
