package transport_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"github.com/anishathalye/porcupine"
	"github.com/firestorex/firestorex"
	ft "github.com/firestorex/firestorex/firestoretest"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

var chaosSeeds = flag.Uint64("chaos.seeds", 1, "how many seeds the test of random faults runs")

// An outcome is what an operation on a counter returned.
type outcome struct {
	adds    bool
	saw     int64 // the value that it read, or -1
	unknown bool
}

var counterModel = porcupine.NondeterministicModel{
	Init: func() []any { return []any{int64(0)} },
	Step: func(state, _, output any) []any {
		n, _ := state.(int64)
		o, _ := output.(outcome)
		var next []any
		if o.unknown {
			next = append(next, n)
		}
		if o.saw >= 0 && o.saw != n {
			return next
		}
		if o.adds {
			n++
		}
		return append(next, n)
	},
}

// A chaos is one run of random operations under random faults.
type chaos struct {
	*rig
	tick atomic.Int64

	mu      sync.Mutex
	history map[string][]porcupine.Operation // by counter
	marks   map[string]error                 // by the document that one write would leave
}

func TestRandomOperationsUnderRandomFaults(t *testing.T) {
	t.Parallel()
	for seed := range *chaosSeeds {
		for name, cfg := range map[string]firestorex.Config{"plain": {}, "receipts": withReceipts} {
			t.Run(fmt.Sprint(name, seed), func(t *testing.T) {
				t.Parallel()
				runWithRig(t, ft.Options{NoNetwork: !hasEmulator, Seed: seed}, firestorex.Config{}, func(r *rig) {
					ch := &chaos{rig: r, history: map[string][]porcupine.Operation{}, marks: map[string]error{}}
					ch.run(seed, cfg)
				})
			})
		}
	}
}

func (ch *chaos) run(seed uint64, cfg firestorex.Config) {
	const counters, workers, steps = 6, 6, 50
	for i := range counters {
		ch.set(fmt.Sprint("counters/", i), 0)
	}
	for _, fault := range []ft.Fault{
		ft.Reject(codes.Unavailable).Chance(0.04), ft.Reject(codes.Aborted).On(ft.Commit).Chance(0.05),
		ft.Reject(codes.ResourceExhausted).Chance(0.02), ft.LoseReply().ReleaseLocks().Chance(0.08), ft.Cut(1).ReleaseLocks().Chance(0.05),
		ft.LoseReply().On(ft.Commit).WithStatus(codes.DeadlineExceeded, "late").Chance(0.02), ft.Stall(30 * time.Millisecond).Chance(0.02),
	} {
		ch.srv.Inject(fault)
	}
	clients := []*firestorex.Client{ch.srv.ClientWithConfig(ch.T, cfg), ch.srv.ClientWithConfig(ch.T, cfg)}
	ch.ok(together(workers, func(worker int) error {
		random := rand.New(rand.NewPCG(seed, uint64(worker)))
		for step := range steps {
			c := clients[worker%len(clients)]
			err := ch.step(c, random, c.Doc(fmt.Sprint("counters/", random.IntN(counters))), c.Doc(fmt.Sprint("marks/", worker, "-", step)))
			if err != nil && (cfg.Receipts != "" || !errors.Is(err, firestorex.ErrOutcomeUnknown)) {
				return err
			}
		}
		return nil
	}))
	ch.srv.Heal()
	ch.check()
}

// step makes one operation and records its outcome. Each write that could
// apply twice counts in its own mark, too.
func (ch *chaos) step(c *firestorex.Client, random *rand.Rand, counter, mark *firestore.DocumentRef) (err error) {
	o, start := outcome{adds: true, saw: -1}, ch.tick.Add(1)
	switch random.IntN(6) {
	case 0:
		var snap *firestore.DocumentSnapshot
		if snap, err = counter.Get(ch.ctx); err != nil {
			return err
		}
		o, mark = outcome{saw: number(snap)}, nil
	case 1:
		_, err = c.Batch().Set(counter, plusOne, firestore.MergeAll).Set(mark, plusOne, firestore.MergeAll).Commit(ch.ctx) //nolint:staticcheck // still a route for writes
	case 2:
		err = c.RunTransaction(ch.ctx, func(_ context.Context, tx *firestore.Transaction) error {
			return errors.Join(tx.Set(counter, plusOne, firestore.MergeAll), tx.Set(mark, plusOne, firestore.MergeAll))
		})
	case 3:
		err = c.RunTransaction(ch.ctx, func(_ context.Context, tx *firestore.Transaction) error {
			snap, err := tx.Get(counter)
			if err != nil {
				return err
			}
			o.saw = number(snap)
			return errors.Join(tx.Set(counter, record{o.saw + 1}), tx.Set(mark, plusOne, firestore.MergeAll))
		})
	case 4:
		o.adds = false
		_, err = mark.Create(ch.ctx, record{1})
	default:
		o.adds = false
		_, err = mark.Set(ch.ctx, record{1})
	}
	end := ch.tick.Add(1)
	if o.unknown = err != nil; o.unknown {
		end = math.MaxInt64
	}
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if o.adds || o.saw >= 0 {
		ch.history[counter.ID] = append(ch.history[counter.ID], porcupine.Operation{Call: start, Output: o, Return: end})
	}
	if mark != nil {
		ch.marks[mark.ID] = err
	}
	return err
}

func (ch *chaos) check() {
	for id, err := range ch.marks {
		if n := ch.stored(ch.c.Doc("marks/" + id)); n != 1 && (err == nil || n != -1) {
			ch.Errorf("a write that returned %v (%v) left the mark %d", err, status.Code(err), n)
		}
	}
	for id, history := range ch.history {
		last := porcupine.Operation{Call: ch.tick.Add(1), Output: outcome{saw: ch.stored(ch.c.Doc("counters/" + id))}, Return: ch.tick.Add(1)}
		if !porcupine.CheckOperations(counterModel.ToModel(), append(history, last)) {
			ch.Errorf("the history of counter %s is not linearizable", id)
		}
	}
}
