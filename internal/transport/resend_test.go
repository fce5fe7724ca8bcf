package transport_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/firestorex/firestorex"
	ft "github.com/firestorex/firestorex/firestoretest"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// setsOne reports whether call stores the number 1, as the write under test does and no rival's.
func setsOne(call ft.Call) bool {
	request, ok := call.Request.(interface{ GetWrites() []*pb.Write })
	return ok && request.GetWrites()[0].GetUpdate().GetFields()["n"].GetIntegerValue() == 1
}

// keepBusy has another client write c/d at an interval, until stop is called.
func (r *rig) keepBusy(every time.Duration) (stop func()) {
	rival := r.srv.Client(r.T).Doc("c/d")
	ctx, cancel := context.WithCancel(r.ctx)
	var writes sync.WaitGroup
	writes.Go(func() {
		for n := int64(10); ctx.Err() == nil; n++ {
			writes.Go(func() { _ = setTo(n)(rival) })
			time.Sleep(every)
		}
	})
	return func() { cancel(); writes.Wait() }
}

// Rivals write twice in each round trip, so a client that read one version after another would fall ever further behind.
func TestWriteToABusyDocumentEndsSoonAfterAnOutage(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		fault    ft.Fault
		attempts int
	}{
		"never arrived": {dropCommit, 3},
		"applied":       {loseCommit, 1},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, firestorex.Config{}, func(r *rig) {
				const outage = 3 * time.Second
				r.set("c/d", 0)
				r.srv.Inject(ft.Delay(20 * time.Millisecond))
				var attempts atomic.Int64
				r.srv.Inject(ft.Stall(0).On(ft.Commit).If(func(call ft.Call) bool {
					if setsOne(call) {
						attempts.Add(1)
					}
					return false
				}))
				r.srv.Inject(tc.fault.If(setsOne))
				r.srv.Inject(ft.Reject(codes.Unavailable).On(ft.BatchGetDocuments).For(outage))
				stop := make(chan func(), 1)
				time.AfterFunc(35*time.Millisecond, func() { stop <- r.keepBusy(10 * time.Millisecond) })
				defer func() { (<-stop)() }()
				start := time.Now()
				r.set("c/d", 1)
				equal(r, "attempts", attempts.Load(), int64(tc.attempts))
				if late := time.Since(start) - outage; late > 4*time.Second { // the last wait alone can be 1.5 s
					r.Fatalf("the write ended %v after the outage", late)
				}
			})
		})
	}
}

// Finding the moment of one deletion takes over ten reads, each after the other.
func TestHistoryWithManyDeletionsIsReadQuickly(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		ref, rival := r.set("c/d", 0), r.srv.Client(r.T).Doc("c/d")
		const roundTrip = 20 * time.Millisecond
		r.srv.Inject(ft.Delay(roundTrip))
		r.srv.Inject(dropCommit.RetryAfter(time.Second).If(setsOne))
		var rivals sync.WaitGroup
		rivals.Go(func() {
			for n := range int64(20) {
				_ = errors.Join(remove(rival), setTo(10+n)(rival))
			}
		})
		start := time.Now()
		r.ok(setTo(1)(ref))
		if roundTrips := (time.Since(start) - time.Second) / roundTrip; roundTrips > 100 {
			r.Errorf("the write took %d round trips", roundTrips)
		}
		rivals.Wait()
		equal(r, "stored", r.stored(ref), 1)
	})
}

// After a long outage the waits between attempts have grown to about a second.
func TestFailedPreconditionOfOursCostsNoWait(t *testing.T) {
	t.Parallel()
	for method, write := range map[ft.Method]func(*rig) error{
		ft.Commit: func(r *rig) error { return setTo(1)(r.c.Doc("bulk/0")) },
		ft.BatchWrite: func(r *rig) error {
			return r.bulk(r.c.BulkWriter(r.ctx), 1, func(w *firestore.BulkWriter, ref *firestore.DocumentRef, _ int) (*firestore.BulkWriterJob, error) {
				return w.Set(ref, record{1})
			})[0]
		},
	} {
		t.Run(string(method), func(t *testing.T) {
			onFakeClock(t, firestorex.Config{}, func(r *rig) {
				ref, rival := r.set("bulk/0", 0), r.srv.Client(r.T).Doc("bulk/0")
				const lost = 8
				var attempts atomic.Int64
				changed := make(chan time.Time, 1)
				r.srv.Inject(ft.Reject(codes.Unavailable).On(method).If(func(call ft.Call) bool {
					if !setsOne(call) {
						return false
					}
					if attempts.Add(1) == lost+1 {
						_ = setTo(2)(rival)
						changed <- time.Now()
					}
					return attempts.Load() <= lost
				}))
				r.ok(write(r))
				equal(r, "waited", time.Since(<-changed) > 100*time.Millisecond, false)
				equal(r, "stored", r.stored(ref), 1)
			})
		})
	}
}

// A rival breaks the precondition of the second attempt. The third loses its connection, and applies after the look.
func TestEachLostAttemptIsFollowedByAPrecondition(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	ref, other := r.set("c/d", 0), r.srv.Client(t).Doc("c/d")
	var attempts atomic.Int64
	r.srv.Inject(ft.Reject(codes.Unavailable).On(ft.Commit).If(func(call ft.Call) bool {
		if !setsOne(call) || call.Request.(*pb.CommitRequest).GetWrites()[0].GetUpdateMask() != nil {
			return false
		}
		attempt := attempts.Add(1)
		switch attempt {
		case 2:
			_ = setTo(5)(other)
		case 4:
			_, _ = other.Set(r.ctx, data{"n": 1}, firestore.MergeAll) // does what the third would
			_ = setTo(2)(other)
		}
		return attempt == 1 || attempt == 3
	}))
	r.ok(setTo(1)(ref))
	equal(r, "stored", r.stored(ref), 2)
}

func TestWriteGetsThroughThoughEveryOtherAttemptIsLostAndARivalPrecedesEach(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		ref, rival := r.set("c/d", 0), r.srv.Client(r.T).Doc("c/d")
		var attempts atomic.Int64
		r.srv.Inject(ft.Reject(codes.Unavailable).On(ft.Commit).If(func(call ft.Call) bool {
			if !setsOne(call) {
				return false
			}
			attempt := attempts.Add(1)
			_ = setTo(10 + attempt)(rival)
			return attempt%2 == 1
		}))
		r.ok(setTo(1)(ref))
		equal(r, "stored", r.stored(ref), 1)
	})
}

// Whatever a rival does just before the second attempt, the caller sees what a write that came after it would.
//
//nolint:staticcheck // batches are still a route for writes
func TestWriteThatIsSentAgainFailsOnlyOnItsOwnPrecondition(t *testing.T) {
	update := []firestore.Update{{Path: "n", Value: 1}}
	bulk := func(add func(*firestore.BulkWriter, *firestore.DocumentRef) (*firestore.BulkWriterJob, error)) func(*rig, *firestore.DocumentRef) error {
		return func(r *rig, ref *firestore.DocumentRef) error {
			w := r.c.BulkWriter(r.ctx)
			job, err := add(w, ref)
			r.ok(err)
			w.End()
			return errorOf(job.Results())
		}
	}
	writes := map[string]func(*rig, *firestore.DocumentRef) error{
		"set":    func(_ *rig, ref *firestore.DocumentRef) error { return setTo(1)(ref) },
		"update": func(r *rig, ref *firestore.DocumentRef) error { return errorOf(ref.Update(r.ctx, update)) },
		"delete": func(_ *rig, ref *firestore.DocumentRef) error { return remove(ref) },
		"delete and set": func(r *rig, ref *firestore.DocumentRef) error {
			return errorOf(r.c.Batch().Delete(ref).Set(ref, record{1}).Commit(r.ctx))
		},
		"set and update": func(r *rig, ref *firestore.DocumentRef) error {
			return errorOf(r.c.Batch().Set(ref, record{7}).Update(ref, update).Commit(r.ctx))
		},
		"delete beside a set": func(r *rig, ref *firestore.DocumentRef) error {
			return errorOf(r.c.Batch().Delete(ref).Set(ref.Collection("sub").Doc("d"), record{1}).Commit(r.ctx))
		},
		"bulk set": bulk(func(w *firestore.BulkWriter, ref *firestore.DocumentRef) (*firestore.BulkWriterJob, error) {
			return w.Set(ref, record{1})
		}),
		"bulk update": bulk(func(w *firestore.BulkWriter, ref *firestore.DocumentRef) (*firestore.BulkWriterJob, error) {
			return w.Update(ref, update)
		}),
		"UpdateDocument": func(r *rig, ref *firestore.DocumentRef) error {
			return errorOf(r.c.Raw().UpdateDocument(r.ctx, &pb.UpdateDocumentRequest{Document: &pb.Document{Name: ref.Path, Fields: map[string]*pb.Value{"n": integer(1)}}}))
		},
		"DeleteDocument": func(r *rig, ref *firestore.DocumentRef) error {
			return r.c.Raw().DeleteDocument(r.ctx, &pb.DeleteDocumentRequest{Name: ref.Path})
		},
	}
	leave := func(*firestore.DocumentRef) error { return nil }
	rivals := map[string]func(*firestore.DocumentRef) error{"none": leave, "set": setTo(2), "delete": remove}
	onEitherBackEnd(t, firestorex.Config{}, func(r *rig) {
		other := r.srv.Client(r.T)
		for name, write := range writes {
			for rivalName, rival := range rivals {
				for startName, start := range map[string]func(*firestore.DocumentRef) error{"absent": leave, "present": setTo(0)} {
					id := fmt.Sprintf("%s, %s, rival %s", name, startName, rivalName)
					undisturbed, ref := r.c.Doc("undisturbed/"+id), r.c.Doc("c/"+id)
					r.ok(errors.Join(start(undisturbed), start(ref), rival(undisturbed)))
					want := write(r, undisturbed)

					var attempts atomic.Int64
					fault := r.srv.Inject(ft.Reject(codes.Unavailable).On(ft.Commit, ft.BatchWrite, ft.UpdateDocument, ft.DeleteDocument).If(func(ft.Call) bool {
						attempt := attempts.Add(1)
						if attempt == 2 {
							_ = rival(other.Doc("c/" + id))
						}
						return attempt == 1
					}))
					got := write(r, ref)
					fault.Remove()
					if status.Code(got) != status.Code(want) || errors.Is(got, firestorex.ErrOutcomeUnknown) || r.stored(ref) != r.stored(undisturbed) {
						r.Errorf("%s: %v and %d stored, want %v and %d", id, got, r.stored(ref), want, r.stored(undisturbed))
					}
				}
			}
		}
	})
}

func errorOf[T any](_ T, err error) error { return err }
