package retry

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// outageAfter refusals in a row, with no other answer between, are an outage.
	outageAfter = 5
	// During an outage one retry goes out every probeEvery, whoever's it is.
	probeEvery = 100 * time.Millisecond
	// No retry is held much longer than maxHold, in case the trouble is only the others'.
	maxHold = 3 * time.Second
)

// outage makes the callers of one client back off together: while the service
// is down their retries queue, and the first answer releases them all.
type outage struct {
	refusals atomic.Int64
	seen     atomic.Pointer[time.Time] // the latest refusal that was part of an outage

	mu        sync.Mutex
	nextProbe time.Time
	over      chan struct{} // nil while nobody waits for it
}

func (o *outage) down() bool { return o.refusals.Load() >= outageAfter }

func (o *outage) refused() {
	if o.refusals.Add(1) >= outageAfter {
		o.seen.Store(new(time.Now()))
	}
}

func (o *outage) answered() {
	if o.refusals.Load() == 0 || o.refusals.Swap(0) < outageAfter {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.over != nil {
		close(o.over)
	}
	o.over, o.nextProbe = nil, time.Time{}
}

// end returns a channel that is closed when the outage ends, or nil if there is none.
func (o *outage) end() <-chan struct{} {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.down() {
		return nil
	}
	if o.over == nil {
		o.over = make(chan struct{})
	}
	return o.over
}

// hold queues a retry during an outage, and returns how long it must wait.
func (o *outage) hold() time.Duration {
	o.mu.Lock()
	defer o.mu.Unlock()
	wait := max(time.Until(o.nextProbe), 0)
	if wait > maxHold {
		return maxHold + rand.N(maxHold/2)
	}
	o.nextProbe = time.Now().Add(wait + probeEvery)
	return wait
}
