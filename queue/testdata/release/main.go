// Command release is a user of release 0.1.0. The tests build it inside that
// release's source, and run it beside today's code.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/queue"
)

// main consumes the queue of the project in its argument, until its input ends.
func main() {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		cancel()
	}()
	client, err := firestorex.NewClient(ctx, os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	q, err := queue.Open(client, client.Collection("jobs"), &queue.Options{
		Shards: 2, Workers: 2, FetchAhead: 8, Lease: 3 * time.Second, MaxPoll: 100 * time.Millisecond,
		Backoff: func(int) time.Duration { return time.Hour },
	})
	if err != nil {
		log.Fatal(err)
	}
	_, err = q.Run(ctx, func(_ context.Context, item *queue.Item) error {
		switch item.Data()["kind"] {
		case "fails":
			return errors.New("broken")
		case "snoozes":
			return queue.Snooze(time.Hour)
		case "is rejected":
			return queue.Reject(errors.New("broken"))
		}
		time.Sleep(20 * time.Millisecond)
		done := map[string]any{"times": firestore.Increment(1), "by": "0.1.0"}
		return item.Set(client.Collection("done").Doc(item.Ref.ID), done, firestore.MergeAll)
	})
	if err != nil {
		fmt.Println(err)
	}
}
