// Package check tries, against a real database, each assumption that firestorex
// makes about the service.
//
// It reads and writes only in one scratch collection with a random name, and
// removes that afterwards. Its calls go through the generated client with retries
// turned off, and through none of our transport, which would hide the very answers
// that are in question.
package check

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"cloud.google.com/go/firestore"
	"google.golang.org/api/option"
	"google.golang.org/grpc/metadata"

	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/sdk"
)

// The most billed operations of one run.
const (
	MaxReads   = 200
	MaxWrites  = 100
	MaxDeletes = 100
)

// An Outcome is what became of trying an assumption.
type Outcome string

// The outcomes.
const (
	Held   Outcome = "held"
	Failed Outcome = "failed"
	// Unknown means that the trial was skipped, or met an error that says nothing
	// about the assumption, such as an outage.
	Unknown Outcome = "unknown"
)

// A Result is one line of the report.
type Result struct {
	Assumption

	Outcome Outcome `json:"outcome"`
	// Detail says what was seen, if there is more to say than the outcome.
	Detail string `json:"detail,omitempty"`
}

// A Checker makes one run against one database.
type Checker struct {
	official *firestore.Client
	scratch  *scratch
	timeout  time.Duration
}

// New connects as the official client does, and sends nothing yet. timeout bounds
// the trial of each assumption, and the clean-up.
func New(ctx context.Context, project, database string, timeout time.Duration, opts ...option.ClientOption) (*Checker, error) {
	if err := sdk.Check(); err != nil {
		return nil, err
	}
	if timeout <= 0 {
		return nil, errs.Invalid("the timeout must be positive")
	}
	official, err := firestore.NewClientWithDatabase(ctx, project, database, opts...)
	if err != nil {
		return nil, err
	}
	generated := sdk.Generated(official)
	sdk.TurnOffRetries(generated)
	return &Checker{official: official, timeout: timeout, scratch: &scratch{
		api:      generated,
		database: fmt.Sprintf("projects/%s/databases/%s", project, database),
		id:       "firestorex_check_" + strings.ToLower(ids.New()),
		written:  map[string]bool{},
	}}, nil
}

// Collection returns the ID of the scratch collection.
func (c *Checker) Collection() string { return c.scratch.id }

// Close closes the connection.
func (c *Checker) Close() error { return c.official.Close() }

// Run tries each assumption, and passes its result to report. Then it removes what
// it wrote, even if ctx has ended. It returns an error only if that fails.
func (c *Checker) Run(ctx context.Context, report func(Result)) error {
	// The SDK sends this header for a named database, and the generated client does not.
	ctx = metadata.AppendToOutgoingContext(ctx, "google-cloud-resource-prefix", c.scratch.database)
	permitted := true
	for i, a := range assumptions {
		result := Result{Assumption: a, Outcome: Unknown, Detail: "not tried"}
		if permitted && ctx.Err() == nil {
			result = c.try(ctx, a)
		}
		if i == 0 {
			permitted = result.Outcome == Held
		}
		report(result)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.timeout)
	defer cancel()
	if err := c.scratch.remove(ctx); err != nil {
		return fmt.Errorf("the scratch collection %s could not be removed: %w", c.scratch.id, err)
	}
	return nil
}

func (c *Checker) try(ctx context.Context, a Assumption) Result {
	// An interruption waits for the trial, so that no write lands after the clean-up.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.timeout)
	defer cancel()
	c.scratch.trial = a.Name
	note, err := a.try(ctx, c.scratch)
	switch _, violated := errors.AsType[violation](err); {
	case err == nil:
		return Result{a, Held, note}
	case violated || isRefusal(err):
		return Result{a, Failed, err.Error()}
	default:
		return Result{a, Unknown, err.Error()}
	}
}

// A violation says how the server broke an assumption.
type violation string

func (v violation) Error() string { return string(v) }

func violationf(format string, args ...any) error { return violation(fmt.Sprintf(format, args...)) }
