package migrate

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/firestorex/firestorex/internal/subtree"
	"github.com/firestorex/firestorex/internal/wire"
)

const (
	// The survey cuts the old collection into up to maxRanges ranges of equal
	// size. Each round takes from all of them, which spreads the copies over
	// the key space even if the IDs are sequential and stay so.
	maxRanges   = 32
	firstStride = 128

	// A round is the documents between two checkpoints. The first rounds are
	// small, so that even a Run that is soon interrupted gets somewhere. Later
	// ones last for seconds, so that the state document is seldom written.
	firstRound   = 128
	maxRound     = 16384
	roundSeconds = 4
)

// A keyRange is the documents between two paths. An empty path is an open end.
type keyRange struct {
	New     bool   `firestore:"new"` // in the new collection
	After   string `firestore:"after"`
	Through string `firestore:"through"`
}

// bothSides returns ranges that cover both collections. The new one comes first,
// since before the copying it is nearly empty.
func bothSides(splits []string) []keyRange {
	return append([]keyRange{{New: true}}, oldSide(splits)...)
}

// oldSide returns ranges that cover the old collection.
func oldSide(splits []string) []keyRange {
	ranges := make([]keyRange, len(splits)+1)
	for i, split := range splits {
		ranges[i].Through, ranges[i+1].After = split, split
	}
	return ranges
}

// addToSurvey counts a document, and makes every Stride-th one a split point.
// When there are too many of those, it keeps every second and doubles Stride.
func (s *state) addToSurvey(path string) {
	if s.Total++; s.Total%s.Stride != 0 {
		return
	}
	if s.Splits = append(s.Splits, path); len(s.Splits) < maxRanges {
		return
	}
	for i := range maxRanges / 2 {
		s.Splits[i] = s.Splits[2*i+1]
	}
	s.Splits, s.Stride = s.Splits[:maxRanges/2], 2*s.Stride
}

// roundSize cuts size to what the ramp lets through in a few seconds.
func (m *Migration) roundSize(size int) int {
	return int(min(float64(size), max(m.client.Ramp(m.to.ID).Rate()*roundSeconds, firstRound)))
}

// nextRound returns the full names of about size documents of one collection,
// and the ranges that remain after them.
func (m *Migration) nextRound(ctx context.Context, ranges []keyRange, size int) (names []string, rest []keyRange, err error) {
	active := ranges
	if ranges[0].New {
		active = ranges[:1]
	}
	limit := max(size/len(active), 1)
	pages := make([][]string, len(active))
	g, ctx := errgroup.WithContext(ctx)
	for i, r := range active {
		g.Go(func() (err error) {
			pages[i], err = m.subtreeOf(r).FirstNames(ctx, m.client, limit)
			return err
		})
	}
	if err := g.Wait(); err != nil {
		return nil, nil, fmt.Errorf("listing documents: %w", err)
	}
	for i, r := range active {
		if len(pages[i]) < limit {
			continue
		}
		if r.After = wire.Relative(pages[i][limit-1]); r.After != r.Through {
			rest = append(rest, r)
		}
	}
	return slices.Concat(pages...), append(rest, ranges[len(active):]...), nil
}

func (m *Migration) subtreeOf(r keyRange) subtree.Range {
	tree := subtree.Collection(m.from.Path)
	if r.New {
		tree = subtree.Collection(m.to.Path)
	}
	if r.After != "" {
		tree = tree.After(m.client.Name(r.After))
	}
	if r.Through != "" {
		tree = tree.Through(m.client.Name(r.Through))
	}
	return tree
}
