// Package retry is the one place that decides which errors are worth another
// attempt, which leave a write in doubt, and how long to wait.
package retry

import (
	"errors"
	"strings"
	"time"

	"github.com/googleapis/gax-go/v2/apierror"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Transient reports whether the same request may succeed a little later. An
// error on which a [Loop] has given up is not transient, so loops never multiply.
func Transient(err error) bool {
	if GaveUp(err) || errors.Is(err, ErrOutcomeUnknown) {
		return false
	}
	switch status.Code(err) {
	case codes.DeadlineExceeded, codes.Aborted, codes.Internal, codes.Unknown, codes.Canceled:
		return true
	case codes.Unavailable:
		return !mentions(err, "x509: certificate")
	case codes.ResourceExhausted:
		return !oversized(err)
	default:
		return false
	}
}

// Suspect reports whether err is transient but more likely a fault that will
// recur, and so earns only a few retries. A reset stream is the network's doing.
func Suspect(err error) bool {
	code := status.Code(err)
	return (code == codes.Internal || code == codes.Unknown || code == codes.Canceled) && !mentions(err, "rst_stream")
}

// Ambiguous reports whether a write that failed with err may have taken effect
// all the same.
func Ambiguous(err error) bool {
	if WasUnsent(err) {
		return false
	}
	switch status.Code(err) {
	case codes.Unavailable, codes.DeadlineExceeded, codes.Internal, codes.Unknown, codes.Canceled, codes.DataLoss:
		return true
	default:
		return false
	}
}

// Broken reports whether a call that was sent lost its connection or its stream.
func Broken(err error) bool {
	return !WasUnsent(err) && (status.Code(err) == codes.Unavailable || status.Code(err) == codes.Internal && mentions(err, "rst_stream"))
}

// Overloaded reports whether err says that the service, or the way to it,
// cannot take the traffic now.
func Overloaded(err error) bool {
	return status.Code(err) == codes.Unavailable || Throttled(err)
}

// Throttled reports whether err refuses a call for its rate or a quota.
func Throttled(err error) bool {
	return status.Code(err) == codes.ResourceExhausted && !oversized(err)
}

// TooSlow reports whether err, which ended a query that ran this long without a result,
// says that the server allows a query no more time. Another run would end the same way.
func TooSlow(err error, ran time.Duration) bool {
	code := status.Code(err)
	return ran >= DefaultTimeout/2 && !TimedOut(err) &&
		(code == codes.DeadlineExceeded || code == codes.Unavailable && mentions(err, "query timed out"))
}

// Rejected reports whether err blames the content or size of a request, so that
// a smaller request may succeed.
func Rejected(err error) bool {
	return status.Code(err) == codes.InvalidArgument || oversized(err)
}

// TransactionLost reports whether err says that a transaction was aborted or
// has expired, so that only a new one can succeed.
func TransactionLost(err error) bool {
	return status.Code(err) == codes.Aborted || TransactionClosed(err)
}

// TransactionClosed reports whether err says only that a transaction is no
// longer open. It may have expired, committed, or be committing now.
func TransactionClosed(err error) bool {
	code := status.Code(err)
	return (code == codes.Aborted || code == codes.InvalidArgument) &&
		mentions(err, "transaction has expired", "invalid transaction", "transaction is invalid or closed")
}

// AboutDocument reports whether err says, in words that production or Google's
// emulator is known to use, that a document did not meet a write's precondition.
func AboutDocument(err error) bool {
	switch status.Code(err) {
	case codes.NotFound:
		return mentions(err, "no document to update", "no entity to update")
	case codes.AlreadyExists:
		return mentions(err, "document already exists", "entity already exists")
	case codes.FailedPrecondition:
		return mentions(err, "does not match the required base version")
	default:
		return false
	}
}

// oversized recognises gRPC's message size limit, which shares a code with quotas.
func oversized(err error) bool {
	return status.Code(err) == codes.ResourceExhausted && mentions(err, "larger than max", "exceeds maximum size")
}

func mentions(err error, phrases ...string) bool {
	text := strings.ToLower(err.Error())
	for _, phrase := range phrases {
		if strings.Contains(text, phrase) {
			return true
		}
	}
	return false
}

// ServerDelay returns the wait that err's RetryInfo asks for, or zero.
func ServerDelay(err error) time.Duration {
	var info *errdetails.RetryInfo
	if api, ok := apierror.FromError(err); ok {
		info = api.Details().RetryInfo
	}
	return info.GetRetryDelay().AsDuration()
}
