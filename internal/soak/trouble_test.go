package soak_test

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex/firestoretest"
)

// trouble is all that goes wrong on the server's side.
type trouble struct {
	srv      *firestoretest.Server
	beat     time.Duration
	injected map[string][]*firestoretest.Injection
	refusals *firestoretest.Injection // of the stranger's calls; it outlasts the others
	resets   []time.Time              // when the connections were reset
	endSpell func()                   // ends the spell of link trouble that is under way, if any
	spells   map[string]int           // how many of each there have been
}

// startTrouble injects the faults that can hit any call throughout the run.
func startTrouble(srv *firestoretest.Server, s schedule) *trouble {
	tr := &trouble{srv: srv, beat: s.Beat, spells: map[string]int{}, injected: map[string][]*firestoretest.Injection{}}
	reject := firestoretest.Reject
	tr.inject("Calls delayed", firestoretest.Delay(4*time.Millisecond).Chance(0.5))
	tr.inject("Calls stalled", firestoretest.Stall(300*time.Millisecond).Chance(0.01))
	tr.inject("Calls rejected", reject(codes.Unavailable).Chance(0.01))
	tr.inject("Calls rejected", reject(codes.Aborted).On(firestoretest.Commit).Chance(0.03))
	tr.inject("Calls rejected", reject(codes.ResourceExhausted).RetryAfter(20*time.Millisecond).Chance(0.005))
	tr.inject("Calls rejected", reject(codes.DeadlineExceeded).Chance(0.005))
	tr.inject("Calls rejected", reject(codes.Internal).Chance(0.005))
	tr.inject("Replies lost", firestoretest.LoseReply().Chance(0.05))
	tr.inject("Streams cut", firestoretest.Cut(1).Chance(0.03))
	tr.inject("Streams cut", firestoretest.Cut(17).Chance(0.3))
	tr.inject("Writes of a batch failed", firestoretest.FailWrites(codes.Aborted).Chance(0.02))
	// This comes last, so that a refusal too can be delayed or lost.
	tr.refusals = srv.Inject(reject(codes.PermissionDenied).If(func(c firestoretest.Call) bool {
		return slices.Contains(c.Metadata.Get(callerHeader), stranger)
	}))
	return tr
}

func (tr *trouble) inject(kind string, f firestoretest.Fault) {
	tr.injected[kind] = append(tr.injected[kind], tr.srv.Inject(f))
}

// A spell is trouble on the link, between two beats of each cycle. Spells do not overlap.
type spell struct {
	name        string
	from, until int
	start       func(*trouble) (end func())
}

// cycleBeats leaves a calm stretch after the spells, in which spare connections are closed.
const cycleBeats = 40

// The short spells come first, so that a short run has them. With beats of two seconds, the
// long ones outlast the six seconds after which a client takes a connection to be silent.
var spells = []spell{
	{"Slow links", 1, 3, func(tr *trouble) func() {
		tr.srv.Throttle(firestoretest.BothWays, 64<<10)
		return func() { tr.srv.Throttle(firestoretest.BothWays, 0) }
	}},
	{"Paused links", 3, 4, func(tr *trouble) func() {
		return tr.srv.PauseAllConnections(firestoretest.ToServer)
	}},
	{"Links reset with replies on the way", 6, 7, func(tr *trouble) func() {
		resume := tr.srv.PauseOpenConnections(firestoretest.ToClient)
		return func() { tr.resetConnections(); resume() }
	}},
	{"Silent links", 9, 14, func(tr *trouble) func() {
		tr.srv.Silence()
		return tr.resetConnections // or else each plain write on them waits for a minute
	}},
	{"Paused links", 16, 21, func(tr *trouble) func() {
		return tr.srv.PauseOpenConnections(firestoretest.BothWays)
	}},
}

func (tr *trouble) resetConnections() {
	tr.resets = append(tr.resets, time.Now())
	tr.srv.ResetConnections()
}

// atBeat starts and ends the troubles that come now and then. The first beat is 0.
func (tr *trouble) atBeat(n int) {
	if n%15 == 0 {
		tr.inject("Calls rejected", firestoretest.Reject(codes.Unavailable).For(tr.beat/2))
	}
	if n%3 == 2 {
		tr.srv.ExpireTransactions() // frees the locks of killed clients, and aborts living ones
	}
	if n%5 == 4 && tr.srv.Embedded() {
		tr.srv.Advance(61 * time.Second) // as a client sees it after its machine was suspended
		tr.spells["Jumps of the server's clock"]++
	}
	for _, s := range spells {
		switch n % cycleBeats {
		case s.from:
			tr.endSpell = s.start(tr)
			tr.spells[s.name]++
		case s.until:
			tr.endSpell()
			tr.endSpell = nil
		}
	}
}

// end removes all trouble, except that the stranger is still refused.
func (tr *trouble) end() {
	if tr.endSpell != nil {
		tr.endSpell()
	}
	for _, injections := range tr.injected {
		for _, in := range injections {
			in.Remove()
		}
	}
	tr.srv.ExpireTransactions()
}

// report says how often each kind of fault struck, and fails a long run if one never did.
func (tr *trouble) report(books *ledger) {
	counts := map[string]int{"Calls of the stranger refused": tr.refusals.Hits()}
	maps.Copy(counts, tr.spells)
	for kind, injections := range tr.injected {
		for _, in := range injections {
			counts[kind] += in.Hits()
		}
	}
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		books.report(kind, "%d", counts[kind])
		if counts[kind] == 0 && *duration >= longRun {
			books.t.Errorf("%s: there were none", kind)
		}
	}
}
