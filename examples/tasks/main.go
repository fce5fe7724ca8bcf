// The command line: it adds each argument as a task, and lists those not done.

package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/firestorex/firestorex"
)

func main() {
	if err := run(os.Getenv("GOOGLE_CLOUD_PROJECT"), os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(projectID string, titles []string) error {
	client, err := firestorex.NewClient(context.Background(), projectID)
	if err != nil {
		return err
	}
	defer client.Close()
	store, err := NewStore(client)
	if err != nil {
		return err
	}

	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	for _, title := range titles {
		if _, err := store.Add(ctx, title); err != nil {
			return err
		}
	}
	tasks, err := store.Unfinished(ctx)
	for _, task := range tasks {
		fmt.Println("-", task.Title)
	}
	return err
}
