// Package event defines what a client tells its observers about each call. The
// root package has aliases for these types.
package event

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"
)

// An Observer is told about every call that a client finishes.
type Observer interface {
	// Observe runs with the caller's context, before the call returns unless the
	// caller abandoned it, and concurrently with other calls. It must be quick,
	// and must neither change the event nor keep its Request.
	Observe(ctx context.Context, e *Event)
}

// An Event describes one call, with all of its retries.
type Event struct {
	// Method is the name of the RPC, such as "Commit" or "RunQuery".
	// "RunTransaction" sums up a transaction whose RPCs have events of their own.
	// "Listen" is reported when a target is added and at each snapshot.
	Method string
	// Database is "projects/P/databases/D".
	Database string
	// Collection is the ID of the collection that the call touches first, if any.
	Collection string
	// Request is the firestorepb request. It holds users' data, so do not log it.
	// It is nil for "RunTransaction" and for a listener's snapshots.
	Request proto.Message
	// Transaction is the server's ID of the transaction that the call is part of.
	Transaction []byte
	// ReadOnly is set on a read-only "RunTransaction", and on a call that begins
	// a read-only transaction.
	ReadOnly bool

	// Start is when the call began, on the local clock.
	Start time.Time
	// Duration includes retries and, for a stream, the time that its consumer took.
	Duration time.Duration
	// Err is the call's error, or nil.
	Err error

	// RPCs counts the requests sent. It is zero for a stale read that was shared.
	RPCs int
	// Retries counts attempts after the first that began again from the start.
	Retries int
	// Resumes counts the times that a cut stream went on from its last result.
	Resumes int
	// Hedges counts the duplicates sent for a slow read.
	Hedges int
	// Unknown counts the commits, or writes of a BatchWrite, left in doubt.
	Unknown int

	// Documents counts the documents that the call returned.
	Documents int
	// First is the full name of the first document that a query returned. Like
	// Request it is users' data.
	First string
	// Skipped counts the documents that an offset stepped over.
	Skipped int
	// Cost estimates what the call was billed.
	Cost Cost
	// RampRate is the pace of Collection in writes a second, for a BatchWrite.
	RampRate float64
	// Own is set on the library's housekeeping, such as leases and checkpoints.
	Own bool
}

// Cost is a number of billed operations.
type Cost struct {
	Reads, Writes, Deletes int64
}
