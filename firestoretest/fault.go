package firestoretest

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
)

// A Fault describes something that goes wrong, and to which calls. [Delay],
// [Stall], [Reject], [LoseReply], [Cut] and [FailWrites] make one that hits
// every call it can. Its methods return a narrower copy, and [Server.Inject]
// puts it to work.
type Fault struct {
	effect     effect
	isDelay    bool // it acts before other faults, so that their answers are delayed too
	perWrite   bool // it applies to single writes of a BatchWrite, not to calls
	status     *status.Status
	retryAfter time.Duration

	filters  []func(Call) bool
	skip     int
	times    int // -1 for no bound
	chance   float64
	duration time.Duration // 0 for no bound

	err error // what was wrong with the arguments
}

func newFault(e effect, code codes.Code) Fault {
	return Fault{effect: e, times: -1, chance: 1}.WithStatus(code, "firestoretest: injected fault")
}

// require notes a bad argument for Inject to report.
func (f Fault) require(ok bool, format string, args ...any) Fault {
	if !ok {
		f.err = errors.Join(f.err, fmt.Errorf(format, args...))
	}
	return f
}

// Delay adds a round trip of d, half on the way in and half on the way out. It
// is latency alone: calls overlap and streams keep their throughput.
func Delay(d time.Duration) Fault {
	f := newFault(delay(d), codes.Unavailable).require(d >= 0, "Delay(%v) is negative", d)
	f.isDelay = true
	return f
}

// Stall holds a call for d before it is served, or until the fault is removed.
// A call whose client gives up meanwhile is never served.
func Stall(d time.Duration) Fault {
	return newFault(stall(d), codes.Unavailable).require(d >= 0, "Stall(%v) is negative", d)
}

// Reject answers a call with code, without serving it. A transaction whose
// Commit is rejected with ABORTED is over, as it would be on the service.
func Reject(code codes.Code) Fault { return newFault(reject, code) }

// LoseReply serves a call, so that a write takes effect, and then answers
// UNAVAILABLE in place of the reply.
func LoseReply() Fault { return newFault(loseReply, codes.Unavailable) }

// Cut ends a stream with UNAVAILABLE as soon as it has sent n messages. Shorter
// streams, and calls with a single reply, are not hit. A get or a query sends a
// message for each document, and may send some that hold none.
func Cut(n int) Fault {
	return newFault(cut(n), codes.Unavailable).require(n >= 0, "Cut(%d) is negative", n)
}

// FailWrites gives writes in a BatchWrite the status code, without applying
// them, and serves the rest. The methods that narrow it, such as Times and If,
// treat each write as a call of its own.
func FailWrites(code codes.Code) Fault {
	f := newFault(failWrites, code)
	f.perWrite = true
	return f
}

// On narrows f to calls of any of the methods.
func (f Fault) On(names ...Method) Fault {
	f = f.require(len(names) > 0, "On needs a method")
	for _, name := range names {
		f = f.require(methods[name] != nil, "On(%q): Firestore has no such method", name)
	}
	names = slices.Clone(names)
	return f.If(func(c Call) bool { return selects(names, c.Method) })
}

// Doc narrows f to calls that name the document at path, such as "users/ada".
func (f Fault) Doc(path string) Fault {
	return f.require(path != "", "Doc needs a path").
		If(func(c Call) bool { return slices.Contains(c.Documents(), path) })
}

// If narrows f to calls for which match returns true. It is asked as each call
// arrives, from many goroutines at once, and the call waits for its answer.
func (f Fault) If(match func(Call) bool) Fault {
	f.filters = append(slices.Clip(f.filters), match)
	return f.require(match != nil, "If needs a function")
}

// Skip spares the first n calls that f would hit.
func (f Fault) Skip(n int) Fault {
	f.skip = n
	return f.require(n >= 0, "Skip(%d) is negative", n)
}

// Times ends f after n hits.
func (f Fault) Times(n int) Fault {
	f.times = n
	return f.require(n >= 0, "Times(%d) is negative", n)
}

// Chance makes f hit each call with probability p. The draws follow from
// [Options.Seed] and the order in which faults were injected.
func (f Fault) Chance(p float64) Fault {
	f.chance = p
	return f.require(p >= 0 && p <= 1, "Chance(%v) is not between 0 and 1", p)
}

// For ends f when d has passed since it was injected. [Server.Advance] does not count.
// Reject(codes.Unavailable).For(d) is an outage.
func (f Fault) For(d time.Duration) Fault {
	f.duration = d
	return f.require(d > 0, "For(%v) is not positive", d)
}

// WithStatus sets the error that f answers with.
func (f Fault) WithStatus(code codes.Code, message string) Fault {
	f.status = status.New(code, message)
	return f.require(code != codes.OK, "the status code OK is no fault")
}

// RetryAfter adds to f's error a RetryInfo that asks the client to wait for d.
func (f Fault) RetryAfter(d time.Duration) Fault {
	f.retryAfter = d
	return f.require(d >= 0, "RetryAfter(%v) is negative", d)
}

// answer returns the status that f fails a call with.
func (f Fault) answer() (*status.Status, error) {
	if f.retryAfter == 0 {
		return f.status, nil
	}
	return f.status.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(f.retryAfter)})
}

func (f Fault) matches(c Call) bool {
	for _, match := range f.filters {
		if !match(c) {
			return false
		}
	}
	return true
}

// selects reports whether m is in list. An empty list stands for all methods.
func selects(list []Method, m Method) bool { return len(list) == 0 || slices.Contains(list, m) }
