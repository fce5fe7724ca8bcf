package transport_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"github.com/firestorex/firestorex"
	ft "github.com/firestorex/firestorex/firestoretest"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// This file makes the random operations and link faults of parity_test.go.

var paritySeeds = flag.Uint64("parity.seeds", 0, "how many seeds each parity test runs, in place of its own small number")

// A world is where a seed runs: on a fake clock, or over TCP, where the back end may
// be Google's emulator and faults have to be brief.
type world struct{ fakeClock bool }

// forEachSeed runs f for some seeds in each world.
func forEachSeed(t *testing.T, onFakeClock, overTCP uint64, f func(*testing.T, world, uint64)) {
	t.Parallel()
	if hasEmulator {
		onFakeClock = 0 // it would only repeat the run without the emulator
	}
	for name, n := range map[string]uint64{"fake clock": onFakeClock, "tcp": overTCP} {
		if n > 0 && *paritySeeds > 0 {
			n = *paritySeeds
		}
		for seed := range n {
			t.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) {
				t.Parallel()
				f(t, world{name != "tcp"}, seed)
			})
		}
	}
}

// run calls f with a new server, whose round trip takes 20 ticks.
func (w world) run(t *testing.T, seed uint64, f func(*rig)) {
	runWithRig(t, ft.Options{NoNetwork: w.fakeClock, Seed: seed}, firestorex.Config{}, func(r *rig) {
		r.srv.Inject(ft.Delay(w.ticks(20)))
		f(r)
	})
}

func (w world) ticks(n int) time.Duration {
	if w.fakeClock {
		return time.Duration(n) * time.Millisecond
	}
	return time.Duration(n) * 200 * time.Microsecond
}

// A linkFault is one spell of trouble on the link.
type linkFault struct {
	Kind           string
	Direction      ft.Direction
	After, Lasts   time.Duration
	BytesPerSecond int
}

func (w world) randomFault(random *rand.Rand) linkFault {
	f := linkFault{
		Kind:      pick(random, "slow", "pause open", "pause all", "reset", "half close", "pause, then reset"),
		Direction: pick(random, ft.ToServer, ft.ToClient, ft.BothWays),
		After:     w.ticks(random.IntN(90)) + w.ticks(1)/2,
		Lasts:     w.ticks(pick(random, 30, 300)), BytesPerSecond: 2_000_000,
	}
	if w.fakeClock {
		f.Lasts, f.BytesPerSecond = pick(random, f.Lasts, 8*time.Second, 25*time.Second, 45*time.Second), pick(random, 10_000, 100_000)
	}
	return f
}

// breaks reports whether f loses bytes.
func (f linkFault) breaks() bool {
	return f.Kind == "reset" || f.Kind == "half close" || f.Kind == "pause, then reset"
}

// play makes f happen, and returns when it is over. It calls onBreak as it breaks connections.
func (f linkFault) play(srv *ft.Server, onBreak func()) {
	time.Sleep(f.After)
	switch f.Kind {
	case "slow":
		srv.Throttle(f.Direction, f.BytesPerSecond)
		defer srv.Throttle(f.Direction, 0)
	case "pause all":
		defer srv.PauseAllConnections(f.Direction)()
	case "pause open", "pause, then reset":
		defer srv.PauseOpenConnections(f.Direction)()
	}
	if f.Kind != "reset" && f.Kind != "half close" {
		time.Sleep(f.Lasts)
	}
	if f.Kind == "half close" {
		onBreak()
		srv.HalfCloseConnections()
	} else if f.breaks() {
		onBreak()
		srv.ResetConnections()
	}
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// A pair is the numbers in two documents, with 0 for one that does not exist.
type pair [2]int64

// An op is an operation on a pair of documents.
type op struct {
	Kind    string
	Doc     int
	Value   int64
	Padding int // bytes stored beside the number
}

// A result is what an op returned.
type result struct {
	Code    codes.Code
	Saw     pair
	Unknown bool
}

// expected reports whether the data alone explains r, and not trouble on the way.
func (r result) expected() bool {
	return !r.Unknown && (r.Code == codes.OK || r.Code == codes.NotFound || r.Code == codes.AlreadyExists)
}

var (
	readKinds = []string{"get", "query", "count"}
	// Applying one of these twice in a row is the same as applying it once.
	plainKinds   = []string{"set", "merge", "update", "batch", "bulk set"}
	exactKinds   = []string{"create", "increment", "transaction", "write-only transaction"}
	deleteKinds  = []string{"delete", "set and delete"}
	creatorKinds = []string{"set", "merge", "batch", "bulk set", "create", "set and delete"}
)

func randomOp(random *rand.Rand, kinds []string) op {
	// Some values recur, so that a rival's write can look like one's own.
	return op{Kind: pick(random, kinds...), Doc: random.IntN(2), Value: pick(random, 1, 2, 3+random.Int64N(1e9), 3+random.Int64N(1e9))}
}

// apply is the model: it returns the documents after o, and its result.
func (o op) apply(p pair) (pair, result) {
	var r result
	switch this, other := &p[o.Doc], &p[1-o.Doc]; o.Kind {
	case "get":
		if r.Saw[o.Doc] = *this; *this == 0 {
			r.Code = codes.NotFound
		}
	case "query":
		r.Saw = p
	case "count":
		r.Saw[0] = min(*this, 1) + min(*other, 1)
	case "set", "merge", "bulk set":
		*this = o.Value
	case "update":
		if *this == 0 {
			return p, result{Code: codes.NotFound}
		}
		*this = o.Value
	case "create":
		if *this != 0 {
			return p, result{Code: codes.AlreadyExists}
		}
		*this = o.Value
	case "increment":
		*this += o.Value
	case "delete":
		*this = 0
	case "set and delete":
		*this, *other = o.Value, 0
	case "batch", "write-only transaction":
		*this, *other = o.Value, o.Value
	case "transaction":
		r.Saw[o.Doc] = *this
		*this, *other = *this+o.Value, o.Value
	}
	return p, r
}

// A client is what the official client and ours have in common.
type client interface {
	Collection(string) *firestore.CollectionRef
	Batch() *firestore.WriteBatch //nolint:staticcheck // still a route for writes
	BulkWriter(context.Context) *firestore.BulkWriter
	RunTransaction(context.Context, func(context.Context, *firestore.Transaction) error, ...firestore.TransactionOption) error
}

// run makes o on the documents "0" and "1" of a collection.
func (o op) run(ctx context.Context, c client, collection string) result {
	saw, err := o.send(ctx, c, c.Collection(collection))
	if err != nil {
		return result{Code: status.Code(err), Unknown: errors.Is(err, firestorex.ErrOutcomeUnknown)}
	}
	return result{Saw: saw}
}

func (o op) send(ctx context.Context, c client, docs *firestore.CollectionRef) (saw pair, err error) {
	this, other := docs.Doc(fmt.Sprint(o.Doc)), docs.Doc(fmt.Sprint(1-o.Doc))
	value := data{"n": o.Value, "padding": make([]byte, o.Padding)}
	switch o.Kind {
	case "get":
		snap, err := this.Get(ctx)
		if err == nil {
			saw[o.Doc] = number(snap)
		}
		return saw, err
	case "query":
		snaps, err := docs.OrderBy(firestore.DocumentID, firestore.Asc).Documents(ctx).GetAll()
		for _, snap := range snaps {
			saw[snap.Ref.ID[0]-'0'] = number(snap)
		}
		return saw, err
	case "count":
		counted, err := docs.NewAggregationQuery().WithCount("n").Get(ctx)
		if err == nil {
			saw[0], _ = counted.Data()["n"].(int64)
		}
		return saw, err
	case "set":
		_, err = this.Set(ctx, value)
	case "merge":
		_, err = this.Set(ctx, value, firestore.MergeAll)
	case "update":
		_, err = this.Update(ctx, []firestore.Update{{Path: "n", Value: o.Value}})
	case "create":
		_, err = this.Create(ctx, value)
	case "increment":
		_, err = this.Set(ctx, data{"n": firestore.Increment(o.Value)}, firestore.MergeAll)
	case "delete":
		_, err = this.Delete(ctx)
	case "set and delete":
		_, err = c.Batch().Set(this, value).Delete(other).Commit(ctx)
	case "batch":
		_, err = c.Batch().Set(this, value).Set(other, value, firestore.MergeAll).Commit(ctx)
	case "bulk set":
		writer := c.BulkWriter(ctx)
		job, err := writer.Set(this, value)
		if err == nil {
			writer.Flush()
			_, err = job.Results()
		}
		writer.End()
		return saw, err
	case "write-only transaction":
		err = c.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error {
			return errors.Join(tx.Set(this, value), tx.Set(other, value))
		})
	case "transaction":
		err = c.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error {
			snaps, err := tx.GetAll([]*firestore.DocumentRef{this})
			if err != nil {
				return err
			}
			saw[o.Doc] = number(snaps[0])
			return errors.Join(tx.Set(this, record{saw[o.Doc] + o.Value}), tx.Set(other, value))
		})
	}
	return saw, err
}
