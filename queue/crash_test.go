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
	// The tests mostly wait for leases and backoffs, so more can run than there are cores.
	if err := flag.Set("test.parallel", "24"); err != nil {
		log.Fatal(err)
	}
	debug.SetGCPercent(200) // each test has a server of its own, and they make much garbage
	if os.Getenv("FIRESTORE_EMULATOR_HOST") != "" {
		m.Run() // the SDK then dials a connection that it never closes
		return
	}
	goleak.VerifyTestMain(m)
}

// consumerMain drains the queue, and prints a line for each call of its handler. An
// item's "kind" says what the handler does with it.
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
	opts := &queue.Options{Workers: 4, FetchAhead: 8, Lease: 500 * time.Millisecond, Timeout: time.Second, Backoff: noWait}
	if opts.MaxAttempts, err = strconv.Atoi(os.Args[1]); err != nil {
		return err
	}
	q, err := queue.Open(client, client.Collection("jobs"), opts)
	if err != nil {
		return err
	}
	_, err = q.Drain(ctx, func(ctx context.Context, item *queue.Item) error {
		fmt.Println(item.Ref.ID)
		time.Sleep(rand.N(5 * time.Millisecond))
		data := item.Data()
		switch data["kind"] {
		case "crashes":
			os.Exit(crashCode)
		case "crashes twice":
			if item.Attempt <= 2 {
				os.Exit(crashCode)
			}
		case "hangs":
			if item.Attempt == 1 {
				select {}
			}
		case "fails":
			if item.Attempt <= 2 {
				return errBroken
			}
		case "is rewritten":
			if data["v"] == nil {
				_, err := item.Ref.Update(ctx, []firestore.Update{{Path: "v", Value: "new"}})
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

// A process is one run of a consumer in a process of its own.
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
	f := setup(t)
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
				p, err := f.runConsumer(1000, killAfter)
				switch {
				case err != nil:
					t.Error(err)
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
		t.Errorf("only %d consumers were killed, and %d crashed", kills.Load(), crashes.Load())
	}
	f.wantTotal(items)
	f.wantDocs("done", items)
	for _, doc := range f.docs("done") {
		done := doc.Data()
		due, _ := done["due"].(time.Time)
		if done["times"] != int64(1) || done["read"].(time.Time).Before(due) || done["kind"] == "is rewritten" && done["v"] != "new" {
			t.Errorf("an item ended as %v", done)
		}
	}
	for _, group := range []string{"jobs", "jobs_queue_waits", "jobs_dead"} {
		if left, err := f.client.CollectionGroup(group).Documents(f.ctx).GetAll(); err != nil || len(left) > 0 {
			t.Errorf("%s holds %d documents, error %v", group, len(left), err)
		}
	}
}
