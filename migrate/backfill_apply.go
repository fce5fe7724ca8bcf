package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/recheck"
	"github.com/firestorex/firestorex/internal/redact"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/wire"
)

const (
	// A batch holds at most this fraction of a second's traffic, which keeps the pace even.
	batchesPerSecond = 25
	// A batch ends once the documents read for it are this large.
	batchReadBytes = 1 << 20
)

// applyAll works off the lists, several at once.
func (b *backfill) applyAll(ctx context.Context, lists iter.Seq2[*todoList, error]) error {
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(b.opts.Concurrency)
	for l, err := range lists {
		if err == nil && ctx.Err() != nil {
			err = retry.Ended(ctx, nil)
		}
		if err != nil {
			return cmp.Or(g.Wait(), err)
		}
		w := &listWorker{backfill: b, list: l, batchLimit: listSize, failed: map[string]bool{}}
		g.Go(func() error { return w.run(ctx) })
	}
	return g.Wait()
}

// A listWorker changes the documents of one list, a batch at a time.
//
// Each commit holds the documents' writes and the list without them, all on
// condition that nothing has changed since it was read. So a document is on its
// list if, and only if, it has yet to get the change, whatever becomes of a reply.
type listWorker struct {
	*backfill
	list *todoList
	// batchLimit is halved when a concurrent write spoils a batch, and doubled when none does.
	batchLimit int
	// contended is set when that happens to a batch of one, which then takes a lock.
	contended bool
	failed    map[string]bool // the paths that stay on the list for the next call
	inDoubt   []change        // of commits whose reply was lost
}

// A change is what is to be done about one document.
type change struct {
	path  string
	write *pb.Write // nil if the document is skipped
}

func (w *listWorker) run(ctx context.Context) error {
	ramp := w.client.Ramp(w.plan.Query.GetFrom()[0].GetCollectionId())
	for {
		names := w.nextBatch(int(min(max(ramp.Rate()/batchesPerSecond, 1), float64(w.batchLimit))))
		if len(names) == 0 {
			return nil
		}
		if ramp.Wait(ctx, len(names)) != nil {
			return retry.Ended(ctx, nil)
		}
		apply := w.applyBatch
		if w.contended {
			apply = w.applyUnderLock
		}
		if err := apply(ctx, names); err != nil {
			return err
		}
	}
}

// nextBatch returns the full names of up to limit documents to work on.
func (w *listWorker) nextBatch(limit int) []string {
	var names []string
	for _, path := range w.list.paths {
		if !w.failed[path] && len(names) < limit {
			names = append(names, w.client.Name(path))
		}
	}
	return names
}

func (w *listWorker) applyBatch(ctx context.Context, names []string) error {
	rows, err := w.readBatch(ctx, names)
	if err != nil {
		return err
	}
	changes, err := w.changesFor(ctx, rows)
	if err != nil || len(changes) == 0 {
		return err
	}
	if w.opts.DryRun {
		w.strikeOff(changes)
		return nil
	}

	var stop error // once it is set, no further part is sent
	retry.Isolate(changes, func(err error) bool { return stop == nil && blamesDocument(err) }, func(part []change) error {
		if stop != nil {
			return stop
		}
		reply, err := commitBounded(ctx, w.client.Own(), w.writesFor(part), len(part))
		if err == nil {
			w.list.updateTime = reply.GetWriteResults()[len(reply.GetWriteResults())-1].GetUpdateTime()
		}
		return err
	}, func(part []change, err error) {
		switch {
		case stop != nil:
		case err == nil:
			w.strikeOff(part)
		case blamesDocument(err):
			w.failDocument(part[0].path, err)
		default:
			stop = err
			w.noteDoubt(part, err)
		}
	})
	switch {
	case stop == nil:
		return nil
	case !mustReadAgain(stop) && status.Code(stop) != codes.Aborted:
		return fmt.Errorf("writing documents: %w", stop)
	}
	w.batchLimit, w.contended = max(len(rows)/2, 1), len(rows) == 1
	return w.reloadList(ctx)
}

// readBatch reads the named documents, or as many as fit a batch.
func (w *listWorker) readBatch(ctx context.Context, names []string) ([]core.Row, error) {
	rows, size := make([]core.Row, 0, len(names)), 0
	w.batchLimit = min(2*w.batchLimit, listSize)
	for row, err := range w.client.Own().GetEach(ctx, names, &core.ReadOptions{Packed: true}) {
		if err != nil {
			return nil, fmt.Errorf("reading documents: %w", err)
		}
		rows = append(rows, row)
		if size += proto.Size(row.Doc); size >= batchReadBytes {
			w.batchLimit = len(rows)
			break
		}
	}
	return rows, nil
}

// changesFor calls the function for each row. The documents that fail are
// reported, and left out.
func (w *listWorker) changesFor(ctx context.Context, rows []core.Row) ([]change, error) {
	changes := make([]change, 0, len(rows))
	for _, row := range rows {
		wanted, err := w.stillWanted(ctx, row)
		if err != nil {
			return nil, fmt.Errorf("checking that a document still matches: %w", err)
		}
		c := change{path: wire.Relative(row.Name)}
		if wanted {
			c.write, err = w.rewrite(row.Doc, row.ReadTime)
		}
		if ctx.Err() != nil {
			return nil, retry.Ended(ctx, nil)
		}
		if err != nil {
			w.failDocument(c.path, err)
		} else {
			changes = append(changes, c)
		}
	}
	return changes, nil
}

// stillWanted reports whether a listed document still exists and matches the query.
func (w *listWorker) stillWanted(ctx context.Context, row core.Row) (bool, error) {
	if row.Doc == nil || !row.Doc.GetUpdateTime().AsTime().After(w.list.listed) {
		return row.Doc != nil, nil
	}
	for _, part := range w.parts {
		if matches, err := recheck.Matches(ctx, w.client, w.plan.Parent, part, row); matches || err != nil {
			return matches, err
		}
	}
	return false, nil
}

// applyUnderLock changes the first of names in a transaction. It is for a document
// that is written so often that no read of it stays current for a round trip.
func (w *listWorker) applyUnderLock(ctx context.Context, names []string) error {
	var changes []change
	err := w.client.Own().RunTransaction(ctx, func(ctx context.Context, tx *core.Tx) error {
		if changes = nil; w.failed[wire.Relative(names[0])] {
			return nil
		}
		rows, err := w.client.Own().Get(ctx, names[:1], &core.ReadOptions{Tx: tx})
		if err != nil {
			return err
		}
		if changes, err = w.changesFor(ctx, rows); err != nil || len(changes) == 0 {
			return err
		}
		for _, write := range w.writesFor(changes) {
			if err := w.client.TxWrite(tx, write); err != nil {
				return err
			}
		}
		return nil
	})
	switch w.contended = false; {
	case err == nil:
		w.strikeOff(changes)
	case mustReadAgain(err):
		w.noteDoubt(changes, err)
	case blamesDocument(err) || status.Code(err) == codes.Aborted:
		w.failDocument(wire.Relative(names[0]), err)
	default:
		return fmt.Errorf("writing documents: %w", err)
	}
	return w.reloadList(ctx)
}

// blamesDocument reports whether a commit failed for what it would have stored,
// so that the other documents can do without it.
func blamesDocument(err error) bool {
	_, differs := errors.AsType[*DifferenceError](err)
	_, cannotMove := errors.AsType[*DocumentError](err) // of a repository that goes through a migration
	return retry.Rejected(err) || differs || cannotMove || errors.Is(err, core.ErrDuplicate)
}

// writesFor returns the commit for changes. Its last write is the list's.
func (w *listWorker) writesFor(changes []change) []*pb.Write {
	writes := make([]*pb.Write, 0, len(changes)+1)
	for _, c := range changes {
		if c.write != nil {
			writes = append(writes, c.write)
		}
	}
	return append(writes, w.list.write(w.pathsWithout(changes), wire.IfUnchanged(w.list.updateTime)))
}

func (w *listWorker) pathsWithout(changes []change) []string {
	done := make(map[string]bool, len(changes))
	for _, c := range changes {
		done[c.path] = true
	}
	return slices.DeleteFunc(slices.Clone(w.list.paths), func(path string) bool { return done[path] })
}

// strikeOff records that changes have been committed.
func (w *listWorker) strikeOff(changes []change) {
	w.list.paths = w.pathsWithout(changes)
	w.inDoubt = nil // the list has changed, so those commits can no longer apply
	w.count(func(stats *BackfillStats) {
		for _, c := range changes {
			if c.write != nil {
				stats.Changed++
			} else {
				stats.Skipped++
			}
		}
	})
}

func (w *listWorker) failDocument(path string, err error) {
	w.failed[path] = true
	w.fail(path, redact.WithoutIDs(err, w.client.Name(path)))
}

func (w *listWorker) noteDoubt(changes []change, err error) {
	if errors.Is(err, firestorex.ErrOutcomeUnknown) && len(changes) > len(w.inDoubt) {
		w.inDoubt = changes
	}
}

// reloadList reads the list again. Documents whose commit was in doubt, and that
// are no longer on it, are counted as done.
func (w *listWorker) reloadList(ctx context.Context) error {
	row, err := w.client.Own().GetOne(ctx, w.list.name, nil)
	if err != nil {
		return fmt.Errorf("reading the state: %w", err)
	}
	if err := w.list.decode(row.Doc); err != nil {
		return err
	}
	landed := slices.DeleteFunc(slices.Clone(w.inDoubt), func(c change) bool { return slices.Contains(w.list.paths, c.path) })
	if len(landed) > 0 {
		w.strikeOff(landed)
	}
	return nil
}
