package main

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/firestorex/firestorex/queue"
)

// queueWithDeadLetters returns a queue with options that the command does not know.
func (r rig) queueWithDeadLetters(n int) *queue.Queue {
	r.Helper()
	q, err := queue.Open(r.client, r.client.Collection("jobs"), &queue.Options{OrderBy: "since", Shards: 2})
	r.must(nil, err)
	for i := range n {
		r.must(q.Enqueue(r.Context(), map[string]any{"number": i, hostile: hostile}))
	}
	r.must(q.Drain(r.Context(), func(context.Context, *queue.Item) error { return queue.Reject(errors.New("bounced" + hostile)) }))
	return q
}

func TestQueueStatusOnlyReads(t *testing.T) {
	r := newRig(t)
	q := r.queueWithDeadLetters(3)
	for range 2 {
		r.must(q.Enqueue(r.Context(), map[string]any{}))
	}
	r.must(q.Enqueue(r.Context(), map[string]any{}, queue.At(time.Now().Add(time.Hour))))
	r.srv.Advance(time.Minute)
	usage := r.srv.Measure(func() {
		r.run(0, "", "queue status jobs").says("Ready 2 Scheduled 1 Dead 3", "Paused false", "SHARD READY")
		if got := decode[queueStatus](r.run(0, "", "queue status jobs --json")); got.Ready != 2 || got.Scheduled != 1 || got.Dead != 3 || got.OldestAgeSeconds < 60 || len(got.Shards) == 0 {
			t.Errorf("got %+v", got)
		}
		r.run(0, "", "queue status jbos").says("Is the name right?")
		for _, line := range []string{"pause jbos", "dead list jbos", "dead requeue jbos --all", "dead discard jbos --all"} {
			r.run(exitFailure, "", "queue "+line).says("no queue is stored at jbos")
		}
		r.run(exitFailure, "", "queue status jobs/1").says("path of a document")
	})
	if usage.Writes+usage.Deletes > 0 {
		t.Errorf("looking cost %+v", usage)
	}

	r.run(0, "", "queue pause jobs").says("Paused jobs")
	r.run(0, "", "queue status jobs").says("Paused true")
	r.run(0, "", "queue resume jobs").says("Resumed jobs")
	r.run(0, "", "queue status jobs").says("Paused false")
}

func TestQueueThatNoConsumerHasSeenIsCountedWhole(t *testing.T) {
	r := newRig(t)
	q, err := queue.Open(r.client, r.client.Collection("jobs"), &queue.Options{OrderBy: "since", Shards: 4})
	r.must(nil, err)
	for range 20 {
		r.must(q.Enqueue(r.Context(), map[string]any{}))
	}
	r.run(0, "", "queue status jobs").says("Ready 20 Scheduled 0")
}

func TestDeadLettersAreShownRequeuedAndDiscarded(t *testing.T) {
	r := newRig(t)
	q := r.queueWithDeadLetters(5)
	r.run(0, "", "queue dead list jobs --limit 2").says(`bounced\x1b[2J`, "more than these 2")
	letters := decode[[]deadLetter](r.run(0, "", "queue dead list jobs --json"))
	if len(letters) != 5 || letters[0].Error != "bounced"+hostile {
		t.Fatalf("got %+v", letters)
	}
	first, second := letters[0].ID, letters[1].ID
	r.run(0, "", "queue dead show jobs "+first).says("Attempts 1", `number {"integerValue":`)
	if shown := decode[deadLetter](r.run(0, "", "queue dead show jobs --json "+first)); shown.Fields[hostile] == nil {
		t.Errorf("got %+v", shown)
	}

	r.run(exitFailure, "", "queue dead discard jobs --yes "+first+" typo").says("nothing was changed", "typo")
	r.run(exitFailure, "n\n", "queue dead discard jobs --all").says("discard 5 dead letters of jobs in project " + r.srv.ProjectID())
	r.run(0, "y\n", "queue dead discard jobs "+first+" "+first).says("Discarded 1 dead letter")

	r.must(r.client.Doc(letters[1].Item).Set(r.Context(), map[string]any{"since": 1}))
	r.run(exitFailure, "", "queue dead requeue jobs --all").says("Requeued 3 dead letters", second, "failed for 1 of 4")
	stats, err := q.Drain(r.Context(), func(context.Context, *queue.Item) error { return nil })
	if err != nil || stats.Handled != 4 {
		t.Errorf("got %+v, %v", stats, err)
	}
	r.run(0, "", "queue dead requeue jobs --json "+second).says(`{"requeued":1}`)
	r.run(0, "", "queue dead list jobs --json").says("[]")
}

func TestDeleteNamesAndDeletesAllOfAQueue(t *testing.T) {
	r := newRig(t)
	q := r.queueWithDeadLetters(3)
	r.must(q.Enqueue(r.Context(), map[string]any{}, queue.Key("a"), queue.At(time.Now().Add(time.Hour))))
	waiting, err := q.Enqueue(r.Context(), map[string]any{}, queue.Key("b"), queue.At(time.Now().Add(time.Hour)))
	r.must(nil, errors.Join(err, q.Pause(r.Context())))
	r.store("", "jobs_dead/ours", "mail/a", "mail_queue/1", "mail_dead/a")

	r.run(0, "y\n", "delete jobs/"+waiting.ID).says("1 at and under jobs_queue_waits/"+waiting.ID, "Deleted 2 documents")
	plan := decode[dryRunResult](r.run(0, "", "delete jobs --dry-run --json"))
	r.run(exitFailure, "n\n", "delete jobs").says("1 at and under jobs,", "3 at and under jobs_dead,", "at and under jobs_queue,", "1 at and under jobs_queue_waits)")
	if done := decode[deleteResult](r.run(0, "y\n", "delete jobs --json")); done.Deleted != plan.Documents || len(plan.Paths) != 4 {
		t.Errorf("got %+v after %+v", done, plan)
	}
	r.run(0, "y\n", "delete mail").says("delete 1 document at and under mail in")
	r.run(0, "", "export --all").says("Exported 3 documents", "jobs_dead/ours", "mail_queue/1", "mail_dead/a")
}
