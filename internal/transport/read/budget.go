package read

import (
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// Each read of one document earns this share of a hedge, which caps the extra reads,
	hedgeShare = 0.045
	// and at most this many can be saved up.
	maxHedgeCredit = 20
	// No read is hedged sooner, since pauses of the process itself are this long.
	minHedgeDelay = 20 * time.Millisecond
	// Reads that have waited long are hedged a few at once, and then one in each interval.
	// When many are late together, the link or the server has too much to do already.
	lateHedgeBurst, lateHedgeInterval = 4, 5 * time.Second
)

// A hedgeBudget decides when a read of one document is slow enough to be sent again,
// and how many may be. It tracks their latency as TCP does its round trip.
type hedgeBudget struct {
	mu              sync.Mutex
	mean, deviation time.Duration
	credit          float64
	late            *rate.Limiter // nil until a read is late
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

// spendOnLate reports whether a read of any kind that has waited long may be hedged now.
func (h *hedgeBudget) spendOnLate() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.late == nil {
		h.late = rate.NewLimiter(rate.Every(lateHedgeInterval), lateHedgeBurst)
	}
	return h.late.Allow()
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
