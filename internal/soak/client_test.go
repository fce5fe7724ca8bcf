package soak_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/internal/local"
)

// A role says which client a process is. Life counts its killed predecessors.
type role struct {
	schedule
	Slot, Life int
	// InDoubt has the writes of rows that were under way when the client started. One that
	// a killed predecessor sent over a paused link can land after the client's own.
	InDoubt []write
}

func (r role) name() string { return fmt.Sprintf("%d.%d", r.Slot, r.Life) }

// receipts is on for half of the clients, so that lost replies are dealt with
// both by receipts and by reading history.
func (r role) receipts() bool { return r.Slot%2 == 1 }

// A worker runs one job of a client, again and again.
type worker struct {
	role
	*firestorex.Client
	rng *rand.Rand
	// working ends when the client should finish. Calls in progress do not use
	// it, so that only kills and faults leave them in doubt.
	working context.Context
}

// runClient is the main function of a client process. It journals to stdout,
// reports wrong results to stderr, and finishes when stdin is closed.
func runClient(encoded string) error {
	var r role
	if err := json.Unmarshal([]byte(encoded), &r); err != nil {
		return err
	}
	working, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	cfg := firestorex.Config{StaleCacheBytes: 64 << 10} // small enough to be full early
	if r.receipts() {
		cfg.Receipts = "receipts"
	}
	options := []option.ClientOption{&local.Option{Addr: r.Addr}}
	if r.hidesCallers() {
		options = append(options, option.WithGRPCDialOption(grpc.WithPerRPCCredentials(hiddenCaller{})))
	}
	c, err := firestorex.NewClientWithConfig(context.Background(), r.Project, cfg, options...)
	if err != nil {
		return err
	}
	if r.Slot == crashingSlot {
		return errors.Join(consumeCrashingJobs(working, c, r.schedule), c.Close(), goleak.Find())
	}
	var wg sync.WaitGroup
	for name, j := range jobs {
		for i := range j.workers {
			stream := crc32.ChecksumIEEE(fmt.Append(nil, r.name(), name, i))
			w := &worker{r, c, rand.New(rand.NewPCG(r.Seed, uint64(stream))), working}
			wg.Go(func() { w.repeat(name, j) })
		}
	}
	for r.Slot == survivorSlot && pause(working, r.Beat/4) {
		journal(entry{Sample: measureProcess()})
	}
	wg.Wait()
	return errors.Join(c.Close(), goleak.Find())
}

func (w *worker) repeat(name string, j job) {
	step := j.start(w)
	mean := j.pause
	if w.Beat < 300*time.Millisecond { // so that the default run, which is brief, has every job
		mean /= 4
	}
	for step != nil && pause(w.working, time.Duration(w.rng.Int64N(int64(2*mean)))) {
		err := step(context.Background())
		if errors.Is(err, errIdle) {
			continue
		}
		journal(entry{Job: name, Outcome: outcomeOf(err)})
		if _, wrong := errors.AsType[violation](err); wrong || outcomeOf(err) == failed && !injected(err) {
			fmt.Fprintf(os.Stderr, "%s, after %v: %v\n", name, time.Since(w.Start).Round(time.Millisecond), err)
		}
	}
}

// errIdle is the result of a step that had nothing to do.
var errIdle = errors.New("idle")

// unlessFinishing returns the error of a call under w.working, or errIdle if the call
// was only interrupted by the end of the run.
func (w *worker) unlessFinishing(err error) error {
	if _, wrong := errors.AsType[violation](err); err != nil && !wrong && w.working.Err() != nil {
		return errIdle
	}
	return err
}

// A violation is a wrong result.
type violation struct{ error }

func wrong(format string, args ...any) error { return violation{fmt.Errorf(format, args...)} }

// injected reports whether the run's faults account for err.
func injected(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || slices.Contains(injectedCodes, status.Code(err))
}

var injectedCodes = []codes.Code{codes.Unavailable, codes.Aborted, codes.ResourceExhausted, codes.DeadlineExceeded, codes.Internal}

func outcomeOf(err error) outcome {
	switch {
	case err == nil:
		return done
	case errors.Is(err, firestorex.ErrOutcomeUnknown):
		return unknown
	default:
		return failed
	}
}

// journal returns once e is in the pipe, where it outlives this process.
func journal(e entry) { must(fmt.Printf("%s\n", must(json.Marshal(e)))) }

// journalled makes the write that w describes, by calling do.
func journalled(w write, do func() error) error {
	journal(entry{Write: &w, Outcome: begun})
	err := do()
	journal(entry{Write: &w, Outcome: outcomeOf(err)})
	return err
}

// pause waits for d, and reports whether ctx lasted that long.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
