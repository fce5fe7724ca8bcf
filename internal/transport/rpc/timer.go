package rpc

import (
	"sync"
	"time"
)

// maxSharedExtensions bounds how often one wait gets more time for bytes that may all
// belong to other calls on its connection.
const maxSharedExtensions = 10

// A ProgressTimer runs while a stream waits for the server. It expires when a whole
// Timeout has passed in which no large message was moving over the stream's connection.
type ProgressTimer struct {
	Timeout time.Duration
	// Moving tells whether such a message has been moving since an earlier moment.
	Moving func(*Link, Traffic) bool
	// OnExpiry must not call the timer's methods.
	OnExpiry func()

	mu         sync.Mutex
	timer      *time.Timer
	running    bool
	expired    bool
	link       *Link   // nil until the stream has a connection
	traffic    Traffic // when the timer was last set
	extensions int
}

// Watch tells the timer which connection carries the stream.
func (t *ProgressTimer) Watch(link *Link) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.link, t.traffic = link, link.Traffic()
}

// Start begins a wait.
func (t *ProgressTimer) Start() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running, t.extensions = true, 0
	t.set()
}

// Stop ends the wait, and reports whether the timer has expired in it or in an earlier one.
func (t *ProgressTimer) Stop() (expired bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running = false
	t.timer.Stop()
	return t.expired
}

func (t *ProgressTimer) set() {
	if t.link != nil {
		t.traffic = t.link.Traffic()
	}
	if t.timer == nil {
		t.timer = time.AfterFunc(t.Timeout, t.fire)
	} else {
		t.timer.Reset(t.Timeout)
	}
}

func (t *ProgressTimer) fire() {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case !t.running:
	case t.link != nil && t.Moving(t.link, t.traffic) && t.extensions < maxSharedExtensions:
		if t.link.Traffic().Replies > t.traffic.Replies {
			t.extensions++
		}
		t.set()
	default:
		t.expired = true
		t.OnExpiry()
	}
}
