package migrate

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/internal/checked"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/mutate"
	queryplan "github.com/firestorex/firestorex/internal/plan"
	"github.com/firestorex/firestorex/stale"
)

// MaxFailures is the most documents that a [BackfillError] lists.
const MaxFailures = 1000

const defaultBackfillConcurrency = 32

// BackfillOptions adjusts a [Backfill]. The callbacks run one at a time, and hold
// up the backfill while they run.
type BackfillOptions struct {
	// DryRun calls the function and counts what it would change, but writes
	// nothing, not even a checkpoint.
	DryRun bool
	// Concurrency is the most batches that are worked on at once. Zero means 32.
	// With 1, the function is never called concurrently.
	Concurrency int
	// Progress, if set, is called whenever the counts have changed.
	Progress func(BackfillStats)
	// OnFailure, if set, is called for every document that fails, even beyond
	// [MaxFailures].
	OnFailure func(*DocumentError)
}

// BackfillStats counts the documents of a backfill.
type BackfillStats struct {
	// Total is how many documents the backfill has listed, over all its calls.
	Total int
	// Earlier is how many of them had been dealt with before this call. They got the
	// function of the calls before, and this call's function is not applied to them.
	Earlier int
	// These count what this call did. A document is skipped if the function
	// would not change it, if it has been deleted, or if it no longer matches.
	Changed, Skipped, Failed int
	// AlreadyFinished reports that a backfill of this name had finished before this
	// call, which therefore did nothing. If the function is a new change, it needs a
	// new name.
	AlreadyFinished bool
}

// A BackfillError reports the documents that a backfill could not change. It has
// dealt with all others. The next call under the same name tries these again.
// [errors.Is] and [errors.As] look at each listed failure.
type BackfillError struct {
	// Failures lists the first [MaxFailures].
	Failures []*DocumentError
	// Failed counts all.
	Failed int
}

func (e *BackfillError) Error() string {
	return fmt.Sprintf("%d of the documents failed; the first was %v", e.Failed, e.Failures[0])
}

// Unwrap returns the listed failures.
func (e *BackfillError) Unwrap() []error {
	causes := make([]error, len(e.Failures))
	for i, failure := range e.Failures {
		causes[i] = failure
	}
	return causes
}

// Backfill lets f change every document of repo, in place, at the pace of
// Config.Ramp and scattered over the key range. opts may be nil.
//
// Each document gets the change exactly once, even if f is not idempotent. The
// backfill first stores a list of the documents under its name, and each commit
// changes some of them and strikes them off. So after an error or a crash, call
// it again from any process. Several calls may run at once. Documents that are
// created after the listing are not visited, so first deploy code that writes
// them correctly.
//
// The name, and not f, says which change this is, so f can be mended or moved
// between calls. Once a call has returned nil, a call with that name does nothing
// and sets [BackfillStats.AlreadyFinished]. A call that takes up an unfinished one
// tells in [BackfillStats.Earlier] how many documents it leaves alone.
//
// As with [firestorex.Repo.Mutate], no concurrent write is overwritten and stored
// fields that T does not know remain. Fields of T that a document lacks are
// stored, even if f changes nothing. A document that would stay the same is not
// written.
//
// f is called from several goroutines, and may be called more than once for a
// document, each time on freshly read data, so it must have no other effects.
// If it returns an error, or a document does not fit T or cannot be stored, the
// backfill goes on with the others and then returns a [*BackfillError].
//
// The name must be a valid document ID, and belongs to one collection or query
// of the database. A call with another is refused. Each document costs two reads,
// and a write if it changes.
func Backfill[T any](ctx context.Context, repo *firestorex.Repo[T], name string, f func(*T) error, opts *BackfillOptions) (BackfillStats, error) {
	if repo == nil {
		return BackfillStats{}, errs.Invalid("migrate: the repository is nil")
	}
	return BackfillQuery(ctx, repo.Find(), name, f, opts)
}

// BackfillQuery is [Backfill] for the results of q, which may be a collection
// group. f may change the fields that q filters or orders by. A document that
// has stopped matching when its turn comes is skipped.
//
// Every call under one name must give the same query. It cannot have cursors, a
// projection or LimitToLast. If it has an order, an inequality or more than 30
// values, its results must be listed within an hour.
func BackfillQuery[T any](ctx context.Context, q firestorex.Query[T], name string, f func(*T) error, opts *BackfillOptions) (BackfillStats, error) {
	if f == nil {
		return BackfillStats{}, errs.Invalid("migrate: the function given to Backfill is nil")
	}
	p, err := checked.Of(q).Plan()
	if err != nil {
		return BackfillStats{}, wrap(err)
	}
	b, err := newBackfill(p, name, *cmp.Or(opts, &BackfillOptions{}))
	if err != nil {
		return BackfillStats{}, wrap(err)
	}
	b.rewrite = func(doc *pb.Document, readTime time.Time) (*pb.Write, error) {
		b.client.DeclareUniqueOf(doc.GetName(), (*T)(nil)) // a collection group has no repository that did
		return mutate.Rewrite(b.client.Codec(), doc, readTime, f, &mutate.Options{FillAlways: true})
	}
	err = b.run(stale.Strong(ctx))
	return b.stats, wrap(err)
}

// A backfill is one call of Backfill.
type backfill struct {
	client *core.Client
	name   string // the full name of the state document
	plan   *queryplan.Plan
	// parts are the requests that make up the query. A long list of values takes
	// several, and a query that can match nothing takes none.
	parts []*pb.StructuredQuery
	opts  BackfillOptions
	// rewrite returns the write that changes a document, or nil if it would stay the same.
	rewrite func(doc *pb.Document, readTime time.Time) (*pb.Write, error)

	mu       sync.Mutex
	stats    BackfillStats
	failures []*DocumentError
}

func newBackfill(p *queryplan.Plan, name string, opts BackfillOptions) (*backfill, error) {
	if err := ids.Validate(name); err != nil {
		return nil, fmt.Errorf("the backfill's name: %w", err)
	}
	switch q := p.Query; {
	case p.ToLast:
		return nil, errs.Invalid("a backfill's query cannot have LimitToLast; reverse its order and use Limit")
	case p.Read.Tx != nil:
		return nil, errs.Invalid("a backfill's query cannot be part of a transaction")
	case opts.Concurrency < 0:
		return nil, errs.Invalid("BackfillOptions.Concurrency is %d, and must be zero or more", opts.Concurrency)
	case q.GetStartAt() != nil || q.GetEndAt() != nil:
		return nil, errs.Invalid("a backfill's query cannot have a cursor; state its bounds with Where")
	case q.GetSelect() != nil:
		return nil, errs.Invalid("a backfill's query cannot have a projection, since the function gets whole documents")
	}
	opts.Concurrency = cmp.Or(opts.Concurrency, defaultBackfillConcurrency)
	return &backfill{client: p.Client, name: p.Client.Name(backfillCollection + "/" + name), plan: p, parts: p.Parts(), opts: opts}, nil
}

func (b *backfill) run(ctx context.Context) error {
	s, err := b.load(ctx)
	if err != nil {
		return err
	}
	if len(b.parts) == 0 {
		return nil
	}
	left, _, err := documentsLeft(ctx, b.client.Own(), b.name, s)
	if err != nil {
		return fmt.Errorf("reading the state: %w", err)
	}
	b.count(func(stats *BackfillStats) {
		stats.Total, stats.Earlier, stats.AlreadyFinished = s.Total, s.Total-left, s.Phase == Finished
	})
	if s.Phase == Finished {
		return nil
	}
	lists := b.storedLists
	if s.Phase == Surveying && b.opts.DryRun {
		lists = b.unstoredLists
	} else if s, err = b.survey(ctx, s); err != nil {
		return err
	}
	if err := b.applyAll(ctx, lists(ctx, s)); err != nil {
		return err
	}
	if b.stats.Failed > 0 {
		return &BackfillError{b.failures, b.stats.Failed}
	}
	if b.opts.DryRun {
		return nil
	}
	return b.finish(ctx, s)
}

// count changes the statistics, and reports them if they are now different.
func (b *backfill) count(change func(*BackfillStats)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	before := b.stats
	if change(&b.stats); b.stats != before && b.opts.Progress != nil {
		b.opts.Progress(b.stats)
	}
}

func (b *backfill) fail(path string, err error) {
	b.count(func(stats *BackfillStats) {
		failure := &DocumentError{path, err}
		if stats.Failed++; len(b.failures) < MaxFailures {
			b.failures = append(b.failures, failure)
		}
		if b.opts.OnFailure != nil {
			b.opts.OnFailure(failure)
		}
	})
}
