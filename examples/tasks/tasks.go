// Tasks is the program that docs/getting-started.md builds.
package main

import (
	"context"
	"errors"
	"time"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex"
)

// A Task is one document of the collection "tasks".
type Task struct {
	ID      string    `firestorex:"id"` // filled in from the document's name
	Title   string    `firestore:"title"`
	Done    bool      `firestore:"done"`
	Created time.Time `firestore:"created,serverTimestamp"`
}

// ErrAlreadyDone is returned for a task that was finished before.
var ErrAlreadyDone = errors.New("the task is already done")

// A Store keeps tasks. It is safe for concurrent use.
type Store struct{ tasks *firestorex.Repo[Task] }

// NewStore sends no request. It fails if a Task could not be stored whole.
func NewStore(client *firestorex.Client) (*Store, error) {
	tasks, err := firestorex.NewRepo[Task](client, "tasks")
	if err != nil {
		return nil, err
	}
	return &Store{tasks}, nil
}

// Add stores a task under a new ID.
func (s *Store) Add(ctx context.Context, title string) (Task, error) {
	doc, err := s.tasks.Add(ctx, Task{Title: title})
	return doc.Data, err
}

// Finish marks a task as done. If several callers race, one of them succeeds.
func (s *Store) Finish(ctx context.Context, id string) error {
	_, err := s.tasks.Mutate(ctx, id, func(task *Task) error {
		if task.Done {
			return ErrAlreadyDone
		}
		task.Done = true
		return nil
	})
	return err
}

// Unfinished returns the 100 oldest tasks that are not done.
func (s *Store) Unfinished(ctx context.Context) ([]Task, error) {
	docs, err := s.tasks.Where("done", "==", false).OrderBy("created", firestore.Asc).Limit(100).List(ctx)
	return firestorex.DataOf(docs), err
}
