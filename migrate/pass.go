package migrate

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/wire"
)

const (
	batchPairs         = 20
	defaultConcurrency = 8
	// A race with the application leaves a pair equal, so a batch is done within
	// batchPairs attempts unless replies are lost or writes bypass the migration.
	maxAttempts = 2 * batchPairs
)

// A pass goes over documents, reads both sides of each, and does what decide
// says. Copying, verifying, repairing and removing are all passes.
type pass struct {
	m           *Migration
	concurrency int
	decide      func(context.Context, *pair) (decision, error)
	// committed, if set, is told of each commit that succeeds or fails for good.
	committed func([]*pair, error)
}

// A decision is what a pass does about one pair. The zero value is nothing.
type decision struct {
	differs bool        // report the pair
	writes  []*pb.Write // commit these, which carry preconditions
}

// comparison returns the pass that reports every pair whose sides differ.
func (m *Migration) comparison() pass {
	return pass{m: m, concurrency: defaultConcurrency, decide: func(_ context.Context, p *pair) (decision, error) {
		equal, err := m.agree(p, p.old.doc, p.new.doc)
		return decision{differs: !equal}, err
	}}
}

// copying returns the pass that copies old documents, and reports those whose
// new side holds something of its own.
func (m *Migration) copying() pass {
	return m.overwriting(func(ctx context.Context, p *pair, s *state) (bool, error) {
		if p.old.doc == nil {
			return false, nil
		}
		return m.overwritable(ctx, p, s)
	})
}

// repair returns the pass that makes the new side match the old one, whatever it holds.
func (m *Migration) repair() pass {
	return m.overwriting(func(context.Context, *pair, *state) (bool, error) { return true, nil })
}

// overwriting returns a pass that copies the old side over a new side that
// differs if allowed says so, and otherwise reports the pair.
func (m *Migration) overwriting(allowed func(context.Context, *pair, *state) (bool, error)) pass {
	return pass{m: m, concurrency: defaultConcurrency, decide: func(ctx context.Context, p *pair) (decision, error) {
		if equal, err := m.agree(p, p.old.doc, p.new.doc); equal || err != nil {
			return decision{}, err
		}
		// Another process may have cut over before the pair was read. A
		// difference is then a newer write, and must stay.
		s, err := m.recentState(ctx, startIt)
		if err != nil {
			return decision{}, err
		}
		if s.Phase.cutOver() {
			return decision{}, errCutOver
		}
		if ok, err := allowed(ctx, p, s); !ok {
			return decision{differs: true}, err
		}
		want, err := m.copyOf(p, p.old.doc)
		// The new side comes first: a commit that is refused for its rate slows the
		// ramp of the collection that it names first.
		return decision{writes: []*pb.Write{p.new.replace(want), m.recordSync(p, want == nil), wire.Require(p.old.name, p.old.unchanged())}}, err
	}}
}

// visitAll visits all that the ranges cover, with no checkpoints. It returns a
// [*DifferenceError] if any pair was reported.
func (ps pass) visitAll(ctx context.Context, ranges []keyRange) error {
	found := &DifferenceError{}
	for len(ranges) > 0 {
		names, rest, err := ps.m.nextRound(ctx, ranges, ps.m.roundSize(maxRound))
		if err != nil {
			return err
		}
		differing, err := ps.visit(ctx, names)
		if err != nil {
			return err
		}
		found.add(differing)
		ranges = rest
	}
	if found.Count > 0 {
		return found
	}
	return nil
}

// visit deals with the named documents of one collection, at the ramp's pace and
// in scattered order. It returns the paths to report.
func (ps pass) visit(ctx context.Context, names []string) ([]string, error) {
	scatter(names)
	batches := slices.Collect(slices.Chunk(names, batchPairs))
	differing := make([][]string, len(batches))
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(ps.concurrency)
	for i, names := range batches {
		g.Go(func() error {
			if ps.m.client.Ramp(ps.m.to.ID).Wait(ctx, len(names)) != nil {
				return retry.Ended(ctx, nil)
			}
			batch, err := ps.pairsToVisit(ctx, names)
			if err != nil {
				return err
			}
			differing[i], err = ps.visitBatch(ctx, batch)
			return err
		})
	}
	err := g.Wait()
	return slices.Concat(differing...), err
}

// scatter puts names in random order, so that no request goes to one part of the key range.
func scatter(names []string) {
	rand.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
}

// pairsToVisit returns the pairs of documents of one collection. For the new one
// it leaves out those that have an old document, which are visited from that side.
func (ps pass) pairsToVisit(ctx context.Context, names []string) ([]*pair, error) {
	batch, err := ps.m.pairsAt(names)
	if err != nil || within(names[0], ps.m.from) {
		return batch, err
	}
	olds := make([]*side, len(batch))
	for i, p := range batch {
		olds[i] = &p.old
	}
	err = readSides(ctx, ps.m.client.Own(), nil, olds...)
	return slices.DeleteFunc(batch, func(p *pair) bool { return p.old.doc != nil }), err
}

// visitBatch reads a batch until each pair needs nothing, has been written, or
// is known to differ.
func (ps pass) visitBatch(ctx context.Context, batch []*pair) (differing []string, err error) {
	for attempt := 0; len(batch) > 0; attempt++ {
		if attempt == maxAttempts {
			return nil, documentErrorf(batch[0].old.name, "%w", errLostRace)
		}
		if err := readSides(ctx, ps.m.client.Own(), nil, sidesOf(batch)...); err != nil {
			return nil, err
		}
		var again, toWrite []*pair
		writes := map[*pair][]*pb.Write{}
		for _, p := range batch {
			switch d, err := ps.decide(ctx, p); {
			case err != nil:
				return nil, err
			case len(d.writes) > 0:
				toWrite, writes[p] = append(toWrite, p), d.writes
			case d.differs && p.changed():
				again = append(again, p) // on Google's emulator, one read can see half of a commit
			case d.differs:
				differing = append(differing, p.path())
			}
		}
		unwritten, err := ps.commit(ctx, toWrite, writes)
		if err != nil {
			return nil, err
		}
		batch = slices.Concat(again, unwritten)
	}
	return differing, nil
}

// commit sends the writes of pairs, and returns the pairs that must be read again.
func (ps pass) commit(ctx context.Context, pairs []*pair, writes map[*pair][]*pb.Write) (again []*pair, failure error) {
	if len(pairs) == 0 {
		return nil, nil
	}
	retry.Isolate(pairs, blamesDocument, func(part []*pair) error {
		var all []*pb.Write
		for _, p := range part {
			all = append(all, writes[p]...)
		}
		_, err := commitBounded(ctx, ps.m.client.Own(), all, len(part))
		return err
	}, func(part []*pair, err error) {
		if mustReadAgain(err) {
			for _, p := range part {
				p.replyLost = errors.Is(err, firestorex.ErrOutcomeUnknown)
			}
			again = append(again, part...)
			return
		}
		if ps.committed != nil {
			ps.committed(part, err)
		}
		if failure == nil {
			failure = writeFailure(err, part[0].old.name, part[0].new.name)
		}
	})
	return again, failure
}

// maxCommitBytes keeps a commit of many documents well below the size of request
// that the service and Google's emulator accept.
const maxCommitBytes = 2 << 20

// commitBounded commits the writes for some documents. If there are several and
// the request would be too large, it refuses it unsent, as the server would.
func commitBounded(ctx context.Context, c *core.Client, writes []*pb.Write, documents int) (*pb.CommitResponse, error) {
	if documents > 1 && proto.Size(&pb.CommitRequest{Writes: writes}) > maxCommitBytes {
		return nil, errs.Invalid("the commit is too large")
	}
	return c.Commit(ctx, writes, nil)
}
