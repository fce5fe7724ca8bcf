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
	// The survey cuts the old collection into up to maxLanes ranges of equal
	// size. Each round takes from all of them, which spreads the backfill over
	// the key space even if the IDs are sequential and stay so.
	maxLanes    = 32
	firstStride = 128

	// A round is the documents between two checkpoints. The first rounds are
	// small, so that even a Run that is soon interrupted gets somewhere. Later
	// ones last for seconds, so that the state document is seldom written.
	firstRound   = 128
	maxRound     = 16384
	roundSeconds = 4
)

// A lane is a range of documents, by paths that are empty at an open end.
type lane struct {
	New     bool   `firestore:"new"` // in the new collection
	After   string `firestore:"after"`
	Through string `firestore:"through"`
}

// bothSides returns lanes that cover both collections. The new one comes first,
// since before the backfill it is nearly empty.
func bothSides(splits []string) []lane {
	return append([]lane{{New: true}}, oldSide(splits)...)
}

func oldSide(splits []string) []lane {
	lanes := make([]lane, len(splits)+1)
	for i, split := range splits {
		lanes[i].Through, lanes[i+1].After = split, split
	}
	return lanes
}

// count adds a document to the survey.
func (s *state) count(path string) {
	if s.Total++; s.Total%s.Stride != 0 {
		return
	}
	if s.Splits = append(s.Splits, path); len(s.Splits) < maxLanes {
		return
	}
	for i := range maxLanes / 2 {
		s.Splits[i] = s.Splits[2*i+1]
	}
	s.Splits, s.Stride = s.Splits[:maxLanes/2], 2*s.Stride
}

// paced cuts the size of a round to what the ramp lets through in a few seconds.
func (m *Migration) paced(size int) int {
	return int(min(float64(size), max(m.limiter.Rate()*roundSeconds, firstRound)))
}

// nextRound returns the full names of about size documents of one collection,
// and the lanes that remain after them.
func (m *Migration) nextRound(ctx context.Context, lanes []lane, size int) (names []string, rest []lane, err error) {
	active := lanes
	if lanes[0].New {
		active = lanes[:1]
	}
	limit := max(size/len(active), 1)
	pages := make([][]string, len(active))
	g, ctx := errgroup.WithContext(ctx)
	for i, l := range active {
		g.Go(func() (err error) {
			pages[i], err = m.span(l).FirstNames(ctx, m.client, limit)
			return err
		})
	}
	if err := g.Wait(); err != nil {
		return nil, nil, fmt.Errorf("listing documents: %w", err)
	}
	for i, l := range active {
		if len(pages[i]) < limit {
			continue
		}
		if l.After = wire.Relative(pages[i][limit-1]); l.After != l.Through {
			rest = append(rest, l)
		}
	}
	return slices.Concat(pages...), append(rest, lanes[len(active):]...), nil
}

func (m *Migration) span(l lane) subtree.Range {
	r := subtree.Collection(m.from.Path)
	if l.New {
		r = subtree.Collection(m.to.Path)
	}
	documents := m.client.Database() + "/documents/"
	if l.After != "" {
		r = r.After(documents + l.After)
	}
	if l.Through != "" {
		r = r.Through(documents + l.Through)
	}
	return r
}
