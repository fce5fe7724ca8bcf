package queue_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/queue"
)

// must keeps the examples short.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Any collection whose documents have a "created" field is a queue.
func ExampleQueue_Drain() {
	ctx := context.Background()
	srv := must(firestoretest.Start(nil))
	defer srv.Close()
	client := must(firestorex.NewClient(ctx, srv.ProjectID(), srv.ClientOptions()...))
	defer client.Close()
	for i, to := range []string{"ada", "grace", "edsger"} {
		must(client.Collection("mail").NewDoc().Create(ctx, map[string]any{"to": to, "created": i}))
	}

	q, err := queue.Open(client, client.Collection("mail"), &queue.Options{Workers: 1})
	if err != nil {
		panic(err)
	}
	stats, err := q.Drain(ctx, func(_ context.Context, item *queue.Item) error {
		fmt.Println("sending to", item.Data()["to"])
		return nil
	})
	fmt.Println(stats.Handled, err)
	// Output:
	// sending to ada
	// sending to grace
	// sending to edsger
	// 3 <nil>
}

// An order and its job are stored together. So are the job's effect and its deletion.
func ExampleQueue_EnqueueTx() {
	ctx := context.Background()
	srv := must(firestoretest.Start(nil))
	defer srv.Close()
	client := must(firestorex.NewClient(ctx, srv.ProjectID(), srv.ClientOptions()...))
	defer client.Close()
	q := must(queue.Open(client, client.Collection("jobs"), &queue.Options{Shards: 4}))
	order := client.Doc("orders/o1")

	type job struct {
		Order *firestore.DocumentRef `firestore:"order"`
	}
	err := client.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error {
		if _, err := q.EnqueueTx(tx, job{Order: order}); err != nil {
			return err
		}
		return tx.Create(order, map[string]any{"status": "placed"})
	})
	if err != nil {
		panic(err)
	}

	ship := func(_ context.Context, item *queue.Item) error {
		var j job
		if err := item.DataTo(&j); err != nil {
			return queue.Reject(err)
		}
		return item.Update(j.Order, []firestore.Update{{Path: "status", Value: "shipped"}})
	}
	must(q.Drain(ctx, ship))
	fmt.Println(must(order.Get(ctx)).Data())
	// Output: map[status:shipped]
}

func ExampleQueue_Run() {
	ctx, stop := context.WithCancel(context.Background()) // in a service, signal.NotifyContext
	defer stop()
	srv := must(firestoretest.Start(nil))
	defer srv.Close()
	client := must(firestorex.NewClient(ctx, srv.ProjectID(), srv.ClientOptions()...))
	defer client.Close()
	q := must(queue.Open(client, client.Collection("jobs"), nil))
	must(q.Enqueue(ctx, map[string]any{"report": "weekly"}))

	ready := false
	stats, err := q.Run(ctx, func(_ context.Context, item *queue.Item) error {
		if !ready {
			ready = true
			return queue.Snooze(10 * time.Millisecond)
		}
		stop() // the item in hand is still finished
		fmt.Println("built the", item.Data()["report"], "report")
		return nil
	})
	fmt.Println(stats.Snoozed, stats.Handled, err)
	// Output:
	// built the weekly report
	// 1 1 <nil>
}

func ExampleQueue_DeadLetters() {
	ctx := context.Background()
	srv := must(firestoretest.Start(nil))
	defer srv.Close()
	client := must(firestorex.NewClient(ctx, srv.ProjectID(), srv.ClientOptions()...))
	defer client.Close()
	q := must(queue.Open(client, client.Collection("mail"), &queue.Options{MaxAttempts: 2}))
	must(q.Enqueue(ctx, map[string]any{"to": "ada"}))
	must(q.Drain(ctx, func(context.Context, *queue.Item) error { return errors.New("mailbox full") }))

	for letter, err := range q.DeadLetters(ctx) {
		if err != nil {
			panic(err)
		}
		fmt.Println(letter.Item.Data()["to"], letter.Attempts, letter.Error)
		if err := q.Requeue(ctx, letter.ID); err != nil {
			panic(err)
		}
	}

	stats := must(q.Drain(ctx, func(context.Context, *queue.Item) error { return nil }))
	fmt.Println(stats.Handled)
	// Output:
	// ada 2 mailbox full
	// 1
}

type Reminder struct {
	To string `firestore:"to"`
}

// Jobs and their handler can have a Go type.
func ExampleOpenTyped() {
	ctx, stop := context.WithCancel(context.Background()) // in a service, signal.NotifyContext
	defer stop()
	srv := must(firestoretest.Start(nil))
	defer srv.Close()
	client := must(firestorex.NewClient(ctx, srv.ProjectID(), srv.ClientOptions()...))
	defer client.Close()
	send := func(_ context.Context, to string) error {
		defer stop()
		_, err := fmt.Println("reminding", to)
		return err
	}

	reminders, err := queue.OpenTyped[Reminder](client, client.Collection("reminders"), nil)
	if err != nil {
		panic(err)
	}
	if _, err := reminders.Enqueue(ctx, Reminder{To: "ada"}); err != nil {
		panic(err)
	}
	stats, err := reminders.Run(ctx, func(ctx context.Context, job *queue.Job[Reminder]) error {
		return send(ctx, job.Value.To)
	})
	fmt.Println(stats.Handled, err)
	// Output:
	// reminding ada
	// 1 <nil>
}

func ExampleKey() {
	ctx := context.Background()
	srv := must(firestoretest.Start(nil))
	defer srv.Close()
	client := must(firestorex.NewClient(ctx, srv.ProjectID(), srv.ClientOptions()...))
	defer client.Close()
	reminders := must(queue.OpenTyped[Reminder](client, client.Collection("reminders"), nil))
	tomorrow := time.Now().Add(24 * time.Hour)
	must(reminders.Enqueue(ctx, Reminder{To: "ada"}, queue.At(time.Now().Add(time.Hour)), queue.Key("cart/ada")))

	_, err := reminders.Enqueue(ctx, Reminder{To: "ada"}, queue.At(tomorrow), queue.Key("cart/ada"))
	if errors.Is(err, queue.ErrDuplicate) {
		err = reminders.Reschedule(ctx, "cart/ada", tomorrow)
	}
	fmt.Println(err, must(reminders.Status(ctx)).Scheduled)
	fmt.Println(reminders.Cancel(ctx, "cart/ada"), must(reminders.Status(ctx)).Scheduled)
	// Output:
	// <nil> 1
	// <nil> 0
}

func ExampleQueue_Status() {
	ctx := context.Background()
	srv := must(firestoretest.Start(nil))
	defer srv.Close()
	client := must(firestorex.NewClient(ctx, srv.ProjectID(), srv.ClientOptions()...))
	defer client.Close()
	q := must(queue.Open(client, client.Collection("mail"), nil))
	must(q.Enqueue(ctx, map[string]any{"to": "ada"}))

	status, err := q.Status(ctx)
	if err != nil {
		panic(err)
	}
	fmt.Println(status.Ready, "ready,", status.Scheduled, "scheduled,", status.Dead, "dead")
	// Output: 1 ready, 0 scheduled, 0 dead
}
