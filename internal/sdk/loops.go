package sdk

import (
	"context"
	"slices"
	"sync/atomic"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/retry"
)

// Two retry loops of the SDK cannot be turned off, and go by the status code alone.
// When the transport has given up, the error that reaches them is masked with the
// code UNKNOWN, so that they do not start over. If a later SDK retries further
// codes, it only repeats a read or a refused write.
var (
	getRetries       = []codes.Code{codes.Unavailable, codes.Internal, codes.DeadlineExceeded}
	bulkWriteRetries = []codes.Code{codes.Unavailable, codes.ResourceExhausted, codes.Aborted}
)

// GetAttempts is how many times the SDK's Get makes its call.
const GetAttempts = 5

// MaskForGet returns the error to give the SDK's Get or GetAll outside a transaction.
// That includes the end of the caller's time, for which the SDK would return the
// context's bare error. It has no status code either, and loses what the server last said.
func MaskForGet(err error) error {
	if !retry.GaveUp(err) || !slices.Contains(getRetries, status.Code(err)) {
		return err
	}
	return &masked{err}
}

// MaskForBulkWriter stops the SDK's BulkWriter from queueing failed writes again,
// which it does after End has stopped waiting for them.
func MaskForBulkWriter(reply *pb.BatchWriteResponse) {
	for i, s := range reply.GetStatus() {
		if err := status.ErrorProto(s); slices.Contains(bulkWriteRetries, status.Code(err)) {
			reply.Status[i] = status.Convert(&masked{err}).Proto()
		}
	}
}

type masked struct{ cause error }

func (m *masked) Error() string              { return "firestorex: gave up retrying: " + m.cause.Error() }
func (m *masked) Unwrap() error              { return m.cause }
func (m *masked) GRPCStatus() *status.Status { return status.New(codes.Unknown, m.Error()) }

// ForBulkWriter returns ctx as the SDK's BulkWriter should see it.
//
// Once that context has ended, a job's Results may return its error in place of
// the job's own outcome. So if any write was sent, that error is ErrOutcomeUnknown.
func ForBulkWriter(ctx context.Context) context.Context { return &bulkContext{Context: ctx} }

// FromBulkWriter returns the context on which to run a BatchWrite that the SDK made
// under ctx, and a function to call before any of its writes is sent.
func FromBulkWriter(ctx context.Context) (_ context.Context, beforeSend func()) {
	writer, _ := ctx.Value(bulkKey{}).(*bulkContext)
	if writer == nil {
		return ctx, nil
	}
	return withValues{writer.Context, ctx}, func() { writer.sent.Store(true) }
}

type bulkKey struct{}

type bulkContext struct {
	context.Context
	sent atomic.Bool
}

func (c *bulkContext) Err() error {
	err := c.Context.Err()
	if err != nil && c.sent.Load() {
		return retry.Unknown(err)
	}
	return err
}

func (c *bulkContext) Value(key any) any {
	if key == (bulkKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// withValues is a context with the values of another, which descends from it.
type withValues struct {
	context.Context
	values context.Context
}

func (c withValues) Value(key any) any { return c.values.Value(key) }
