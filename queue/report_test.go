package queue_test

import (
	"context"
	"log"
	"os"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/queue"
)

// logLines passes on each line that is logged, if there is room for it.
type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	select {
	case l <- string(line):
	default:
	}
	return len(line), nil
}

// It changes the default logger, so it does not run in parallel.
func TestRunWithoutOnErrorLogsDocumentsWithoutTheOrderField(t *testing.T) {
	lines := make(logLines, 1)
	log.SetOutput(lines)
	defer log.SetOutput(os.Stderr)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	client := firestoretest.New(t).Client(t)
	q, err := queue.Open(client, client.Collection("jobs"), nil)
	if _, setErr := client.Doc("jobs/stray").Set(ctx, map[string]any{}); err != nil || setErr != nil {
		t.Fatal(err, setErr)
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_, _ = q.Run(ctx, func(context.Context, *queue.Item) error { return nil })
	}()
	select {
	case line := <-lines:
		if !strings.Contains(line, "lack the order field") {
			t.Errorf("logged %q", line)
		}
	case <-ended:
		t.Error("nothing was logged")
	}
	cancel()
	<-ended
}

func TestARefusedAttachedWriteIsReportedWithoutItsID(t *testing.T) {
	t.Parallel()
	client := firestoretest.New(t).Client(t)
	failures := make(chan error, 10)
	q, err := queue.Open(client, client.Collection("jobs"), &queue.Options{MaxAttempts: 1, OnError: func(err error) { failures <- err }})
	if err != nil {
		t.Fatal(err)
	}
	must(client.Doc("users/secret-2").Set(t.Context(), fields{}))
	for _, exists := range []bool{false, true} {
		must(q.Enqueue(t.Context(), fields{"exists": exists}))
	}
	stats, err := q.Drain(t.Context(), func(_ context.Context, item *queue.Item) error {
		if item.Data()["exists"] == true {
			return item.Create(client.Doc("users/secret-2"), fields{})
		}
		return item.Update(client.Doc("users/secret"), []firestore.Update{{Path: "n", Value: 1}})
	})
	if err != nil || stats.Dead != 2 {
		t.Fatalf("Drain gave %+v, %v", stats, err)
	}
	for range 2 {
		if text := (<-failures).Error(); strings.Contains(text, "secret") || !strings.Contains(text, "users/...") {
			t.Errorf("OnError heard %q", text)
		}
	}
}
