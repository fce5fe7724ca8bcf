package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/bench/harness"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/queue"
)

func init() {
	harness.Register(harness.Table{Name: "queue-idle", Title: "An idle queue", Run: idleQueue,
		Note: "Ten consumers, each with its own client, run on two shards. A day's cost cannot be waited for, so it is measured with MaxPoll and " +
			"Lease at a hundredth of their defaults, and scaled. That leaves out the hourly upkeep, of 2 reads a shard for each consumer (960 a day), " +
			"and whatever production bills when it restarts a listener. The other rows have default options."})
}

const idleConsumers, idleShards = 10, 2

// runConsumers starts consumers of a collection, and returns the function that stops them.
func runConsumers(b *harness.B, env *harness.Env, n int, opts *queue.Options, h func(context.Context, *queue.Item) error) (stop func()) {
	ctx, cancel := context.WithCancel(b.Ctx)
	errs := make([]error, n)
	var running sync.WaitGroup
	for i := range n {
		q := openQueue(b, env.NewClient(firestorex.Config{}), "jobs", opts)
		running.Go(func() { _, errs[i] = q.Run(ctx, h) })
	}
	b.Cleanup(cancel)
	return func() {
		cancel()
		running.Wait()
		b.Check(errors.Join(errs...))
	}
}

func openQueue(b *harness.B, c *firestorex.Client, collection string, opts *queue.Options) *queue.Queue {
	q, err := queue.Open(c, c.Collection(collection), opts)
	b.Check(err)
	return q
}

// awaitListeners waits until so many listeners are open and have had their first snapshot.
func awaitListeners(b *harness.B, env *harness.Env, n int) {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		open := slices.DeleteFunc(env.Server.Calls(firestoretest.Listen), func(c firestoretest.Call) bool { return c.Done || c.Usage.Reads == 0 })
		if len(open) == n {
			return
		} else if time.Now().After(deadline) {
			b.Check(fmt.Errorf("%d listeners are open, want %d", len(open), n))
		}
	}
}

func idleQueue(b *harness.B) {
	idleCost(b)
	idleLatency(b)
	restartBesideSnoozed(b)
}

func idleCost(b *harness.B) {
	const speedUp = 100
	const poll = 5 * time.Minute / speedUp
	env := b.Embedded(0, nil)
	opts := &queue.Options{Shards: idleShards, MaxPoll: poll, Lease: 15 * time.Second / speedUp}
	stop := runConsumers(b, env, idleConsumers, opts, func(context.Context, *queue.Item) error { return nil })
	defer stop()
	awaitListeners(b, env, idleConsumers*(idleShards+1))
	time.Sleep(poll / 2) // so that the window holds whole rounds of polls
	window := time.Duration(b.Size(2, 1)) * poll
	used := env.Server.Measure(func() { time.Sleep(window) })
	perDay := float64(24*time.Hour) / float64(window*speedUp)
	reads, writes := float64(used.Reads)*perDay, float64(used.Writes+used.Deletes)*perDay
	b.Figure("Reads a day", harness.Number(reads), "", "", "at most 25,000", reads > 0 && reads <= 25_000)
	b.Figure("Writes a day", harness.Number(writes), "", "", "at most 5,000", writes <= 5000)
}

func idleLatency(b *harness.B) {
	env := b.Embedded(link, nil)
	opts := &queue.Options{Shards: idleShards}
	started := make(chan time.Time, 1)
	stop := runConsumers(b, env, idleConsumers, opts, func(context.Context, *queue.Item) error {
		started <- time.Now()
		return nil
	})
	defer stop()
	q := openQueue(b, env.Client, "jobs", opts)
	// delay returns how long after at, or else after the call, a new job starts.
	delay := func(at time.Time) time.Duration {
		called := time.Now()
		b.Check(harness.Err(q.Enqueue(b.Ctx, map[string]any{}, queue.At(at))))
		select {
		case start := <-started:
			return start.Sub(cmp.Or(at, called))
		case <-b.Ctx.Done():
			b.Check(b.Ctx.Err())
			return 0
		}
	}
	var idle, trickle, scheduled time.Duration
	for range b.Size(2, 1) {
		awaitListeners(b, env, idleConsumers*(idleShards+1))
		idle = max(idle, delay(time.Time{}))
		for range 3 {
			time.Sleep(300 * time.Millisecond)
			trickle = max(trickle, delay(time.Time{}))
		}
		scheduled = max(scheduled, delay(time.Now().Add(time.Second)))
	}
	for _, row := range []struct {
		name         string
		took, target time.Duration
	}{
		{"From Enqueue to the handler, all idle", idle, 500 * time.Millisecond},
		{"From Enqueue to the handler, just after another job", trickle, 500 * time.Millisecond},
		{"From a job's time to the handler", scheduled, 2 * time.Second},
	} {
		b.Figure(fmt.Sprintf("%s (slowest, %v round trip)", row.name, link), harness.Seconds(row.took.Seconds()),
			"", "", fmt.Sprintf("within %v", row.target), row.took <= row.target)
	}
}

func restartBesideSnoozed(b *harness.B) {
	n := b.Size(3000, 300)
	env := b.Embedded(0, nil)
	env.Seed("jobs", n, small)
	opts := &queue.Options{OrderBy: "n"}
	var seen sync.WaitGroup
	seen.Add(n)
	stop := runConsumers(b, env, 1, opts, func(context.Context, *queue.Item) error {
		seen.Done()
		return queue.Snooze(time.Hour)
	})
	seen.Wait()
	stop()
	used := env.Server.Measure(func() {
		defer runConsumers(b, env, 1, opts, func(context.Context, *queue.Item) error { return nil })()
		awaitListeners(b, env, 2)
		time.Sleep(time.Second)
	})
	b.Figure(fmt.Sprintf("Reads of a restart beside %d snoozed jobs", n), harness.Number(float64(used.Reads)), "", "", "at most 100", used.Reads <= 100)
}
