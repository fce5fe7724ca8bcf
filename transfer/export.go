// Package transfer exports documents to JSON Lines and imports them again, into
// the same database or another.
//
// An export is one snapshot. It keeps the exact type of every value, and holds
// subcollections at any depth, also under documents that do not exist. Paths and
// references are relative to the database. An import replaces no document unless
// it is told to, so it can be run again after any failure. Both stream, in memory
// that does not grow with the data.
//
// An export costs a read for each document, and an import a write for each. Create
// and update times are not carried over: only the server can set them.
package transfer

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/internal/companion"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/exportfile"
	"github.com/firestorex/firestorex/internal/subtree"
	"github.com/firestorex/firestorex/stale"
)

// WholeDatabase is the path that exports every collection.
const WholeDatabase = "/"

// ExportOptions adjust [Export].
type ExportOptions struct {
	// At is the time of the snapshot. By default it is when the export starts.
	// Firestore keeps a snapshot for an hour, so the export must end within an hour
	// of it. With point-in-time recovery, a whole minute is kept for seven days.
	At time.Time
	// Progress, if set, is called after each page of documents.
	Progress func(ExportStats)
}

// ExportStats tell what an export has written.
type ExportStats struct {
	Documents int
	// Beside counts those of the documents that queues and backfills keep beside the given paths.
	Beside int
	// ReadTime is the time of the snapshot.
	ReadTime time.Time
}

// Export writes to w the collections or documents at paths, such as "users" or
// "users/ada", and everything under them. opts may be nil.
//
// The export of a queue's collection also holds what the queue keeps beside it: its
// other shards, the times of jobs that wait, its state and its dead letters. That
// of one job that waits also holds its time. If all the documents of a backfill are
// exported, so is its state, and it does not change them again in the copy.
//
// The same data always gives the same bytes. After an error the output lacks its
// end line, so [Import] and [Validate] refuse it.
func Export(ctx context.Context, c *firestorex.Client, w io.Writer, paths []string, opts *ExportOptions) (ExportStats, error) {
	client, err := core.Of(c)
	if err != nil {
		return ExportStats{}, wrap(err)
	}
	if w == nil {
		return ExportStats{}, wrap(errs.Invalid("the writer is nil"))
	}
	if paths, err = outermost(paths); err != nil {
		return ExportStats{}, wrap(err)
	}
	opts = cmp.Or(opts, &ExportOptions{})
	e := exporter{
		client:   client,
		file:     exportfile.NewWriter(w, client.Database()),
		progress: opts.Progress,
		jobs:     waitingJobs{client: client, hasRecords: map[string]bool{}, orders: map[string]*pb.Value{}},
		stats:    ExportStats{ReadTime: opts.At},
	}
	if err := e.export(stale.Strong(ctx), paths); err != nil {
		return e.stats, wrap(fmt.Errorf("exporting: %w", err))
	}
	return e.stats, wrap(e.file.Finish())
}

// outermost checks paths, and returns in order those that are not under another.
func outermost(paths []string) ([]string, error) {
	if len(paths) == 0 {
		return nil, errs.Invalid("there is no path to export")
	}
	for _, path := range paths {
		if path == WholeDatabase {
			continue
		}
		if err := core.CheckIDs("projects/p/databases/d/documents/" + path); err != nil {
			return nil, err
		}
	}
	if slices.Contains(paths, WholeDatabase) {
		return []string{WholeDatabase}, nil
	}
	// With its slash, a path sorts directly before the paths under it.
	sorted := slices.SortedFunc(slices.Values(paths), func(a, b string) int { return strings.Compare(a+"/", b+"/") })
	kept := []string{sorted[0]}
	for _, path := range sorted[1:] {
		if !strings.HasPrefix(path+"/", kept[len(kept)-1]+"/") {
			kept = append(kept, path)
		}
	}
	return kept, nil
}

type exporter struct {
	client   *core.Client
	file     *exportfile.Writer
	progress func(ExportStats)
	jobs     waitingJobs
	stats    ExportStats // its ReadTime is zero until the first read has chosen the snapshot
}

func (e *exporter) export(ctx context.Context, paths []string) error {
	exported := pathSet{}
	for _, path := range paths {
		if err := e.exportPath(ctx, path); err != nil || path == WholeDatabase {
			return err
		}
		exported[e.client.Name(path)] = true
	}
	for _, path := range paths {
		places, err := companion.Find(ctx, e.client, e.client.Name(path), e.stats.ReadTime)
		if err != nil {
			return err
		}
		for _, place := range places {
			if err := e.exportBeside(ctx, place.Scan(ctx, e.client, e.scanOptions()), exported); err != nil {
				return err
			}
			exported[place.Name] = true
		}
	}
	return e.exportBackfills(ctx, exported)
}

// A pathSet holds full names of collections and documents.
type pathSet map[string]bool

// covers reports whether name is in s, or lies under a name that is.
func (s pathSet) covers(name string) bool {
	for end := len(name); end > 0; end = strings.LastIndexByte(name[:end], '/') {
		if s[name[:end]] {
			return true
		}
	}
	return false
}

// exportBeside writes pages of documents that lie beside the given paths.
func (e *exporter) exportBeside(ctx context.Context, pages iter.Seq2[core.Page, error], exported pathSet) error {
	for page, err := range pages {
		if err == nil {
			err = e.writeBeside(ctx, page.Docs, exported)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// writeBeside writes those of docs that are not exported yet.
func (e *exporter) writeBeside(ctx context.Context, docs []*pb.Document, exported pathSet) error {
	docs = slices.DeleteFunc(docs, func(doc *pb.Document) bool { return exported.covers(doc.GetName()) })
	return e.write(ctx, docs, e.stats.ReadTime, true)
}

func (e *exporter) scanOptions() *core.ScanOptions {
	return &core.ScanOptions{OneSnapshot: true, ReadOptions: core.ReadOptions{At: e.stats.ReadTime}}
}

func (e *exporter) exportPath(ctx context.Context, path string) error {
	name := e.client.Name(path)
	switch {
	case path == WholeDatabase:
		return e.exportRange(ctx, subtree.Below(e.client.Database()+"/documents"))
	case strings.Count(path, "/")%2 == 0:
		return e.exportRange(ctx, subtree.Collection(name))
	}
	row, err := e.client.Own().GetOne(ctx, name, &core.ReadOptions{At: e.stats.ReadTime})
	if err != nil {
		return err
	}
	var found []*pb.Document
	if row.Doc != nil {
		found = append(found, row.Doc)
	}
	if err := e.write(ctx, found, row.ReadTime, false); err != nil {
		return err
	}
	return e.exportRange(ctx, subtree.Below(name))
}

func (e *exporter) exportRange(ctx context.Context, r subtree.Range) error {
	for page, err := range r.Scan(ctx, e.client, e.scanOptions()) {
		if err != nil {
			return err
		}
		if err := e.write(ctx, page.Docs, page.ReadTime, false); err != nil {
			return err
		}
	}
	return nil
}

func (e *exporter) write(ctx context.Context, docs []*pb.Document, readTime time.Time, beside bool) error {
	if e.stats.ReadTime.IsZero() {
		e.stats.ReadTime = readTime
	}
	snapshot := core.ReadOptions{At: e.stats.ReadTime}
	docs, err := e.jobs.withoutOutdatedRecords(ctx, docs, snapshot)
	if err != nil {
		return err
	}
	if err := e.jobs.moveOrders(ctx, docs, snapshot); err != nil {
		return err
	}
	for _, doc := range docs {
		if err := e.file.Write(doc); err != nil {
			return err
		}
		e.stats.Documents++
		if beside {
			e.stats.Beside++
		}
	}
	if e.progress != nil {
		e.progress(e.stats)
	}
	return nil
}

// wrap marks an error as this package's, on its way out of an exported function.
func wrap(err error) error { return errs.Prefix("transfer", err) }
