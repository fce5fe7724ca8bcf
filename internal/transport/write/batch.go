package write

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"golang.org/x/sync/errgroup"
	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/transport/rpc"
	"github.com/firestorex/firestorex/internal/wire"
)

// batchWrite returns only when each write of a BatchWrite has its outcome. It waits on
// the ramp, retries the writes that fail, lets an invalid write fail alone, and keeps
// the write contract in each write's status.
func (w *Writer) batchWrite(ctx context.Context, c rpc.Call, request *pb.BatchWriteRequest) (*pb.BatchWriteResponse, error) {
	b := &batch{w: w, call: c, request: request, loop: w.Policy.Loop()}
	b.singles.SetLimit(maxParallel)
	writes := request.GetWrites()
	jobs := make([]job, len(writes))
	pending := make([]*job, len(writes))
	for i, write := range writes {
		jobs[i], pending[i] = job{write: write, collection: wire.CollectionID(wire.Target(write))}, &jobs[i]
	}
	b.run(ctx, pending)
	_ = b.singles.Wait()
	results, failures := make([]*pb.WriteResult, len(jobs)), make([]error, len(jobs))
	for i := range jobs {
		results[i], failures[i] = jobs[i].result, jobs[i].err
	}
	copy(c.Write.Errors, failures)
	return Report(results, failures)
}

// A job is one write of a batch.
type job struct {
	write      *pb.Write
	collection string
	delivery   *delivery // nil until an attempt fails
	mayRetry   bool
	result     *pb.WriteResult
	err        error
}

type batch struct {
	w       *Writer
	call    rpc.Call
	request *pb.BatchWriteRequest
	loop    retry.Loop
	singles errgroup.Group // calls made for single writes
}

func (b *batch) run(ctx context.Context, pending []*job) {
	for len(pending) > 0 {
		if err := b.admit(ctx, pending); err != nil {
			b.giveUp(ctx, pending, err)
			return
		}
		pending = slices.DeleteFunc(pending, func(j *job) bool { return b.commitWithReceipt(ctx, j) })
		// A request that is refused for its content is halved until the writes to blame stand alone.
		retry.Isolate(pending, retry.Rejected, func(part []*job) error { return b.send(ctx, part) }, func([]*job, error) {})
		b.pushBack(pending)
		sent := len(pending)
		if pending = slices.DeleteFunc(pending, func(j *job) bool { return b.finish(ctx, j) }); len(pending) == 0 {
			return
		}
		if len(pending) < sent {
			b.loop.Progress()
		}
		if slices.ContainsFunc(pending, func(j *job) bool { return !errors.Is(j.err, errChanged) }) {
			if err := b.loop.Wait(ctx, mildestFailure(pending)); err != nil {
				b.giveUp(ctx, pending, err)
				return
			}
		}
		if pending = b.notInHistory(ctx, pending); len(pending) > 0 {
			b.call.Tally.Add(rpc.Retries, 1)
		}
	}
}

// admit blocks until jobs may be sent.
func (b *batch) admit(ctx context.Context, jobs []*job) error {
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(b.w.Life.Context, cancel)()
	start := time.Now()
	if err := b.w.Ramps.wait(waiting, jobs); b.w.Life.Err() != nil {
		return retry.ErrClosed
	} else if err != nil {
		return retry.Ended(ctx, jobs[0].err)
	}
	b.loop.Excuse(time.Since(start))
	if b.call.Write.BeforeSend != nil {
		b.call.Write.BeforeSend()
	}
	return b.w.awaitService(ctx, b.call, b.w.receiptCollection(b.call) != "" || !slices.ContainsFunc(jobs, func(j *job) bool {
		return countsTwice([]*pb.Write{j.write})
	}))
}

// commitWithReceipt takes over a write that needs a receipt, which only a Commit can carry.
func (b *batch) commitWithReceipt(ctx context.Context, j *job) bool {
	if b.w.receiptCollection(b.call) == "" || !needsReceipt(j.write) {
		return false
	}
	b.singles.Go(func() error {
		var committed *pb.CommitResponse
		if committed, j.err = b.w.helper(b.call).Commit(ctx, j.write); len(committed.GetWriteResults()) > 0 {
			j.result = committed.GetWriteResults()[0]
		}
		return nil
	})
	return true
}

// send makes one attempt at jobs, records how it went for each, and returns the error
// of the request as a whole.
func (b *batch) send(ctx context.Context, jobs []*job) error {
	if len(jobs) == 0 {
		return nil
	}
	request := wire.Shallow(b.request)
	request.Writes = make([]*pb.Write, len(jobs))
	for i, j := range jobs {
		if request.Writes[i] = j.write; j.delivery != nil && j.delivery.guarded != nil {
			request.Writes[i] = j.delivery.guarded[0]
		}
	}
	c := b.call.With(request)
	c.Timeout = b.loop.AttemptTimeout(ctx)
	sent := b.w.Clock.Mark()
	reply, err := rpc.OnlyAs[*pb.BatchWriteResponse](b.w.Next(ctx, c))
	if err == nil && (len(reply.GetStatus()) != len(jobs) || len(reply.GetWriteResults()) != len(jobs)) {
		err = rpc.ErrCutShort
	}
	for i, j := range jobs {
		if j.err = err; err == nil {
			j.result, j.err = reply.GetWriteResults()[i], status.ErrorProto(reply.GetStatus()[i])
		}
		if j.err != nil {
			j.delivery = cmp.Or(j.delivery, &delivery{writes: []*pb.Write{j.write}})
			j.mayRetry, j.err = j.delivery.failed(j.err, sent, b.w.Clock)
		}
	}
	return err
}

// pushBack slows the collections that the server refused for their rate. A few
// aborts are contention on single documents; a majority is a range under strain.
func (b *batch) pushBack(jobs []*job) {
	aborted := 0
	for _, j := range jobs {
		if errors.Is(j.err, errChanged) {
			continue
		}
		code := status.Code(j.err)
		if code == codes.Aborted {
			aborted++
		}
		if retry.Throttled(j.err) || code == codes.Aborted && aborted > max(len(jobs)/2, 4) {
			b.w.Ramps.pushBack(j.collection)
		}
	}
}

// finish reports whether a job needs no further attempt.
func (b *batch) finish(ctx context.Context, j *job) bool {
	if j.err == nil || j.mayRetry {
		return j.err == nil
	}
	b.giveUp(ctx, []*job{j}, b.loop.Final(ctx, j.err)) // from here j may belong to another goroutine
	return true
}

// giveUp fails jobs with err, or settles them where an attempt may have applied.
func (b *batch) giveUp(ctx context.Context, jobs []*job, err error) {
	for _, j := range jobs {
		if j.err = err; j.delivery != nil && j.delivery.doubt != nil {
			b.singles.Go(func() error {
				found, err := b.w.settle(ctx, b.call, j.delivery, err)
				b.record(ctx, j, found, err)
				return nil
			})
		}
	}
}

// notInHistory returns the jobs that may be sent again, and gives the rest their outcomes.
func (b *batch) notInHistory(ctx context.Context, jobs []*job) (resend []*job) {
	var doubtful []*job
	var deliveries []*delivery
	for _, j := range jobs {
		if j.delivery.mustLook() {
			doubtful, deliveries = append(doubtful, j), append(deliveries, j.delivery)
		} else {
			resend = append(resend, j)
		}
	}
	if len(doubtful) == 0 {
		return resend
	}
	for i, f := range b.w.look(ctx, b.call, deliveries...) {
		switch j := doubtful[i]; {
		case f.applied != nil:
			b.record(ctx, j, f.applied, nil)
		case f.unclear != nil:
			j.err = unknown(ctx, b.call, f.unclear)
		default:
			resend = append(resend, j)
		}
	}
	return resend
}

func (b *batch) record(ctx context.Context, j *job, found *applied, err error) {
	if j.err = err; found != nil {
		j.result = b.w.recoverReply(ctx, b.call, j.delivery.writes, found).GetWriteResults()[0]
	}
}

// mildestFailure returns the failure that allows the most retries and asks for the longest wait.
func mildestFailure(jobs []*job) error {
	err := jobs[0].err
	for _, j := range jobs[1:] {
		if retry.Suspect(err) && !retry.Suspect(j.err) || retry.ServerDelay(j.err) > retry.ServerDelay(err) {
			err = j.err
		}
	}
	return err
}

// Report returns the reply to a BatchWrite whose writes have these outcomes, or the one
// error that failed them all.
func Report(results []*pb.WriteResult, failures []error) (*pb.BatchWriteResponse, error) {
	reply := &pb.BatchWriteResponse{WriteResults: results, Status: make([]*spb.Status, len(results))}
	successes := make([]spb.Status, len(results))
	common := failures[0]
	if len(failures) == 1 && !errors.Is(common, context.Canceled) && !errors.Is(common, context.DeadlineExceeded) {
		common = nil // one write's own failure belongs in its status
	}
	for i, err := range failures {
		if common != nil && err != common { //nolint:errorlint // the same failure, not a like one
			common = nil
		}
		if reply.Status[i] = &successes[i]; err == nil && results[i] != nil {
			continue
		}
		if errors.Is(err, retry.ErrOutcomeUnknown) {
			err = retry.ErrOutcomeUnknown // a status matches only with the very same message
		}
		reply.WriteResults[i], reply.Status[i] = &pb.WriteResult{}, cmp.Or(status.Convert(err).Proto(), &successes[i])
	}
	return reply, common
}
