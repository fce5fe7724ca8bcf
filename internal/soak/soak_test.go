package soak_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/firestorex/firestorex/firestoretest"
)

var (
	duration = flag.Duration("duration", 750*time.Millisecond, "how long the client processes work")
	beat     = flag.Duration("beat", 0, "the mean time between kills; by default a tenth of the duration, within 0.1 to 2 s")
	seed     = flag.Uint64("seed", 1, "fixes the faults, the kills and each client's choices, but not their timing")
)

const (
	slots = 4 // the number of client processes that do every job
	// survivorSlot holds the client that is never killed, so that its leaks show.
	survivorSlot = 0
	// crashingSlot holds one more process, which only consumes the queue whose jobs crash it.
	crashingSlot = slots
)

// longRun is long enough for every job to have succeeded, even on a busy machine.
const longRun = time.Minute

// roleVariable holds the role of a test binary that was started as a client.
const roleVariable = "FIRESTOREX_SOAK_ROLE"

func TestMain(m *testing.M) {
	if encoded := os.Getenv(roleVariable); encoded != "" {
		if err := runClient(encoded); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	m.Run()
}

// A schedule is what the test and all of its clients agree on.
type schedule struct {
	Addr     string
	Project  string
	Embedded bool
	Seed     uint64
	Start    time.Time
	Duration time.Duration
	Beat     time.Duration // the mean time between kills, by which all else is paced
}

// epoch numbers the tallies in use now. They change often, so each sees only a few kills.
func (s schedule) epoch() int { return int(time.Since(s.Start) / (3 * s.Beat)) }

// generationTime is how long the clients write to one migration, and to one backfill.
func (s schedule) generationTime() time.Duration {
	if s.Embedded {
		return 8 * s.Beat
	}
	return 30 * s.Beat // the emulator's commits are several times slower
}

// generations is the number of migrations, and of backfills. They run one after another.
func (s schedule) generations() int { return max(1, int(s.Duration/s.generationTime())) }

func (s schedule) generation() int {
	return min(s.generations()-1, int(time.Since(s.Start)/s.generationTime()))
}

func TestSoak(t *testing.T) {
	srv := firestoretest.NewWithOptions(t, &firestoretest.Options{Seed: *seed, MaxStreams: 100})
	s := schedule{Addr: srv.Addr(), Project: srv.ProjectID(), Embedded: srv.Embedded(), Seed: *seed, Duration: *duration,
		Beat: cmp.Or(*beat, min(max(*duration/10, 100*time.Millisecond), 2*time.Second))}
	rng := rand.New(rand.NewPCG(s.Seed, 0))
	books := newLedger(t)
	prepare(t, srv.Client(t), s, books)

	s.Start = time.Now()
	trouble := startTrouble(srv, s)
	team, crashing := newGroup(t, books), newGroup(t, books)
	clients := make([]*process, slots)
	for slot := range clients {
		clients[slot] = team.launch(role{s, slot, 0, nil})
	}
	var restarting sync.WaitGroup
	restarting.Go(func() { restartAfterCrashes(crashing, s) })
	kills := 0
	for ; time.Since(s.Start) < s.Duration; kills++ {
		time.Sleep(s.Beat/2 + time.Duration(rng.Int64N(int64(s.Beat))))
		victim := clients[1+rng.IntN(slots-1)]
		victim.kill(t)
		clients[victim.Slot] = team.launch(role{s, victim.Slot, victim.Life + 1, books.rowsInDoubt(s.generation())})
		trouble.atBeat(kills)
	}
	trouble.end()
	team.askToFinish()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	awaitMigrations := finishMigrations(ctx, t, srv.Client(t), s, books)
	for _, p := range clients {
		p.wait(t)
	}
	crashing.askToFinish() // only now, when nobody adds to its queue any more
	restarting.Wait()
	srv.ExpireTransactions()

	books.report("Processes killed", "%d", kills)
	books.report("RPCs", "%d", srv.Usage().RPCs)
	trouble.report(books)
	books.reportJobs()
	auditRepeats(s, books, trouble.resets)
	checkGrowth(t, books)
	awaitMigrations()
	audit(ctx, t, srv.Client(t), s, books)
	t.Logf("seed %d, %v, embedded server %v:\n%s", s.Seed, s.Duration, srv.Embedded(), &books.figures)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
