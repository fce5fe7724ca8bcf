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
	if err := flag.Set("test.parallel", "40"); err != nil {
		log.Fatal(err)
	}
	if os.Getenv("FIRESTORE_EMULATOR_HOST") != "" {
		m.Run() // the SDK then dials a connection that it never closes
		return
	}
	goleak.VerifyTestMain(m)
}

// consumerMain drains the queue, and prints a line for each call of its handler.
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
	q, err := queue.Open(client, client.Collection("jobs"), &queue.Options{
		Workers: 4, FetchAhead: 8, Lease: 500 * time.Millisecond, MaxAttempts: 1000, Backoff: noWait,
	})
	if err != nil {
		return err
	}
	_, err = q.Drain(ctx, func(_ context.Context, item *queue.Item) error {
		fmt.Println(item.Ref.ID)
		time.Sleep(rand.N(5 * time.Millisecond))
		err := errors.Join(count(client, item), item.Set(client.Collection("done").Doc(item.Ref.ID), fields{"times": firestore.Increment(1)}, firestore.MergeAll))
		if rand.N(10) == 0 {
			return errBroken
		}
		return err
	})
	return err
}

// runConsumer starts a consumer process, and kills it once its handler has been
// called so many times. It reports whether the process finished first.
func (f *fixture) runConsumer(calls int) (finished bool, err error) {
	self, err := os.Executable()
	if err != nil {
		return false, err
	}
	cmd := exec.CommandContext(f.ctx, self)
	cmd.Env = append(os.Environ(), consumerVariable+"="+f.srv.ProjectID(), "FIRESTORE_EMULATOR_HOST="+f.srv.Addr())
	var stderr strings.Builder
	cmd.Stderr = &stderr
	_, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return false, err
	}
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if calls--; calls == 0 {
			err := cmd.Process.Kill()
			_ = cmd.Wait() // reports the kill
			return false, err
		}
	}
	if err := cmd.Wait(); err != nil {
		return false, fmt.Errorf("%w: %s", err, &stderr)
	}
	return true, nil
}

func TestKilledConsumersLoseNothingAndRepeatNoWrite(t *testing.T) {
	f := setup(t)
	const items = 300
	f.enqueue(f.open(&queue.Options{Shards: 3}), items)
	f.srv.Inject(firestoretest.Delay(4 * time.Millisecond))
	f.srv.Inject(firestoretest.LoseReply().On(firestoretest.Commit).Chance(0.15))
	f.srv.Inject(firestoretest.Reject(codes.Unavailable).Chance(0.05))
	f.srv.Inject(firestoretest.Reject(codes.Aborted).On(firestoretest.Commit).Chance(0.05))
	f.srv.Inject(firestoretest.Cut(2).On(firestoretest.RunQuery, firestoretest.BatchGetDocuments).Chance(0.1))

	var kills atomic.Int32
	var hosts sync.WaitGroup
	for host := range uint64(2) {
		random := rand.New(rand.NewPCG(1, host))
		hosts.Go(func() {
			for {
				finished, err := f.runConsumer(20 + random.IntN(50))
				if err != nil {
					t.Error(err)
				}
				if finished || err != nil {
					return
				}
				kills.Add(1)
			}
		})
	}
	hosts.Wait()
	f.srv.Heal()

	if kills.Load() < 3 {
		t.Errorf("only %d consumers were killed", kills.Load())
	}
	f.wantTotal(items)
	f.wantDocs("done", items)
	for _, doc := range f.docs("done") {
		if times := doc.Data()["times"]; times != int64(1) {
			t.Errorf("the write of %s applied %v times", doc.Ref.ID, times)
		}
	}
	for _, group := range []string{"jobs", "jobs_queue_waits", "jobs_dead"} {
		if left, err := f.client.CollectionGroup(group).Documents(f.ctx).GetAll(); err != nil || len(left) > 0 {
			t.Errorf("%s holds %d documents, error %v", group, len(left), err)
		}
	}
}
