package telemetry

import (
	"context"
	"log/slog"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/internal/redact"
)

// Log returns an observer that writes one record for each call to logger, or to
// [slog.Default] if that is nil. The level is
//
//   - Error for a write whose outcome is unknown;
//   - Warn for a failure, unless it is an everyday answer such as NOT_FOUND;
//   - Info for a call that succeeded after a retry or a resume;
//   - Debug for the rest.
func Log(logger *slog.Logger) firestorex.Observer {
	if logger == nil {
		logger = slog.Default()
	}
	return &logObserver{logger: logger}
}

type logObserver struct {
	logger      *slog.Logger
	collections redact.Collections
}

func (o *logObserver) Observe(ctx context.Context, e *firestorex.Event) {
	collection := o.collections.Of(e) // it has to see the events that are not logged, too
	status := statusOf(e.Err)
	level := levelOf(e, status)
	if !o.logger.Enabled(ctx, level) {
		return
	}
	attrs := []slog.Attr{
		slog.String("method", e.Method),
		slog.String("database", databaseID(e.Database)),
		slog.String("collection", redact.Name(collection)),
		slog.String("status", status),
		slog.Duration("duration", e.Duration),
	}
	for _, c := range countsOf(e) {
		if c.value != 0 {
			attrs = append(attrs, slog.Int64(c.name, c.value))
		}
	}
	o.logger.LogAttrs(ctx, level, "firestore call", attrs...)
}

func levelOf(e *firestorex.Event, status string) slog.Level {
	switch {
	case e.Unknown > 0 || status == outcomeUnknown:
		return slog.LevelError
	case status == "NOT_FOUND", status == "ALREADY_EXISTS", status == "CANCELLED":
		return slog.LevelDebug
	case status == "ABORTED" && len(e.Transaction) > 0 && e.Method != "RunTransaction":
		return slog.LevelDebug // the transaction is retried, and has a record of its own
	case e.Err != nil:
		return slog.LevelWarn
	case e.Retries > 0 || e.Resumes > 0:
		return slog.LevelInfo
	default:
		return slog.LevelDebug
	}
}
