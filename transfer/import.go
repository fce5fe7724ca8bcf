package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/bulk"
	"github.com/firestorex/firestorex/internal/companion"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/exportfile"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/wire"
	"github.com/firestorex/firestorex/stale"
)

// linesPerFlush bounds the line numbers that an import remembers, so as to name
// the line of a write that fails.
const linesPerFlush = 10_000

// ImportOptions adjust [Import].
type ImportOptions struct {
	// Overwrite replaces a document that exists with the file's, whole. By default
	// such a document is left as it is. Nothing is deleted either way.
	Overwrite bool
	// Progress, if set, is called after each request, one call at a time.
	Progress func(ImportStats)
}

// ImportStats tell what has become of the documents sent so far.
type ImportStats struct {
	Written int
	// Existing counts the documents that were left as they are, whether or not
	// they equal the file's.
	Existing int
	Failed   int
}

// A LineError says what is wrong with a line of a file. Its status code is
// INVALID_ARGUMENT, and it quotes no path or value.
type LineError = exportfile.LineError

// Validate reads a whole file as [Import] would, and returns how many documents
// it holds. It sends nothing. Call it first to import none of a malformed file.
func Validate(r io.Reader) (documents int, err error) {
	if r == nil {
		return 0, wrap(errs.Invalid("the reader is nil"))
	}
	for _, err := range exportfile.Read(r, "projects/any/databases/any") {
		if err != nil {
			return documents, wrap(err)
		}
		documents++
	}
	return documents, nil
}

// Import stores the documents of an export in c's database, at the pace of
// Config.Ramp. References to the exported database then lead into this one. opts
// may be nil.
//
// A document fails with [firestorex.ErrDuplicate] if it would repeat a value in a field
// that a program has written as unique in this database.
//
// It is not atomic. It stops at a malformed line with a [*LineError], having
// stored the lines before. Writes that fail are reported by an [*ImportError]. It
// goes on past a document that the server refuses for its content, and stops at
// any other failure. The stats are valid with or without an error.
func Import(ctx context.Context, c *firestorex.Client, r io.Reader, opts *ImportOptions) (ImportStats, error) {
	client, err := core.Of(c)
	if err != nil {
		return ImportStats{}, wrap(err)
	}
	if r == nil {
		return ImportStats{}, wrap(errs.Invalid("the reader is nil"))
	}
	im := &importer{client: client, began: time.Now(), opts: *cmp.Or(opts, &ImportOptions{}), lines: map[string]int{}}
	im.writer, err = bulk.NewWriter(ctx, c, &bulk.Options{OnFailure: im.noteFailure, Progress: im.noteProgress})
	if err != nil {
		return ImportStats{}, wrap(err)
	}
	defer im.writer.Close()
	err = im.send(ctx, r)
	im.flush(ctx)
	if im.releaseUnique != nil {
		im.releaseUnique()
	}
	if im.stats.Failed > 0 {
		slices.SortFunc(im.failures, func(a, b Failure) int { return cmp.Compare(a.Line, b.Line) })
		err = errors.Join(err, &ImportError{Failures: im.failures, Failed: im.stats.Failed, Stopped: im.stopped})
	}
	return im.stats, wrap(err)
}

type importer struct {
	client *core.Client
	writer *bulk.Writer
	opts   ImportOptions
	began  time.Time

	releaseUnique func() // nil until the first document, so that a bad file costs no RPC

	mu       sync.Mutex
	lines    map[string]int // the line of each document sent since the last flush, by its full name
	inDoubt  []bulk.Failure // the creates since the last flush whose outcome is unknown
	answered int            // the writes that the server has said were applied
	stats    ImportStats
	failures []Failure
	stopped  bool // a write has failed in a way that would fail the rest too
}

func (im *importer) send(ctx context.Context, r io.Reader) error {
	var condition *pb.Precondition
	if !im.opts.Overwrite {
		condition = wire.IfExists(false)
	}
	var previous string
	for entry, err := range im.statesAfterLists(ctx, exportfile.Read(r, im.client.Database())) {
		if err != nil {
			return err
		}
		if im.releaseUnique == nil {
			if im.releaseUnique, err = im.client.BorrowUnique(ctx); err != nil {
				return fmt.Errorf("reading which fields are unique: %w", err)
			}
		}
		// Only this goroutine changes the map, so it may read it without the lock.
		name := entry.Doc.GetName()
		// A queue's consumer deletes a wait record whose item it cannot find, and the job
		// then never runs. An export has the items first, so they must be stored first.
		firstRecord := companion.MayBeWaitRecord(name) && wire.CollectionID(name) != wire.CollectionID(previous)
		if _, repeated := im.lines[name]; repeated || firstRecord || companion.IsBackfillState(name) || len(im.lines) == linesPerFlush {
			im.flush(ctx)
		}
		previous = name
		im.mu.Lock()
		im.lines[name] = entry.Line
		stopped := im.stopped
		im.mu.Unlock()
		if stopped {
			return nil
		}
		if err := im.writer.Write(wire.Set(name, entry.Doc.GetFields(), condition)); err != nil {
			return err
		}
	}
	return nil
}

// flush waits until every write so far has its outcome, and then forgets their lines.
func (im *importer) flush(ctx context.Context) {
	_ = im.writer.Flush() // noteFailure has seen each failure, and knows which are none
	im.mu.Lock()
	defer im.mu.Unlock()
	if len(im.inDoubt) > 0 {
		im.settleCreates(ctx)
	}
	im.inDoubt = nil
	clear(im.lines)
}

// settleCreates counts the creates whose replies were lost. The client cannot prove
// that such a document is ours and not a rival's, but for an import it is enough
// that it exists. One that is newer than the import counts as written.
func (im *importer) settleCreates(ctx context.Context) {
	names := make([]string, len(im.inDoubt))
	for i, f := range im.inDoubt {
		names[i] = f.Ref.Path
	}
	rows, err := im.client.Own().Get(stale.Strong(ctx), names, &core.ReadOptions{Mask: &pb.DocumentMask{}})
	for i, f := range im.inDoubt {
		switch {
		case err != nil || rows[i].Doc == nil:
			im.fail(f)
		case rows[i].ReadTime.Sub(rows[i].Doc.GetCreateTime().AsTime()) < time.Since(im.began):
			im.stats.Written++
		default:
			im.stats.Existing++
		}
	}
}

func (im *importer) noteFailure(f bulk.Failure) {
	im.mu.Lock()
	defer im.mu.Unlock()
	switch {
	case errors.Is(f.Err, firestorex.ErrConflict):
		im.stats.Existing++
	case errors.Is(f.Err, firestorex.ErrOutcomeUnknown) && !im.opts.Overwrite:
		im.inDoubt = append(im.inDoubt, f)
	default:
		im.fail(f)
	}
}

// fail records a document that may not have been stored. The caller holds im.mu.
func (im *importer) fail(f bulk.Failure) {
	im.stats.Failed++
	if len(im.failures) < bulk.MaxFailures {
		im.failures = append(im.failures, Failure{Line: im.lines[f.Ref.Path], Path: wire.Relative(f.Ref.Path), Err: f.Err})
	}
	aboutContent := retry.Rejected(f.Err) || errors.Is(f.Err, firestorex.ErrDuplicate)
	im.stopped = im.stopped || !aboutContent
}

func (im *importer) noteProgress(p bulk.Progress) {
	im.mu.Lock()
	im.stats.Written += p.Succeeded - im.answered
	im.answered = p.Succeeded
	stats := im.stats
	im.mu.Unlock()
	if im.opts.Progress != nil {
		im.opts.Progress(stats)
	}
}

// A Failure is a document of the file that was not stored, or may not have been.
type Failure struct {
	Line int
	Path string
	// Err is the server's error, whose text may quote the path.
	Err error
}

// An ImportError reports the writes of an import that failed. [errors.Is] looks at
// each listed failure, and [status.Code] gives the code of the first.
type ImportError struct {
	// Failures lists up to [bulk.MaxFailures] of them, by rising line number.
	Failures []Failure
	// Failed counts them all.
	Failed int
	// Stopped is set if a failure ended the import, so that later lines may not have been sent.
	Stopped bool
}

// Error names the first line and its status code. It leaves out paths and the
// server's messages, which may hold personal data.
func (e *ImportError) Error() string {
	text := fmt.Sprintf("%d of the documents could not be stored", e.Failed)
	if len(e.Failures) > 0 {
		first := e.Failures[0]
		text += fmt.Sprintf(", first that of line %d with %v", first.Line, status.Code(first.Err))
		if errors.Is(first.Err, firestorex.ErrDuplicate) {
			text += ", since another document has one of its unique values"
		}
	}
	if e.Stopped {
		text += "; the import has stopped, and can be run again"
	}
	return text
}

// Unwrap returns the causes of the failures.
func (e *ImportError) Unwrap() []error {
	causes := make([]error, len(e.Failures))
	for i, f := range e.Failures {
		causes[i] = f.Err
	}
	return causes
}
