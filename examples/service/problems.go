package main

import (
	"errors"
	"fmt"
	"net/http"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/cursor"
	"github.com/firestorex/firestorex/ids"
)

// A problem is an error as the caller sees it.
type problem struct {
	status  int
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (p *problem) Error() string { return p.Message }

func badRequest(format string, args ...any) error {
	return &problem{http.StatusBadRequest, "bad_request", fmt.Sprintf(format, args...)}
}

// An order is safe to repeat, so its caller is invited to.
var errOrderInDoubt = &problem{http.StatusServiceUnavailable, "outcome_unknown",
	"the order may have been placed; send it again with the same Idempotency-Key"}

// problemOf is the one place that turns errors into HTTP statuses. The text of an
// error from Firestore is for the log, and never goes to the caller.
func problemOf(err error) *problem {
	if p, ok := errors.AsType[*problem](err); ok {
		return p
	}
	switch {
	case errors.Is(err, firestorex.ErrOutcomeUnknown):
		// This comes first, because it may also be a timeout. It is not a 503,
		// which clients and proxies repeat unasked.
		return &problem{http.StatusInternalServerError, "outcome_unknown", "the request may have taken effect; check before you repeat it"}
	case errors.Is(err, ids.ErrInvalid):
		return &problem{http.StatusBadRequest, "bad_request", "malformed ID"}
	case errors.Is(err, cursor.ErrBadToken):
		return &problem{http.StatusBadRequest, "bad_page_token", "page_token does not belong to this list; start from the first page"}
	case errors.Is(err, firestorex.ErrNotFound):
		return &problem{http.StatusNotFound, "not_found", "no such product or order"}
	case errors.Is(err, firestorex.ErrConflict):
		return &problem{http.StatusPreconditionFailed, "changed", "the product has changed; read it again"}
	case errors.Is(err, errOutOfStock):
		return &problem{http.StatusConflict, "out_of_stock", err.Error()}
	case errors.Is(err, errKeyReused):
		return &problem{http.StatusUnprocessableEntity, "key_reused", err.Error()}
	}
	switch status.Code(err) {
	case codes.InvalidArgument: // such as a version that no product ever had
		return &problem{http.StatusBadRequest, "bad_request", "malformed request"}
	case codes.Unavailable, codes.ResourceExhausted, codes.Aborted, codes.DeadlineExceeded, codes.Canceled:
		return &problem{http.StatusServiceUnavailable, "unavailable", "nothing was changed; try again"}
	default:
		return &problem{http.StatusInternalServerError, "internal", "nothing was changed"}
	}
}
