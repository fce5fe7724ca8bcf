package recipes

import (
	"context"
	"errors"
	"time"

	"github.com/firestorex/firestorex/queue"
)

// A Digest is the job of sending one user a summary.
type Digest struct {
	UserID string    `firestore:"user"`
	Due    time.Time `firestore:"due"`
}

// Subscribe schedules a user's first digest. If one is scheduled, it does nothing.
func Subscribe(ctx context.Context, digests *queue.Typed[Digest], userID string, first time.Time) error {
	_, err := digests.Enqueue(ctx, Digest{UserID: userID, Due: first}, queue.At(first), queue.Key(userID))
	if errors.Is(err, queue.ErrDuplicate) {
		return nil
	}
	return err
}

// Daily returns a handler that sends a digest, and schedules the next for a day later.
func Daily(digests *queue.Typed[Digest], send func(context.Context, Digest) error) func(context.Context, *queue.Job[Digest]) error {
	return func(ctx context.Context, job *queue.Job[Digest]) error {
		if err := send(ctx, job.Value); err != nil {
			return err
		}
		next := Digest{UserID: job.Value.UserID, Due: job.Value.Due.Add(24 * time.Hour)}
		return digests.EnqueueWith(job.Item, next, queue.At(next.Due), queue.Key(next.UserID))
	}
}
