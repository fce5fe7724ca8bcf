package transport_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"github.com/firestorex/firestorex"
	ft "github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/ramp"
	"google.golang.org/grpc/codes"
)

// bulk gives n writes to the official BulkWriter, and returns their errors once it has ended.
func (r *rig) bulk(w *firestore.BulkWriter, n int, write func(*firestore.BulkWriter, *firestore.DocumentRef, int) (*firestore.BulkWriterJob, error)) []error {
	r.Helper()
	jobs := make([]*firestore.BulkWriterJob, n)
	for i := range jobs {
		var err error
		jobs[i], err = write(w, r.c.Doc(fmt.Sprint("bulk/", i)), i)
		r.ok(err)
	}
	w.End()
	r.srv.Heal()
	sent := r.srv.Usage().RPCs
	errs := make([]error, n)
	for i, job := range jobs {
		_, errs[i] = job.Results()
	}
	equal(r, "RPCs after End", r.srv.Usage().RPCs, sent)
	return errs
}

func setRecord(w *firestore.BulkWriter, ref *firestore.DocumentRef, i int) (*firestore.BulkWriterJob, error) {
	return w.Set(ref, record{int64(i)})
}

func (r *rig) bulkCount() int {
	r.Helper()
	snaps, err := r.c.Collection("bulk").Documents(r.ctx).GetAll()
	r.ok(err)
	return len(snaps)
}

func TestBulkWriterEndsWhenAllIsSettled(t *testing.T) {
	onEitherBackEnd(t, firestorex.Config{Ramp: ramp.Options{Start: 1e6}}, func(r *rig) {
		r.srv.Inject(ft.FailWrites(codes.Aborted).Chance(0.3))
		r.srv.Inject(ft.LoseReply().Chance(0.2))
		r.ok(errors.Join(r.bulk(r.c.BulkWriter(r.ctx), 200, setRecord)...))
		equal(r, "stored", r.bulkCount(), 200)
	})
}

func TestBulkWriteThatKeepsFailingIsReported(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	r.srv.Inject(ft.FailWrites(codes.Aborted).Doc("bulk/3").Times(3))
	r.srv.Inject(ft.FailWrites(codes.Aborted).Doc("bulk/3").RetryAfter(time.Hour))
	errs := r.bulk(r.c.BulkWriter(r.ctx), 5, setRecord)
	r.code(errs[3], codes.Unknown) // masked from the SDK's loop
	equal(r, "stored", r.bulkCount(), 4)
}

func TestInvalidBulkWriteFailsAlone(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	errs := r.bulk(r.c.BulkWriter(r.ctx), 20, func(w *firestore.BulkWriter, ref *firestore.DocumentRef, i int) (*firestore.BulkWriterJob, error) {
		if i == 13 {
			ref = r.c.Doc("bulk/__reserved__")
		}
		return setRecord(w, ref, i)
	})
	r.code(errs[13], codes.InvalidArgument)
	equal(r, "stored", r.bulkCount(), 19)
}

func TestBulkWritesKeepTheContract(t *testing.T) {
	t.Parallel()
	for name, cfg := range map[string]firestorex.Config{"plain": {}, "receipts": withReceipts} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, cfg)
			r.srv.Inject(ft.LoseReply().Times(1))
			errs := r.bulk(r.c.BulkWriter(r.ctx), 3, func(w *firestore.BulkWriter, ref *firestore.DocumentRef, i int) (*firestore.BulkWriterJob, error) {
				switch i {
				case 0:
					return w.Set(ref, record{1})
				case 1:
					return w.Create(ref, record{1})
				default:
					return w.Set(ref, plusOne, firestore.MergeAll)
				}
			})
			for i, err := range errs {
				if i > 0 && cfg.Receipts == "" {
					r.unknown(err)
				} else {
					r.ok(err)
				}
				equal(r, "stored", r.stored(r.c.Doc(fmt.Sprint("bulk/", i))), 1)
			}
		})
	}
}

func TestRampHoldsBulkWritesOnly(t *testing.T) {
	onFakeClock(t, firestorex.Config{Ramp: ramp.Options{Start: 1}}, func(r *rig) {
		ctx, cancel := context.WithTimeout(r.ctx, time.Second)
		defer cancel()
		for _, err := range r.bulk(r.c.BulkWriter(ctx), 40, setRecord)[20:] {
			equal(r, "held until the deadline", err != nil && !errors.Is(err, firestorex.ErrOutcomeUnknown), true)
		}
		for i := range 30 {
			r.set("bulk/plain", int64(i))
		}
		equal(r, "stored", r.bulkCount(), 1)
	})
}

// The SDK's Results may answer with the context's error, whatever became of the write.
func TestBulkResultsKeepTheContractAfterTheContextEnds(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	w := r.c.BulkWriter(ctx)
	r.srv.Inject(beforeCall(ft.BatchGetDocuments, 1, cancel))
	r.srv.Inject(ft.LoseReply().Times(1))
	for _, err := range r.bulk(w, 20, setRecord) {
		if err != nil {
			r.unknown(err)
		}
	}
	equal(r, "stored", r.bulkCount(), 20)

	_, err := setRecord(r.c.BulkWriter(ctx), r.c.Doc("bulk/late"), 0)
	equal(r, "a write after the end", err, context.Canceled)
}

// deadlines records whether each BatchWrite had a deadline inside the transport.
type deadlines chan bool

func (d deadlines) Observe(ctx context.Context, e *firestorex.Event) {
	if _, ok := ctx.Deadline(); e.Method == "BatchWrite" {
		d <- ok
	}
}

func TestRampWaitEscapesTheSDKsTimeout(t *testing.T) {
	seen := make(deadlines, 1)
	r := newRig(t, firestorex.Config{Observers: []firestorex.Observer{seen}})
	own, cancel := context.WithTimeout(r.ctx, time.Minute)
	defer cancel()
	for name, tc := range map[string]struct {
		writer   *firestore.BulkWriter
		deadline bool
	}{
		"ours":                {r.c.BulkWriter(r.ctx), false},
		"embedded":            {r.c.Client.BulkWriter(r.ctx), false},
		"the caller's minute": {r.c.Client.BulkWriter(own), true},
	} {
		r.ok(r.bulk(tc.writer, 1, setRecord)[0])
		equal(r, name+" has a deadline", <-seen, tc.deadline)
	}
}
