package read

import (
	"sync"
	"time"
)

const (
	// Each read of one document earns this share of a hedge, which caps the extra reads,
	hedgeShare = 0.045
	// and at most this many can be saved up.
	maxHedgeCredit = 20
	// No read is hedged sooner, since pauses of the process itself are this long.
	minHedgeDelay = 20 * time.Millisecond
)

// A hedgeBudget decides when a read of one document is slow enough to be sent again,
// and how many may be. It tracks their latency as TCP does its round trip.
type hedgeBudget struct {
	mu              sync.Mutex
	mean, deviation time.Duration
	credit          float64
}

func (h *hedgeBudget) delay() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.slow()
}

func (h *hedgeBudget) slow() time.Duration { return max(minHedgeDelay, 3*h.mean+4*h.deviation) }

func (h *hedgeBudget) record(took time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.credit = min(h.credit+hedgeShare, maxHedgeCredit)
	if h.mean == 0 {
		h.mean = took
	}
	off := min(took, h.slow()) - h.mean // a stall must not teach us to wait for the next
	h.mean += off / 16
	h.deviation += (off.Abs() - h.deviation) / 16
}

func (h *hedgeBudget) spend() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.credit < 1 {
		return false
	}
	h.credit--
	return true
}
