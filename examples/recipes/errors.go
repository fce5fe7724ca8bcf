package recipes

import (
	"errors"
	"log/slog"
	"net/http"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
)

func writeError(w http.ResponseWriter, err error) {
	switch {
	case errors.Is(err, firestorex.ErrOutcomeUnknown): // first, since it may also be a timeout
		slog.Error("a write is in doubt", "error", err)
		http.Error(w, "the change may have been made; check before you repeat it", http.StatusInternalServerError)
	case errors.Is(err, firestorex.ErrNotFound):
		http.Error(w, "not found", http.StatusNotFound)
	case errors.Is(err, firestorex.ErrConflict):
		http.Error(w, "it has changed; read it again", http.StatusPreconditionFailed)
	case errors.Is(err, firestorex.ErrDuplicate):
		http.Error(w, "that value is taken", http.StatusConflict)
	case status.Code(err) == codes.InvalidArgument: // a bad ID, version, page size or page token
		http.Error(w, "bad request", http.StatusBadRequest)
	default:
		slog.Error("a request failed", "error", err)
		http.Error(w, "nothing was changed", http.StatusInternalServerError)
	}
}
