package soak_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/queue"
)

const (
	// steadyQueue is consumed by every client, so its consumers are killed at random.
	steadyQueue = "items"
	// crashingQueue also gets jobs that end the process that runs them. Its one consumer
	// dies of nothing else, so the queue has no excuse for blaming another job.
	crashingQueue = "crashing"

	beatsPerCrashingJob = 20
	// maxCrashes is two to find the job, and three with that job alone.
	maxCrashes    = 5
	crashExitCode = 42
)

// An item asks for Amount to be added to the document at Path.
type item struct {
	Path   string
	Amount int64
	Crash  int // if not 0, the item ends the process instead, and this is its number
}

func openQueue(c *firestorex.Client, s schedule, name string) *queue.Queue {
	return must(queue.Open(c, c.Collection(name), &queue.Options{
		Shards: 3, Workers: 4, Lease: s.Beat, MaxPoll: s.Beat / 2, Lag: s.Beat / 2, Sweep: 3 * s.Beat,
	}))
}

func enqueue(w *worker) step {
	steady, crashing := openQueue(w.Client, w.schedule, steadyQueue), openQueue(w.Client, w.schedule, crashingQueue)
	return w.addTo(byQueue, func(ctx context.Context, t tally, amount int64) error {
		q := steady
		if w.rng.IntN(5) == 0 {
			q = crashing
		}
		_, err := q.Enqueue(ctx, item{Path: t.path(), Amount: amount})
		return err
	})
}

// handler adds each item to its tally, and fails at first for one in twenty.
func handler(c *firestorex.Client) func(context.Context, *queue.Item) error {
	return func(_ context.Context, it *queue.Item) error {
		var data item
		if err := it.DataTo(&data); err != nil {
			return err
		}
		if data.Crash != 0 {
			journal(entry{Crash: data.Crash})
			os.Exit(crashExitCode)
		}
		err := it.Set(c.Doc(data.Path), map[string]any{"N": firestore.Increment(data.Amount)}, firestore.MergeAll)
		if it.Attempt == 1 && data.Amount%20 == 0 {
			return errors.New("a first attempt fails")
		}
		return err
	}
}

func consume(w *worker) step {
	return func(context.Context) error {
		_, err := openQueue(w.Client, w.schedule, steadyQueue).Run(w.working, handler(w.Client))
		return err
	}
}

func (s schedule) crashingJobs() int { return max(1, int(s.Duration/(beatsPerCrashingJob*s.Beat))) }

// scheduleCrashes spreads the crashing jobs over the run.
func scheduleCrashes(t *testing.T, c *firestorex.Client, s schedule) {
	q := openQueue(c, s, crashingQueue)
	for i := range s.crashingJobs() {
		due := time.Now().Add(time.Duration(i) * beatsPerCrashingJob * s.Beat)
		must(q.Enqueue(t.Context(), item{Crash: i + 1}, queue.At(due)))
	}
}

// consumeCrashingJobs is all that the process in crashingSlot does.
func consumeCrashingJobs(working context.Context, c *firestorex.Client, s schedule) error {
	q := openQueue(c, s, crashingQueue)
	if working.Err() == nil {
		if _, err := q.Run(working, handler(c)); err != nil && working.Err() == nil {
			return err
		}
	}
	_, err := q.Drain(context.Background(), handler(c))
	return err
}

// restartAfterCrashes keeps a process in crashingSlot, until one has drained the queue.
func restartAfterCrashes(g *group, s schedule) {
	for life := range maxCrashes*s.crashingJobs() + 1 {
		if g.launch(role{s, crashingSlot, life, nil}).wait(g.t) != crashExitCode {
			return
		}
	}
	g.t.Error("the consumer of the crashing jobs goes on crashing")
}

// auditCrashes checks that the dead letters are the crashing jobs, once each, and no others.
func auditCrashes(ctx context.Context, t *testing.T, c *firestorex.Client, s schedule, books *ledger) {
	letters, total, crashes := map[int]int{}, 0, 0
	for letter, err := range openQueue(c, s, crashingQueue).DeadLetters(ctx) {
		var data item
		if err != nil || letter.DataTo(&data) != nil || data.Crash == 0 || !diedOfCrashes(letter) {
			t.Errorf("an unexpected dead letter: %+v (%v)", letter, err)
		}
		letters[data.Crash]++
		total++
	}
	for job := 1; job <= s.crashingJobs(); job++ {
		n := books.crashes[job]
		if crashes += n; letters[job] != 1 || n == 0 || n > maxCrashes {
			t.Errorf("crashing job %d ended %d processes and left %d dead letters, want 1 to %d and 1", job, n, letters[job], maxCrashes)
		}
	}
	books.report("Crashing jobs; processes that they ended; dead letters", "%d; %d; %d", s.crashingJobs(), crashes, total)
}

func diedOfCrashes(letter *queue.DeadLetter) bool {
	return strings.Contains(letter.Error, queue.ErrCrashed.Error())
}

// drainSteadyQueue handles the items that are left. One whose consumer was killed three
// times in a row is rightly a dead letter, and is put back.
func drainSteadyQueue(ctx context.Context, t *testing.T, c *firestorex.Client, s schedule, books *ledger) {
	q := openQueue(c, s, steadyQueue)
	left := must(q.Drain(ctx, handler(c))).Handled
	requeued := 0
	for letter, err := range q.DeadLetters(ctx) {
		if err != nil || !diedOfCrashes(letter) {
			t.Fatalf("an unexpected dead letter: %+v (%v)", letter, err)
		}
		if err := q.Requeue(ctx, letter.ID); err != nil {
			t.Fatal(err)
		}
		requeued++
	}
	must(q.Drain(ctx, handler(c)))
	books.report("Items left for the audit to handle; made dead letters by kills", "%d; %d", left, requeued)
}
