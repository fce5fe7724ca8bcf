// Package rpc holds what every step of the transport's chain has in common: a
// call, the stream of its replies, and ways to look inside both.
package rpc

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// A Handler starts a call. Its errors come from the stream.
type Handler func(ctx context.Context, c Call) Stream

// A Call is a request on its way down the chain. No step changes a request; it
// passes on a changed copy.
type Call struct {
	Method  *Method
	Request proto.Message
	Options []grpc.CallOption

	// Own marks the library's housekeeping, for observers.
	Own bool
	// Packed allows the documents in replies to keep their fields as wire bytes.
	Packed bool
	// OneReply promises that a streaming call has a single reply, for which its
	// caller waits at once. gRPC can then run it without a goroutine of its own.
	OneReply bool
	// SharedGets marks a get that several callers share, each of whom wants one document.
	// It is hedged as their own gets would be.
	SharedGets bool
	// SDKRetries is set if the SDK makes this call again when it fails with INTERNAL,
	// UNAVAILABLE or DEADLINE_EXCEEDED, and would otherwise multiply our attempts.
	SDKRetries bool
	// ForWrite marks a read that is made to settle a write, and has that write's timeout.
	ForWrite bool
	// Write tells what the caller knows about the call's writes. It may be nil.
	Write *WriteOptions
	// Tally counts what the call does. It is nil unless somebody is watching.
	Tally *Tally

	// Caller is the caller's context, on a read that may outlive it. The attempt in
	// progress goes on without the caller, but no other follows.
	Caller context.Context

	// The rest apply to one attempt.

	// Timeout is how long the attempt may go without progress. Zero is forever.
	Timeout time.Duration
	// OnLink is told which connection is about to carry the attempt.
	OnLink func(*Link)
	// OnSilence is called, on a goroutine of its own, if that connection goes silent.
	// It is not called for a large request, which may itself be what holds up the probe.
	OnSilence func()
	// OnStream is given the gRPC stream that carries the attempt, if there is one.
	OnStream func(grpc.ClientStream)
}

// WriteOptions tell what the caller knows about a Commit or a BatchWrite.
type WriteOptions struct {
	// Fresh is the full name of a document that nobody else can create.
	Fresh string
	// Lock is the full name of a document that is never deleted, and to which the commit
	// gives random content on condition that it is unchanged. So only one attempt can
	// apply, and that document's history shows whether one did.
	Lock string
	// Receipts is the collection for a receipt, if the client has none.
	Receipts string
	// ReturnAborts leaves it to the caller to retry an aborted commit.
	ReturnAborts bool
	// Transaction marks a Commit that ends a transaction, with or without an ID.
	Transaction bool
	// NoReads marks the Commit of a transaction that read nothing.
	NoReads bool
	// BeforeSend is called before each request of a BatchWrite goes out.
	BeforeSend func()
	// Errors, if it has room for each write of a BatchWrite, receives their errors
	// whole. The statuses in the reply keep only a code and a message.
	Errors []error
}

// With returns c with another request for the same method.
func (c Call) With(request proto.Message) Call {
	c.Request = request
	return c
}

// Customised reports whether the caller chose credentials, a place for metadata or
// the like for this call alone. Generated code marks every call as a static method.
func (c Call) Customised() bool {
	return slices.ContainsFunc(c.Options, func(option grpc.CallOption) bool {
		_, static := option.(grpc.StaticMethodCallOption)
		return !static
	})
}
