package write

import (
	"slices"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"golang.org/x/sync/errgroup"
)

// tick is the resolution of commit times.
const tick = time.Microsecond

// readsBeforeSplit is how many states a walk reads before it takes its documents to be busy.
const readsBeforeSplit = 2

// A State is some documents as they stood at one time.
type State struct {
	// Docs holds those that existed, by name.
	Docs map[string]*pb.Document
	At   time.Time
}

// A History visits the past states of some documents. Firestore keeps them for an hour.
//
// A document tells when it was last written, which leads to the state before. An
// absent one tells nothing, so the moment of a deletion is found by bisecting, and a
// document that is created and deleted between two known states is not seen at all.
type History struct {
	// Names are the full names of the documents.
	Names []string
	// Read returns their state at a past time.
	Read func(at time.Time) (State, error)
	// Same, if not nil, reports that nothing of interest lies between two states. The
	// walk then bisects, and skips most versions of a busy document.
	Same func(older, newer State) bool
	// Visit is given each state that is read, and returns false to end the walk. Each
	// state of interest is visited at the last moment at which it held, if not only then.
	Visit func(State) bool
	// Concurrent makes a long walk split into halves that go on at once, in no order.
	// Read and Visit must then be safe for concurrent use.
	Concurrent bool
}

// Walk visits the states between two known ones, mostly from the newest to the
// oldest. It reports false if Visit ended it.
func (h *History) Walk(older, newer State) (bool, error) {
	for reads, bisect := 0, false; h.hidesStates(older, newer); reads++ {
		began, exact := h.began(older, newer)
		at := began.Add(-tick)
		halved := !exact || bisect || h.Concurrent && reads == readsBeforeSplit
		if halved {
			at = older.At.Add(began.Sub(older.At) / 2).Truncate(tick)
		}
		s, err := h.Read(at)
		if err != nil || !h.Visit(s) {
			return false, err
		}
		if halved && h.Concurrent {
			return h.walkAtOnce([]State{older, s, newer})
		}
		if halved {
			if more, err := h.Walk(s, newer); !more {
				return false, err
			}
		}
		newer, bisect = s, h.Same != nil && !halved
	}
	return true, nil
}

// walkAtOnce walks between each of the known states and the next, all at once. Each read
// takes a round trip, so one walk alone would be slower than the writers of a busy document.
func (h *History) walkAtOnce(known []State) (bool, error) {
	var group errgroup.Group
	more := make([]bool, len(known)-1)
	for i := range more {
		group.Go(func() (err error) {
			more[i], err = h.Walk(known[i], known[i+1])
			return err
		})
	}
	err := group.Wait()
	return !slices.Contains(more, false), err
}

// hidesStates reports whether there is a moment between two states that is worth reading.
func (h *History) hidesStates(older, newer State) bool {
	changed := slices.ContainsFunc(h.Names, func(name string) bool { return !updated(older.Docs[name]).Equal(updated(newer.Docs[name])) })
	began, _ := h.began(older, newer)
	return changed && began.Sub(older.At) >= 2*tick && (h.Same == nil || !h.Same(older, newer))
}

// began returns when the newer state began. If a document was deleted since the older
// one that is not known, and it returns the time at which the newer one was read.
func (h *History) began(older, newer State) (at time.Time, exact bool) {
	for _, name := range h.Names {
		if newer.Docs[name] == nil && older.Docs[name] != nil {
			return newer.At, false
		}
	}
	return lastUpdate(newer, h.Names), true
}

// updated returns the update time of doc, or the zero time if it is nil.
func updated(doc *pb.Document) time.Time {
	if doc == nil {
		return time.Time{}
	}
	return doc.GetUpdateTime().AsTime()
}

// lastUpdate returns the latest update time of the named documents in s.
func lastUpdate(s State, names []string) (last time.Time) {
	for _, name := range names {
		if at := updated(s.Docs[name]); at.After(last) {
			last = at
		}
	}
	return last
}
