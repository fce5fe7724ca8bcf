package advisor

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

const (
	maxSamples  = 20_000
	heatColumns = 60
	heatRows    = 30
	heatLevels  = 6
)

// A heatSample is a uniform sample of all reads and writes of single documents.
type heatSample struct {
	seen     int64
	accesses []access
}

type access struct {
	collection uint64
	at         int64  // Unix nanoseconds
	path       string // for ordering only, never shown
}

func (h *heatSample) add(collection uint64, path string, at time.Time) {
	i := h.seen
	if h.seen++; i < maxSamples {
		h.accesses = append(h.accesses, access{})
	} else if i = rand.Int64N(h.seen); i >= maxSamples {
		return
	}
	h.accesses[i] = access{collection, at.UnixNano(), strings.Clone(path[:min(len(path), maxKeyLen)])}
}

// A heatMap shows one collection, with time running right and keys running down.
type heatMap struct {
	Collection string
	Span       time.Duration
	Keys       int
	// Levels holds an SVG path for the cells of each intensity, the coldest first.
	Levels [heatLevels]string
}

// drawHeat gives each row an equal share of the distinct keys, so that keys of
// any form fill the picture, and a hot one stays a thin line.
func drawHeat(collection string, accesses []access) heatMap {
	keys := make([]string, len(accesses))
	first, last := accesses[0].at, accesses[0].at
	for i, t := range accesses {
		keys[i], first, last = t.path, min(first, t.at), max(last, t.at)
	}
	slices.Sort(keys)
	keys = slices.Compact(keys)

	var cells [heatRows][heatColumns]int
	hottest := 0
	for _, t := range accesses {
		rank, _ := slices.BinarySearch(keys, t.path)
		row := (2*rank + 1) * heatRows / (2 * len(keys))
		column := min(int(heatColumns*(float64(t.at)-float64(first))/(float64(last)-float64(first)+1)), heatColumns-1)
		cells[row][column]++
		hottest = max(hottest, cells[row][column])
	}

	var levels [heatLevels]strings.Builder
	for y, row := range cells {
		for x, n := range row {
			if n > 0 {
				// The scale reaches at least 10, so that noise in light traffic does not look hot.
				level := int((heatLevels - 1) * math.Log(float64(n)) / math.Log(float64(max(hottest, 10))))
				fmt.Fprintf(&levels[level], "M%d %dh1v1h-1z", x, y)
			}
		}
	}
	m := heatMap{Collection: collection, Span: time.Duration(last - first).Round(time.Millisecond), Keys: len(keys)}
	for i := range levels {
		m.Levels[i] = levels[i].String()
	}
	return m
}
