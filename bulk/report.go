package bulk

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/internal/redact"
	"github.com/firestorex/firestorex/internal/wire"
)

// MaxFailures is the most failures that an [Error] lists. It counts the rest.
const MaxFailures = 1000

// Progress tells how far a writer has come.
type Progress struct {
	// Succeeded, Failed and Pending add up to the writes accepted so far.
	Succeeded, Failed, Pending int
	// Rate is the writes finished a second, over the last second or two.
	Rate float64
}

// A Failure is a write that did not succeed.
type Failure struct {
	Ref *firestore.DocumentRef
	// Err says why. If it is [firestorex.ErrOutcomeUnknown] the write took
	// effect once or not at all. Otherwise it did not take effect.
	Err error
}

// An Error reports the writes that failed. [errors.Is] looks at each listed
// failure, and finds [firestorex.ErrOutcomeUnknown] if any write is in doubt.
// [status.Code] gives the code of the first.
type Error struct {
	// Failures lists the first [MaxFailures] failures.
	Failures []Failure
	// Failed counts all failures, and Unknown those of them that are in doubt.
	Failed, Unknown int
}

// Error counts the listed failures by collection and status code. It leaves out
// the documents' IDs, which may be personal data, and the server's messages,
// which quote them. Both are in Failures.
func (e *Error) Error() string {
	var kinds []string
	counts := map[string]int{}
	for _, f := range e.Failures {
		kind := fmt.Sprintf("in %s with %v", redact.Name(f.Ref.Parent.ID), status.Code(f.Err))
		if errors.Is(f.Err, firestorex.ErrOutcomeUnknown) {
			kind += ", which may or may not have taken effect"
		}
		if counts[kind]++; counts[kind] == 1 {
			kinds = append(kinds, kind)
		}
	}
	var text strings.Builder
	fmt.Fprintf(&text, "bulk: %d of the writes failed", e.Failed)
	for _, kind := range kinds {
		fmt.Fprintf(&text, "; %d %s", counts[kind], kind)
	}
	if unlisted := e.Failed - len(e.Failures); unlisted > 0 {
		fmt.Fprintf(&text, "; and %d more", unlisted)
	}
	return text.String()
}

// Unwrap returns the causes of the failures.
func (e *Error) Unwrap() []error {
	var errs []error
	for _, f := range e.Failures {
		errs = append(errs, f.Err)
	}
	if e.Unknown > 0 {
		errs = append(errs, firestorex.ErrOutcomeUnknown)
	}
	return errs
}

// outcomes counts the writes that succeed and fail, and passes them to the user's callbacks.
type outcomes struct {
	sdk        *firestore.Client // makes the references in failures
	onProgress func(Progress)
	onFailure  func(Failure)
	accepted   atomic.Int64

	mu           sync.Mutex
	succeeded    int
	failures     Error
	older, newer sample // the rate is measured from older
}

// A sample is how many writes had finished at some time.
type sample struct {
	time     time.Time
	finished int
}

func (o *outcomes) record(writes []*pb.Write, errs []error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for i, err := range errs {
		if err == nil {
			o.succeeded++
		} else {
			o.fail(Failure{Ref: o.sdk.Doc(wire.Relative(wire.Target(writes[i]))), Err: err})
		}
	}
	if o.onProgress != nil {
		o.onProgress(o.progress())
	}
}

func (o *outcomes) fail(f Failure) {
	o.failures.Failed++
	if errors.Is(f.Err, firestorex.ErrOutcomeUnknown) {
		o.failures.Unknown++
	}
	if len(o.failures.Failures) < MaxFailures {
		o.failures.Failures = append(o.failures.Failures, f)
	}
	if o.onFailure != nil {
		o.onFailure(f)
	}
}

func (o *outcomes) progress() Progress {
	now := sample{time.Now(), o.succeeded + o.failures.Failed}
	if now.time.Sub(o.newer.time) >= time.Second {
		o.older, o.newer = o.newer, now
	}
	return Progress{
		Succeeded: o.succeeded,
		Failed:    o.failures.Failed,
		Pending:   int(o.accepted.Load()) - now.finished,
		Rate:      float64(now.finished-o.older.finished) / max(now.time.Sub(o.older.time), time.Millisecond).Seconds(),
	}
}

func (o *outcomes) anyFailed() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.failures.Failed > 0
}

func (o *outcomes) err() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.failures.Failed == 0 {
		return nil
	}
	report := o.failures
	report.Failures = slices.Clone(report.Failures)
	return &report
}
