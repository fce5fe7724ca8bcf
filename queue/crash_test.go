package queue_test

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"go.uber.org/goleak"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/queue"
)

// consumerVariable names a project, and turns the test binary into a consumer of its queue.
const consumerVariable = "QUEUE_TEST_CONSUMER"

func TestMain(m *testing.M) {
	if project := os.Getenv(consumerVariable); project != "" {
		if err := consumerMain(project); err != nil {
			log.Fatal(err)
		}
		return
	}
	debug.SetGCPercent(200) // each test has a server of its own, and they make much garbage
	if os.Getenv("FIRESTORE_EMULATOR_HOST") != "" {
		_ = flag.Set("test.parallel", "24") // the tests mostly wait for the emulator
		m.Run()                             // the SDK then dials a connection that it never closes
		return
	}
	goleak.VerifyTestMain(m)
}

// consumerMain is a consumer in a process of its own. It prints a line for each call of its handler.
func consumerMain(project string) error {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // ends if the test dies
		cancel()
	}()
	client, err := firestorex.NewClient(ctx, project)
	if err != nil {
		return err
	}
	maxAttempts, err := strconv.Atoi(os.Args[1])
	if err != nil {
		return err
	}
	return drainByKind(ctx, client, maxAttempts, func() { fmt.Println() }, func() { os.Exit(crashCode) })
}

// drainByKind drains the queue with a handler that does what each item's "kind" says.
// It calls onCall at the start of each call of that handler.
func drainByKind(ctx context.Context, client *firestorex.Client, maxAttempts int, onCall, crash func()) error {
	opts := &queue.Options{Workers: 4, FetchAhead: 8, Lease: 500 * time.Millisecond, Timeout: time.Second, Backoff: noWait, MaxAttempts: maxAttempts}
	q, err := queue.Open(client, client.Collection("jobs"), opts)
	if err != nil {
		return err
	}
	_, err = q.Drain(ctx, func(work context.Context, item *queue.Item) error {
		onCall()
		data := item.Data()
		switch data["kind"] {
		case "crashes":
			crash()
		case "crashes twice":
			if item.Attempt <= 2 {
				crash()
			}
		case "hangs":
			if item.Attempt == 1 {
				<-ctx.Done() // and not its own context
				return errBroken
			}
		case "fails":
			if item.Attempt <= 2 {
				return errBroken
			}
		case "is rewritten":
			if data["v"] == nil {
				_, err := item.Ref.Update(work, []firestore.Update{{Path: "v", Value: "new"}})
				return errors.Join(err, markDone(client, item))
			}
		case "has a successor":
			_ = item.Enqueue(q, fields{"kind": "successor"}, queue.Key("after "+item.Ref.ID))
		}
		return markDone(client, item)
	})
	return err
}

const crashCode = 137

// markDone attaches writes that tell how often, when and in which version an item was handled.
func markDone(client *firestorex.Client, item *queue.Item) error {
	done := item.Data()
	done["times"], done["attempt"], done["read"] = firestore.Increment(1), item.Attempt, item.ReadTime
	return errors.Join(count(client, item), item.Set(client.Collection("done").Doc(item.Ref.ID), done, firestore.MergeAll))
}

// A process tells how one run of a consumer went.
type process struct {
	calls           int // of its handler
	killed, crashed bool
}

// runConsumer runs consumerMain, and kills it once its handler has been called so many times.
func (f *fixture) runConsumer(maxAttempts, killAfter int) (p process, err error) {
	self, err := os.Executable()
	if err != nil {
		return p, err
	}
	cmd := exec.CommandContext(f.ctx, self, strconv.Itoa(maxAttempts))
	cmd.Env = append(os.Environ(), consumerVariable+"="+f.srv.ProjectID(), "FIRESTORE_EMULATOR_HOST="+f.srv.Addr())
	var stderr strings.Builder
	cmd.Stderr = &stderr
	_, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return p, err
	}
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if p.calls++; p.calls == killAfter {
			p.killed, err = true, cmd.Process.Kill()
			_ = cmd.Wait() // reports the kill
			return p, err
		}
	}
	err = cmd.Wait()
	if p.crashed = cmd.ProcessState.ExitCode() == crashCode; err != nil && !p.crashed {
		return p, fmt.Errorf("%w: %s", err, &stderr)
	}
	return p, nil
}

// simulateConsumer is runConsumer on the fake clock. Closing the client stands for the
// end of the process, since nothing of the consumer's is stored after that.
func (f *fixture) simulateConsumer(maxAttempts, killAfter int) (process, error) {
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	client := f.srv.Client(f.T)
	defer client.Close()
	var calls atomic.Int32
	var killed, crashed atomic.Bool
	end := func(how *atomic.Bool) {
		how.Store(true)
		_ = client.Close()
	}
	err := drainByKind(ctx, client, maxAttempts, func() {
		call := int(calls.Add(1))
		time.Sleep(rand.N(5 * time.Millisecond))
		if call == killAfter {
			end(&killed)
		}
	}, func() { end(&crashed) })
	if killed.Load() || crashed.Load() {
		err = nil
	}
	return process{int(calls.Load()), killed.Load(), crashed.Load()}, err
}

func TestAnItemThatKillsItsProcessBecomesADeadLetter(t *testing.T) {
	f := setup(t)
	const n = 40
	f.seed(n)
	f.put(jobID(9), fields{"created": 9, "kind": "crashes"})
	must(f.client.Doc("jobs_queue/1/jobs/innocent").Set(f.ctx, fields{"created": 1}))
	crashes, calls := 0, 0
	for ; ; crashes++ {
		p := must(f.runConsumer(0, 0))
		if calls += p.calls; !p.crashed {
			break
		}
		f.srv.Advance(time.Second)
	}
	// Two crashes name the suspects, one picks the item out, and twice it crashes alone.
	if crashes != 5 || calls > 2*n {
		t.Errorf("%d crashes and %d calls of the handler", crashes, calls)
	}
	letters := f.letters(f.open(nil))
	if len(letters) != 1 || letters[0].Item.Ref.ID != jobID(9) || letters[0].Attempts != 3 || letters[0].Error != queue.ErrCrashed.Error() {
		t.Fatalf("the letters are %+v", letters)
	}
	f.wantTotal(n)
	for _, doc := range f.docs("done") {
		if attempt := doc.Data()["attempt"]; attempt != int64(1) {
			t.Errorf("%s was handled at attempt %v", doc.Ref.ID, attempt)
		}
	}
}

func TestOneUncleanEndLeavesHandlersConcurrent(t *testing.T) {
	f := setup(t)
	const workers = 8
	f.seed(workers)
	must(f.client.Doc("jobs_queue/0").Set(f.ctx, fields{"version": 2, "owner": "dead", "leaseMillis": 1}))
	var together sync.WaitGroup
	together.Add(workers)
	f.wantStats(f.drain(f.open(&queue.Options{Workers: workers}), func(context.Context, *queue.Item) error {
		together.Done()
		together.Wait()
		return nil
	}), queue.Stats{Handled: workers})
}

func TestKilledConsumersLoseNothingAndRepeatNoWrite(t *testing.T) {
	t.Parallel()
	t.Run("on a fake clock", func(t *testing.T) {
		simulate(t, func(f *fixture) { testKilledConsumers(f, f.simulateConsumer) })
	})
	t.Run("in real processes", func(t *testing.T) {
		if !*full {
			t.Skip("needs -full")
		}
		f := setup(t)
		testKilledConsumers(f, f.runConsumer)
	})
}

func testKilledConsumers(f *fixture, runConsumer func(maxAttempts, killAfter int) (process, error)) {
	q := f.open(&queue.Options{Shards: 3})
	items := len(f.enqueue(q, size(50, 120)))
	lastDue := time.Now()
	for i, kind := range []string{
		"crashes twice", "hangs", "fails", "fails", "is rewritten", "is rewritten", "has a successor", "has a successor", "plain", "plain",
	} {
		lastDue = time.Now().Add(time.Duration(i) * 200 * time.Millisecond)
		if kind != "crashes twice" {
			must(q.Enqueue(f.ctx, fields{"kind": kind, "due": lastDue}, queue.At(lastDue), queue.Key(fmt.Sprint(i))))
			items++
		}
		must(q.Enqueue(f.ctx, fields{"kind": kind}))
		items++
	}
	items += 4 // successors
	f.srv.Inject(firestoretest.Delay(4 * time.Millisecond))
	f.srv.Inject(firestoretest.LoseReply().On(firestoretest.Commit).Chance(0.15))
	f.srv.Inject(firestoretest.Reject(codes.Unavailable).Chance(0.05))
	f.srv.Inject(firestoretest.Reject(codes.Aborted).On(firestoretest.Commit).Chance(0.05))
	f.srv.Inject(firestoretest.Cut(2).On(firestoretest.RunQuery, firestoretest.BatchGetDocuments).Chance(0.1))

	var kills, crashes atomic.Int32
	var hosts sync.WaitGroup
	for host := range uint64(2) {
		random := rand.New(rand.NewPCG(1, host))
		hosts.Go(func() {
			for {
				allDue := time.Now().After(lastDue) // or else Drain may leave some
				killAfter := size(8, 15) + random.IntN(size(12, 25))
				if int(kills.Load()) >= size(4, 20) {
					killAfter = 0 // so that the test ends on a slow machine too
				}
				p, err := runConsumer(1000, killAfter)
				switch {
				case err != nil:
					f.Error(err)
					return
				case p.killed:
					kills.Add(1)
				case p.crashed:
					crashes.Add(1)
				case allDue:
					return
				}
			}
		})
	}
	hosts.Wait()
	f.srv.Heal()

	if kills.Load() < 1 || kills.Load()+crashes.Load() < 3 {
		f.Errorf("only %d consumers were killed, and %d crashed", kills.Load(), crashes.Load())
	}
	f.wantTotal(items)
	f.wantDocs("done", items)
	for _, doc := range f.docs("done") {
		done := doc.Data()
		due, _ := done["due"].(time.Time)
		if done["times"] != int64(1) || done["read"].(time.Time).Before(due) || done["kind"] == "is rewritten" && done["v"] != "new" {
			f.Errorf("an item ended as %v", done)
		}
	}
	for _, group := range []string{"jobs", "jobs_queue_waits", "jobs_dead"} {
		if left, err := f.client.CollectionGroup(group).Documents(f.ctx).GetAll(); err != nil || len(left) > 0 {
			f.Errorf("%s holds %d documents, error %v", group, len(left), err)
		}
	}
}
