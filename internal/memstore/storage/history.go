package storage

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/memstore/clock"
)

const (
	readWindow     = clock.Hour
	defaultHistory = 64 << 20
	// Versions replaced within recentWindow may take recentFactor times the
	// budget, so that a burst of writes does not break ordinary stale reads.
	recentWindow = clock.Minute
	recentFactor = 4
	// overhead estimates the bookkeeping for a version, and for an index entry.
	overhead = 128
)

// ErrTooOld is the answer to a read that may need a version that was dropped.
var ErrTooOld = status.Error(codes.FailedPrecondition, "The requested 'read_time' is too old.")

// history queues the versions that are no longer current, oldest first.
type history struct {
	queue        []pastVersion
	size, budget int
}

// A pastVersion is a version that was replaced or deleted, and the bytes that keeping it takes.
type pastVersion struct {
	lifetime
	size int
}

// TrimHistory drops the versions that no read may ask for, and those over budget.
func (d *Documents) TrimHistory() {
	for h := &d.history; len(h.queue) > 0; {
		oldest := h.queue[0]
		age, budget := d.clock.Now()-oldest.until, h.budget
		if age < recentWindow {
			budget *= recentFactor
		}
		if age <= readWindow && h.size <= budget {
			return
		}
		h.queue, h.size = dropFirst(h.queue), h.size-oldest.size
		d.forget(oldest.lifetime)
	}
}

// forget removes the oldest version of a document.
func (d *Documents) forget(l lifetime) {
	own, all := d.groupsOf(l.Name)
	if own.documents[l.Name] = dropFirst(own.documents[l.Name]); own.documents[l.Name] == nil {
		delete(own.documents, l.Name)
	}
	for _, g := range []*group{own, all} {
		g.completeSince = l.until
		for _, ix := range g.indexes {
			ix.forget(l)
		}
	}
}

// dropFirst returns s without its first element, which it lets go of.
func dropFirst[T any](s []T) []T {
	if len(s) == 1 {
		return nil
	}
	clear(s[:1])
	if len(s) == 2 {
		return []T{s[1]} // frees an array that a long history may have left large
	}
	return s[1:]
}

// Sweep drops old versions, indexes that are out of use and groups that hold nothing.
func (d *Documents) Sweep() {
	d.TrimHistory()
	for key, g := range d.groups {
		for id, ix := range g.indexes {
			if d.clock.Now()-ix.lastUsed > clock.Hour {
				delete(g.indexes, id)
			}
		}
		if len(g.documents) == 0 && len(g.indexes) == 0 && d.clock.Now()-g.completeSince > readWindow {
			delete(d.groups, key)
		}
	}
}

// CheckReadTime checks the read time of a request, and returns it.
func (d *Documents) CheckReadTime(t *timestamppb.Timestamp) (clock.Instant, error) {
	if err := clock.CheckMicroseconds("read_time", t); err != nil {
		return 0, err
	}
	switch at := clock.InstantOf(t); {
	case at > d.clock.Now():
		return 0, errs.Invalid("The requested 'read_time' cannot be in the future.")
	case at < d.clock.Now()-readWindow:
		return 0, ErrTooOld
	default:
		return at, nil
	}
}

// IsReadable reports whether a read may ask for time t.
func (d *Documents) IsReadable(t clock.Instant) bool {
	return d.clock.Now()-readWindow <= t && t <= d.clock.Now()
}
