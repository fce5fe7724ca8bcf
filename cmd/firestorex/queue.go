package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/firestorex/firestorex/queue"
)

type queueCommands struct {
	Status queueStatusCommand `cmd:"" help:"Show the backlog, its age and who holds each shard."`
	Pause  queuePauseCommand  `cmd:"" help:"Stop every consumer from starting jobs."`
	Resume queueResumeCommand `cmd:"" help:"End a pause."`
	Dead   deadLetterCommands `cmd:"" help:"Deal with dead letters."`
}

// queueArgument is the first argument of every queue command.
type queueArgument struct {
	Collection path `arg:"" help:"The queue's collection."`
}

func (a queueArgument) open(ctx context.Context, s *session) (*queue.Queue, error) {
	if !a.Collection.isCollection() {
		return nil, errors.New("a queue is a collection, and this is the path of a document")
	}
	client, err := s.connect(ctx, rampFlags{})
	if err != nil {
		return nil, err
	}
	return queue.OpenStored(ctx, client, client.Collection(string(a.Collection)))
}

// openExisting refuses a misspelt name, where a command would otherwise seem to have worked.
func (a queueArgument) openExisting(ctx context.Context, s *session) (*queue.Queue, error) {
	q, err := a.open(ctx, s)
	if err != nil {
		return nil, err
	}
	return q, a.checkExists(ctx, s, q)
}

func (a queueArgument) checkExists(ctx context.Context, s *session, q *queue.Queue) error {
	if status, err := q.Status(ctx); err == nil && !status.Exists {
		return fmt.Errorf("no queue is stored at %s in %s", a.Collection, s.target())
	}
	return nil // a queue whose status cannot be read may still need to be paused
}

type queueStatusCommand struct{ queueArgument }

type queueStatus struct {
	Exists           bool          `json:"exists"`
	Paused           bool          `json:"paused"`
	Ready            int64         `json:"ready"`
	Scheduled        int64         `json:"scheduled"`
	Dead             int64         `json:"dead"`
	Unordered        int64         `json:"unordered"`
	OldestAgeSeconds float64       `json:"oldestAgeSeconds"`
	Shards           []shardStatus `json:"shards"`
}

type shardStatus struct {
	Number           int       `json:"number"`
	Ready            int64     `json:"ready"`
	Scheduled        int64     `json:"scheduled"`
	OldestAgeSeconds float64   `json:"oldestAgeSeconds"`
	Holder           string    `json:"holder,omitempty"`
	LeaseExpires     time.Time `json:"leaseExpires,omitzero"`
}

func (c *queueStatusCommand) Run(ctx context.Context, s *session) error {
	q, err := c.open(ctx, s)
	if err != nil {
		return err
	}
	status, err := q.Status(ctx)
	if err != nil {
		return err
	}
	if !status.Exists {
		s.notef("Nothing of a queue is stored at %s in %s. Is the name right?", c.Collection, s.target())
	}
	result := queueStatus{
		Exists: status.Exists, Paused: status.Paused, OldestAgeSeconds: status.OldestAge.Seconds(),
		Ready: status.Ready, Scheduled: status.Scheduled, Dead: status.Dead, Unordered: status.Unordered,
	}
	rows := []row{{"Ready", status.Ready}, {"Scheduled", status.Scheduled}, {"Dead", status.Dead}, {"Oldest", status.OldestAge}, {"Paused", status.Paused}}
	if status.Unordered > 0 {
		rows = append(rows, row{"Unordered", fmt.Sprintf("%d (they lack the order field)", status.Unordered)})
	}
	rows = append(rows, row{}, row{"SHARD", "READY", "SCHEDULED", "OLDEST", "HOLDER", "LEASE ENDS"})
	for _, shard := range status.Shards {
		result.Shards = append(result.Shards, shardStatus{shard.Number, shard.Ready, shard.Scheduled, shard.OldestAge.Seconds(), shard.Holder, shard.LeaseExpires})
		rows = append(rows, row{shard.Number, shard.Ready, shard.Scheduled, shard.OldestAge, cmp.Or(shard.Holder, "-"), shard.LeaseExpires})
	}
	return s.print(result, rows...)
}

type pauseResult struct {
	Paused bool `json:"paused"`
}

type queuePauseCommand struct{ queueArgument }

func (c *queuePauseCommand) Run(ctx context.Context, s *session) error {
	q, err := c.openExisting(ctx, s)
	if err != nil {
		return err
	}
	if err := q.Pause(ctx); err != nil {
		return err
	}
	return s.printf(pauseResult{true}, "Paused %s in %s. Running jobs will finish.", c.Collection, s.target())
}

type queueResumeCommand struct{ queueArgument }

func (c *queueResumeCommand) Run(ctx context.Context, s *session) error {
	q, err := c.openExisting(ctx, s)
	if err != nil {
		return err
	}
	if err := q.Resume(ctx); err != nil {
		return err
	}
	return s.printf(pauseResult{false}, "Resumed %s in %s.", c.Collection, s.target())
}
