package transfer

import (
	"context"
	"fmt"
	"iter"
	"strings"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/companion"
	"github.com/firestorex/firestorex/internal/exportfile"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/subtree"
	"github.com/firestorex/firestorex/stale"
)

// groupPageSize is small because the first name of a group usually shows that it is not exported.
const groupPageSize = 100

// exportBackfills writes the state of each backfill whose documents are all exported, so
// that it does not change them a second time in the copy. The state of any other is left
// out: in the copy's database it would stand for documents that have not had the change.
func (e *exporter) exportBackfills(ctx context.Context, exported pathSet) error {
	for page, err := range e.client.Own().Scan(ctx, e.client.Database()+"/documents", query.Collection(companion.Backfills), e.scanOptions()) {
		if err != nil {
			return fmt.Errorf("listing backfills: %w", err)
		}
		for _, state := range page.Docs {
			target, begun := companion.BackfillTarget(state)
			if !begun || exported.covers(state.GetName()) {
				continue
			}
			whole, err := e.holdsAll(ctx, exported, target)
			if whole {
				err = e.exportBackfill(ctx, state, exported)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// exportBackfill writes a backfill's state, and under it the lists of what it has yet to change.
func (e *exporter) exportBackfill(ctx context.Context, state *pb.Document, exported pathSet) error {
	if err := e.writeBeside(ctx, []*pb.Document{state}, exported); err != nil {
		return err
	}
	return e.exportBeside(ctx, subtree.Below(state.GetName()).Scan(ctx, e.client, e.scanOptions()), exported)
}

// holdsAll reports whether every document of a backfill's target is exported.
func (e *exporter) holdsAll(ctx context.Context, exported pathSet, target string) (bool, error) {
	name := e.client.Name(target)
	parent, id, isGroup := strings.Cut(name, "/**/")
	if covered := exported.covers(name); covered || !isGroup {
		return covered, nil
	}
	opts, held := e.scanOptions(), false
	opts.PageSize = groupPageSize
	for page, err := range e.client.Own().Scan(ctx, parent, namesOfGroup(id), opts) {
		if err != nil {
			return false, fmt.Errorf("listing a backfill's collection group: %w", err)
		}
		for _, doc := range page.Docs {
			if held = exported.covers(doc.GetName()); !held {
				return false, nil
			}
		}
	}
	return held, nil
}

// statesAfterLists yields entries, with each backfill's state moved after the lists under it.
// So a state that exists has all its lists, even if an import was interrupted. Unless the
// import overwrites, the file's lists are then left out. One that is missing has been dealt
// with, and storing it again would change its documents twice.
func (im *importer) statesAfterLists(ctx context.Context, entries iter.Seq2[exportfile.Entry, error]) iter.Seq2[exportfile.Entry, error] {
	return func(yield func(exportfile.Entry, error) bool) {
		var state exportfile.Entry // held back until its lists have passed
		var keepStored bool
		for entry, err := range entries {
			if err != nil {
				yield(entry, err)
				return
			}
			name := entry.Doc.GetName()
			isList := state.Doc != nil && strings.HasPrefix(name, state.Doc.GetName()+"/")
			if state.Doc != nil && !isList {
				if !yield(state, nil) {
					return
				}
				state = exportfile.Entry{}
			}
			switch {
			case companion.IsBackfillState(name):
				row, err := im.client.Own().GetOne(stale.Strong(ctx), name, nil)
				if err != nil {
					yield(entry, fmt.Errorf("reading a backfill's state: %w", err))
					return
				}
				state, keepStored = entry, row.Doc != nil && !im.opts.Overwrite
			case isList && keepStored:
				im.mu.Lock()
				im.stats.Existing++
				im.mu.Unlock()
			case !yield(entry, nil):
				return
			}
		}
		if state.Doc != nil {
			yield(state, nil)
		}
	}
}
