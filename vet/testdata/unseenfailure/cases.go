package unseenfailure

import (
	"context"
	"errors"
	"log"

	"cloud.google.com/go/firestore"
	"github.com/firestorex/firestorex"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

type doc struct{ N int }

func unread(w *firestore.BulkWriter, ref *firestore.DocumentRef) int {
	w.Delete(ref)                                // want `nothing reads this BulkWriter job's result.*Results`
	if _, err := w.Set(ref, doc{}); err != nil { // want `nothing reads`
		return 0
	}
	var counted []*firestore.BulkWriterJob
	job, _ := w.Create(ref, doc{}) // want `nothing reads`
	counted = append(counted, job)
	return len(counted)
}

func read(w *firestore.BulkWriter, ref *firestore.DocumentRef) (*firestore.BulkWriterJob, error) {
	var jobs []*firestore.BulkWriterJob
	job, _ := w.Create(ref, doc{})
	jobs = append(jobs, job)
	for _, job := range jobs {
		job.Results()
	}
	return w.Delete(ref)
}

func repeated(ctx context.Context, c *firestorex.Client, ref *firestore.DocumentRef, updates []firestore.Update) (err error) {
	for range 3 {
		if _, err = ref.Update(ctx, updates); err == nil { // want `repeats a failed write.*ErrOutcomeUnknown`
			break
		}
		log.Print(err)
	}
	for err != nil {
		_, _, err = ref.Parent.Add(ctx, doc{}) // want `repeats a failed write`
	}
	for attempt := 0; attempt < 3; attempt++ {
		err := c.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error { // want `repeats a failed write`
			err := tx.Update(ref, updates)
			return err
		})
		if err != nil {
			continue
		}
		break
	}
	for {
		_, err := ref.Update(ctx, updates) // want `repeats a failed write`
		if err == nil || status.Code(err) != codes.DeadlineExceeded {
			return err
		}
	}
}

func notRepeatedBlindly(ctx context.Context, ref *firestore.DocumentRef, refs []*firestore.DocumentRef, updates []firestore.Update) {
	for range 3 {
		_, err := ref.Update(ctx, updates)
		if err == nil || errors.Is(err, firestorex.ErrOutcomeUnknown) {
			break
		}
	}
	for range 3 {
		_, err := ref.Update(ctx, updates)
		if err == nil || status.Code(err) != codes.Aborted {
			break
		}
	}
	for _, candidate := range refs {
		if _, err := candidate.Create(ctx, doc{}); err == nil {
			break
		}
	}
	for range 3 {
		if _, err := ref.Get(ctx); err == nil {
			break
		}
	}
	for range 3 {
		if _, err := ref.Update(ctx, updates); err != nil {
			continue
		}
		log.Print("heartbeat")
	}
}
