package recipes

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/queue"
)

func TestOutboxConfirmsARepeatedOrderOnce(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), firestoretest.New(t)
	var calls atomic.Int32
	shop := must(NewShop(server.Client(t), func(context.Context, string) error {
		if calls.Add(1) == 1 {
			return errors.New("the mail server is down")
		}
		return nil
	}))
	order := Order{ID: "k3Xb", Customer: "ada", Cents: 500}
	server.Inject(firestoretest.LoseReply().On(firestoretest.Commit).Times(1))
	if err := shop.Place(ctx, order); err != nil && !errors.Is(err, firestorex.ErrOutcomeUnknown) {
		t.Fatal(err)
	}
	if err := shop.Place(ctx, order); err != nil {
		t.Fatal(err)
	}
	if stats, err := shop.outbox.Drain(ctx, shop.confirm); err != nil || stats.Handled != 1 || calls.Load() != 2 {
		t.Errorf("Drain = %+v, %v after %d calls; want one job, sent at its second attempt", stats, err, calls.Load())
	}
	if !must(shop.orders.Get(ctx, order.ID)).Data.Confirmed {
		t.Error("the order is not confirmed")
	}
}

func TestDigestRecursUntilCancelled(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), firestoretest.New(t)
	client := server.Client(t)
	digests := must(queue.OpenTyped[Digest](client, client.Collection("digests"), nil))
	handler := Daily(digests, func(context.Context, Digest) error { return nil })
	after := func(d time.Duration, want int) {
		t.Helper()
		server.Advance(d)
		if stats, err := digests.Drain(ctx, handler); err != nil || stats.Handled != want {
			t.Fatalf("Drain = %+v, %v; want %d handled", stats, err, want)
		}
	}
	for range 2 {
		if err := Subscribe(ctx, digests, "ada", time.Now().Add(time.Hour)); err != nil {
			t.Fatal(err)
		}
	}
	after(0, 0)
	after(2*time.Hour, 1)
	after(12*time.Hour, 0)
	after(12*time.Hour, 1)
	if err := digests.Cancel(ctx, "ada"); err != nil {
		t.Fatal(err)
	}
	after(48*time.Hour, 0)
}

func TestSIGTERMLetsARequestAndAJobFinish(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no SIGTERM to send")
	}
	t.Parallel()
	started, stopping := make(chan struct{}, 2), make(chan struct{})
	hold := func() {
		started <- struct{}{}
		<-stopping
	}
	shop := must(NewShop(firestoretest.New(t).Client(t), func(ctx context.Context, _ string) error {
		hold()
		return ctx.Err()
	}))
	if err := shop.Place(t.Context(), Order{ID: "k3Xb"}); err != nil {
		t.Fatal(err)
	}
	routes := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		hold()
		if _, hasDeadline := r.Context().Deadline(); !hasDeadline || r.Context().Err() != nil {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	served := make(chan error)
	go func() {
		served <- Serve(listener, routes, func(ctx context.Context) error {
			context.AfterFunc(ctx, func() { close(stopping) })
			return shop.Work(ctx)
		})
	}()
	go func() {
		<-started
		<-started
		if err := must(os.FindProcess(os.Getpid())).Signal(syscall.SIGTERM); err != nil {
			t.Error(err)
		}
	}()

	reply, err := http.Get("http://" + listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	if err := <-served; err != nil || reply.StatusCode != http.StatusOK {
		t.Errorf("Serve = %v, and the request got %s", err, reply.Status)
	}
	if !must(shop.orders.Get(t.Context(), "k3Xb")).Data.Confirmed {
		t.Error("the job that was running was not committed")
	}
}

func TestARepeatedEventCountsOnce(t *testing.T) {
	t.Parallel()
	ctx, client := t.Context(), firestoretest.New(t).Client(t)
	customers := must(firestorex.NewRepo[Customer](client, "customers"))
	for _, id := range []string{"k3Xb", "Qm7a", "k3Xb"} {
		order := must(proto.Marshal(&firestorepb.Document{
			Name: client.Doc("orders/" + id).Path,
			Fields: map[string]*firestorepb.Value{
				"customer": {ValueType: &firestorepb.Value_StringValue{StringValue: "ada"}},
				"cents":    {ValueType: &firestorepb.Value_IntegerValue{IntegerValue: 500}},
			},
		}))
		// google.events.cloud.firestore.v1.DocumentEventData has "Document value = 1".
		payload := protowire.AppendBytes(protowire.AppendTag(nil, 1, protowire.BytesType), order)
		if err := OnOrderCreated(ctx, client, customers, payload); err != nil {
			t.Fatal(err)
		}
	}
	if spent := must(customers.Get(ctx, "ada")).Data.Spent; spent != 1000 {
		t.Errorf("two orders of 500 came to %d", spent)
	}
	if err := OnOrderCreated(ctx, client, customers, nil); err == nil {
		t.Error("an event with no document was accepted")
	}
}

func TestAddIndexesWritesTheQueuesEntries(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "firestore.indexes.json")
	if err := must(NewShop(firestoretest.New(t).Client(t), nil)).AddIndexes(path); err != nil {
		t.Fatal(err)
	}
	if text := string(must(os.ReadFile(path))); !strings.Contains(text, `"outbox"`) {
		t.Errorf("the file does not name the queue:\n%s", text)
	}
}
