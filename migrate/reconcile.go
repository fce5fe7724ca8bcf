package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/retry"
)

// MaxDifferences is the most documents that a [DifferenceError] lists.
const MaxDifferences = 100

const (
	batchPairs  = 20
	batchBytes  = 2 << 20
	concurrency = 8
	// A race with the application leaves a pair equal, so a batch settles within
	// batchPairs attempts unless replies are lost or writes bypass the migration.
	maxAttempts = 2 * batchPairs
)

var errCutOver = errors.New("the migration has already cut over")

// A DifferenceError reports documents that are not the same on both sides,
// because something wrote to one side without going through the migration.
type DifferenceError struct {
	// Paths lists up to [MaxDifferences] of them, by their place in the old collection.
	Paths []string
	// Count is the number found.
	Count int
}

func (e *DifferenceError) Error() string {
	return fmt.Sprintf("the collections differ in %d of their documents: %s", e.Count, strings.Join(e.Paths, ", "))
}

func (e *DifferenceError) add(paths []string) {
	e.Count += len(paths)
	e.Paths = append(e.Paths, paths...)
	slices.Sort(e.Paths)
	e.Paths = e.Paths[:min(len(e.Paths), MaxDifferences)]
}

// A verdict is what to do about a pair whose sides differ.
type verdict int

const (
	report verdict = iota
	overwrite
	ignore
)

type policy func(*pair) verdict

func always(v verdict) policy { return func(*pair) verdict { return v } }

// backfill copies an old document unless the new side was written after it.
func backfill(p *pair) verdict {
	if p.old.written().After(p.new.written()) {
		return overwrite
	}
	return report
}

// reconcile compares the named documents with their counterparts, at the ramp's
// pace and in scattered order. It deals with differences as judge says, and
// returns the paths to report.
func (m *Migration) reconcile(ctx context.Context, names []string, judge policy) ([]string, error) {
	slices.SortFunc(names, func(a, b string) int { return cmp.Compare(place(a), place(b)) })
	batches := slices.Collect(slices.Chunk(names, batchPairs))
	differing := make([][]string, len(batches))
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(concurrency)
	for i, names := range batches {
		g.Go(func() error {
			if m.limiter.Wait(ctx, len(names)) != nil {
				return retry.Ended(ctx, nil)
			}
			batch, err := m.candidates(ctx, names)
			if err != nil {
				return err
			}
			differing[i], err = m.settle(ctx, batch, judge)
			return err
		})
	}
	err := g.Wait()
	return slices.Concat(differing...), err
}

// candidates returns the pairs of documents of one collection. For the new one
// it leaves out those that have an old document, which are met from that side.
func (m *Migration) candidates(ctx context.Context, names []string) ([]*pair, error) {
	var batch []*pair
	var olds []*side
	for _, name := range names {
		p, err := m.pairAt(name)
		if err != nil {
			return nil, err
		}
		batch, olds = append(batch, p), append(olds, &p.old)
	}
	if within(names[0], m.from) {
		return batch, nil
	}
	err := m.read(ctx, olds...)
	return slices.DeleteFunc(batch, func(p *pair) bool { return p.old.doc != nil }), err
}

// settle reads a batch until each pair is equal, ignored or known to differ.
func (m *Migration) settle(ctx context.Context, batch []*pair, judge policy) (differing []string, err error) {
	for attempt := 0; len(batch) > 0; attempt++ {
		if attempt == maxAttempts {
			return nil, fmt.Errorf("%s keeps changing on one side: %w", batch[0].path(), firestorex.ErrConflict)
		}
		var sides []*side
		for _, p := range batch {
			sides = append(sides, &p.old, &p.new)
		}
		if err := m.read(ctx, sides...); err != nil {
			return nil, err
		}
		var again []*pair
		var fixes []fix
		for _, p := range batch {
			want, equal, err := m.compare(p)
			switch {
			case err != nil:
				return nil, err
			case equal || judge(p) == ignore:
			case judge(p) == overwrite:
				fixes = append(fixes, fix{p, want})
			case p.old.changed || p.new.changed:
				again = append(again, p) // on Google's emulator, one read can see half of a commit
			default:
				differing = append(differing, p.path())
			}
		}
		unfixed, err := m.apply(ctx, fixes)
		if err != nil {
			return nil, err
		}
		batch = slices.Concat(again, unfixed)
	}
	return differing, nil
}

// compare returns what the new side of p should hold, and whether it does.
func (m *Migration) compare(p *pair) (want *pb.Document, equal bool, err error) {
	if p.old.doc == nil {
		return nil, p.new.doc == nil, nil
	}
	if want, err = m.forward(p, p.old.doc.Fields); err != nil {
		return nil, false, err
	}
	return want, p.new.doc != nil && proto.Equal(&pb.MapValue{Fields: want.Fields}, &pb.MapValue{Fields: p.new.doc.Fields}), nil
}

// A fix makes the new side of a pair hold want, or nothing if want is nil.
type fix struct {
	*pair
	want *pb.Document
}

// apply commits the fixes, and returns the pairs that must be read again.
func (m *Migration) apply(ctx context.Context, fixes []fix) ([]*pair, error) {
	if len(fixes) == 0 {
		return nil, nil
	}
	// Another process may have cut over before the pairs were read. A
	// difference is then a newer write, and must stay.
	v, err := m.current(ctx)
	if err != nil {
		return nil, err
	}
	if v.phase.cutOver() {
		return nil, errCutOver
	}

	// The new side comes first: a commit that is refused for its rate slows the
	// ramp of the collection that it names first.
	var writes []*pb.Write
	var pairs []*pair
	for _, f := range fixes {
		writes, pairs = append(writes, f.new.replace(f.want), f.old.assert()), append(pairs, f.pair)
	}
	if len(fixes) > 1 && proto.Size(&pb.CommitRequest{Writes: writes}) > batchBytes {
		return m.applyInHalves(ctx, fixes)
	}
	switch err := m.commit(ctx, writes...); {
	case err == nil:
		return nil, nil
	case core.PreconditionFailed(err) || errors.Is(err, firestorex.ErrOutcomeUnknown):
		return pairs, nil
	case len(fixes) > 1 && retry.Rejected(err): // too many index entries, or one bad document
		return m.applyInHalves(ctx, fixes)
	default:
		return nil, fmt.Errorf("copying %s: %w", pairs[0].path(), err)
	}
}

func (m *Migration) applyInHalves(ctx context.Context, fixes []fix) ([]*pair, error) {
	first, err := m.apply(ctx, fixes[:len(fixes)/2])
	if err != nil {
		return nil, err
	}
	second, err := m.apply(ctx, fixes[len(fixes)/2:])
	return append(first, second...), err
}
