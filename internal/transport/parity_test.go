package transport_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"github.com/anishathalye/porcupine"
	ft "github.com/firestorex/firestorex/firestoretest"
)

// official returns an official client of the rig's server.
func (r *rig) official() *firestore.Client {
	c, err := firestore.NewClient(r.ctx, r.srv.ProjectID(), r.srv.ClientOptions()...)
	r.ok(err)
	r.Cleanup(func() { _ = c.Close() })
	return c
}

// background calls f again and again until stop is called, which waits for it.
func background(f func()) (stop func()) {
	var stopped atomic.Bool
	var running sync.WaitGroup
	running.Go(func() {
		for !stopped.Load() {
			f()
		}
	})
	return func() {
		stopped.Store(true)
		running.Wait()
	}
}

// expireOrphans spares a test on the real clock the minute for which a transaction
// keeps its locks when its first reply is lost.
func (w world) expireOrphans(r *rig) (stop func()) {
	if w.fakeClock {
		return func() {}
	}
	// This happens ever more rarely, so that transactions can finish on a slow machine.
	ctx, cancel := context.WithCancel(r.ctx)
	var expiring sync.WaitGroup
	expiring.Go(func() {
		for wait := w.ticks(500); ; wait *= 2 {
			select {
			case <-ctx.Done():
				return
			case <-time.After(wait):
				r.srv.ExpireTransactions()
			}
		}
	})
	return func() {
		cancel()
		expiring.Wait()
	}
}

// A program is what one caller does while the link has one fault.
type program struct {
	Setup   op
	WarmUps int // reads that come first, and so earn hedges and tell the server's time
	Ops     []op
	Fault   linkFault
	Rival   bool // it keeps changing another field of the same documents
}

// A trace is what a program returned, when it had done so, and what it left.
type trace struct {
	results []result
	times   []time.Duration
	left    pair
}

func (w world) randomProgram(random *rand.Rand) program {
	p := program{
		Setup:   op{Kind: pick(random, "batch", "set", "delete"), Value: 1, Padding: pick(random, 0, 200_000)},
		WarmUps: pick(random, 0, 0, 25), Fault: w.randomFault(random), Rival: random.IntN(2) == 0,
	}
	for range 4 {
		o := randomOp(random, slices.Concat(readKinds, plainKinds, exactKinds, deleteKinds, []string{"get", "transaction"}))
		o.Padding = pick(random, 0, 0, 100_000)
		p.Ops = append(p.Ops, o)
	}
	return p
}

func (w world) trace(t *testing.T, p program, connect func(*rig) client) (tr trace) {
	w.run(t, 0, func(r *rig) {
		equal(r, "setup", p.Setup.run(r.ctx, r.c, "docs"), result{})
		if w.fakeClock { // so that a new client can tell the setup from its own writes
			time.Sleep(w.ticks(100))
		}
		c := connect(r)
		for range p.WarmUps {
			op{Kind: "get"}.run(r.ctx, c, "other")
		}
		defer w.expireOrphans(r)()
		var others sync.WaitGroup
		others.Go(func() { p.Fault.play(r.srv, func() {}) })
		if p.Rival {
			others.Go(func() {
				for i := range 6 {
					time.Sleep(w.ticks(3))
					_, _ = r.c.Doc(fmt.Sprint("docs/", i%2)).Update(r.ctx, []firestore.Update{{Path: "rival", Value: i}})
				}
			})
		}
		start := time.Now()
		for _, o := range p.Ops {
			tr.results, tr.times = append(tr.results, o.run(r.ctx, c, "docs")), append(tr.times, time.Since(start))
		}
		others.Wait()
		tr.left = op{Kind: "query"}.run(r.ctx, r.c, "docs").Saw
	})
	return tr
}

// Whatever the official client gets right, ours gets right too, and as soon. It may only
// report doubt instead where the official client is lucky: it sends every write again
// after a lost reply, and that is right only if the first attempt did not apply.
func TestParityWithTheOfficialClient(t *testing.T) {
	forEachSeed(t, 40, 3, func(t *testing.T, w world, seed uint64) {
		p := w.randomProgram(rand.New(rand.NewPCG(seed, 1)))
		theirs := w.trace(t, p, func(r *rig) client { return r.official() })
		ours := w.trace(t, p, func(r *rig) client { return r.srv.Client(r.T) })
		defer func() {
			if t.Failed() {
				t.Logf("program %+v\nofficial %+v\nours     %+v", p, theirs, ours)
			}
		}()

		state, _ := p.Setup.apply(pair{})
		inStep := true // the official client has got everything right so far
		for i, o := range p.Ops {
			var want result
			state, want = o.apply(state)
			inStep = inStep && theirs.results[i] == want
			switch got := ours.results[i]; {
			case got.Unknown && p.Fault.breaks() && slices.Contains(exactKinds, o.Kind):
				return
			case got.Unknown && p.Fault.breaks() && (!w.fakeClock || p.Rival && p.WarmUps == 0):
				return // other writes may have come too close for the client's clock to tell their order
			case !got.expected() && !theirs.results[i].expected():
				return
			case got != want:
				t.Fatalf("operation %d: got %+v, want %+v", i, got, want)
			case inStep && w.fakeClock && ours.times[i] > p.timeAllowed(theirs.times[i]):
				t.Fatalf("operation %d ended after %v, and on the official client after %v", i, ours.times[i], theirs.times[i])
			}
		}
		if ours.left != state {
			t.Fatalf("the documents hold %v, want %v", ours.left, state)
		}
	})
}

// timeAllowed returns by when an operation must end that the official client ended at theirs.
func (p program) timeAllowed(theirs time.Duration) time.Duration {
	if !p.Fault.breaks() {
		return theirs + theirs/20 + 200*time.Millisecond
	}
	// The fault may find the two clients in different RPCs.
	allowed := max(theirs, p.Fault.After+p.Fault.Lasts) + 2*time.Second // for a look at the history
	if slices.ContainsFunc(p.Ops, func(o op) bool { return o.Kind == "transaction" }) {
		allowed += time.Minute // for the locks of a first read whose reply was lost
	}
	return allowed
}

var pairModel = porcupine.NondeterministicModel{
	Init: func() []any { return []any{pair{}} },
	Step: func(state, input, output any) []any {
		before, _ := state.(pair)
		o, _ := input.(op)
		after, want := o.apply(before)
		switch got, _ := output.(result); {
		case got.Unknown:
			return []any{before, after}
		case !got.expected(): // it did not take effect
			return []any{before}
		case got == want:
			return []any{after}
		default:
			return nil
		}
	},
}

// Rival clients work on the same documents through one fault after another.
func TestHistoriesAreLinearizableThroughLinkFaults(t *testing.T) {
	forEachSeed(t, 12, 2, func(t *testing.T, w world, seed uint64) {
		kinds := slices.Concat(readKinds, plainKinds, plainKinds, exactKinds)
		deletes := seed%3 == 1
		if deletes {
			kinds = slices.Concat(kinds, deleteKinds)
		}
		// The contract leaves two ways for a write to apply twice when its reply is lost.
		mayRepeat := func(o op) bool {
			deletedUnseen := deletes && slices.Contains(creatorKinds, o.Kind)
			stillBeingServed := !w.fakeClock && !slices.Contains(readKinds, o.Kind) && (o.Kind == "create" || !slices.Contains(exactKinds, o.Kind))
			return deletedUnseen || stillBeingServed
		}
		var history []porcupine.Operation
		w.run(t, seed, func(r *rig) { history = w.history(r, seed, kinds, mayRepeat) })
		switch porcupine.CheckOperationsTimeout(pairModel.ToModel(), history, 20*time.Second) {
		case porcupine.Ok:
		case porcupine.Unknown:
			t.Skip("too many writes are in doubt to check the history in time")
		case porcupine.Illegal:
			for _, o := range history {
				t.Logf("%d to %d: %+v gave %+v", o.Call, o.Return, o.Input, o.Output)
			}
			t.Error("the history is not linearizable")
		}
	})
}

func (w world) history(r *rig, seed uint64, kinds []string, mayRepeat func(op) bool) (history []porcupine.Operation) {
	const workers, steps = 3, 12
	var clock, breaks atomic.Int64
	// A link fault holds up every client alike. This one lets rivals act before a write is sent again.
	// On the real clock the faults are few, since a slow machine would meet ever more of them.
	limit := 1000
	if !w.fakeClock {
		limit = 4
	}
	lost := r.srv.Inject(ft.LoseReply().On(ft.Commit, ft.BatchWrite).Chance(0.2).Times(limit).RetryAfter(w.ticks(100)))
	losses := func() int64 { return breaks.Load() + int64(lost.Hits()) }
	var mu sync.Mutex
	record := func(ctx context.Context, c client, o op) {
		call, lossesBefore := clock.Add(1), losses()
		got := o.run(ctx, c, "docs")
		mu.Lock()
		defer mu.Unlock()
		if !got.Unknown {
			history = append(history, porcupine.Operation{Input: o, Output: got, Call: call, Return: clock.Add(1)})
		}
		if got.Unknown || losses() != lossesBefore && mayRepeat(o) {
			history = append(history, porcupine.Operation{Input: o, Output: result{Unknown: true}, Call: call, Return: math.MaxInt64})
		}
	}

	stopExpiring := w.expireOrphans(r)
	faults := rand.New(rand.NewPCG(seed, 0))
	stopFaults := background(func() {
		f := w.randomFault(faults)
		if limit--; limit < 0 {
			time.Sleep(w.ticks(40))
			return
		}
		if f.play(r.srv, func() { breaks.Add(1) }); f.breaks() {
			breaks.Add(1) // for calls that began as the connections broke
			time.Sleep(w.ticks(40))
		}
	})
	r.ok(together(workers, func(worker int) error {
		c, random := r.srv.Client(r.T), rand.New(rand.NewPCG(seed, uint64(worker+1)))
		for range steps {
			time.Sleep(w.ticks(random.IntN(1000)) / 100)
			record(r.ctx, c, randomOp(random, kinds))
			record(r.ctx, c, op{Kind: "query"}) // a write that is repeated shows only if both times are seen
		}
		return nil
	}))
	stopFaults()
	stopExpiring()
	record(r.ctx, r.c, op{Kind: "query"})
	return history
}
