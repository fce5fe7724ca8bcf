// Package telemetry reports a client's calls to OpenTelemetry and to log/slog.
// Put its observers in [firestorex.Config.Observers].
//
// What they emit holds collection IDs, counts and status codes. It never holds
// a document ID or a field value, nor the text of an error, because the server's
// messages name documents.
package telemetry

import (
	"context"
	"errors"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
)

// outcomeUnknown stands in for the status code of a write that may or may not
// have taken effect.
const outcomeUnknown = "OUTCOME_UNKNOWN"

// statusOf names the outcome of a call, as in "OK" or "NOT_FOUND".
func statusOf(err error) string {
	switch {
	case errors.Is(err, firestorex.ErrOutcomeUnknown):
		return outcomeUnknown
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return code.Code(status.FromContextError(err).Code()).String()
	default:
		return code.Code(status.Code(err)).String()
	}
}

// databaseID returns the D of projects/P/databases/D.
func databaseID(database string) string { return database[strings.LastIndexByte(database, '/')+1:] }

// A count is one of an event's figures, under its name in logs and span events.
type count struct {
	name  string
	value int64
}

func countsOf(e *firestorex.Event) [7]count {
	return [...]count{
		{"retries", int64(e.Retries)},
		{"resumes", int64(e.Resumes)},
		{"hedges", int64(e.Hedges)},
		{"unknown_outcomes", int64(e.Unknown)},
		{"billed.reads", e.Cost.Reads},
		{"billed.writes", e.Cost.Writes},
		{"billed.deletes", e.Cost.Deletes},
	}
}
