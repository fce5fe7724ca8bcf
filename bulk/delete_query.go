package bulk

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/recheck"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/sdk"
	"github.com/firestorex/firestorex/internal/subtree"
	"github.com/firestorex/firestorex/internal/wire"
)

const (
	// resultsPerPage is how many of a query's results are read and deleted together.
	resultsPerPage = 500
	// deletesPerCommit is the most documents under a result that one commit deletes.
	deletesPerCommit = 200
)

// DeleteQuery deletes the results of q and everything under them.
//
// It spares a document that stops matching q before its turn, and all that is
// under it: every delete commits on condition that the result is unchanged since
// it was seen to match. A result with fewer than 200 documents under it goes
// with them in one commit. A larger tree takes several, and the result goes
// last, so that a second call can still find what the first left. If q is a
// collection group ordered by a field, a result that lies under another may be
// counted twice. Otherwise it is like [DeleteCollection].
//
// If q has a limit or an offset, a result is also spared if its place in the order
// has changed, so "the hundred oldest" does not take one that was just renewed.
//
// A query with StartAt, EndAt or their kin is refused. In the official SDK they
// erase the error of an earlier Where, and the query then matches everything.
func DeleteQuery(ctx context.Context, c *firestorex.Client, q firestore.Query, opts *Options) (int, error) {
	return countDeletes(ctx, c, opts, func(w *Writer) error {
		d, err := newQueryDeleter(w, q)
		if err != nil {
			return err
		}
		var previous string
		for page, err := range w.client.Scan(w.ctx, d.parent, d.query, &core.ScanOptions{PageSize: resultsPerPage}) {
			if err != nil {
				return fmt.Errorf("running the query: %w", err)
			}
			var results []*pb.Document
			for _, doc := range page.Docs {
				// A result that lies under the one before it shares that one's fate.
				if previous == "" || !strings.HasPrefix(doc.GetName(), previous+"/") {
					results, previous = append(results, doc), doc.GetName()
				}
			}
			if err := d.deletePage(results); err != nil {
				return err
			}
			if w.outcomes.anyFailed() {
				break // Close reports the failures
			}
		}
		return nil
	})
}

// A queryDeleter deletes the results of one query. It has to see which deletes
// fail on their precondition, so it sends them itself, and uses the writer only
// for its options and to report outcomes.
type queryDeleter struct {
	w      *Writer
	parent string
	query  *pb.StructuredQuery
}

func newQueryDeleter(w *Writer, from firestore.Query) (*queryDeleter, error) {
	req, err := query.Proto(from)
	if err != nil {
		return nil, errs.Invalid("invalid query: %w", err)
	}
	q := req.GetStructuredQuery()
	switch {
	case q.GetStartAt() != nil || q.GetEndAt() != nil:
		return nil, errs.Invalid("the query has a cursor, which can hide a dropped filter; state its bounds with Where")
	case sdk.LimitsToLast(from):
		return nil, errs.Invalid("the query has LimitToLast; reverse its OrderBy and use Limit")
	case q.GetFindNearest() != nil:
		return nil, errs.Invalid("the query is a vector search, whose results change with each delete")
	}
	q.Select = query.NamesOnly()
	return &queryDeleter{w, req.GetParent(), q}, w.client.CheckDatabase(req.GetParent())
}

// deletePage deletes results with what is under them. Most have nothing under
// them, and those go in batches.
func (d *queryDeleter) deletePage(results []*pb.Document) error {
	childless := make([]*pb.Document, len(results))
	var trees errgroup.Group
	trees.SetLimit(d.w.concurrency)
	for i, result := range results {
		trees.Go(func() error {
			below, err := d.listBelow(subtree.Below(result.GetName()))
			if err != nil {
				return err
			}
			if len(below) == 0 {
				childless[i] = result
				return nil
			}
			return d.deleteTree(result, below)
		})
	}
	if err := trees.Wait(); err != nil {
		return err
	}

	childless = slices.DeleteFunc(childless, func(doc *pb.Document) bool { return doc == nil })
	var batches errgroup.Group
	batches.SetLimit(d.w.concurrency)
	for batch := range slices.Chunk(childless, d.w.batchSize(d.query.GetFrom()[0].GetCollectionId())) {
		batches.Go(func() error { return d.deleteChildless(batch) })
	}
	return batches.Wait()
}

func (d *queryDeleter) deleteChildless(results []*pb.Document) error {
	writes := make([]*pb.Write, len(results))
	for i, result := range results {
		writes[i] = wire.Delete(result.GetName(), wire.IfUnchanged(result.GetUpdateTime()))
	}
	var finished []*pb.Write
	var outcomes []error
	toRecheck := map[int]error{}
	for i, err := range d.w.send(writes) {
		if needsRecheck(err) {
			toRecheck[i] = err
		} else {
			finished, outcomes = append(finished, writes[i]), append(outcomes, err)
		}
	}
	d.report(finished, outcomes)
	for i, failure := range toRecheck {
		result, below, err := d.readAgain(results[i], writes[i:i+1], failure)
		if err == nil && result != nil {
			err = d.deleteTree(result, below)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// deleteTree deletes result and everything under it, for as long as it matches
// the query. below is the first page of the names under it.
func (d *queryDeleter) deleteTree(result *pb.Document, below []string) (err error) {
	name, backoff := result.GetName(), d.w.client.Backoff()
	for err == nil && result != nil {
		deletes := make([]*pb.Write, len(below))
		for i, child := range below {
			deletes[i] = wire.Delete(child, nil)
		}
		lastPage := len(below) < deletesPerCommit
		if lastPage {
			deletes = append(deletes, wire.Delete(name, wire.IfUnchanged(result.GetUpdateTime())))
		}
		switch failed, commitErr := d.commitIfUnchanged(result, deletes); {
		case commitErr == nil && lastPage:
			return nil
		case commitErr == nil:
			backoff.Progress()
			below, err = d.listBelow(subtree.Below(name).After(below[len(below)-1]))
		case needsRecheck(commitErr) && backoff.Wait(d.w.ctx, errKeepsChanging) == nil:
			result, below, err = d.readAgain(result, failed, commitErr)
		default:
			d.report(failed, slices.Repeat([]error{commitErr}, len(failed)))
			return nil
		}
	}
	return err
}

// errKeepsChanging has the code on which a backoff waits and tries again.
var errKeepsChanging = errs.Errorf(codes.Aborted, "the document keeps changing")

// commitIfUnchanged commits deletes on condition that result is as it was read,
// and reports those that succeed. It splits a commit that the server finds too
// large. At the first other error it stops, and returns the deletes that met it.
func (d *queryDeleter) commitIfUnchanged(result *pb.Document, deletes []*pb.Write) (failed []*pb.Write, failure error) {
	commit := func(part []*pb.Write) error {
		if failure != nil {
			return failure
		}
		for _, write := range part {
			if d.w.client.Ramp(wire.CollectionID(write.GetDelete())).Wait(d.w.ctx, 1) != nil {
				return retry.Ended(d.w.ctx, nil)
			}
		}
		if part[len(part)-1].GetDelete() != result.GetName() {
			part = append(slices.Clip(part), wire.Require(result.GetName(), wire.IfUnchanged(result.GetUpdateTime())))
		}
		_, err := d.w.client.Commit(d.w.ctx, part, nil)
		return err
	}
	tooLarge := func(err error) bool { return failure == nil && retry.Rejected(err) }
	retry.Isolate(deletes, tooLarge, commit, func(part []*pb.Write, err error) {
		if err == nil {
			d.report(part, make([]error, len(part)))
		} else if failure == nil {
			failed, failure = part, err
		}
	})
	return failed, failure
}

// needsRecheck reports whether a delete failed because its result has changed,
// or left that in doubt. In both cases, reading the result again tells what to do.
func needsRecheck(err error) bool {
	return core.PreconditionFailed(err) || errors.Is(err, firestorex.ErrOutcomeUnknown) && status.Code(err) == codes.Unknown
}

// readAgain returns a result as it is now, and the first page of the
// names under it. The result is nil if it is gone or no longer matches.
//
// failed are the deletes whose failure calls for this. If they were in doubt and
// the result is gone, they are counted as done.
func (d *queryDeleter) readAgain(before *pb.Document, failed []*pb.Write, failure error) (result *pb.Document, below []string, err error) {
	name := before.GetName()
	row, err := d.w.client.GetOne(d.w.ctx, name, nil)
	matches := false
	if err == nil && row.Doc != nil && !d.mayHaveLeftRange(before, row.Doc) {
		matches, err = recheck.Matches(d.w.ctx, d.w.client, d.parent, d.query, row)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("reading a result again: %w", err)
	}
	if row.Doc == nil && errors.Is(failure, firestorex.ErrOutcomeUnknown) {
		d.report(failed, make([]error, len(failed)))
	}
	if !matches {
		return nil, nil, nil
	}
	below, err = d.listBelow(subtree.Below(name))
	return row.Doc, below, err
}

// mayHaveLeftRange reports whether a change could have moved a result out of the
// part of the order that the query's offset and limit select.
func (d *queryDeleter) mayHaveLeftRange(before, after *pb.Document) bool {
	if d.query.GetLimit() == nil && d.query.GetOffset() == 0 {
		return false
	}
	order := query.Order(d.query)
	from, _ := query.Position(order, before)
	to, _ := query.Position(order, after)
	return slices.CompareFunc(from, to, query.Compare) != 0
}

func (d *queryDeleter) listBelow(r subtree.Range) ([]string, error) {
	names, err := r.FirstNames(d.w.ctx, d.w.client, deletesPerCommit)
	if err != nil {
		return nil, fmt.Errorf("listing documents: %w", err)
	}
	return names, nil
}

// report counts deletes that did not pass through the writer's queue.
func (d *queryDeleter) report(deletes []*pb.Write, outcomes []error) {
	if len(deletes) > 0 {
		d.w.outcomes.accepted.Add(int64(len(deletes)))
		d.w.outcomes.record(deletes, outcomes)
	}
}
