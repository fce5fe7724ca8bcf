package write

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/readtime"
	"github.com/firestorex/firestorex/internal/transport/rpc"
	"github.com/firestorex/firestorex/internal/wire"
)

// A search judges past states of the documents of one delivery.
type search struct {
	*delivery
	names  []string
	byName map[string][]*pb.Write // unpacked, in the order in which they apply

	// since is a server time at which the writes had certainly not applied.
	since time.Time
	// sentBy is a server time at which their first attempt had certainly been sent.
	sentBy time.Time

	visiting  sync.Mutex // the parts of one walk visit in turn
	found     *applied
	ambiguous bool   // a state looks like the writes' result, but could be a rival's
	early     *State // a state holds their content, but is not known to have lasted until sentBy
	sampled   bool
	reads     atomic.Int64
	err       error
}

func newSearch(d *delivery) *search {
	s := &search{delivery: d, names: rpc.Targets(d.writes), byName: map[string][]*pb.Write{}}
	for _, w := range rpc.UnpackedWrites(d.writes) {
		s.byName[wire.Target(w)] = append(s.byName[wire.Target(w)], w)
	}
	if name := cmp.Or(d.fresh, d.lock); name != "" { // no other document is needed to tell
		s.names = []string{name}
	}
	return s
}

// begin places the attempts on the server's clock, which the read of now has told.
func (s *search) begin(clock *readtime.Clock, now State) {
	s.since = earlier(later(clock.Before(s.firstSent), s.checkedUntil), now.At)
	s.setSentBy(clock, now)
}

func (s *search) setSentBy(clock *readtime.Clock, now State) {
	_, latest := clock.Span(s.firstSent)
	s.sentBy = earlier(latest, now.At)
}

func (s *search) open() bool { return s.found == nil && !s.ambiguous && s.err == nil }

// visit judges one state, and reports whether the search goes on.
func (s *search) visit(state State) bool {
	s.visiting.Lock()
	defer s.visiting.Unlock()
	switch {
	case !s.open():
	case s.fresh != "":
		if doc := state.Docs[s.fresh]; doc != nil {
			s.found = &applied{at: doc.GetCreateTime().AsTime()}
		}
	case s.lock != "":
		if s.shownIn(state, time.Time{}) {
			s.found = &applied{at: updated(state.Docs[s.lock])}
		}
	case !s.provenByContent():
		s.ambiguous = s.couldBeResult(state) && s.shownIn(state, time.Time{})
	case !s.shownIn(state, s.since):
	case !state.At.Before(s.sentBy):
		s.found = &applied{at: state.At, docs: state.Docs}
		if last := lastUpdate(state, s.names); last.After(s.since) {
			s.found.at = last
		}
	case s.couldBeResult(state) && (s.early == nil || state.At.After(s.early.At)):
		s.early = &state
	}
	return s.open()
}

// shownIn reports whether every document of state is as the writes would leave it.
func (s *search) shownIn(state State, stampedAfter time.Time) bool {
	return !slices.ContainsFunc(s.names, func(name string) bool { return !shows(state.Docs[name], s.byName[name], stampedAfter) })
}

// couldBeResult reports whether state can have come about through a commit after since.
func (s *search) couldBeResult(state State) bool {
	changed := false
	for _, name := range s.names {
		doc, first := state.Docs[name], s.byName[name][0]
		if creates(first) && doc != nil && !doc.GetCreateTime().AsTime().After(s.since) {
			return false
		}
		deleted := doc == nil && !onlyChecks(first)
		changed = changed || deleted || updated(doc).After(s.since)
	}
	return changed && state.At.After(s.since)
}

// onlyChecks reports whether w deletes a document that must not exist, and so changes nothing.
func onlyChecks(w *pb.Write) bool {
	exists, ok := w.GetCurrentDocument().GetConditionType().(*pb.Precondition_Exists)
	return ok && !exists.Exists && w.GetDelete() != ""
}

// ruledOutBy reports whether the present state, which does not show the writes, is
// enough to know that no earlier one does.
func (s *search) ruledOutBy(now State) bool {
	unchanged := 0
	for _, name := range s.names {
		doc, first := now.Docs[name], s.byName[name][0]
		if doc == nil {
			continue
		}
		if (creates(first) || first.GetDelete() != "") && !doc.GetCreateTime().AsTime().After(s.since) {
			return true // it has been there all along
		}
		if updated(doc).After(s.since) {
			continue
		}
		if unchanged++; !shows(doc, s.byName[name], time.Time{}) || !wire.Holds(first.GetCurrentDocument(), doc) {
			return true
		}
	}
	return unchanged == len(s.names)
}

// mayBeHidden reports whether the writes could have made a document that was deleted
// again between two states in which it is absent.
func (s *search) mayBeHidden(now State) bool {
	return s.lock == "" && slices.ContainsFunc(s.names, func(name string) bool {
		doc, writes := now.Docs[name], s.byName[name]
		return writes[len(writes)-1].GetDelete() == "" && (doc == nil || doc.GetCreateTime().AsTime().After(s.since))
	})
}
